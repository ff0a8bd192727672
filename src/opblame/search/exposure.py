"""Every op judged on the inputs that the target gave it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from opblame.formats.graph import Node
from opblame.formats.trial import Outcome
from opblame.formats.values import Array, Tensors, is_float
from opblame.judge.arithmetic import SINGLE
from opblame.judge.compare import Comparison, nearly_equal, norm
from opblame.judge.truth import Piece, Truth
from opblame.search.bench import Bench
from opblame.worker.sketch import BUCKETS, NANS, SUM_OF_SQUARES

# A healthy float32 ResNet-50 accumulates 24 epsilons; the slightest fault that we plant in it gives thousands.
SKETCH_EPSILONS = 100
# Below this, fetching the tensors costs less than a second trial might.
_WORTH_SKETCHING = 8 * 2**20


@dataclass(frozen=True)
class Suspect:
    """`inputs` are what the target gave the node."""

    node: Node
    comparison: Comparison
    inputs: Tensors
    outcome: Outcome


@dataclass
class Exposure:
    """`budgets` is each judged op's error. `outputs` are the piece's own, as they came out with everything exposed."""

    budgets: dict[Node, float] = field(default_factory=dict)
    losses: dict[Node, float] = field(default_factory=dict)
    suspects: dict[Node, Suspect] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    unexposed: list[Node] = field(default_factory=list)
    by_sketch: bool = False


def expose(bench: Bench, truth: Truth) -> Exposure:
    survey = truth.survey
    sketchable = survey.is_single_precision and not bench.replay.arithmetic.lowered and not bench.replay.loans
    if (
        sketchable
        and survey.size > _WORTH_SKETCHING
        and bench.runs == 1
        and (cleared := _clear_by_sketch(bench, truth))
    ):
        return cleared
    exposure = Exposure()
    for window in survey.windows:
        _judge_window(bench, truth, window, exposure)
    return exposure


def _all_exposed(truth: Truth, nodes: Sequence[Node]) -> Piece | None:
    whole = truth.topology.with_constants(nodes)
    return truth.part(whole, [name for node in nodes for name in truth.topology.used_outputs(node)])


def _clear_by_sketch(bench: Bench, truth: Truth) -> Exposure | None:
    """All or nothing: a fault among huge values may first show in a later tensor, whose op is innocent."""
    survey, exposure = truth.survey, Exposure(by_sketch=True)
    for window in survey.windows:
        bench.progress("Comparing sketches of every tensor")
        if (piece := _all_exposed(truth, window)) is None:
            return None
        sketched = [name for name in piece.graph.outputs if name in survey.sketches and name not in survey.outputs]
        outcome = bench.run(piece, sketch=sketched)
        if outcome.status != "ran" or bench.replay.arithmetic.lowered:
            return None
        for name in piece.graph.outputs:
            if name in sketched:
                dtype, shape = survey.types[name]
                same_shape = tuple(outcome.details["sketched"][name]["shape"]) == shape
                error = (
                    _sketch_error(outcome.sketches[name], survey.sketches[name], is_float(dtype))
                    if same_shape
                    else np.inf
                )
            else:
                error = (
                    0.0
                    if name in survey.outputs and nearly_equal(outcome.tensors[name], survey.outputs[name])
                    else np.inf
                )
                exposure.outputs[name] = outcome.tensors[name]
            if not error <= 1:
                return None
            node = truth.topology.producers[name]
            exposure.budgets[node] = max(error, exposure.budgets.get(node, 0.0))
    return exposure


def _sketch_error(found: Array, true: Array, rounded: bool) -> float:
    if not np.array_equal(found[NANS:], true[NANS:]):
        return np.inf
    distance = norm(found[:BUCKETS] - true[:BUCKETS])
    allowed = SKETCH_EPSILONS * SINGLE * float(np.sqrt(true[SUM_OF_SQUARES])) * rounded
    return distance / allowed if allowed else np.inf if distance else 0.0


def _judge_window(bench: Bench, truth: Truth, nodes: Sequence[Node], exposure: Exposure) -> None:
    bench.progress(f"Judging each op: {len(exposure.budgets):,} of {len(truth.piece.graph.nodes):,}")
    piece = _all_exposed(truth, nodes)
    outcome = None if piece is None else bench.run(piece)
    if piece is None or outcome is None or outcome.status != "ran":
        # The model runs, so looking broke it: a tensor that cannot be handed out, or an op that exists only fused.
        if len(nodes) == 1:
            exposure.unexposed += nodes
            return
        _judge_window(bench, truth, nodes[: len(nodes) // 2], exposure)
        _judge_window(bench, truth, nodes[len(nodes) // 2 :], exposure)
        return
    exposure.outputs |= {name: array for name, array in outcome.tensors.items() if name in truth.piece.graph.outputs}
    for result in (outcome.tensors, *outcome.variants):
        seen = {**piece.feeds, **result}
        for step in bench.replay.sweep(piece.graph, piece.feeds, result):
            for comparison in step.comparisons:
                node, deviation = step.node, comparison.deviation
                exposure.budgets[node] = max(deviation.budgets, exposure.budgets.get(node, 0.0))
                exposure.losses[node] = max(deviation.relative_l2, exposure.losses.get(node, 0.0))
                if node not in exposure.suspects and (comparison.fails or _needs_exact_inputs(comparison)):
                    inputs = {name: seen[name] for name in node.inputs if name in seen}
                    if comparison.fails or all(map(_is_low_precision, inputs.values())):
                        exposure.suspects[node] = Suspect(node, comparison, inputs, outcome)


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
