"""Clearing a large model's ops without fetching their tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from heapq import nlargest

from opblame.judge.arithmetic import EPSILONS
from opblame.judge.lookalikes import TanhGelu
from opblame.judge.sketches import SketchErrors, coarsest_tolerance, judge_sketches
from opblame.judge.thresholds import COARSE_SKETCH_EPSILONS
from opblame.judge.truth import WINDOW_BYTES, Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece
from opblame.model.values import is_float
from opblame.search.bench import Bench
from opblame.search.quantized import as_quantized

# Below this, fetching the tensors costs less than a second trial might.
_WORTH_SKETCHING = 8 * 2**20
_COARSEST = COARSE_SKETCH_EPSILONS * EPSILONS["bfloat16"]
# Tensors that are not cleared are few while they are one part in this many of the model's.
_FEW = 8
# Of the cleared tensors with this share of the error allowed, and this many times their inputs', a few are judged too.
_SLIGHT, _JUMP, _MOST_JUMPS = 1 / 3, 1.5, 3


def is_large(truth: Truth) -> bool:
    return truth.survey.size > _WORTH_SKETCHING


def is_worth_sketching(bench: Bench, truth: Truth) -> bool:
    replay = bench.replay
    is_steady = bench.runs == 1 and not truth.piece.earlier and not replay.arithmetic.requantizes_coarsely
    return is_large(truth) and is_steady and not replay.loans and coarsest_tolerance(truth) <= _COARSEST


def sketch_piece(bench: Bench, truth: Truth, piece: Piece) -> SketchErrors | None:
    outcome = _run(bench, truth, piece)
    return judge_sketches(truth, outcome, bench.allow) if outcome.status == "ran" else None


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
    return judge_sketches(truth, _joined(outcomes), bench.allow)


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


def makers(truth: Truth, tensors: Sequence[str], sketched: SketchErrors) -> list[Node]:
    """The nodes between these tensors and the exposed ones before them."""
    return truth.topology.ancestors(tensors, until=sketched.errors)


def left_in_doubt(truth: Truth, sketched: SketchErrors) -> list[Node] | None:
    """The few nodes to judge alone, as they may magnify rounding. None for an error that lasts, and may be anyone's."""
    survey, uncleared = truth.survey, sketched.uncleared
    if not sketched.is_near or not all(name in survey.types and is_float(survey.types[name][0]) for name in uncleared):
        return None
    inner = [name for name in uncleared if name not in survey.outputs]
    if sum(map(survey.bytes_of, inner)) > min(survey.size / _FEW, WINDOW_BYTES / 2):
        return None
    doubtful = makers(truth, [*uncleared, *_where_errors_jump(truth, sketched)], sketched)
    return truth.topology.ordered([*doubtful, *_with_a_lookalike(truth)[:1]])


def _where_errors_jump(truth: Truth, sketched: SketchErrors) -> list[str]:
    """A slighter fault than a sketch is sure to show is still likely to add more error than the other ops do."""
    errors, added = sketched.errors, {}
    for name in (name for name, error in errors.items() if _SLIGHT < error <= 1):
        read = (each for node in makers(truth, [name], sketched) for each in node.inputs)
        if errors[name] > _JUMP * (before := max((errors.get(each, 0.0) for each in read), default=0.0)):
            added[name] = errors[name] ** 2 - before**2
    return nlargest(_MOST_JUMPS, added, key=added.__getitem__)


def _with_a_lookalike(truth: Truth) -> list[Node]:
    """Only a whole tensor tells these from another function."""
    types = truth.survey.types
    made = ((node, name) for node in truth.piece.graph.nodes for name in node.outputs[:1] if name in types)
    return [node for node, name in made if TanhGelu.can_pass_for(node.op, types[name][0])]
