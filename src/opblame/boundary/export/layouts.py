"""One tensor in two layouts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from opblame.judge.compare import relative_error
from opblame.model.values import Array

Order = tuple[int, ...]
Shape = tuple[int, ...]

_HIGHEST_RANK_PERMUTED = 4


def channel_moves(rank: int) -> list[Order]:
    """The axes as they are, with the channels moved first, and with them moved last."""
    same = tuple(range(rank))
    return [same] if rank < 3 else [same, (0, rank - 1, *range(1, rank - 1)), (0, *range(2, rank), 1)]


def orders(shape: Shape, wanted: Shape) -> Iterator[Order]:
    """The transposes that could make one shape the other. None at all stands for a reshape too."""
    if math.prod(shape) != math.prod(wanted):
        return
    rank, sizes = len(shape), [size for size in wanted if size != 1]
    same, *others = permutations(range(rank)) if rank <= _HIGHEST_RANK_PERMUTED else channel_moves(rank)
    yield same
    seen = {tuple(axis for axis in same if shape[axis] != 1)}
    for order in others:
        moved = tuple(axis for axis in order if shape[axis] != 1)
        if moved not in seen and [shape[axis] for axis in moved] == sizes:
            seen.add(moved)
            yield order


def laid_out(array: Array, order: Order, shape: Shape) -> Array:
    return array.transpose(order).reshape(shape)


def laid_back(array: Array, order: Order, shape: Shape) -> Array:
    """Undoes `laid_out` for a tensor that had `shape`."""
    return array.reshape([shape[axis] for axis in order]).transpose([order.index(axis) for axis in range(len(order))])


def closest_layout(array: Array, true: Array) -> tuple[Array, Order]:
    """An output laid out like the original's. If the shapes agree already, only the channels may have moved."""
    tried = list(orders(array.shape, true.shape))
    if array.shape == true.shape:
        moves = channel_moves(array.ndim)
        tried = [order for order in moves if np.transpose(array, order).shape == true.shape]
    if not tried:
        return array, tuple(range(array.ndim))
    order = min(tried, key=lambda order: relative_error(laid_out(array, order, true.shape), true))
    return laid_out(array, order, true.shape), order
