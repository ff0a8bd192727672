"""Resize and Upsample, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opblame.judge.kernels.call import Call, bounded_by, kernel, radius_of, spread
from opblame.judge.kernels.resize_axes import Stretch, stretches
from opblame.judge.thresholds import MARGIN
from opblame.model.values import Array, NotReplayable, Value, is_float

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_weight(distance: Array, a: float) -> Array:
    d = np.abs(distance)
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0.0))


@kernel("Resize", "Upsample")
def resize(call: Call) -> Value:
    x, mode = call[0], call.get("mode", "nearest")
    if mode not in ("nearest", "linear", "bilinear", "cubic"):
        raise NotReplayable(f"Resize has no mode {mode!r}")
    changed = [stretch for stretch in stretches(call) if not stretch.is_identity]
    result = x
    for stretch in sorted(changed, key=lambda stretch: stretch.scale):  # shrinking first is the least work
        result = (_nearest if mode == "nearest" else _interpolated)(call, result, stretch)
    if changed and mode != "nearest":
        result = _stored(call, result)
    for stretch in changed:
        if stretch.crops:
            result = _extrapolated(call, result, stretch)
    if any(value.radius is not None and value.radius.any() for value in call.given[1:] if not is_float(value.dtype)):
        return replace(result, any_shape=True)
    return result


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([-1 if index == axis else 1 for index in range(rank)])


def _nearest(call: Call, x: Value, stretch: Stretch) -> Value:
    rounding = call.get("nearest_mode", "round_prefer_floor")
    if call.name == "Upsample" or call.opset < 11:
        upward = stretch.scale < 1 and not call.disputed("whether Resize before opset 11 rounds down when shrinking")
        rounding = "ceil" if upward else "floor"

    def indices(positions: Array) -> Array:
        return np.asarray(np.clip(_ROUNDINGS[rounding](positions.astype(np.float64)), 0, stretch.size - 1), np.intp)

    exact = np.round(stretch.positions(), 10)
    chosen = indices(exact)
    result = np.take(x.array, chosen, stretch.axis)
    if not call.bounded:
        return Value(result, x.dtype)
    radius = None if x.radius is None else np.take(x.radius, chosen, stretch.axis)
    rivals = np.array([chosen, *map(indices, stretch.float32_positions())])
    if _decides_ties(call):
        rivals = np.where(exact % 0.5 == 0, chosen, rivals)
    for rival in (rivals.min(axis=0), rivals.max(axis=0)):
        if (rival != chosen).any():
            other = np.take(x.array, rival, stretch.axis)
            gap = np.where(other == result, 0.0, np.abs(other.astype(np.float64) - result.astype(np.float64)))
            radius = np.maximum(0.0 if radius is None else radius, gap + np.take(radius_of(x), rival, stretch.axis))
    return bounded_by(result, x.dtype, radius)


def _decides_ties(call: Call) -> bool:
    """ONNX places samples in exact arithmetic. A format whose ops are defined in float32 sets `placed_in_float32`."""
    return not call.get("placed_in_float32") and all(value.radius is None for value in call.given[1:])


def _taps(call: Call, stretch: Stretch, positions: Array) -> tuple[Array, Array]:
    """For each output element, the input elements that it reads and their weights."""
    cubic = call.get("mode") == "cubic"
    narrowing = min(stretch.scale, 1.0) if call.get("antialias") else 1.0
    reach = math.ceil((2 if cubic else 1) / narrowing)
    places = np.floor(positions)[:, None] + np.arange(1 - reach, reach + 1)
    distance = (places - positions[:, None]) * narrowing
    weights = cubic_weight(distance, call.get("cubic_coeff_a", -0.75)) if cubic else np.maximum(1 - abs(distance), 0)
    if call.get("exclude_outside"):
        inside = weights * ((places >= 0) & (places < stretch.size))
        weights = np.where(inside.any(axis=1, keepdims=True), inside, weights)
    return np.clip(places, 0, stretch.size - 1).astype(np.intp), weights / weights.sum(axis=1, keepdims=True)


def _mix(x: Array, axis: int, indices: Array, weights: Array) -> Array:
    total = np.take(x, indices[:, 0], axis) * _along(weights[:, 0], axis, x.ndim)
    for tap in range(1, indices.shape[1]):
        total += np.take(x, indices[:, tap], axis) * _along(weights[:, tap], axis, x.ndim)
    return np.asarray(total)


def _interpolated(call: Call, x: Value, stretch: Stretch) -> Value:
    wide, positions = x.array.astype(np.float64, copy=False), stretch.positions()
    indices, weights = _taps(call, stretch, positions)
    result = _mix(wide, stretch.axis, indices, weights)
    if not call.bounded:
        return Value(result, x.dtype)
    slack = call.arithmetic.summation(indices.shape[1]) + (call.slack(x.dtype, 2, 0.4) if is_float(x.dtype) else 0.0)
    radius = _mix(spread(x, slack), stretch.axis, indices, np.abs(weights))
    if call.get("mode") == "cubic":  # the weights' polynomials cancel, so their errors are absolute
        radius += _mix(np.abs(wide), stretch.axis, indices, np.full(weights.shape, 8 * slack / weights.shape[1]))
    shifted = (_taps(call, stretch, positions + sign * stretch.error) for sign in (-1, 1))
    radius += np.maximum(*(np.abs(_mix(wide, stretch.axis, *taps) - result) for taps in shifted))
    return Value(result, x.dtype, radius)


def _stored(call: Call, x: Value) -> Value:
    if is_float(x.dtype):
        return call.rounded(x.array, x.dtype, x.radius)
    # Integer images may be truncated or rounded, and bytes are mixed in fixed point.
    steps = 2 if x.dtype.itemsize == 1 else 1
    whole = np.clip(np.rint(x.array), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return call.rounded(whole, x.dtype, radius_of(x) + steps / MARGIN)


def _extrapolated(call: Call, x: Value, stretch: Stretch) -> Value:
    positions, last = stretch.positions(), stretch.size - 1
    outside = (positions < -1e-9) | (positions > last + 1e-9)
    on_edge = np.minimum(np.abs(positions), np.abs(positions - last)) <= MARGIN * stretch.error
    if not last or stretch.start in (0, 1):
        on_edge[: stretch.count if not last else int(stretch.count > 1)] = False
    if (stretch.start, stretch.end) == (0, 1):
        on_edge[:] = False
    rank = x.array.ndim
    condition = bounded_by(
        _along(outside, stretch.axis, rank),
        np.dtype(bool),
        _along(on_edge * 1.0, stretch.axis, rank) if call.bounded else None,
    )
    fill = np.asarray(call.get("extrapolation_value", 0.0)).astype(x.dtype)
    return call.calculator.op("Where", condition, fill, x)
