"""Quantised ops as plain arithmetic, which no optimiser turns back into an integer kernel."""

from __future__ import annotations

import numpy as np

from opblame.formats.onnx.rewrites.barriers import plain
from opblame.formats.onnx.rewrites.convolution import by_matmul, with_bias
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite, rewrites
from opblame.formats.onnx.rewrites.tensor import Tensor, concat
from opblame.formats.onnx.rewrites.windows import Window
from opblame.remedies.rule import Declined, Rank

# The places of each op's quantised operands and of their zero points.
_OPERANDS = {
    "ConvInteger": ((0, 2), (1, 3)),
    "MatMulInteger": ((0, 2), (1, 3)),
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "QGemm": ((0, 2), (3, 5)),
    "MatMulIntegerToFloat": ((0, 4), (1, 5)),
    "DynamicQuantizeMatMul": ((1, 3),),
}
_ONE_FLOAT_OP = "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool"


def _unsigned(x: Tensor) -> Tensor:
    if (known := x.value) is not None:
        return x.builder.constant(known.astype(np.int32) + 128, np.uint8)
    return (x.cast(np.int32) + 128).cast(np.uint8)


@rewrite("unsigned-weights", Rank.RESPELL, " ".join(_OPERANDS), "store the {op}'s weights as uint8, shifted by 128")
def unsigned_weights(op: Op) -> Result:
    """Without VNNI, x86 kernels for uint8 times int8 add pairs of products in 16 bits."""
    inputs = [op.optional(place) for place in range(9)]
    weights, zero = _OPERANDS[op.type][-1]
    if op[weights].dtype != np.int8 or op.x.dtype == np.int8:
        return None
    inputs[weights], inputs[zero] = _unsigned(op[weights]), _unsigned(inputs[zero] or op[weights].like(0))
    if op.type.endswith("Integer"):
        inputs[2] = inputs[2] or op.x.like(0)
    return op.again(*inputs)


