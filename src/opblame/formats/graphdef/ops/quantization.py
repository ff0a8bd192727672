"""Quantisation, real and simulated. Ranges are worked out in float32, as the kernels do: it decides their ties."""

from __future__ import annotations

from typing import Any

import numpy as np

from opblame.formats.graphdef.ops.use import Use, meaning, number
from opblame.model.values import Array, NotReplayable, Value

_FLOAT = np.dtype("float32")


def _range(use: Use, index: int, axis: int = -1) -> Array:
    """A limit for the whole tensor or for each slice along an axis, shaped to broadcast."""
    limit = np.asarray(use[index].stored(), np.float32)
    return limit.reshape([-1] + [1] * (len(use[0].shape) - 1 - axis)) if axis >= 0 and limit.ndim else limit


def _steps(use: Use, x: Value, low: Any, high: Any, origin: Any, step: Any) -> Value:
    """The clamped value's nearest whole number of steps from the origin. A tie may fall either way."""
    clamped = use.op("Max", use.op("Min", x, number(high, x)), number(low, x))
    position = use.op("Div", use.op("Sub", clamped, number(origin, x)), number(step, x))
    slip = float(np.finfo(np.float32).eps) * (np.abs(position.wide) + np.abs(np.divide(origin, step)) + 1)
    return use.op("Round", use.calculator.loosen(position, slip))


def _real(use: Use, steps: Value, origin: Any, step: Any) -> Value:
    total = use.op("Add", use.op("Mul", steps, number(step, steps)), number(origin, steps))
    return use.calculator.loosen(total, float(np.finfo(np.float32).eps) * (np.abs(origin) + np.abs(total.wide)))


@meaning("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quantize(use: Use) -> Value:
    """The range is nudged so that zero falls on a step."""
    x, first, last = use[0], np.float32(use.get("narrow_range", False)), np.float32(2 ** use.get("num_bits", 8) - 1)
    if use.name.endswith("Args"):
        low, high = (np.asarray(use.get(name, default), np.float32) for name, default in (("min", -6), ("max", 6)))
    else:
        low, high = _range(use, 1), _range(use, 2)
    unset = (low == 0) & (high == 0)
    step = np.where(unset, np.float32(1), (high - low) / (last - first))
    zero = np.floor(np.clip(first - low / step, first, last).astype(np.float64) + 0.5).astype(np.float32)
    low, high = (np.where(unset, 0, (end - zero) * step) for end in (first, last))
    return _real(use, _steps(use, x, low, high, low, step), low, step)


@meaning("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4")
def round_trip(use: Use) -> Value:
    x, axis, third = use[0], use.get("axis", -1), use.name.endswith("V3")
    bits, low, high = use.integer(3) if third else use.get("num_bits", 8), _range(use, 1, axis), _range(use, 2, axis)
    if not use.get("range_given", third):
        others = tuple(index for index in range(len(x.shape)) if index != axis)
        low, high = (np.asarray(pick(x.wide, others, keepdims=True), np.float32) for pick in (np.min, np.max))
        use.is_open |= x.radius is not None and bool(x.radius.max(initial=0) > 1e-4 * np.abs(x.wide).max(initial=0))
    first, last = (0, 2**bits - 1)
    if use.get("signed_input", True):
        first, last = -(2 ** (bits - 1)) + use.get("narrow_range", False), 2 ** (bits - 1) - 1
    step = np.maximum(np.where(first * low > 0, low / first, 0), np.where(high > 0, high / last, 0))
    step = np.where(step > 0, step, 1)
    return _real(use, _steps(use, x, first * step, last * step, 0, step), 0, step)


def _grid(use: Use, dtype: np.dtype[Any], low: Array, high: Array) -> tuple[Any, Any]:
    """The real value of the integer 0, and of one step."""
    first, last, mode = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), use.get("mode", "MIN_COMBINED")
    if mode == "SCALED":
        first += use.get("narrow_range", False)
        return 0.0, np.maximum(low / first if first < 0 else 0, high / last)
    step = (high - low) / np.float32(last - first)
    start = np.copysign(np.floor(np.abs(low / step) + 0.5), low) * step if mode == "MIN_FIRST" else low
    return np.where(step > 0, start, low) - first * step.astype(np.float64), step


@meaning("Dequantize")
def dequantize(use: Use) -> Value:
    axis = use.get("axis", -1)
    grid = _grid(use, use[0].dtype, _range(use, 1, axis), _range(use, 2, axis))
    return use.cast(_real(use, use.cast(use[0], _FLOAT), *grid), use.get("dtype", _FLOAT))


@meaning("QuantizeV2")
def quantize(use: Use) -> list[Value]:
    x, axis, dtype = use[0], use.get("axis", -1), use.attributes["T"]
    if dtype.itemsize > 2:
        raise NotReplayable("quantising to 32 bits")
    low, high = np.minimum(_range(use, 1, axis), 0), _range(use, 2, axis)
    least = np.maximum(1, np.maximum(np.abs(low), np.abs(high))) * np.float32(use.get("ensure_minimum_range", 0.01))
    high = np.maximum(0, np.maximum(high, low + least))
    origin, step = _grid(use, dtype, low, high)
    first, last = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if use.get("mode") == "SCALED":
        first += use.get("narrow_range", False)
        low, high = first * step, last * step
    steps = _steps(use, x, origin + first * step, origin + last * step, origin, step)
    if use.get("mode") == "MIN_FIRST":  # oneDNN does not round the minimum to a step
        steps = use.calculator.loosen(steps, 0.25)
    whole = Value(steps.array.astype(dtype), dtype, steps.radius)
    ends = (use.op("Div", Value.exact(np.float32(end).reshape(use[1].shape)), 1.0) for end in (low, high))
    return [whole, *ends]
