"""The same op on parts of its tensors, each below the size from which a fault shows."""

from __future__ import annotations

import itertools

from opblame.formats.onnx.rewrites.families import CONVOLUTIONS, GLOBAL_POOLS, POOLS, SOFTMAXES, UNARY
from opblame.formats.onnx.rewrites.products import as_matrices
from opblame.formats.onnx.rewrites.reduction import reduced_axes
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, concat, total
from opblame.remedies.rule import Rank

_MOST_PARTS = 64
_BATCHED = f"{CONVOLUTIONS} ConvTranspose DepthToSpace GroupNormalization InstanceNormalization LRN SpaceToDepth"
_ALONG_AN_AXIS = f"{SOFTMAXES} ArgMax ArgMin CumSum LpNormalization TopK"

Span = tuple[int, int]


def _largest_right(x: Tensor, axis: int) -> int | None:
    """The size up to which shrinking found this axis to be right."""
    limits = x.builder.facts.site.limits
    return next((max(each.right) for each in limits if (each.tensor, each.axis) == (x.name, axis % x.rank)), None)


def _spans(size: int, *axes: tuple[Tensor, int]) -> list[Span]:
    """Halves, unless a threshold on one of these axes calls for smaller parts."""
    step = min([(size + 1) // 2, *filter(None, (_largest_right(*axis) for axis in axes))])
    step = max(step, -(-size // _MOST_PARTS), 1)
    return list(itertools.pairwise([*range(0, size, step), size]))


def _part(x: Tensor | None, axis: int, span: Span, times: int = 1) -> Tensor | None:
    return x and x.part(axis, span[0] * times, span[1] * times)


def _free_axes(op: Op) -> list[int]:
    """The axes along which the op treats each slice of its first input alone."""
    rank = op.x.rank
    if op.type in UNARY.split():
        return list(range(rank))
    if op.type in f"{POOLS} {GLOBAL_POOLS}".split():
        return [0, 1]
    if op.type in _BATCHED.split():
        return [] if op.type == "FusedConv" and op.optional(3) else [0]
    if op.type == "MatMul":
        return list(range(rank - 1)) if op[1].rank == 2 else []
    if op.type == "LayerNormalization":
        return list(range(op.axis)) if all(each.rank <= rank - op.axis for each in op.given[1:]) else []
    if op.type in SOFTMAXES.split() and op.opset < 13:
        return list(range(op.axis))
    return [axis for axis in range(rank) if axis != op.axis and (op.get("keepdims") != 0 or axis < op.axis)]


@rewrite(
    "split-input",
    Rank.REARRANGE,
    f"{UNARY} {POOLS} {GLOBAL_POOLS} {_BATCHED} {_ALONG_AN_AXIS} LayerNormalization MatMul",
    "run the {op} on parts of its input",
)
def split_input(op: Op) -> Result:
    x = op.x
    if not (axes := [axis for axis in _free_axes(op) if ((x.shape or ())[axis] or 0) > 1]):
        return None
    axis = min(axes, key=lambda axis: _largest_right(x, axis) is None)
    parts = [op.again(x.part(axis, *span)) for span in _spans(x.size(axis), (x, axis))]
    joined = [first.Concat(*others, axis=axis) for first, *others in zip(*parts, strict=True)]
    return joined[0] if op.type == "MaxPool" else joined  # its indices would count within a part


@rewrite("split-groups", Rank.REARRANGE, "Conv ConvTranspose", "run the {op}'s groups apart")
def split_groups(op: Op) -> Result:
    if (groups := op.get("group")) == 1:
        return None
    rows, columns = op[1].size(0) // groups, op[1].size(1)
    reads, makes = (rows, columns) if op.type == "ConvTranspose" else (columns, rows)
    parts = []
    for span in itertools.pairwise(range(groups + 1)) if groups <= _MOST_PARTS else _spans(groups):
        operands = _part(op.x, 1, span, reads), _part(op[1], 0, span, rows), _part(op.optional(2), 0, span, makes)
        parts += op.again(*operands, group=span[1] - span[0])
    return concat(parts, 1)


@rewrite("split-output-channels", Rank.REARRANGE, "Conv ConvTranspose", "compute the {op}'s output channels in parts")
def split_output_channels(op: Op) -> Result:
    w, axis = op[1], int(op.type == "ConvTranspose")
    if op.get("group") > 1 or w.size(axis) < 2:
        return None
    spans = _spans(w.size(axis), (w, axis))
    return concat([op.again(op.x, w.part(axis, *span), _part(op.optional(2), 0, span))[0] for span in spans], 1)


@rewrite("split-input-channels", Rank.REARRANGE, "Conv ConvTranspose", "add up {op}s over parts of the input channels")
def split_input_channels(op: Op) -> Result:
    x, w, axis = op.x, op[1], int(op.type == "Conv")
    if op.get("group") > 1 or w.size(axis) < 2:
        return None
    spans = _spans(w.size(axis), (x, 1), (w, axis))
    return total(op.again(x.part(1, *s), w.part(axis, *s), None if s[0] else op.optional(2))[0] for s in spans)


@rewrite("split-inner-axis", Rank.REARRANGE, "MatMul", "add up {op}s over parts of the inner axis")
def split_inner_axis(op: Op) -> Result:
    a, b, extra = as_matrices(op)
    if b.size(-2) < 2:
        return None
    spans = _spans(b.size(-2), (a, -1), (b, -2))
    return total(a.part(-1, *span).MatMul(b.part(-2, *span)) for span in spans).squeeze(*extra)


@rewrite("split-columns", Rank.REARRANGE, "MatMul", "compute the {op}'s columns in parts")
def split_columns(op: Op) -> Result:
    b = op[1]
    if b.rank < 2 or b.size(-1) < 2:
        return None
    return concat([op.x.MatMul(b.part(-1, *span)) for span in _spans(b.size(-1), (b, -1))], -1)


@rewrite(
    "split-reduced-axis",
    Rank.REARRANGE,
    "ReduceMax ReduceMin ReduceProd ReduceSum",
    "run the {op} on parts of its axis first",
)
def split_reduced_axis(op: Op) -> Result:
    x, axes = op.x, reduced_axes(op)
    axis = max(axes, key=lambda axis: (x.shape or ())[axis] or 0, default=None)
    if axis is None or x.size(axis) < 4:
        return None
    wide = x.at_least_single()
    parts = [op.again(wide.part(axis, *span), axes=axes, keepdims=1)[0] for span in _spans(x.size(axis), (x, axis))]
    return op.again(concat(parts, axis))[0].cast(x.dtype)
