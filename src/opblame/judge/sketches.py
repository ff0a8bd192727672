"""A trial's sketches against the replay's. A sketch gives accumulated error only, so it can never convict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opblame.judge.compare import nearly_equal, norm, relative_error
from opblame.judge.following import Following
from opblame.judge.thresholds import BUCKET_MARGIN, COARSE_SKETCH_EPSILONS, SINGLE, SKETCH_EPSILONS
from opblame.judge.truth import Truth
from opblame.model.trial import Outcome
from opblame.model.values import Array, Tensors, is_float
from opblame.worker.sketch import BUCKETS, NANS, SIZE, SUM_OF_SQUARES, sketch


@dataclass(frozen=True)
class SketchErrors:
    """Each exposed tensor's error, which clears it up to 1. The model's own `outputs` come whole.

    `is_near` says that those are right as a whole, even if some of their elements are not cleared.
    """

    errors: dict[str, float]
    outputs: Tensors
    is_near: bool

    @property
    def uncleared(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= 1]


def judge_sketches(truth: Truth, outcome: Outcome, allow: float) -> SketchErrors:
    survey, allowed, astray = truth.survey, _tolerances(truth), set[str]()
    whole = [name for name in outcome.tensors if name not in survey.outputs]
    if survey.is_quantized:
        sketches, true = _followed(truth, outcome, astray)
    else:
        sketches, true = survey.sketches, {**survey.outputs, **(truth.values(whole) or {})}
    errors = dict.fromkeys([*outcome.sketches, *outcome.tensors], math.inf)
    for name in (name for name in outcome.sketches if name in sketches and name not in astray):
        if outcome.sketched_shapes[name] == survey.types[name][1]:
            errors[name] = _error(outcome.sketches[name], sketches[name], allowed.get(name, 0.0))
    for name in (name for name in outcome.tensors if name in true and name not in astray):
        errors[name] = _error_of_whole(outcome.tensors[name], true[name], allowed.get(name, 0.0))
    outputs = {name: array for name, array in outcome.tensors.items() if name in survey.outputs}
    is_near = all(
        name in true and relative_error(array, true[name]) <= min(allowed.get(name, 0.0), allow)
        for name, array in outputs.items()
    )
    order = {name: place for place, name in enumerate(survey.types)}
    return SketchErrors(dict(sorted(errors.items(), key=lambda pair: order.get(pair[0], -1))), outputs, is_near)


def _followed(truth: Truth, outcome: Outcome, astray: set[str]) -> tuple[Mapping[str, Array], Tensors]:
    """The sketches and the whole tensors of a replay that takes the target's side at each tie between two levels."""
    following = Following(outcome.low_bits, outcome.tensors, astray)
    sketches, whole = {}, {}
    for step in truth.steps_if(following):
        for name, value in step.values.items():
            if name in outcome.sketches:
                sketches[name] = sketch(value.stored())
            elif name in outcome.tensors:
                whole[name] = value.stored()
    return sketches, whole


def _error(found: Array, true: Array, tolerance: float) -> float:
    """One wrong element is lost in the sum of all buckets, and stands out in its own."""
    if not np.array_equal(found[NANS:], true[NANS:]):
        return math.inf
    gaps = np.abs(found[:BUCKETS] - true[:BUCKETS])
    distance = max(norm(gaps), gaps.max() * math.sqrt(min(BUCKETS, true[SIZE])) / BUCKET_MARGIN)
    allowed = tolerance * math.sqrt(true[SUM_OF_SQUARES])
    return distance / allowed if allowed else math.inf if distance else 0.0


def _error_of_whole(found: Array, true: Array, tolerance: float) -> float:
    if nearly_equal(found, true):
        return 0.0
    if tolerance <= _tolerance(SINGLE) or np.shape(found) != np.shape(true):
        return math.inf
    return _error(sketch(found), sketch(true), tolerance)


def coarsest_tolerance(truth: Truth) -> float:
    return max(_tolerances(truth).values(), default=0.0)


def _tolerances(truth: Truth) -> dict[str, float]:
    """The relative error that each tensor may have gathered, by the coarsest float that it was computed from."""
    arithmetic, types, found = truth.replay.arithmetic, truth.survey.types, dict[str, float]()
    for node in truth.piece.graph.nodes:
        gathered = max((found.get(name, 0.0) for name in node.inputs), default=0.0)
        for name in (name for name in node.outputs if name in types and is_float(types[name][0])):
            found[name] = max(gathered, _tolerance(arithmetic.coarsest(types[name][0])))
    return found


def _tolerance(epsilon: float) -> float:
    return max(SKETCH_EPSILONS * SINGLE, COARSE_SKETCH_EPSILONS * epsilon)
