"""Reasons why two replays may part though the export is right. Each is ruled out before an export is accused."""

from __future__ import annotations

import math

from opblame.boundary.export.departure import Departure, values_of
from opblame.boundary.export.pair import Pair, Twins, gap, with_rounding
from opblame.judge.compare import compare
from opblame.judge.truth import Truth
from opblame.model.values import Tensors

# Folding rounds the weights again, which costs about what rounding the tensors does.
_ROUNDINGS = 30
# The budget of a longer run of nodes is too wide to mean anything.
_MOST_BUDGETED = 8


def moved_by_rounding(pair: Pair, output: Twins) -> float | None:
    """How far the output moves when each tensor is rounded to its type, if that could explain its error."""

    def moved(truth: Truth, name: str) -> float:
        rounded = with_rounding(truth).survey.outputs.get(name)
        return 0.0 if rounded is None else gap(rounded, truth.survey.outputs[name])

    most = max(moved(pair.original, output.original), moved(pair.exported, output.exported))
    return most if math.isfinite(most) and output.error <= _ROUNDINGS * most else None


def is_a_tie(pair: Pair, departure: Departure) -> bool:
    """Whether the original's own nodes could give the export's answer, as between equal scores."""
    truth, name = pair.original, departure.twins.original
    before = (truth.topology.producers.get(each) for each in truth.topology.needs(departure.nodes))
    nodes = truth.topology.ordered([*departure.nodes, *filter(None, before)])
    if len(departure.nodes) > _MOST_BUDGETED or (given := truth.values(truth.topology.needs(nodes))) is None:
        return False
    steps = truth.replay.sweep(truth.piece.graph, given, nodes=nodes)
    value = next((step.values[name] for step in steps if name in step.values), None)
    return value is not None and not compare(name, values_of(pair, departure.twins)[1], value).fails


def framework_disagrees(pair: Pair, output: Twins) -> bool:
    """Whether the original, run by its framework, is far from its own replay."""
    result = _run(pair.original)
    return output.original in result and gap(result[output.original], pair.true[output.original]) > output.error / 4


def target_gives_the_original(pair: Pair, output: Twins, tolerance: float) -> bool:
    """Then the target reads some op as the exporter meant it, and the replay does not."""
    result = pair.yardstick.like_the_original(_run(pair.exported))
    return output.original in result and gap(result[output.original], pair.true[output.original]) <= tolerance


def target_runs(pair: Pair) -> bool:
    return bool(_run(pair.exported))


def _run(truth: Truth) -> Tensors:
    outcome = truth.replay.target.run(truth.piece.graph, truth.piece.feeds)
    return outcome.tensors if outcome.status == "ran" else {}
