"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opblame.judge.kernels.call import Call, bounded_by, kernel, radius_of, spread
from opblame.model.values import Array, Value, is_float


def _over(call: Call) -> dict[str, Any]:
    axes = call.integers(1, "axes")
    if not axes:
        axes = [] if call.get("noop_with_empty_axes") else list(range(call[0].array.ndim))
    return {
        "axis": tuple({axis % call[0].array.ndim: None for axis in axes}),
        "keepdims": bool(call.get("keepdims", 1)),
    }


def _terms(call: Call) -> int:
    return math.prod(call[0].shape[axis] for axis in _over(call)["axis"])


def _slack(call: Call, terms: int) -> float:
    dtype = call[0].dtype
    return call.arithmetic.drift(terms) + call.slack(dtype, 0, 0.25) if is_float(dtype) else 0.0


def _then_reduce(call: Call, name: str, x: Value) -> Value:
    return call.calculator.apply(name, [x, *call.inputs[1:]], call.attributes, opset=call.opset)[0]


def _open_on_overflow(call: Call, result: Value, exact: Callable[[Array], Any]) -> Value:
    """An integer reduction that leaves its type wraps in some kernels and saturates in others."""
    if is_float(result.dtype) or not call.bounded:
        return result
    true, limits = exact(call[0].array.astype(np.float64)), np.iinfo(result.dtype)
    beyond = (true < limits.min) | (true >= limits.max + 1.0)
    return bounded_by(result.array, result.dtype, np.where(beyond, np.inf, radius_of(result)))


@kernel("ReduceSum", "ReduceMean")
def total(call: Call) -> Value:
    x, over, terms = call[0], _over(call), _terms(call)
    result = np.sum(x.wide, **over)
    radius = np.sum(spread(x, _slack(call, terms)), **over) if call.bounded else None
    if call.name == "ReduceMean":
        result, radius = np.divide(result, terms), None if radius is None else np.divide(radius, terms)
    return _open_on_overflow(call, call.rounded(result, x.dtype, radius), lambda wide: np.sum(wide, **over))


@kernel("ReduceMax", "ReduceMin")
def extreme(call: Call) -> Value:
    x, over, largest = call[0], _over(call), call.name == "ReduceMax"
    if x.dtype == np.bool_:
        result = np.any(x.array, **over) if largest else np.all(x.array, **over)
        return bounded_by(np.asarray(result), x.dtype, np.max(radius_of(x), initial=0, **over))
    low, high = (-np.inf, np.inf) if is_float(x.dtype) else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)

    def pick(array: Array) -> Array:
        return np.asarray(np.max(array, initial=low, **over) if largest else np.min(array, initial=high, **over))

    result = pick(x.wide)
    if x.radius is None:
        return Value(result, x.dtype)
    moved = pick(x.wide + (x.radius if largest else -x.radius))
    return bounded_by(result, x.dtype, np.where(moved == result, 0.0, np.abs(moved - result)))


@kernel("ReduceProd")
def product(call: Call) -> Value:
    x, over = call[0], _over(call)
    result = np.prod(x.wide, **over)
    if not call.bounded:
        return call.rounded(result, x.dtype)
    size = np.abs(x.array, dtype=np.float64)
    slack = call.slack(x.dtype, 1, 0.25) if is_float(x.dtype) else 0.0
    radius = np.prod(size + spread(x, slack), **over) - np.prod(size, **over)
    return _open_on_overflow(call, call.rounded(result, x.dtype, radius), lambda wide: np.prod(wide, **over))


@kernel("ReduceL1")
def l1(call: Call) -> Value:
    result = _then_reduce(call, "ReduceSum", call.calculator.op("Abs", call[0]))
    return _open_on_overflow(call, result, lambda wide: np.sum(np.abs(wide), **_over(call)))


@kernel("ReduceLogSum")
def log_sum(call: Call) -> Value:
    return call.calculator.op("Log", _then_reduce(call, "ReduceSum", call[0]))


@kernel("ReduceSumSquare")
def sum_of_squares(call: Call) -> Value:
    result = _then_reduce(call, "ReduceSum", call.calculator.op("Mul", call[0], call[0]))
    return _open_on_overflow(call, result, lambda wide: np.sum(np.square(wide), **_over(call)))


@kernel("ReduceL2")
def l2(call: Call) -> Value:
    x, over = call[0], _over(call)
    slack = _slack(call, _terms(call))
    result, radius = (
        np.sqrt(np.sum(np.square(array, dtype=np.float64), **over)) for array in (x.array, spread(x, slack))
    )
    return _open_on_overflow(call, call.rounded(result, x.dtype, radius), lambda wide: np.sum(np.square(wide), **over))


def log_sum_exp(x: Array, axis: int | tuple[int, ...]) -> Array:
    peak = np.nan_to_num(np.max(x, axis=axis, keepdims=True, initial=-np.inf), posinf=0, neginf=0)
    return np.asarray(peak + np.log(np.sum(np.exp(x - peak), axis=axis, keepdims=True)))


@kernel("ReduceLogSumExp")
def reduce_log_sum_exp(call: Call) -> Value:
    x, over = call[0], _over(call)
    wide = x.array.astype(np.float64, copy=False)
    result, raised = (log_sum_exp(array, over["axis"]) for array in (wide, wide + radius_of(x)))
    radius = raised - result + (_slack(call, _terms(call)) + call.slack(x.dtype, 64, 1) if is_float(x.dtype) else 1.0)
    if not over["keepdims"]:
        result, radius = result.squeeze(over["axis"]), radius.squeeze(over["axis"])
    return call.rounded(result, x.dtype, radius)


@kernel("CumSum")
def running_total(call: Call) -> Value:
    x, axis = call[0], int(call[1].array.reshape(()))

    def run(array: Array) -> Array:
        array = np.flip(array, axis) if call.get("reverse") else array
        sums = np.cumsum(array, axis=axis)
        if call.get("exclusive") and sums.size:
            sums = np.roll(sums, 1, axis)
            np.moveaxis(sums, axis, 0)[0] = 0
        return np.flip(sums, axis) if call.get("reverse") else sums

    return call.rounded(run(x.wide), x.dtype, run(spread(x, _slack(call, x.shape[axis]))) if call.bounded else None)