def _spread(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or a zero point, shaped to broadcast over x."""
    if block:
        return parameter.Gather(np.arange(x.size(axis)) // block, axis=axis)
    if parameter.shape == (1,):
        return parameter.reshape([])
    return parameter.along(axis, x.rank) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero: Tensor | None, axis: int, dtype: type[np.generic], block: int = 0) -> Tensor:
    return x.cast(dtype) if zero is None else x.cast(dtype) - _spread(zero.cast(dtype), x, axis, block)


def dequantised(x: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 1, block: int = 0) -> Tensor:
    return _centred(x, zero, axis, np.float32, block) * _spread(scale.cast(np.float32), x, axis, block)


def quantised(x: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor, axis: int = 1, block: int = 0) -> Tensor:
    if like.dtype.kind not in "iu":
        raise Declined(f"it makes {like.dtype.name}")
    steps = x.cast(np.float32) / _spread(scale.cast(np.float32), x, axis, block)
    steps = steps.Round() if x.builder.opset >= 11 else half_to_even(steps)
    steps = steps if zero is None else steps + _spread(zero.cast(np.float32), x, axis, block)
    return steps.Max(np.iinfo(like.dtype).min).Min(np.iinfo(like.dtype).max).cast(like.dtype)


def half_to_even(x: Tensor) -> Tensor:
    below = x.Floor()
    share, odd = x - below, below - (below * 0.5).Floor() * 2 > 0.5
    return ((share > 0.5) | (odd & ~(share < 0.5))).where(below + 1, below)


@rewrite(
    "spell-quantisation", Rank.LOWER, "DequantizeLinear DynamicQuantizeLinear QuantizeLinear", "spell the {op} out"
)
def spell_quantisation(op: Op) -> Result:
    x, layout = op.x, (op.get("axis", 1), op.get("block_size", 0))
    if op.type == "DequantizeLinear":
        return dequantised(x, op[1], op.optional(2), *layout).cast(op.y.dtype)
    if op.type == "QuantizeLinear":
        return quantised(x, op[1], op.optional(2), op.y, *layout)
    low, high = x.reduce("Min", range(x.rank), keep=False).Min(0), x.reduce("Max", range(x.rank), keep=False).Max(0)
    scale = (high > low).where((high - low) / 255, 1)
    zero = quantised(-low, scale, None, op.y)
    return [quantised(x, scale, zero, op.y), scale, zero]


@rewrites(
    "integer-product",
    Rank.LOWER,
    "ConvInteger MatMulInteger QLinearConv QLinearMatMul",
    {"compute the {op} with an int32 MatMul": np.int32, "compute the {op} in float32": np.float32},
)
def integer_product(op: Op, dtype: type[np.generic]) -> Result:
    (_, x_zero), (weights, w_zero) = _OPERANDS[op.type]
    convolves = "Conv" in op.type
    x = _centred(op.x, op.optional(x_zero), -2 if op.x.rank > 1 else -1, dtype)
    w = _centred(op[weights], op.optional(w_zero), 0 if convolves else -1, dtype)
    if not convolves:
        y = x.MatMul(w)
    elif dtype == np.int32:
        y = by_matmul(x, w, Window.of(op), op.get("group"))
    else:
        y = x.Conv(w, **{**op.node.attributes, "auto_pad": None, "pads": Window.of(op).pads})
    if op.type.endswith("Integer"):
        return (y.Round() if dtype == np.float32 and op.opset >= 11 else y).cast(np.int32)
    y = with_bias(y, op[8].cast(dtype) if op.optional(8) else None).cast(np.float32)
    scale = _spread(op[1].cast(np.float32), y, -2) * _spread(op[4].cast(np.float32), y, 1 if convolves else -1)
    return quantised(y * scale, op[6], op[7], op.y)


@rewrite(
    "dequantise-around",
    Rank.LOWER,
    f"{_ONE_FLOAT_OP} QLinearConcat QLinearSoftmax QGemm MatMulIntegerToFloat DynamicQuantizeMatMul",
    "compute the {op} on dequantised values",
)
def dequantise_around(op: Op) -> Result:
    """Weights pass a barrier, or OpenVINO recognises them as compressed and quantises the other operand."""

    def operand(place: int, axis: int = 1) -> Tensor:
        return dequantised(op[place], op[place + 1], op.optional(place + 2), axis)

    name, attributes = op.type.removeprefix("QLinear"), dict(op.node.attributes)
    if name == "MatMulIntegerToFloat":
        y = dequantised(op.x, op[2], op.optional(4), -1).MatMul(plain(dequantised(op[1], op[3], op.optional(5), -1)))
        return (y + op[6].cast(np.float32) if op.optional(6) else y).cast(op[2].dtype)
    if name == "DynamicQuantizeMatMul":
        levels, scale, zero = op.builder.emit("DynamicQuantizeLinear", [op.x], {}, 3)
        y = dequantised(levels, scale, zero).MatMul(plain(dequantised(op[1], op[2], op.optional(3), -1)))
        return y + op[4] if op.optional(4) else y
    if name == "QGemm":
        a, b = operand(0), plain(operand(3, 0 if attributes.get("transB") else 1))
        y = a.move(0, attributes.get("transA", 0)).MatMul(b.move(0, attributes.get("transB", 0)))
        y = (y + op[6].cast(np.float32) * op[1] * op[4] if op.optional(6) else y) * attributes.get("alpha", 1.0)
        return quantised(y, op[7], op[8], op[8]) if op.optional(7) else y
    if name == "Concat":
        parts = [operand(place) for place in range(2, len(op.inputs), 3)]
        return quantised(concat(parts, attributes["axis"]), op[0], op[1], op[2])
    operands = [operand(0), *([operand(3)] if name in ("Add", "Mul") else [])]
    if name == "Softmax":
        x, axis = operands[0], attributes.get("axis", -1) % op.x.rank
        axes = [axis] if attributes.get("opset", 13) >= 13 else range(axis, x.rank)
        powers = (x - x.reduce("Max", axes)).Exp()
        y = powers * powers.reduce("Sum", axes).Reciprocal()
    elif attributes.pop("channels_last", 0):
        y = op.builder.emit(name, [operands[0].move(-1, 1)], attributes)[0].move(1, -1)
    else:
        (y,) = op.builder.emit(name, operands, attributes)
    return quantised(y, op[3 * len(operands)], op.optional(3 * len(operands) + 1), op.x)
