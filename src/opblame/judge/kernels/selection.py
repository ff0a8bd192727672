"""Ops that choose. Among exact equals the specification decides; within rounding, either choice is right."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opblame.judge.compare import as_text
from opblame.judge.kernels.call import Call, bounded_by, kernel, radius_of
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, InvalidOperands, Value, is_float

_INDEX = np.dtype("int64")


def _open_where(condition: Array) -> Array:
    return np.where(condition, np.inf, 0.0)


@kernel("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Value:
    x, axis = call[0], call.get("axis", 0)
    pick = np.argmax if call.name == "ArgMax" else np.argmin
    if call.get("select_last_index"):
        index = x.shape[axis] - 1 - pick(np.flip(x.wide, axis), axis=axis, keepdims=True)
    else:
        index = pick(x.wide, axis=axis, keepdims=True)
    wide = x.array.astype(np.float64, copy=False)
    undecided = np.asarray(np.isnan(wide).any(axis=axis, keepdims=True))
    if x.radius is not None:
        reach = MARGIN * (x.radius + np.take_along_axis(x.radius, index, axis))
        rivals = (np.abs(wide - np.take_along_axis(wide, index, axis)) <= reach) & (reach > 0)
        np.put_along_axis(rivals, index, False, axis)
        undecided = undecided | rivals.any(axis=axis, keepdims=True)
    if not call.get("keepdims", 1):
        index, undecided = index.squeeze(axis), undecided.squeeze(axis)
    return call.rounded(index, _INDEX, _open_where(undecided))


@kernel("TopK")
def top_k(call: Call) -> list[Value]:
    x, axis = call[0], call.get("axis", -1)
    (k,) = call.integers(1, "k") or [0]
    wide = np.moveaxis(x.wide, axis, -1)
    if k > wide.shape[-1]:
        raise ValueError(f"k is {k}, and the axis has {wide.shape[-1]} elements")
    order = np.argsort(wide, axis=-1, kind="stable")
    if call.get("largest", 1):
        order = wide.shape[-1] - 1 - np.argsort(wide[..., ::-1], axis=-1, kind="stable")[..., ::-1]
    ranked = np.take_along_axis(wide, order, -1)
    reach = np.take_along_axis(np.moveaxis(radius_of(x), axis, -1), order, -1)
    pair_reach = MARGIN * (reach[..., 1:] + reach[..., :-1])
    close = (np.abs(np.diff(ranked.astype(np.float64), axis=-1)) <= pair_reach) & (pair_reach > 0)
    edge = np.zeros((*ranked.shape[:-1], 1), bool)
    undecided = np.concatenate([edge, close], -1) | np.concatenate([close, edge], -1)
    lost = np.isnan(ranked.astype(np.float64)).any(-1, keepdims=True) | np.isinf(reach).any(-1, keepdims=True)
    value_radius = np.where(undecided, reach.max(-1, keepdims=True, initial=0), reach) + _open_where(lost)
    if not call.get("sorted", 1) and k > 1:  # each of the k values may come in any place
        spread = np.ptp(ranked[..., :k].astype(np.float64), axis=-1, keepdims=True)
        widest = value_radius.max(-1, keepdims=True) + np.nan_to_num(spread, nan=np.inf)
        value_radius, undecided = np.broadcast_to(widest, ranked.shape), np.ones_like(undecided)

    def first(array: Array) -> Array:
        return np.moveaxis(array[..., :k], -1, axis)

    return [
        bounded_by(first(ranked), x.dtype, first(value_radius) if call.bounded else None),
        call.rounded(first(order), _INDEX, first(_open_where(undecided | lost))),
    ]


@kernel("Where")
def where(call: Call) -> Value:
    condition, a, b = call[0], call[1], call[2]
    floats = a.array.dtype != b.array.dtype
    result = np.where(condition.array, a.wide if floats else a.array, b.wide if floats else b.array)
    if all(value.radius is None for value in (condition, a, b)):
        return Value(result, a.dtype)
    radius = np.where(condition.array, radius_of(a), radius_of(b))
    if condition.radius is not None:
        gap = np.abs(a.array.astype(np.float64) - b.array.astype(np.float64)) + radius_of(a) + radius_of(b)
        radius = np.where(condition.radius > 0, gap, radius)
    return bounded_by(result, a.dtype, radius)


@kernel("NonZero")
def non_zero(call: Call) -> Value:
    x = call[0]
    found = Value.exact(np.array(np.nonzero(np.atleast_1d(x.wide)), _INDEX))
    if x.radius is None:
        return found
    near_zero = (x.radius > 0) & (np.abs(x.array.astype(np.float64)) <= MARGIN * x.radius)
    return replace(found, any_shape=bool(near_zero.any()))


@kernel("Hardmax")
def hardmax(call: Call) -> Value:
    x, op = call[0], call.calculator.op
    axis = call.get("axis", -1 if call.opset >= 13 else 1) % x.array.ndim
    rows = x if call.opset >= 13 else op("Reshape", x, [*x.shape[:axis], math.prod(x.shape[axis:])], allowzero=1)
    if not x.array.size:
        return x
    index = op("ArgMax", rows, axis=axis)
    result = np.zeros(rows.shape)
    np.put_along_axis(result, index.array, 1, axis)
    return op("Reshape", bounded_by(result, x.dtype, index.radius), x.shape)


@kernel("OneHot")
def one_hot(call: Call) -> Value:
    op, depth = call.calculator.op, int(call[1].array.item())
    indices = op("Cast", call[0], to="INT64")
    axis = call.get("axis", -1) % (indices.array.ndim + 1)
    places = np.expand_dims(indices.array, axis)
    if (places < 0).any() and (call.opset >= 11 or call.disputed("whether OneHot before opset 11 counts from the end")):
        places = np.where(places < 0, places + depth, places)
    hot = places == np.arange(depth).reshape([-1] + [1] * (indices.array.ndim - axis))
    condition = bounded_by(hot, np.dtype(bool), np.expand_dims(radius_of(indices), axis))
    return op("Where", condition, op("Gather", call[2], 1), op("Gather", call[2], 0))


@kernel("Unique")
def unique(call: Call) -> list[Value]:
    x, axis, op = call[0], call.get("axis"), call.calculator.op
    x = op("Reshape", x, [x.array.size], allowzero=1) if axis is None else x
    keys = as_text(x.array).astype(str) if x.dtype == object else x.wide
    _, first, inverse, counts = np.unique(keys, True, True, True, axis=axis)
    order = np.arange(len(first)) if call.get("sorted", 1) else np.argsort(first)
    indices = (first[order], np.argsort(order)[inverse.ravel()], counts[order])
    results = [op("Gather", x, first[order], axis=axis or 0), *(Value.exact(part.astype(_INDEX)) for part in indices)]
    undecided = x.radius is not None or (keys.dtype.kind == "f" and bool(np.isnan(keys).any()))
    return [replace(result, any_shape=undecided) for result in results]


@kernel("Range")
def arange(call: Call) -> Value:
    (start, limit, delta), dtype = (value.wide.item() for value in call.given), call[0].dtype
    start_radius, limit_radius, delta_radius = (radius_of(value).item() for value in call.given)
    if not delta:
        raise InvalidOperands("Range with a step of zero")
    if not is_float(dtype):
        found = Value.exact(np.arange(start, limit, delta).astype(dtype))
        return replace(found, any_shape=bool(start_radius or limit_radius or delta_radius))
    steps = (limit - start) / delta
    count, single = math.ceil(steps), math.ceil(np.float32(limit - start) / np.float32(delta))
    if single != count and call.disputed("whether Range counts its elements in float32"):
        count = single
    index = np.arange(count)
    result = start + index * delta
    # Kernels add the step again and again, as the specification's own function does.
    size = np.maximum(np.abs(result), abs(start))
    radius = start_radius + index * delta_radius + size * (SINGLE * (2 + index / 4) + call.slack(dtype, 0, 0.25))
    reach = MARGIN * (start_radius + limit_radius + abs(steps) * delta_radius) / abs(delta)
    return replace(call.rounded(result, dtype, radius), any_shape=bool(reach) and abs(steps - round(steps)) <= reach)
