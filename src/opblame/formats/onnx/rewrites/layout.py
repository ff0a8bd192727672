"""The same op along another axis or at another rank, where the runtime takes another path."""

from __future__ import annotations

from typing import Any

from opblame.formats.onnx.rewrites.explicit import common_dims
from opblame.formats.onnx.rewrites.families import BROADCASTING, CONVOLUTIONS, POOLS, SOFTMAXES, UNARY
from opblame.formats.onnx.rewrites.normalization import softmax_rows
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite, rewrites
from opblame.formats.onnx.rewrites.tensor import Tensor, concat
from opblame.remedies.rule import Rank

_ALONG_AN_AXIS = f"{SOFTMAXES} ArgMax ArgMin Concat CumSum GatherElements LpNormalization ScatterElements Split TopK"
_WINDOWED = f"{CONVOLUTIONS} {POOLS} ConvTranspose"
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


@rewrites(
    "other-axis",
    Rank.REARRANGE,
    _ALONG_AN_AXIS,
    {
        "run the {op} along the last axis, between Transposes": -1,
        "run the {op} along the first axis, between Transposes": 0,
    },
)
def other_axis(op: Op, place: int) -> Result:
    rank, axis = op.x.rank, op.axis
    if op.type in SOFTMAXES.split() and op.opset < 13:
        rows, axis = softmax_rows(op)
        return op.again(rows, axis=axis)[0].reshape(op.x.dims) if place and rows is not op.x else None
    if axis == (place := place % rank):
        return None
    moved = len(op.inputs) if op.type in ("Concat", "GatherElements", "ScatterElements") else 1
    results = op.again(*(each.move(axis, place) for each in op.given[:moved]), axis=place)
    return [each if each.rank < rank else each.move(place, axis) for each in results]


@rewrite(
    "as-matrix",
    Rank.REARRANGE,
    f"{SOFTMAXES} ArgMax ArgMin CumSum LpNormalization TopK",
    "run the {op} on the rows of a matrix",
)
def as_matrix(op: Op) -> Result:
    if op.x.rank == 2 or (op.type in SOFTMAXES.split() and op.opset < 13 and op.axis < op.x.rank - 1):
        return None
    x, drops = op.x.move(op.axis, -1), op.get("keepdims") == 0
    results = op.again(x.reshape([-1, x.dim(-1)]), axis=1)
    if drops:
        return results[0].reshape(x.dims[:-1])
    return [each.reshape([*x.dims[:-1], -1]).move(-1, op.axis) for each in results]


@rewrite("flat-elementwise", Rank.REARRANGE, f"{UNARY} {BROADCASTING}", "run the {op} on flattened tensors")
def flat_elementwise(op: Op) -> Result:
    operands = op.given if op.type in BROADCASTING.split() else [op.x]
    if all(each.rank == 1 for each in operands):
        return None
    dims = common_dims(operands)
    alike = len(operands) == 1
    return op.again(*((each if alike else each.expand(dims)).reshape([-1]) for each in operands))[0].reshape(dims)


def _weights_place(op: Op) -> int | None:
    return None if op.type in POOLS.split() else 3 if op.type == "QLinearConv" else 1


def _with_layout(op: Op, turn: Any, changes: dict[str, Any]) -> Tensor:
    inputs = [turn(each) if place in (0, _weights_place(op)) else each for place, each in enumerate(op.inputs)]
    return op.again(*inputs, **changes)[0]


def _is_plain_window(op: Op) -> bool:
    return not (op.type == "FusedConv" and op.optional(3)) and len(op.get("output_shape", ())) < op.x.rank


@rewrite("one-more-axis", Rank.REARRANGE, _WINDOWED, "run the {op} with one more spatial axis, of size 1")
def one_more_axis(op: Op) -> Result:
    if (count := op.x.rank - 2) > 2 or not _is_plain_window(op):
        return None
    changes = {name: [neutral, *op.get(name)] for name, neutral in _NEUTRAL.items() if op.get(name)}
    if pads := op.get("pads"):
        changes["pads"] = [0, *pads[:count], 0, *pads[count:]]
    return _with_layout(op, lambda x: x.unsqueeze(2), changes).Squeeze(axes=[2])


@rewrite("swap-spatial-axes", Rank.REARRANGE, _WINDOWED, "run the {op} with its spatial axes swapped")
def swap_spatial_axes(op: Op) -> Result:
    if (count := op.x.rank - 2) < 2 or not _is_plain_window(op):
        return None
    changes = {name: op.get(name)[::-1] for name in _NEUTRAL if op.get(name)}
    if pads := op.get("pads"):
        changes["pads"] = [*pads[:count][::-1], *pads[count:][::-1]]
    order = [0, 1, *range(count + 1, 1, -1)]
    return _with_layout(op, lambda x: x.transpose(order), changes).transpose(order)


@rewrite("concat-in-pairs", Rank.REARRANGE, "Concat", "join the {op}'s inputs two at a time, leaving out empty ones")
def concat_in_pairs(op: Op) -> Result:
    parts = [each for each in op.given if 0 not in (each.shape or ())] or op.given[:1]
    if len(parts) == len(op.given) < 3:
        return None
    while len(parts) > 1:
        parts = [concat(parts[start : start + 2], op.axis) for start in range(0, len(parts), 2)]
    return parts[0]
