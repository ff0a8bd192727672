"""Inputs made up from a sample, to bring out a branch, a value or a size that tracing froze."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opblame.model.graph import Input
from opblame.model.values import Array, Tensors, is_float

Probe = tuple[str, Tensors]

# From this size on, an axis is halved where it would otherwise be doubled.
_LONG = 128


def probes(declared: Sequence[Input], feeds: Tensors, *, thorough: bool) -> Iterator[Probe]:
    """Each has words that follow "the sample". Without `thorough` there are few, as each costs two replays."""
    made = [
        ("with its signs flipped and 4 times as large", _with_floats(feeds, lambda array: array * -4)),
        ("with other tokens and a shorter mask", _with_other_tokens(feeds)),
    ]
    if thorough:
        made += [
            ("with its signs flipped", _with_floats(feeds, np.negative)),
            ("at a sixteenth of its scale", _with_floats(feeds, lambda array: array / 16)),
            ("made positive and 64 times as large", _with_floats(feeds, lambda array: np.abs(array) * 64)),
            ("made negative", _with_floats(feeds, lambda array: -np.abs(array))),
        ]
    for batch in (True, False):
        resized = _resized(declared, feeds, batch=batch)
        changed = (f"{name} {list(array.shape)}" for name, array in resized.items() if array.shape != feeds[name].shape)
        made.append((f"resized to {', '.join(changed)}", resized))
    for words, probe in made:
        if not all(np.array_equal(probe[name], array) for name, array in feeds.items()):
            yield words, probe


def _is_data(name: str, array: Array) -> bool:
    """Masks, sizes and single numbers mean something only at the values that they were given."""
    return array.size > 4 and not re.search("mask|shape|size|len|position|type", name.lower())


def _with_floats(feeds: Tensors, change: Callable[[Array], Array]) -> Tensors:
    with np.errstate(over="ignore"):
        return {
            name: change(array).astype(array.dtype) if is_float(array.dtype) and _is_data(name, array) else array
            for name, array in feeds.items()
        }


def _with_other_tokens(feeds: Tensors) -> Tensors:
    """Only values that the sample has are used, so an index stays in range."""
    changed = dict(feeds)
    for name, array in feeds.items():
        if "mask" in name.lower() and array.ndim == 2 and array.shape[1] >= 4 and (array == 1).all():
            changed[name] = array.copy()
            changed[name][:, -(array.shape[1] // 4) :] = 0
        elif array.dtype.kind in "iu" and _is_data(name, array):
            changed[name] = np.roll(array, 1, axis=int(np.argmax(array.shape)))
    return changed


def _resized(declared: Sequence[Input], feeds: Tensors, *, batch: bool) -> Tensors:
    """Every free axis grows by one factor, so equal sizes stay equal, and a multiple of a stride stays one."""
    free = [
        (each.name, axis, size)
        for each in declared
        for axis, size in enumerate(each.shape or ())
        if not isinstance(size, int) and (axis == 0) == batch and feeds[each.name].shape[axis]
    ]
    if any(isinstance(size, str) and re.search(r"[-+*/(]", size) for _, _, size in free):
        return feeds
    common = math.gcd(*(feeds[name].shape[axis] for name, axis, _ in free))
    resized = dict(feeds)
    for name, axis, _ in free:
        array = resized[name]
        size = array.shape[axis]
        if not batch and common >= _LONG and common % 64 == 0:
            resized[name] = array.take(range(size // 2), axis)
        else:
            # Twin samples would hide a model that mixes the samples of a batch.
            other = np.roll(array, 1, -1) if _is_data(name, array) and array.ndim > 1 else array
            resized[name] = np.concatenate([array, other], axis)
    return resized
