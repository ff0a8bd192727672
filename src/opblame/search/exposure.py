"""Every op judged on the inputs that the target gave it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from heapq import nlargest

import numpy as np

from opblame.judge.compare import Comparison
from opblame.judge.lookalikes import TanhGelu
from opblame.judge.truth import WINDOW_BYTES, Truth
from opblame.model.graph import Node
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Array, Tensors, is_float
from opblame.search.bench import Bench
from opblame.search.sketches import SketchErrors, is_worth_sketching, makers, sketch_everything
from opblame.targets.failures import OutOfMemory
from opblame.text import listed

# Tensors that are not cleared are few while they are one part in this many of the model's.
_FEW = 8
# Of the cleared tensors with this share of the error allowed, and this many times their inputs', a few are judged too.
_SLIGHT, _JUMP, _MOST_JUMPS = 1 / 3, 1.5, 3


@dataclass(frozen=True)
class Suspect:
    """A node that looked wrong. `inputs` are what the target gave the node."""

    node: Node
    comparison: Comparison
    inputs: Tensors
    outcome: Outcome


@dataclass
class Exposure:
    """The result of judging every op.

    `budgets` is each judged op's error. `outputs` are the piece's own, as they came out with everything exposed.
    `undefined` are the ops that passed only because they have no defined result for their inputs.
    `folded` are those on shapes and constants alone, where a converter leaves nothing of them to expose.
    """

    budgets: dict[Node, float] = field(default_factory=dict)
    losses: dict[Node, float] = field(default_factory=dict)
    suspects: dict[Node, Suspect] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    unexposed: list[Node] = field(default_factory=list)
    folded: list[Node] = field(default_factory=list)
    undefined: list[Node] = field(default_factory=list)
    by_sketch: bool = False


def expose(bench: Bench, truth: Truth) -> Exposure:
    if is_worth_sketching(bench, truth) and (cleared := _clear_by_sketch(bench, truth)):
        return cleared
    exposure = Exposure()
    for window in truth.survey.windows:
        _judge_window(bench, truth, window, exposure)
    return exposure


def without_wrong_copies(bench: Bench, truth: Truth, exposure: Exposure) -> Exposure:
    """Where both a tensor's maker and its reader look wrong, it may be that only the copy handed to us was.

    The two are then judged as one, with that tensor left inside. That counts only if it leaves no suspect at all.
    """
    read = {name for node in exposure.suspects for name in node.inputs}
    hidden = {each.comparison.tensor for each in exposure.suspects.values()} & read - set(truth.piece.graph.outputs)
    if not hidden:
        return exposure
    again = Exposure()
    for window in truth.survey.windows:
        _judge_window(bench, truth, window, again, hidden)
    if again.unexposed or any(each.comparison.fails for each in again.suspects.values()):
        return exposure
    bench.note(
        f"The target gives wrong values for {listed(sorted(hidden))} only when asked for them. The model does not ask."
    )
    budgets = dict.fromkeys(exposure.budgets, 0.0) | again.budgets
    return replace(again, budgets=budgets, suspects={})


def _clear_by_sketch(bench: Bench, truth: Truth) -> Exposure | None:
    """A few ops magnify rounding, and are judged alone. An error that lasts may be an earlier op's, so all are then."""
    bench.progress("Comparing sketches of every tensor")
    try:
        sketched = sketch_everything(bench, truth)
    except OutOfMemory:
        return None
    if sketched is None or not sketched.is_near:
        return None
    survey, uncleared, exposure = truth.survey, sketched.uncleared, Exposure()
    if not all(name in survey.types and is_float(survey.types[name][0]) for name in uncleared):
        return None
    inner = [name for name in uncleared if name not in survey.outputs]
    if sum(map(survey.bytes_of, inner)) > min(survey.size / _FEW, WINDOW_BYTES / 2):
        return None
    doubtful = [*uncleared, *_where_errors_jump(truth, sketched)]
    if alone := [*makers(truth, doubtful, sketched), *_with_a_lookalike(truth)[:1]]:
        _judge_window(bench, truth, truth.topology.ordered(alone), exposure)
    if exposure.suspects or exposure.unexposed:
        return None
    budgets = {node: error for name, error in sketched.errors.items() for node in makers(truth, [name], sketched)}
    return replace(exposure, budgets=budgets | exposure.budgets, outputs=dict(sketched.outputs), by_sketch=True)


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


def _run_exposed(bench: Bench, piece: Piece) -> Outcome | None:
    """The model runs, so if this fails then looking broke it: too much at once, or an op that exists only fused."""
    with suppress(OutOfMemory):
        if (outcome := bench.run(piece)).status == "ran":
            return outcome
    return None


def _judge_window(
    bench: Bench, truth: Truth, nodes: Sequence[Node], exposure: Exposure, hidden: Collection[str] = ()
) -> None:
    bench.progress(f"Judging each op: {len(exposure.budgets):,} of {len(truth.piece.graph.nodes):,}")
    piece = truth.exposing(nodes)
    if piece is not None and hidden:
        piece = truth.part(piece.graph.nodes, [name for name in piece.graph.outputs if name not in hidden])
    if piece is None or (outcome := _run_exposed(bench, piece)) is None:
        sizing = [node for node in nodes if node in truth.topology.static_nodes]
        if sizing and runtime_named(bench.target.runtime).converter:  # which works these out, and has no layer for them
            exposure.folded += sizing
            if rest := [node for node in nodes if node not in truth.topology.static_nodes]:
                _judge_window(bench, truth, rest, exposure, hidden)
            return
        if len(nodes) <= 1:
            exposure.unexposed += nodes
            return
        _judge_window(bench, truth, nodes[: len(nodes) // 2], exposure, hidden)
        _judge_window(bench, truth, nodes[len(nodes) // 2 :], exposure, hidden)
        return
    exposure.outputs |= {name: array for name, array in outcome.tensors.items() if name in truth.piece.graph.outputs}
    for result in (outcome.tensors, *outcome.variants):
        seen = {**piece.feeds, **result}
        for step in bench.replay.sweep(piece.graph, piece.feeds, result):
            for comparison in step.comparisons:
                node, deviation = step.node, comparison.deviation
                exposure.budgets[node] = max(deviation.budgets, exposure.budgets.get(node, 0.0))
                exposure.losses[node] = max(deviation.relative_l2, exposure.losses.get(node, 0.0))
                if _is_undefined(comparison):
                    exposure.undefined.append(node)
                if node not in exposure.suspects and (comparison.fails or _needs_exact_inputs(comparison)):
                    inputs = {name: seen[name] for name in node.inputs if name in seen}
                    if comparison.fails or all(map(_is_low_precision, inputs.values())):
                        exposure.suspects[node] = Suspect(node, comparison, inputs, outcome)


def _is_undefined(comparison: Comparison) -> bool:
    expected, actual = comparison.expected, comparison.actual
    if comparison.wrong is None or expected.items is not None or expected.radius is None:
        return False
    is_open = np.isinf(expected.radius)
    return bool(is_open.any() and ((actual != expected.array) & (actual == actual))[is_open].any())


def _needs_exact_inputs(comparison: Comparison) -> bool:
    """A choice that was excused as a tie only because exposed inputs may be rounded copies."""
    expected = comparison.expected
    return (
        expected.dtype == np.int64
        and expected.radius is not None
        and not np.array_equal(comparison.actual, expected.array)
    )


def _is_low_precision(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float16
