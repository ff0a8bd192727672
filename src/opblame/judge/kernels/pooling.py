"""Pools over sliding windows."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from opblame.judge.kernels.call import Call, bounded_by, kernel, radius_of, spread
from opblame.judge.kernels.windows import Windows
from opblame.judge.thresholds import MARGIN
from opblame.model.values import Array, Value, is_float


def _windows(call: Call) -> Windows:
    return Windows.of(call, call[0].shape[2:], call.get("kernel_shape"))


def _total(windows: Windows, x: Array) -> Array:
    return reduce(np.add, windows.views(x))


def _largest(windows: Windows, x: Array) -> Array:
    return reduce(np.maximum, windows.views(x, -np.inf))


@kernel("MaxPool")
def max_pool(call: Call) -> list[Value]:
    x, windows = call[0], _windows(call)
    wide = x.array.astype(np.float64, copy=False)
    result = _largest(windows, wide)
    radius = (
        None if x.radius is None else np.nan_to_num(_largest(windows, wide + x.radius) - result, nan=0, posinf=np.inf)
    )
    if call.bounded and (empty := _total(windows, np.ones(x.shape[2:])) == 0).any():
        result, radius = np.where(empty, 0.0, result), np.where(empty, np.inf, 0.0 if radius is None else radius)
    pooled = bounded_by(result if is_float(x.dtype) else result.astype(x.dtype), x.dtype, radius)
    return [pooled, _where_largest(call, windows, wide, result)] if call.outputs > 1 else [pooled]


def _where_largest(call: Call, windows: Windows, x: Array, largest: Array) -> Value:
    places = np.arange(x.size).reshape(x.shape)
    if call.get("storage_order"):
        turned = places.reshape(*x.shape[:2], *x.shape[:1:-1])
        places = turned.transpose(0, 1, *range(x.ndim - 1, 1, -1))
    candidates = np.stack(list(windows.views(x, -np.inf)))
    chosen = np.take_along_axis(np.stack(list(windows.views(places))), candidates.argmax(axis=0)[None], axis=0)[0]
    # The specification does not say which of equal maxima is meant.
    reach = 2 * MARGIN * _largest(windows, radius_of(call[0]))
    rivals = (candidates >= largest - reach).sum(axis=0)
    return call.rounded(chosen, np.dtype("int64"), np.where(rivals == 1, 0.0, np.inf))


@kernel("AveragePool")
def average_pool(call: Call) -> Value:
    x, windows = call[0], _windows(call)
    divisor: Array | int = _total(windows, np.ones(x.shape[2:]))
    if call.get("count_include_pad"):
        divisor = windows.taps
        overhangs = any(axis.overhang for axis in windows.axes)
        if overhangs and not call.disputed("whether ceil_mode's overhang counts in an average's divisor"):
            divisor = _taps_within_padding(windows)
    result = _total(windows, x.wide) / divisor
    if not call.bounded:
        return Value(result, x.dtype)
    slack = call.arithmetic.drift(windows.taps) + call.slack(x.dtype, 0, 0.5)
    return call.rounded(result, x.dtype, _total(windows, spread(x, slack)) / divisor)


def _taps_within_padding(windows: Windows) -> Array:
    counts = []
    for axis in windows.axes:
        places = np.arange(axis.count)[:, None] * axis.stride + np.arange(axis.kernel) * axis.dilation
        counts.append((places < axis.before + axis.size + axis.after).sum(axis=1))
    return np.asarray(reduce(np.multiply.outer, counts))


@kernel("LpPool")
def lp_pool(call: Call) -> Value:
    x, windows, p = call[0], _windows(call), call.get("p", 2)
    slack = call.arithmetic.drift(windows.taps) + call.slack(x.dtype, 64, 2)
    result, radius = (_total(windows, np.abs(array) ** p) ** (1 / p) for array in (x.wide, spread(x, slack)))
    return call.rounded(result, x.dtype, radius)


@kernel("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Value:
    op = "ReduceMean" if call.name == "GlobalAveragePool" else "ReduceMax"
    return call.calculator.op(op, call[0], np.arange(2, call[0].array.ndim), noop_with_empty_axes=1)


@kernel("GlobalLpPool")
def global_lp_pool(call: Call) -> Value:
    x, p, axes = call[0], call.get("p", 2), tuple(range(2, call[0].array.ndim))
    slack = call.arithmetic.drift(math.prod(x.shape[2:])) + call.slack(x.dtype, 64, 2)
    result, radius = (np.sum(np.abs(part) ** p, axes, keepdims=True) ** (1 / p) for part in (x.wide, spread(x, slack)))
    return call.rounded(result, x.dtype, radius)
