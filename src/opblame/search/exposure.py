"""Every op judged on the inputs that the target gave it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from opblame.judge.compare import Comparison
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Array, Tensors
from opblame.search.bench import Bench
from opblame.search.sketches import is_worth_sketching, left_in_doubt, makers, sketch_everything
from opblame.targets.failures import OutOfMemory
from opblame.text import listed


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
    bench.progress("Comparing sketches of every tensor")
    try:
        sketched = sketch_everything(bench, truth)
    except OutOfMemory:
        return None
    if sketched is None or (doubtful := left_in_doubt(truth, sketched)) is None:
        return None
    exposure = Exposure()
    if doubtful:
        _judge_window(bench, truth, doubtful, exposure)
    if exposure.suspects or exposure.unexposed:
        return None
    budgets = {node: error for name, error in sketched.errors.items() for node in makers(truth, [name], sketched)}
    return replace(exposure, budgets=budgets | exposure.budgets, outputs=dict(sketched.outputs), by_sketch=True)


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
