"""Gives a tensor the type and shape of an input, where that changes no value and needs no guess."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, is_float, spell
from opblame.samples.given import Given, Sound, sizes_of, spell_input
from opblame.samples.images import image_tensor
from opblame.samples.sound import sound_tensors


def fit(given: Given, wanted: Input) -> tuple[list[Array], list[str]]:
    """The tensor as the input takes it, and notes. There are several where a batch meets an input of batch 1."""
    if isinstance(given.data, bytes):
        array = _from_raw(given.data, wanted, given.origin)
        return [array], [f"Raw bytes for {wanted.name!r} were read as little-endian {spell(array)}."]
    if isinstance(given.data, Sound):
        arrays, note = sound_tensors(given.data, wanted, given.origin)
        return arrays, [note]
    if not isinstance(given.data, np.ndarray):
        array, note = image_tensor(given.data, wanted, given.origin)
        return [array], [note]
    array = given.data
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if wanted.dtype is None and wanted.shape is None:
        return [array], []
    parts = _shaped(array if wanted.dtype is None else _typed(array, wanted.dtype, wanted, given.origin), wanted)
    if not parts:
        raise UsageError(
            f"{given.origin} is {spell(array)}, but the model takes {spell_input(wanted)}. {_remedy(array, wanted)}"
        )
    changed = spell(parts[0]) != spell(array) and array.dtype.kind not in "SU"
    notes = [f"Input {wanted.name!r} was given as {spell(array)} and fed as {spell(parts[0])}."] if changed else []
    return [np.asarray(part, order="C") for part in parts], notes


def fits(given: Given, wanted: Input) -> bool:
    try:
        return bool(fit(given, wanted))
    except UsageError:
        return False


def _typed(array: Array, dtype: np.dtype[Any], wanted: Input, origin: str) -> Array:
    if array.dtype == dtype:
        return array
    if dtype.kind in "OSU" and array.dtype.kind in "OSU":
        return (np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array).astype(object)
    # numpy saves the types that it lacks, such as bfloat16, as anonymous bytes.
    anonymous = array.dtype.type is np.void
    if anonymous and not array.dtype.names and dtype.isbuiltin != 1 and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    problem = f"{origin} is {array.dtype.name}, but the model takes {spell_input(wanted)}"
    if anonymous or dtype.kind in "OSU" or array.dtype.kind in "MmOSU" or (array.dtype.kind == "c" != dtype.kind):
        raise UsageError(f"{problem}. Save it as {dtype.name}.")
    if array.dtype == np.uint16 and dtype.name == "bfloat16":
        raise UsageError(f"{problem}, and these could be numbers or bit patterns. Save the values as float32.")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        rounds = is_float(dtype) or dtype.kind == "c"
        lost = np.isfinite(array) & ~np.isfinite(cast) if rounds else cast != array
    if lost.any():
        raise UsageError(f"{problem}, which cannot hold its value {array[lost].flat[0]}. Scale or quantise it first.")
    return cast


def _matches(shape: tuple[int, ...], sizes: list[int | None]) -> bool:
    return len(shape) == len(sizes) and all(size in (None, actual) for actual, size in zip(shape, sizes, strict=True))


def _shaped(array: Array, wanted: Input) -> list[Array]:
    sizes, shape = sizes_of(wanted), array.shape
    if wanted.shape is None or _matches(shape, sizes):
        return [array]
    candidates = [(1, *shape), shape[1:], (*shape, 1), (1, 1, *shape), (1, *shape, 1), (*shape[:1], 1, *shape[1:])]
    if array.ndim == 1 or None not in sizes[1:]:
        solved = _solve(sizes, array.size)
        if solved is not None and (array.ndim == 1 or _without_ones(solved) == _without_ones(shape)):
            candidates.append(solved)
    for candidate in candidates:
        if math.prod(candidate) == array.size and _matches(candidate, sizes):
            return [array.reshape(candidate)]
    if len(sizes) > 1 and sizes[0] == 1 and _matches(shape[1:], sizes[1:]):
        return [row[np.newaxis] for row in array]
    return []


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _solve(sizes: list[int | None], count: int) -> tuple[int, ...] | None:
    """The one shape with this many elements. Where a free batch is not the only unknown, it is taken to be 1."""
    if sizes.count(None) > 1 and sizes[0] is None:
        sizes = [1, *sizes[1:]]
    known = math.prod(size for size in sizes if size is not None)
    if sizes.count(None) > 1 or not known:
        return None
    shape = tuple(count // known if size is None else size for size in sizes)
    return shape if math.prod(shape) == count else None


def _remedy(array: Array, wanted: Input) -> str:
    for order, meaning in (((0, 3, 1, 2), "last"), ((0, 2, 3, 1), "first")):
        if array.ndim in (3, 4):
            batched = array if array.ndim == 4 else array[np.newaxis]
            if _matches(batched.transpose(order).shape, sizes_of(wanted)):
                code = f"array{'[None]' if array.ndim == 3 else ''}.transpose{order}"
                return f"It seems to have its channels {meaning}: save {code}."
    return "Save it in that shape."


def _from_raw(data: bytes, wanted: Input, origin: str) -> Array:
    remedy = "Save it with numpy.save, which keeps type and shape."
    if wanted.dtype is None or wanted.shape is None or wanted.dtype.kind in "OSU":
        raise UsageError(f"{origin} is raw bytes, and the model does not say what type and shape they have. {remedy}")
    sizes = sizes_of(wanted)
    if sizes[1:].count(None) > 1:
        raise UsageError(f"{origin} is raw bytes, which could fill {spell_input(wanted)} in several ways. {remedy}")
    count, spare = divmod(len(data), wanted.dtype.itemsize)
    shape = None if spare else _solve(sizes, count)
    if shape is None:
        step = math.prod(size for size in sizes if size is not None) * wanted.dtype.itemsize
        takes = f"a multiple of {step:,}" if None in sizes else f"{step:,}"
        raise UsageError(f"{origin} has {len(data):,} bytes, but input {spell_input(wanted)} takes {takes}. {remedy}")
    return np.frombuffer(data, wanted.dtype).reshape(shape).copy()
