"""Quantised ops: exact, but for one step at ties."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from opblame.judge.kernels.call import Call, bounded_by, kernel, radius_of
from opblame.judge.kernels.casting import dtype_of
from opblame.judge.kernels.tail import by_reference
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, Value, is_float

_FLOAT = np.dtype("float32")
_INT32 = np.dtype("int32")
# Fused integer kernels requantise with a rounded multiplier, which moves a value by up to this share of a step.
# Qualcomm's HTP has the fewest bits that we have seen: in ResNet-50's first block it is up to 0.098 of a step off.
_REQUANTIZATION = 1 / 8


def _along(call: Call, parameter: Array, shape: tuple[int, ...]) -> Array:
    """A scale or zero point, spread to broadcast against the tensor."""
    parameter, block = parameter.astype(np.float64), call.get("block_size", 0)
    if parameter.size == 1:
        return parameter.reshape(())
    axis = call.get("axis", 1) % len(shape)
    if block:
        return np.asarray(np.take(parameter, np.arange(shape[axis]) // block, axis))
    return parameter.reshape([-1 if index == axis else 1 for index in range(len(shape))])


def _parameters(call: Call) -> tuple[Array, Array, Array, Array]:
    """The scale and the zero point, each followed by its radius."""
    scale, zero = call[1], call.optional(2) or Value.exact(0)
    a, b, c, d = (
        _along(call, part, call[0].shape) for part in (scale.array, radius_of(scale), zero.array, radius_of(zero))
    )
    return a, b, c, d


def _offset(zero: Array, dtype: np.dtype[Any]) -> Array | float:
    """OpenVINO counts levels from the type's lowest, and so rounds at that size even near zero."""
    return zero - ml_dtypes.iinfo(dtype).min if dtype.itemsize <= 2 and not is_float(dtype) else 0.0


@kernel("QuantizeLinear", "com.microsoft::QuantizeLinear")
def quantize(call: Call) -> Value | Sequence[Value]:
    x, zero_point = call[0], call.optional(2)
    dtype = zero_point.dtype if zero_point else dtype_of(call.get("output_dtype") or "UINT8")
    if is_float(dtype):
        return by_reference(call, widen=False)
    scale, scale_radius, zero, zero_radius = _parameters(call)
    steps = x.array.astype(np.float64, copy=False) / scale
    low, high = ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max

    def level(position: Array) -> Array:
        return np.asarray(np.clip(np.rint(position) + zero, low, high))

    result = level(steps)
    if not call.bounded:
        return call.rounded(result, dtype)
    # Kernels multiply by a rounded reciprocal, so even exact inputs may fall either side of a near tie.
    reach = np.nan_to_num(np.abs(steps), posinf=0) * (
        call.slack(call[1].dtype, 4, 1) + MARGIN * scale_radius / np.abs(scale)
    )
    reach = reach + 4 * SINGLE * _offset(zero, dtype)
    if x.radius is not None or call.arithmetic.requantizes_coarsely:
        reach = reach + MARGIN * radius_of(x) / np.abs(scale) + _REQUANTIZATION
    elif call[1].radius is None:  # a power of two has an exact reciprocal, so a tie is met and goes to the even side
        reach = np.where((steps % 1 == 0.5) & (np.frexp(scale)[0] == 0.5), 0.0, reach)
    radius = np.maximum(level(steps + reach) - result, result - level(steps - reach))
    # The comparison multiplies by the margin again: beyond the first step that would count it twice.
    return call.rounded(result, dtype, np.maximum(radius / MARGIN, np.minimum(radius, 1)) + zero_radius)


@kernel("DequantizeLinear", "com.microsoft::DequantizeLinear")
def dequantize(call: Call) -> Value:
    x = call[0]
    scale, scale_radius, zero, zero_radius = _parameters(call)
    dtype = dtype_of(call.get("output_dtype")) if call.get("output_dtype") else call[1].dtype
    steps = x.array.astype(np.float64) - zero
    if not call.bounded:
        return Value(np.asarray(steps * scale), dtype)
    # Some kernels compute x * scale - zero * scale.
    own = call.slack(dtype, 1, 0.25) * (np.abs(steps) + np.abs(zero)) + SINGLE * _offset(zero, x.dtype)
    radius = (radius_of(x) + zero_radius + own) * np.abs(scale) + np.abs(steps) * scale_radius
    return call.rounded(steps * scale, dtype, radius)


@kernel("DynamicQuantizeLinear")
def quantize_dynamically(call: Call) -> list[Value]:
    x, op = call[0], call.calculator.op
    low = op("Min", op("ReduceMin", x, keepdims=0), np.float32(0))
    scale = op("Div", op("Sub", op("Max", op("ReduceMax", x, keepdims=0), np.float32(0)), low), np.float32(255))
    if not scale.array:  # any scale serves a tensor of zeros
        scale = Value(np.ones(()), x.dtype, np.full((), np.inf) if call.bounded else None)
        return [Value.exact(np.zeros(x.shape, np.uint8)), scale, Value.exact(np.uint8(0))]
    zero = op("QuantizeLinear", op("Neg", low), scale, np.uint8(0))
    return [op("QuantizeLinear", x, scale, zero), scale, zero]


def _centred(x: Value, zero: Value | None, shape: Sequence[int] | None) -> Value:
    """Held in float64, where these sums are exact and fast, and typed as an integer so that nothing is rounded."""
    zero = zero or Value.exact(0)
    offsets, radius = (part.astype(np.float64) for part in (zero.array, radius_of(zero)))
    if shape is not None and offsets.ndim == 1 and offsets.size > 1:
        offsets, radius = offsets.reshape(shape), radius.reshape(shape)
    return bounded_by(x.array.astype(np.float64) - offsets, _INT32, radius_of(x) + radius)


def _accumulate(call: Call, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None) -> Value:
    if "Conv" in call.name:
        operands = [_centred(x, x_zero, None), _centred(w, w_zero, [-1] + [1] * (w.array.ndim - 1))]
        return call.calculator.apply("Conv", operands, call.attributes)[0]
    return call.calculator.op("MatMul", _centred(x, x_zero, [-1, 1]), _centred(w, w_zero, None))


@kernel("ConvInteger", "MatMulInteger")
def integer_product(call: Call) -> Value:
    return _accumulate(call, call[0], call.optional(2), call[1], call.optional(3))


@kernel("QLinearConv", "QLinearMatMul")
def quantized_product(call: Call) -> Value | Sequence[Value]:
    if is_float(call[0].dtype) or is_float(call[3].dtype):
        return by_reference(call, widen=False)
    sums = _accumulate(call, call[0], call[2], call[3], call[5])
    total, x_scale, w_scale = sums.array.astype(np.float64), call[1].wide, call[4].wide
    if call.name == "QLinearConv":
        channels = [-1] + [1] * (total.ndim - 2)
        w_scale = w_scale.reshape(channels)
        if (bias := call.optional(8)) is not None:
            total = total + bias.array.reshape(channels)
    elif x_scale.ndim == 1 and x_scale.size > 1:
        x_scale = x_scale[:, None]
    real = call.rounded(total * x_scale * w_scale, _FLOAT, radius_of(sums) * np.abs(x_scale * w_scale))
    return call.calculator.op("QuantizeLinear", real, call[6], call[7])
