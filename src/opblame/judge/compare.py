"""A tensor against its true value and budget."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opblame.findings import Deviation
from opblame.judge.arithmetic import limits, real_type
from opblame.judge.masks import masked
from opblame.judge.thresholds import L2_MARGIN_OF_A_REGION, L2_MARGIN_OF_ONE_OP, MARGIN, NEARLY
from opblame.model.values import Array, Value, is_float

_STRETCH = 2**16


@dataclass(frozen=True)
class Comparison:
    """A tensor beside its truth. `wrong` marks the elements out of budget, and is None where the shapes differ."""

    tensor: str
    expected: Value
    actual: Any
    deviation: Deviation
    wrong: Array | None
    lookalike: str = ""  # the function that the tensor was fitted to, where no budget could tell

    @property
    def fails(self) -> bool:
        return self.deviation.budgets > 1


def compare(tensor: str, actual: Any, expected: Value, *, one_op: bool = False) -> Comparison:
    """Two measures: the worst element catches a local fault, and L2 a slight one that is everywhere."""
    if expected.any_shape:
        return Comparison(tensor, expected, actual, _uniform(0.0, expected.array.size), None)
    if expected.items is not None:
        return _compare_sequences(tensor, actual, expected, one_op)
    actual = np.asarray(actual)
    if actual.shape != expected.shape:
        return Comparison(tensor, expected, actual, _uniform(math.inf, expected.array.size), None)
    with np.errstate(all="ignore"):
        if expected.dtype.kind == "c":
            deviation, wrong = _part_by_part(actual, expected, one_op)
        elif not is_float(expected.dtype) and expected.radius is None:
            deviation, wrong = _exactly(actual, expected.array)
        else:
            deviation, wrong = _within_radius(actual, expected, one_op)
    return Comparison(tensor, expected, actual, deviation, wrong)


def _uniform(error: float, elements: int) -> Deviation:
    return Deviation(
        budgets=error, relative_l2=error, largest=error, wrong_elements=elements if error else 0, elements=elements
    )


def _compare_sequences(tensor: str, actual: Any, expected: Value, one_op: bool) -> Comparison:
    items = expected.items or ()
    found = actual if isinstance(actual, list) else [] if actual is None else [actual]
    if len(found) != len(items) or not items:
        return Comparison(tensor, expected, actual, _uniform(math.inf if found or items else 0.0, len(items)), None)
    parts = [compare(tensor, *pair, one_op=one_op) for pair in zip(found, items, strict=True)]
    return max(parts, key=lambda part: part.deviation.budgets)


def _parts(array: Array) -> Array:
    """The real parts, then the imaginary ones, along a new first axis."""
    return np.stack([array.real, array.imag])


def _part_by_part(actual: Array, expected: Value, one_op: bool) -> tuple[Deviation, Array]:
    radius = None if expected.radius is None else np.stack([expected.radius] * 2)
    true = Value(_parts(expected.array), real_type(expected.dtype), radius)
    deviation, wrong_parts = _within_radius(_parts(actual), true, one_op)
    wrong = np.asarray(wrong_parts.any(axis=0))
    return replace(deviation, wrong_elements=int(wrong.sum()), elements=wrong.size), wrong


def as_text(array: Array) -> Array:
    """Runtimes give strings as bytes or as text, and numpy's own conversion takes only ASCII."""
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _exactly(actual: Array, expected: Array) -> tuple[Deviation, Array]:
    if expected.dtype.kind in "OSU":
        wrong = np.asarray(as_text(actual) != as_text(expected))
        error = size = np.ones(1)
    else:
        wrong = np.asarray(actual != expected)
        size = expected.astype(np.float64)
        error = np.abs(actual.astype(np.float64) - size)
    if not wrong.any():
        return _uniform(0.0, expected.size), wrong
    return _deviation(math.inf, norm(error), norm(size), float(error.max()), wrong), wrong


def _within_radius(actual: Array, expected: Value, one_op: bool) -> tuple[Deviation, Array]:
    budgets = largest = distance = reach = size = 0.0
    wrong, widely_wrong = np.empty((2, actual.size), bool)
    margin = L2_MARGIN_OF_ONE_OP if one_op else L2_MARGIN_OF_A_REGION
    margin += (MARGIN - margin) / math.sqrt(max(actual.size, 1))
    for number, (true, error, radius) in enumerate(_errors(actual, expected)):
        place, ratios = slice(number * _STRETCH, (number + 1) * _STRETCH), error / np.maximum(radius * MARGIN, 1e-300)
        wrong[place], widely_wrong[place] = ratios > 1, ratios > margin / MARGIN
        budgets, largest = max(budgets, float(ratios.max())), max(largest, float(error.max()))
        distance, reach, size = map(math.hypot, (distance, reach, size), map(norm, (error, radius, true)))
    if is_float(expected.dtype) and budgets:
        overall = distance / (reach * margin + 1e-300)
        wrong, budgets = widely_wrong if overall > 1 >= budgets else wrong, max(budgets, overall)
    return _deviation(budgets, distance, size, largest, wrong), wrong.reshape(actual.shape)


def _errors(actual: Array, expected: Value) -> Iterator[tuple[Array, Array, Array]]:
    """The true values, their errors and their radii, a stretch at a time."""
    radii, is_beyond = [] if expected.radius is None else [expected.radius], overflows(expected)
    for found, true, *given in in_parts(actual, expected.array, *radii):
        error, radius = np.abs(found - true), given[0] if given else np.zeros(true.shape)
        if is_float(expected.dtype):
            storing = limits(expected.dtype)
            if expected.array.dtype != expected.dtype or expected.dtype == np.float64:
                radius = np.maximum(radius, np.abs(true) * (storing.epsilon / 2))
            radius = radius + storing.underflow
        is_plain = np.isfinite(error).all() and np.isfinite(radius).all() and not is_beyond
        yield (true, error, radius) if is_plain else _without_specials(found, true, radius, expected.dtype)


