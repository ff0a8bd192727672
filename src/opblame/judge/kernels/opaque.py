"""A budget for an op known only as a function: disturb its inputs, and see how far its outputs move."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.judge.arithmetic import is_rounded, real_type
from opblame.judge.kernels.call import Call, anything, bounded_by, radius_of, spread
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, Value, is_float

_PROBES = 2


def measure(call: Call, function: Callable[..., Sequence[Any]], *, widen: bool = True) -> list[Value]:
    """With `widen` the function is given float64, and a float64 result has the first float input's type."""
    floats = [value.dtype for value in call.given if is_float(value.dtype)]

    def run(take: Callable[[Value], Any]) -> list[Value]:
        results = function(*(None if value is None else _each(value, take) for value in call.inputs))
        return [_typed(result, floats[0] if widen and floats else None) for result in results]

    results = run(lambda value: value.wide if widen else value.stored())
    if not call.bounded:
        return results
    if any(value.radius is not None and not is_rounded(value.dtype) for value in call.given):
        return [replace(anything(result), any_shape=True) for result in results]
    generator = np.random.default_rng(0)
    uncertain = any(value.radius is not None for value in call.given)
    smooth = widen and any(is_float(result.dtype) for result in results)

    def disturbed(value: Value) -> Any:
        if not is_rounded(value.dtype):
            return value.array
        reach = MARGIN * spread(value, call.slack(real_type(value.dtype), 1, 0.1) if smooth else 0.0)
        directions = [1, 1j, -1, -1j] if value.dtype.kind == "c" else [-1.0, 1.0]
        array = value.wide + np.nan_to_num(reach, posinf=0) * generator.choice(directions, value.shape)
        return array if widen else array.astype(value.dtype)

    if any(value.radius is not None and np.isinf(value.radius).any() for value in call.given):
        return [replace(anything(result), any_shape=not is_rounded(result.dtype)) for result in results]
    probes = [run(disturbed) for _ in range(_PROBES)] if uncertain or (floats and smooth) else []
    return [_bounded(call, result, [probe[i] for probe in probes], widen) for i, result in enumerate(results)]


def _each(value: Value, take: Callable[[Value], Any]) -> Any:
    return take(value) if value.items is None else [_each(item, take) for item in value.items]


def _typed(result: Any, dtype: np.dtype[Any] | None) -> Value:
    if isinstance(result, list):
        return Value.sequence([_typed(item, dtype) for item in result])
    array = np.asarray(result)
    return Value(array, dtype if dtype is not None and array.dtype == np.float64 else array.dtype)


def _bounded(call: Call, result: Value, probes: Sequence[Value], computed: bool) -> Value:
    if result.items is not None:
        parts = zip(result.items, *(probe.items or () for probe in probes), strict=True)
        return Value.sequence([_bounded(call, item, others, computed) for item, *others in parts])
    if any(probe.shape != result.shape for probe in probes):
        return replace(result, any_shape=True)
    if result.dtype.kind in "OSU" or not result.array.size:
        return result
    wide = result.array.astype(np.complex128 if result.dtype.kind == "c" else np.float64)
    moves = [np.nan_to_num(np.abs(probe.array.astype(wide.dtype) - wide), nan=0.0) for probe in probes]
    moved: Array = np.max(moves, axis=0) if moves else np.zeros(result.shape)
    if not (computed and is_float(result.dtype)):
        return bounded_by(result.array, result.dtype, moved)
    size = np.nan_to_num(np.abs(wide), posinf=0)
    # Two probes can miss an element by chance, so each gets the typical movement too.
    own = call.slack(result.dtype, 64, 1) * (size + size.mean()) + SINGLE
    return call.rounded(wide, result.dtype, (moved + moved.mean()) / (MARGIN / 2) + own)


def loosely(call: Call, value: Value) -> Value:
    """A runtime's result taken as the truth, with room for its rounding as well as the target's."""
    if value.items is not None or not call.bounded or value.dtype.kind in "OSU" or not value.array.size:
        return value
    if is_rounded(value.dtype):
        size, operands = np.nan_to_num(np.abs(value.wide), posinf=0), call.arithmetic.operands(real_type(value.dtype))
        own: Array | float = (512 * SINGLE + 2 * operands) * (size + size.mean())
    elif value.dtype.itemsize == 1 and value.dtype != np.bool_:
        own = 1 / MARGIN  # one quantisation step
    else:
        return value
    return replace(value, radius=np.asarray(radius_of(value) + own))
