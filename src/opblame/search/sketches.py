"""Clearing tensors without fetching them. A sketch gives accumulated error only, so it can never convict."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opblame.judge.arithmetic import EPSILONS
from opblame.judge.compare import nearly_equal, norm, relative_error
from opblame.judge.following import Following
from opblame.judge.thresholds import BUCKET_MARGIN, COARSE_SKETCH_EPSILONS, SINGLE, SKETCH_EPSILONS
from opblame.judge.truth import WINDOW_BYTES, Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Array, Tensors, is_float
from opblame.search.bench import Bench
from opblame.search.quantized import as_quantized
from opblame.worker.sketch import BUCKETS, NANS, SIZE, SUM_OF_SQUARES, sketch

# Below this, fetching the tensors costs less than a second trial might.
_WORTH_SKETCHING = 8 * 2**20
_COARSEST = COARSE_SKETCH_EPSILONS * EPSILONS["bfloat16"]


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


def is_large(truth: Truth) -> bool:
    return truth.survey.size > _WORTH_SKETCHING


def is_worth_sketching(bench: Bench, truth: Truth) -> bool:
    replay = bench.replay
    is_steady = bench.runs == 1 and not truth.piece.earlier and not replay.arithmetic.requantizes_coarsely
    return is_large(truth) and is_steady and not replay.loans and coarsest_tolerance(truth) <= _COARSEST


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


def sketch_piece(bench: Bench, truth: Truth, piece: Piece) -> SketchErrors | None:
    outcome = _run(bench, truth, piece)
    return _judged(bench, truth, outcome) if outcome.status == "ran" else None


def sketch_everything(bench: Bench, truth: Truth) -> SketchErrors | None:
    """Window by window. What one window hands the next stays on the target."""
    topology, shown, outcomes = truth.topology, _shown(truth), list[Outcome]()
    windows = list(_windows(truth, shown))
    held: Collection[str] = ()
    for number, window in enumerate(windows, 1):
        made = [name for node in window for name in node.outputs if name in shown]
        piece = truth.part(topology.with_constants(window), list(dict.fromkeys([*made, *topology.frontier(window)])))
        if piece is None:
            return None
        held = [name for name in held if name in piece.feeds]
        later = [node for rest in windows[number:] for node in rest]
        hold = {*piece.graph.outputs, *held}.intersection(topology.needs(later))
        if (outcome := _run(bench, truth, piece, hold, held)).status != "ran":
            return None
        outcomes.append(outcome)
        held = hold
    return _judged(bench, truth, _joined(outcomes))


def _joined(outcomes: Sequence[Outcome]) -> Outcome:
    return Outcome(
        status="ran",
        tensors={name: array for each in outcomes for name, array in each.tensors.items()},
        sketches={name: array for each in outcomes for name, array in each.sketches.items()},
        sketched_shapes={name: shape for each in outcomes for name, shape in each.sketched_shapes.items()},
        low_bits={name: array for each in outcomes for name, array in each.low_bits.items()},
    )


def _shown(truth: Truth) -> set[str]:
    """Of a quantised model only the integers, so that its ops run with their quantisers, as in the untouched one."""
    topology, nodes = truth.topology, truth.piece.graph.nodes
    if not truth.survey.is_quantized:
        return {name for node in nodes for name in topology.used_outputs(node)}
    varying = (name for node in nodes if node not in topology.constant_nodes for name in topology.used_outputs(node))
    return {as_quantized(truth, name) for name in varying}.union(truth.piece.graph.outputs)


def _windows(truth: Truth, shown: Collection[str]) -> Iterator[list[Node]]:
    if not truth.survey.is_quantized:
        yield from truth.survey.windows
        return
    window, size = list[Node](), 0
    for node in (node for node in truth.piece.graph.nodes if node not in truth.topology.constant_nodes):
        window.append(node)
        if (size := size + sum(truth.survey.bytes_of(name) for name in node.outputs if name in shown)) > WINDOW_BYTES:
            yield window
            window, size = [], 0
    if window:
        yield window


def _run(bench: Bench, truth: Truth, piece: Piece, hold: Collection[str] = (), held: Collection[str] = ()) -> Outcome:
    survey = truth.survey
    names = [name for name in piece.graph.outputs if name in survey.numeric and name not in survey.outputs]
    return bench.run(piece, sketch=names, hold=hold, held=held)


def _judged(bench: Bench, truth: Truth, outcome: Outcome) -> SketchErrors:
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
        name in true and relative_error(array, true[name]) <= min(allowed.get(name, 0.0), bench.allow)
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


def makers(truth: Truth, tensors: Sequence[str], sketched: SketchErrors) -> list[Node]:
    """The nodes between these tensors and the exposed ones before them."""
    return truth.topology.ancestors(tensors, until=sketched.errors)