def _without_specials(found: Array, true: Array, radius: Array, dtype: np.dtype[Any]) -> tuple[Array, Array, Array]:
    """Leaves out the elements that are right without being close: open, undefined, or past the type's range."""
    excused = np.isnan(true) | (found == true) | (~np.isfinite(radius) & np.isfinite(true))
    if is_float(dtype):
        largest = limits(dtype).largest
        beyond = np.abs(true) + MARGIN * np.nan_to_num(radius, posinf=0) > largest
        excused = excused | (beyond & (np.sign(true) * found >= largest / 2))
    error = np.where(excused, 0.0, np.nan_to_num(np.abs(found - true), nan=np.inf, posinf=np.inf))
    usable = np.isfinite(true) & np.isfinite(radius) & ~(excused & (found != true))
    return np.where(usable, true, 0.0), error, np.where(usable, radius, 0.0)


def _deviation(budgets: float, distance: float, size: float, largest: float, wrong: Array) -> Deviation:
    return Deviation(
        budgets=budgets,
        relative_l2=distance / size if size else math.inf if distance else 0.0,
        largest=largest,
        wrong_elements=int(wrong.sum()),
        elements=wrong.size,
    )


def norm(array: Array) -> float:
    flat = np.ravel(array)
    return math.sqrt(float(np.dot(flat, flat)))


def overflows(value: Value) -> bool:
    """Whether a finite true value is past what its type can hold."""
    if value.items is not None or not is_float(value.dtype) or value.array.dtype == value.dtype:
        return False
    largest = limits(value.dtype).largest
    if -largest <= value.array.min(initial=0) and value.array.max(initial=0) <= largest:
        return False
    size = np.abs(value.array)
    return bool(((size > largest) & np.isfinite(size)).any())


def relative_error(actual: Any, true: Any) -> float:
    """L2 distance as a share of the true tensor, leaving out the elements that are undefined or equal.

    Beside a mask, it is that of the other elements if that is worse.
    """
    if isinstance(true, list):
        same_length = isinstance(actual, list) and len(actual) == len(true)
        return max(map(relative_error, actual, true), default=0.0) if same_length else math.inf
    actual, true = np.asarray(actual), np.asarray(true)
    if actual.shape != true.shape:
        return math.inf
    if true.size and all(isinstance(each.flat[0], dict) for each in (actual, true)):  # ZipMap's scores by label
        labels = list(true.flat[0])
        return relative_error(
            *(np.array([[row.get(label, np.nan) for label in labels] for row in each.flat]) for each in (actual, true))
        )
    if true.dtype.kind in "OSU":
        return 0.0 if np.array_equal(as_text(actual), as_text(true)) else math.inf
    if true.dtype.kind == "c":
        actual, true = _parts(actual), _parts(true)
    plain = ~masked(true)
    whole = _relative_l2(actual, true)
    return whole if plain.all() else max(whole, _relative_l2(actual[plain], true[plain]))


def _relative_l2(actual: Array, true: Array) -> float:
    distance = size = 0.0
    with np.errstate(all="ignore"):
        for a, b in in_parts(actual, true):
            distance = math.hypot(distance, norm(np.where(np.isnan(b) | (a == b), 0.0, a - b)))
            size = math.hypot(size, norm(np.where(np.isfinite(b), b, 0.0)))
    if not distance:
        return 0.0
    return distance / size if size and not math.isnan(distance) else math.inf


def nearly_equal(actual: Any, other: Any) -> bool:
    """Equal but for float32 rounding, element by element."""
    return worst_element(actual, other) <= NEARLY


def worst_element(actual: Any, other: Any) -> float:
    """The largest error as a share of its own element, so that small values cannot hide behind large ones."""
    if isinstance(other, np.ndarray) and other.dtype.kind == "c":
        actual, other = _parts(np.asarray(actual)), _parts(other)
    if not isinstance(other, np.ndarray) or not is_float(other.dtype) or np.shape(actual) != other.shape:
        return math.inf if relative_error(actual, other) else 0.0
    usual, worst = _usual_size(other), 0.0
    with np.errstate(all="ignore"):
        for a, b in in_parts(np.asarray(actual), other):
            shares = np.abs(a - b) / (np.nan_to_num(np.abs(b), posinf=0) + usual)
            shares[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
            worst = max(worst, float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max()))
    return worst


def _usual_size(array: Array) -> float:
    """An element near zero carries the rounding of the terms that cancelled in it, which are of this size."""
    squares, count, some = 0.0, 0, []
    for (part,) in in_parts(array):
        sizes = np.abs(part[np.isfinite(part) & (part != 0)])
        squares, count = squares + norm(sizes) ** 2, count + sizes.size
        some.append(sizes[:: 1 + sizes.size // 4096].copy())
    if not count:
        return 0.0
    ordered = np.sort(np.concatenate(some))
    return min(math.sqrt(squares / count), 32 * float(ordered[(ordered.size - 1) // 4]))


def in_parts(*arrays: Array) -> Iterator[list[Array]]:
    """Arrays of one shape, flat and in float64, a stretch at a time. Whole, each step would need a tensor's memory."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _STRETCH):
        yield [array[start : start + _STRETCH].astype(np.float64, copy=False) for array in flat]
