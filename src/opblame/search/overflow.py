"""True values that a tensor's type cannot hold. Each op may be right, and the outputs ruined."""

from __future__ import annotations

from collections.abc import Collection

from opblame.judge.alterations import Overflowing
from opblame.judge.arithmetic import limits
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome
from opblame.search.bench import Bench
from opblame.search.measures import PastAllowance
from opblame.search.outputs import distance
from opblame.search.symptom import Fault

_MOST_TRIED_APART = 8


def find_overflows(bench: Bench, truth: Truth, outcome: Outcome) -> list[Fault]:
    if not (overflowing := truth.overflowing):
        return []
    first = f"{truth.topology.producers[overflowing[0]].name} gives {_beyond(truth, overflowing[0])}."
    if max(distance(result, truth.outputs) for result in (outcome.tensors, *outcome.variants)) <= bench.allow:
        bench.note(f"{first} That does no harm here, but may on a device that stores every tensor in that type.")
        return []
    if not (harmful := _harmful(truth, bench.allow)):
        bench.note(f"{first} In a replay, overflowing there does not move the outputs.")
        return []
    if not (faults := [fault for region in harmful if (fault := _examine(bench, truth, region))]):
        bench.note(f"{first} Cut out and given true inputs, those nodes are right on the target.")
    return faults


def _harmful(truth: Truth, allow: float) -> list[set[Node]]:
    """The regions whose overflow moves the outputs in a replay. A mask may overflow and change nothing."""

    def moved(nodes: Collection[Node]) -> float:
        return distance(truth.outputs_if(Overflowing(truth.replay.arithmetic, nodes)), truth.outputs)

    regions = _regions(truth)
    if moved(set().union(*regions)) <= allow / 2:
        return []
    if not 1 < len(regions) <= _MOST_TRIED_APART:
        return regions
    return [region for region in regions if moved(region) > allow / (2 * len(regions))] or regions


def _regions(truth: Truth) -> list[set[Node]]:
    """From where a value leaves the range to where the true one is back inside it."""
    regions: list[set[Node]] = []
    for name in truth.overflowing:
        region = {truth.topology.producers[name], *truth.topology.consumers.get(name, ())}
        touching = [other for other in regions if other & region]
        regions = [other for other in regions if other not in touching] + [region.union(*touching)]
    return regions


def _examine(bench: Bench, truth: Truth, region: set[Node]) -> Fault | None:
    measure = PastAllowance(bench.allow)
    if (piece := truth.part(region)) is None or (symptom := bench.examine(piece, measure)) is None:
        return None
    if symptom.comparison is None:
        return None
    first, name = next((node, name) for node in piece.graph.nodes for name in node.outputs if name in truth.overflowing)
    return Fault((first,), piece, symptom, "overflow", (f"In truth it gives {_beyond(truth, name)}.",), measure)


def _beyond(truth: Truth, name: str) -> str:
    dtype = truth.replay.arithmetic.stored_as(truth.survey.types[name][0])
    return f"values up to {truth.survey.peaks[name]:.3g}, where {dtype.name} ends at {limits(dtype).largest:.5g}"
