"""True values that a tensor's type cannot hold. Each op may be right, and the outputs ruined."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opblame.formats.graph import Node
from opblame.formats.trial import Outcome
from opblame.formats.values import Value
from opblame.judge.arithmetic import limits
from opblame.judge.compare import compare
from opblame.judge.drift import DRIFT
from opblame.judge.truth import Truth
from opblame.search.bench import Bench
from opblame.search.outputs import output_error
from opblame.search.symptom import Fault, Symptom


def find_overflows(bench: Bench, truth: Truth, outcome: Outcome) -> list[Fault]:
    overflowing = truth.overflowing
    if not overflowing:
        return []
    faults = []
    if output_error(truth, outcome) > DRIFT:
        faults = [fault for region in _regions(truth) if (fault := _examine(bench, truth, region))]
    if not faults:
        bench.note(
            f"{truth.topology.producers[overflowing[0]].name} gives {_beyond(truth, overflowing[0])}. "
            "That does no harm here, but may on a device that stores every tensor in that type."
        )
    return faults


def _regions(truth: Truth) -> list[set[Node]]:
    """From where a value leaves the range to where the true one is back inside it."""
    regions: list[set[Node]] = []
    for name in truth.overflowing:
        region = {truth.topology.producers[name], *truth.topology.consumers.get(name, ())}
        touching = [other for other in regions if other & region]
        regions = [other for other in regions if other not in touching] + [region.union(*touching)]
    return regions


def _examine(bench: Bench, truth: Truth, region: set[Node]) -> Fault | None:
    piece = truth.part(region)
    if piece is None or (outcome := bench.run(piece)).status != "ran":
        return None
    local = Truth(piece, bench.replay)
    if output_error(local, outcome) <= DRIFT:
        return None
    overflowing = set(truth.overflowing)
    first = next(node for node in piece.graph.nodes if overflowing.intersection(node.outputs))
    comparisons = []
    for name, true in local.survey.outputs.items():
        expected = Value(true, np.dtype("float64"), np.nan_to_num(np.abs(true), posinf=0) * DRIFT / 4)
        comparisons.append(compare(name, outcome.tensors[name], expected))
    worst = max(comparisons, key=lambda comparison: comparison.deviation.relative_l2)
    worst = replace(worst, deviation=replace(worst.deviation, budgets=math.inf))
    evidence = f"In truth it gives {_beyond(truth, next(name for name in first.outputs if name in overflowing))}."
    return Fault((first,), piece, Symptom(outcome, worst), "overflow", (evidence,))


def _beyond(truth: Truth, name: str) -> str:
    dtype = truth.replay.arithmetic.stored_as(truth.survey.types[name][0])
    return f"values up to {truth.survey.peaks[name]:.3g}, where {dtype.name} ends at {limits(dtype).largest:.5g}"
