"""The inputs that follow from the others: an empty state, and a mask and positions that fit the tokens and cache."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, Tensors, is_float
from opblame.samples.beside import Beside
from opblame.samples.given import check_size, sizes_of, spell_input
from opblame.samples.roles import Role, role_of, with_role
from opblame.samples.sound import RATE

WITH_TOKENS = (Role.MASK, Role.POSITIONS, Role.TOKEN_TYPES, Role.LENGTH_BEFORE, Role.LENGTH_AFTER, Role.HAS_CACHE)


def completable(inputs: Sequence[Input], carried: Collection[str]) -> list[str]:
    roles = (Role.CACHE, Role.STATE, Role.RATE, Role.ENCODED_MASK, *(WITH_TOKENS if _tokens(inputs) else ()))
    return [each.name for each in inputs if each.shape is not None and (each.name in carried or role_of(each) in roles)]


def completed(inputs: Sequence[Input], given: Tensors, beside: Beside) -> dict[str, Array]:
    """`given` lacks only inputs that are `completable`."""
    tokens = given[named.name] if (named := _tokens(inputs)) else None
    data = tokens if tokens is not None else next(iter(given.values()), np.zeros(()))
    batch, feeds = len(data) if data.ndim > 1 else 1, dict(given)
    for each in inputs:
        if each.name not in feeds and role_of(each) not in (*WITH_TOKENS, Role.RATE, Role.ENCODED_MASK):
            feeds[each.name] = _empty(each, batch, beside)
    new, before = tokens.shape[-1] if tokens is not None and tokens.ndim else 1, _cached(inputs, feeds)
    for each in inputs:
        if each.name not in feeds:
            encoded = next((feeds[other.name].shape[1] for other in with_role(inputs, Role.ENCODED)), 1)
            feeds[each.name] = _fitted(each, batch, before, encoded if role_of(each) is Role.ENCODED_MASK else new)
    return {each.name: feeds[each.name] for each in inputs}


def _tokens(inputs: Sequence[Input]) -> Input | None:
    return next(iter(with_role(inputs, Role.TOKENS)), None)


def length_axis(wanted: Input) -> int | None:
    """The axis along which a cache grows. None for any other input, and for a cache of a fixed size."""
    free = [axis for axis, size in enumerate(sizes_of(wanted)) if size is None]
    if role_of(wanted) is not Role.CACHE or not wanted.shape:
        return None
    named = [axis for axis in free if re.search("past|seq|len|time", str(wanted.shape[axis]).lower())]
    unnamed = [axis for axis in free if axis and not re.search("batch|head|dim", str(wanted.shape[axis]).lower())]
    last_but_one = [axis for axis in unnamed if axis == len(wanted.shape) - 2]
    return next(iter([*named, *last_but_one, *unnamed]), None)


def _cached(inputs: Sequence[Input], feeds: Tensors) -> int:
    own = (each for each in inputs if "encoder" not in each.name and "cross" not in each.name)
    return next((feeds[each.name].shape[axis] for each in own if (axis := length_axis(each)) is not None), 0)


def _empty(wanted: Input, batch: int, beside: Beside) -> Array:
    sizes = sizes_of(wanted)
    if (axis := length_axis(wanted)) is not None:
        sizes[axis] = 0
    if role_of(wanted) is Role.CACHE and len(sizes) == 4:
        sizes[1] = sizes[1] if sizes[1] is not None else beside.setting("num_key_value_heads", "num_attention_heads")
        sizes[3] = sizes[3] if sizes[3] is not None else beside.head_size
    if sizes.count(None) > 1:
        raise UsageError(
            f"The model does not give the shape of its state {spell_input(wanted)}. Put its config.json beside it, "
            "or give the first state with --inputs."
        )
    shape, dtype = [batch if size is None else size for size in sizes], wanted.dtype or np.dtype("float32")
    check_size(int(np.prod(shape, dtype=float)) * dtype.itemsize, f"Input {spell_input(wanted)}")
    return np.zeros(shape, dtype)


def _fitted(wanted: Input, batch: int, before: int, new: int) -> Array:
    role, sizes, dtype = role_of(wanted), sizes_of(wanted), wanted.dtype or np.dtype("int64")
    places = before + np.arange(new)
    values: Array
    if role is Role.MASK and sizes:
        keys = np.arange(sizes[-1] or before + new)
        values = keys <= (places[:, None] if len(sizes) > 2 else places[-1])
        if len(sizes) > 2 and is_float(dtype):  # it is added to the scores
            values = np.where(values, 0, -6e4 if dtype.itemsize < 4 else np.finfo(np.float32).min)
    elif role is Role.POSITIONS:
        values = places if sizes and sizes[-1] in (None, new) else places[0]
    elif role in (Role.TOKEN_TYPES, Role.ENCODED_MASK):
        values = np.full(new, role is Role.ENCODED_MASK)
    else:
        numbers = {Role.LENGTH_AFTER: before + new, Role.HAS_CACHE: before > 0, Role.RATE: RATE}
        values = np.asarray(numbers.get(role, before) if role else 0)
    outer = sizes[: len(sizes) - values.ndim]
    shape = [size or (1 if axis else batch) for axis, size in enumerate(outer)]
    return np.array(np.broadcast_to(values, (*shape, *values.shape)), dtype)
