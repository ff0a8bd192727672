"""A trial's outputs against the true ones."""

from __future__ import annotations

import math

from opblame.judge.compare import nearly_equal, relative_error
from opblame.judge.truth import Truth
from opblame.model.trial import Outcome
from opblame.model.values import Tensors
from opblame.search.original import Original


def distance(result: Tensors, true: Tensors) -> float:
    return max((relative_error(result[name], true[name]) for name in result if name in true), default=0.0)


def how_far(error: float) -> str:
    """For "the outputs are ... the true ones"."""
    return f"{error:.2%} from" if math.isfinite(error) else "unlike"


def output_error(truth: Truth, outcome: Outcome) -> float:
    """The worst relative L2 error of any output in any run."""
    return max(distance(result, truth.survey.outputs) for result in (outcome.tensors, *outcome.variants))


def measured_error(truth: Truth, outcome: Outcome, original: Original | None = None) -> float | None:
    """The figure that a report gives. None where there is no truth that owes the target nothing."""
    piece, results = truth.piece, (outcome.tensors, *outcome.variants)
    if outcome.status != "ran" or any(node.random for node in piece.graph.nodes):
        return None
    if original and all(pairs := [original.beside(piece, result) for result in results]):
        return max(distance(*pair) for pair in pairs if pair)
    if not all(map(truth.replay.judges, piece.graph.nodes)) or not set(outcome.tensors) <= set(truth.outputs):
        return None
    return max(distance(result, truth.outputs) for result in results)


def matches(outcome: Outcome, other: Tensors) -> bool:
    """Whether every output of every run is in `other`, but for float32 rounding."""
    results = (outcome.tensors, *outcome.variants)
    return outcome.status == "ran" and all(
        name in other and nearly_equal(array, other[name]) for result in results for name, array in result.items()
    )
