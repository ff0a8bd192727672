"""The bytes of a constant tensor: plain, packed below a byte, strings, or sparse."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opblame.model.values import Array

PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}


def encode(array: Array, kind: str = "") -> bytes:
    if array.dtype.kind in "OSU":
        items = [item if isinstance(item, bytes) else str(item).encode() for item in array.ravel().tolist()]
        offsets = itertools.accumulate(map(len, items), initial=4 * (len(items) + 2))
        return np.array([len(items), *offsets], "<i4").tobytes() + b"".join(items)
    if bits := PACKED_BITS.get(kind):
        planes = np.unpackbits(array.astype(np.uint8).reshape(-1, 1), axis=1, count=bits, bitorder="little")
        return np.packbits(planes, bitorder="little").tobytes()
    return array.tobytes()


def decode(data: memoryview, kind: str, dtype: np.dtype[Any], shape: Sequence[int], sparsity: Any) -> Array:
    if kind == "STRING":
        offsets = np.frombuffer(data, "<i4", math.prod(shape) + 1, 4).tolist()
        items = [bytes(data[start:end]).decode(errors="replace") for start, end in itertools.pairwise(offsets)]
        return np.array(items, object).reshape(shape)
    if bits := PACKED_BITS.get(kind):
        # The first element is in the lowest bits. Shifting it to the top and back extends its sign.
        shifts = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        values = ((np.frombuffer(data, np.uint8)[:, None] << shifts).view(dtype) >> (8 - bits)).ravel()
    else:
        values = np.frombuffer(data, dtype, data.nbytes // dtype.itemsize)
    return values[: math.prod(shape)].reshape(shape) if sparsity is None else _densify(values, shape, sparsity)


def _densify(values: Array, shape: Sequence[int], sparsity: Any) -> Array:
    """Each level of the traversal is dense or compressed. The last levels lie inside the blocks."""
    order = [int(axis) for axis in sparsity.traversalOrder]
    count, places = 1, list[Array]()
    for level in sparsity.dimMetadata:
        if level.arraySegments is None:
            children: Any = level.denseSize
            indices = np.tile(np.arange(level.denseSize), count)
        else:
            children = np.diff(np.asarray(level.arraySegments.values, np.int64))
            indices = np.asarray([] if level.arrayIndices.values is None else level.arrayIndices.values, np.int64)
        count, places = len(indices), [*(np.repeat(place, children) for place in places), indices]
    index = [places[order.index(axis)] for axis in range(len(shape))]
    for block, axis in enumerate(() if sparsity.blockMap is None else sparsity.blockMap):
        level = order.index(len(shape) + block)
        index[axis] = index[axis] * sparsity.dimMetadata[level].denseSize + places[level]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(index)] = values[:count]
    return dense
