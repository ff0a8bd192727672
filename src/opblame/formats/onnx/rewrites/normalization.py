"""Normalisations and softmaxes, spelled out so that they lose no digits and are not fused again."""

from __future__ import annotations

from collections.abc import Iterable

from opblame.formats.onnx.rewrites.families import SOFTMAXES
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.selection import first_place, positions
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.remedies.rule import Declined, Rank

_LAYER_NORMS = "LayerNormalization RMSNormalization SimplifiedLayerNormalization"
_SKIP_NORMS = "SkipLayerNormalization SkipSimplifiedLayerNormalization"


def standardised(x: Tensor, axes: Iterable[int], epsilon: float, centred: bool = True) -> list[Tensor]:
    """With the mean and the inverse deviation. The second subtraction removes the rounding of the first mean."""
    axes, x = list(axes), x.at_least_single()
    mean = x.reduce("Mean", axes)
    if centred:
        x = x - mean
        x = x - x.reduce("Mean", axes)
    inverse = ((x * x).reduce("Mean", axes) + epsilon).Sqrt().Reciprocal()
    return [x * inverse, mean, inverse]


def affine(y: Tensor, like: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = y * scale.cast(y.dtype)
    return (y if bias is None else y + bias.cast(y.dtype)).cast(like.dtype)


def _layer_axes(op: Op) -> range:
    return range(op.get("axis", -1) % op.x.rank, op.x.rank)


@rewrite(
    "centre-first", Rank.REARRANGE, "InstanceNormalization LayerNormalization", "subtract the mean before the {op}"
)
def centre_first(op: Op) -> Result:
    axes = _layer_axes(op) if op.type == "LayerNormalization" else range(2, op.x.rank)
    x, *parameters = (each.at_least_single() for each in op.given)
    return op.again(x - x.reduce("Mean", axes), *parameters)[0].cast(op.x.dtype)


@rewrite("spell-layer-norm", Rank.LOWER, f"{_LAYER_NORMS} {_SKIP_NORMS}", "spell the {op} out")
def spell_layer_norm(op: Op) -> Result:
    centred = "Simplified" not in op.type and "RMS" not in op.type
    if not op.type.startswith("Skip"):
        y, mean, inverse = standardised(op.x, _layer_axes(op), op.get("epsilon", 1e-5), centred)
        return [affine(y, op.y, op[1], op.optional(2)), *([mean, inverse] if centred else [inverse])]
    x, bias = op.x + op[1], op.optional(4 if centred else 3)
    x = x if bias is None else x + bias
    y, mean, inverse = standardised(x, [-1], op.get("epsilon", 1e-12), centred)
    return [affine(y, x, op[2], op.optional(3) if centred else None), mean, inverse, x]


@rewrite(
    "spell-norm",
    Rank.LOWER,
    "BatchNormalization GroupNormalization InstanceNormalization LpNormalization MeanVarianceNormalization",
    "spell the {op} out",
)
def spell_norm(op: Op) -> Result:
    x, rank = op.x.at_least_single(), op.x.rank
    if op.type == "LpNormalization":
        size = x.Abs().reduce("Sum", [op.axis]) if op.get("p") == 1 else (x * x).reduce("Sum", [op.axis]).Sqrt()
        return (x / (size > 0).where(size, 1)).cast(op.x.dtype)
    if op.type == "MeanVarianceNormalization":
        x = x - x.reduce("Mean", op.get("axes"))
        return (x / ((x * x).reduce("Mean", op.get("axes")).Sqrt() + 1e-9)).cast(op.x.dtype)
    scale, bias = op[1], op[2]
    if op.type == "BatchNormalization":
        if op.get("training_mode") or op.get("spatial") == 0:
            raise Declined("it is not in its inference form")
        mean, variance = (op[place].cast(x.dtype).along(1, rank) for place in (3, 4))
        y = (x - mean) / (variance + op.get("epsilon")).Sqrt()
    elif op.type == "InstanceNormalization":
        y = standardised(x, range(2, rank), op.get("epsilon"))[0]
    else:
        y = standardised(x.reshape([x.dim(0), op.get("num_groups"), -1]), [2], op.get("epsilon"))[0]
        if op.opset < 21:  # one scale a group
            return affine(y, op.x, scale.along(1, 3), bias.along(1, 3)).reshape(x.dims)
        y = y.reshape(x.dims)
    return affine(y, op.x, scale.along(1, rank), bias.along(1, rank))


def softmax_rows(op: Op) -> tuple[Tensor, int]:
    """Before opset 13 all of the axes from `axis` on count as one."""
    if op.opset >= 13 or op.axis == op.x.rank - 1:
        return op.x, op.axis
    return op.x.reshape([*op.x.dims[: op.axis], -1]), op.axis


@rewrite("spell-softmax", Rank.LOWER, SOFTMAXES, "spell the {op} out")
def spell_softmax(op: Op) -> Result:
    rows, axis = softmax_rows(op)
    x = rows.at_least_single()
    largest = x.reduce("Max", [axis])
    if op.type == "Hardmax":
        y = positions(x, axis).Equal(first_place(x.Equal(largest), axis))
    else:
        powers = (x - largest).Exp()
        sums = powers.reduce("Sum", [axis])
        y = powers * sums.Reciprocal() if op.type == "Softmax" else x - largest - sums.Log()
    return (y if rows is op.x else y.reshape(op.x.dims)).cast(op.x.dtype)
