"""A quantised op means its float op on the real values, rounded to the output's levels.

Kernels get there in fixed point or from tables, so each op has a tolerance: how far from the real result, in steps of
the output, a sound kernel may be before it rounds.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opblame.formats.tflite.parts import Tensor
from opblame.model.values import Array, Calculator, NotReplayable, Value, is_float

_FLOAT = np.dtype("float32")
# The judge calls an element wrong at this many radii.
_MARGIN = 4.0
# Rounding twice, as fixed-point multiplication does, moves a value by up to a quarter of a step.
_USUAL = 0.4
# Tolerances at 8 and at 16 bits.
_TOLERANCES = {
    "DIV": (1.0, 2.0),
    "ELU": (1.0, 4.0),
    "EXP": (1.0, 4.0),
    "GELU": (1.0, 4.0),
    "HARD_SWISH": (1.5, 4.0),
    "L2_NORMALIZATION": (1.0, 2.0),
    "LEAKY_RELU": (1.0, 1.0),
    "LOG": (1.0, 4.0),
    "LOGISTIC": (1.0, 4.0),
    "LOG_SOFTMAX": (1.5, 4.0),
    "MEAN": (1.5, 1.5),
    "PRELU": (1.0, 1.0),
    "QUANTIZE": (0.6, 0.6),
    "RESIZE_BILINEAR": (1.0, 1.0),
    "RSQRT": (1.5, 4.0),
    "SOFTMAX": (1.0, 16.0),
    "SQRT": (1.0, 4.0),
    "SUM": (1.0, 1.0),
    "TANH": (1.0, 8.0),
}
# 16-bit kernels cut their multipliers to 16 bits too.
_SHORT_MULTIPLIER = 2.0**-14


def real(value: Value, tensor: Tensor) -> Value:
    if not tensor.is_quantized:
        return value
    scale, zero = parameters(tensor, value.array.ndim)
    radius = None if value.radius is None else np.asarray(value.radius * np.abs(scale))
    return Value(np.asarray((value.array - zero) * scale), _FLOAT, radius, any_shape=value.any_shape)


def parameters(tensor: Tensor, rank: int) -> tuple[Array, Array]:
    """The scale and the zero point, shaped to broadcast against the tensor."""
    assert tensor.quantization is not None
    given = tensor.quantization
    if not given.details[0]:
        return given.along(rank)
    block = getattr(given.details[1], "blockSize", 0)
    if not block or "scales" not in given.companions:
        raise NotReplayable(f"{tensor.name} has a kind of quantisation that opblame does not know")
    spread = {
        key: np.repeat(each.array.astype(np.float64).reshape(*tensor.shape[:-1], -1), block, -1)
        for key, each in given.companions.items()
    }
    return spread["scales"], spread.get("zeroPoints", np.zeros(()))


def stored_as(c: Calculator, op: str, value: Value, tensor: Tensor) -> Value:
    """An op's result in the type of its output."""
    if tensor.is_quantized and is_float(value.dtype):
        return _quantized(c, op, value, tensor)
    if value.dtype == tensor.dtype or object in (value.dtype, tensor.dtype):
        return value
    if is_float(tensor.dtype) and is_float(value.dtype):
        return c.op("CastLike", value, np.zeros((), tensor.dtype))
    return replace(value, array=value.array.astype(tensor.dtype), dtype=tensor.dtype)


def _quantized(c: Calculator, op: str, value: Value, tensor: Tensor) -> Value:
    scale, zero = parameters(tensor, value.array.ndim)
    limits = np.iinfo(tensor.dtype)

    def level(position: Array) -> Array:
        return np.asarray(np.clip(np.trunc(position + np.copysign(0.5, position)) + zero, limits.min, limits.max))

    with np.errstate(all="ignore"):
        undefined = np.isnan(value.wide)
        steps = np.clip(np.nan_to_num(value.wide / scale), -(2.0**40), 2.0**40)
        levels = level(steps)
        is_wide = limits.bits > 8
        reach = _TOLERANCES.get(op, (_USUAL, _USUAL))[is_wide] + is_wide * _SHORT_MULTIPLIER * np.abs(steps)
        if value.radius is not None:
            reach = reach + np.nan_to_num(_MARGIN * value.radius / np.abs(scale), nan=np.inf)
        moves = np.maximum(level(steps + reach) - levels, levels - level(steps - reach))
    # Short of the next whole step, so that no more is allowed and later ops still expect enough.
    radius = np.where(undefined, np.inf, np.where(moves > 0, moves + 0.6, 0.0) / _MARGIN)
    return c.loosen(Value(levels.astype(tensor.dtype), tensor.dtype, any_shape=value.any_shape), radius)
