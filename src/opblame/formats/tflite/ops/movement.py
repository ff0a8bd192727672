"""Ops that move, pick or make up elements without computing them. They work on quantised tensors as stored."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.tensor_ops import moved
from opblame.formats.tflite.ops.use import Use, means
from opblame.formats.tflite.quantization import parameters
from opblame.model.values import Array, InvalidOperands, Value


def _zero(use: Use) -> Array:
    return np.asarray(parameters(use.output, 0)[1] if use.output.is_quantized else 0).astype(use.output.dtype)


def _padded(use: Use, x: Value, pairs: list[tuple[int, int]], fill: Value | Array) -> Value:
    pairs = pairs + [(0, 0)] * (x.array.ndim - len(pairs))
    return use.c.op("Pad", x, np.array(pairs, np.int64).T.ravel(), fill)


def _reshape(use: Use, x: Array) -> Array:
    if use.has(1) and use.raw(1).array.ndim == 1 and use.raw(1).dtype == np.int32:
        return x.reshape(use.integers(1))
    # Old converters wrote a scalar's shape as [0].
    return x.reshape([] if use.get("new_shape") == [0] else use.get("new_shape") or [])


def _slice(use: Use, x: Array) -> Any:
    bounds = zip(use.integers(1), use.integers(2), x.shape, strict=True)
    return x[tuple(slice(start, length if size == -1 else start + size) for start, size, length in bounds)]


def _strided_slice(use: Use, x: Array) -> Any:
    begin, end, strides = (use.integers(index) for index in (1, 2, 3))
    if use.get("offset"):
        end = [first + length for first, length in zip(begin, end, strict=True)]
    return x[tensor_ops.slice_index(begin, end, strides, *map(use.get, tensor_ops.MASKS))]


_MOVES: dict[str, Callable[[Use, Array], Any]] = {
    "EXPAND_DIMS": lambda use, x: np.expand_dims(x, use.integers(1)[0]),
    "MIRROR_PAD": lambda use, x: np.pad(x, use.pairs(1), "symmetric" if use.get("mode") else "reflect"),
    "RESHAPE": _reshape,
    "REVERSE_SEQUENCE": lambda use, x: tensor_ops.reverse_sequence(
        x, use.integers(1), use.get("batch_dim"), use.get("seq_dim")
    ),
    "REVERSE_V2": lambda use, x: np.flip(x, tuple(use.integers(1))),
    "SLICE": _slice,
    "SQUEEZE": lambda use, x: x.squeeze(tuple({axis % x.ndim for axis in use.get("squeeze_dims") or ()}) or None),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda use, x: np.tile(x, use.integers(1)),
    "TRANSPOSE": lambda use, x: x.transpose(use.integers(1)),
}


@means(*_MOVES)
def move(use: Use) -> Value:
    return moved(partial(_MOVES[use.op], use), use.copied(0))


@means("DENSIFY")
def densify(use: Use) -> Value:
    return use.raw(0)


@means("BROADCAST_TO", "FILL")
def broadcast(use: Use) -> Value:
    data, shape = (1, 0) if use.op == "FILL" else (0, 1)
    return moved(lambda array: np.broadcast_to(array, use.integers(shape)), use.copied(data))


@means("DYNAMIC_UPDATE_SLICE")
def update_slice(use: Use) -> Value:
    x, update = use.copied(0), use.copied(1)
    rooms = [size - part for size, part in zip(x.shape, update.shape, strict=True)]
    starts = [min(max(start, 0), room) for start, room in zip(use.integers(2), rooms, strict=True)]
    pairs = [(start, room - start) for start, room in zip(starts, rooms, strict=True)]
    inside = np.pad(np.ones(update.shape, bool), pairs)
    return use.c.op("Where", inside, moved(lambda array: np.pad(array, pairs), update), x)


@means("PAD", "PADV2")
def pad(use: Use) -> Value:
    return _padded(use, use.copied(0), use.pairs(1), use.copied(2) if use.has(2) else _zero(use))


@means("CONCATENATION")
def concatenate(use: Use) -> Value:
    indices = range(len(use.values))
    rescales = use.get("fused_activation_function", "NONE") != "NONE" or not all(
        use.tensor(index).is_scaled_like(use.output) for index in indices
    )
    parts = [use[index] if rescales else use.raw(index) for index in indices]
    return use.activated(use.c.op("Concat", *parts, axis=use.get("axis")))


@means("PACK")
def pack(use: Use) -> Value:
    parts = (use.c.op("Unsqueeze", use.copied(index), [use.get("axis")]) for index in range(len(use.values)))
    return use.c.op("Concat", *parts, axis=use.get("axis"))


@means("UNPACK")
def unpack(use: Use) -> list[Value]:
    return [use.c.op("Gather", use.copied(0), i, axis=use.get("axis")) for i in range(len(use.operator.outputs))]


@means("SPLIT", "SPLIT_V")
def split(use: Use) -> list[Value]:
    x, axis = (use.copied(1), use.integers(0)[0]) if use.op == "SPLIT" else (use.copied(0), use.integers(2)[0])
    count = len(use.operator.outputs)
    sizes = [x.shape[axis] // count] * count if use.op == "SPLIT" else use.integers(1)
    sizes = [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(sizes) != x.shape[axis]:
        raise InvalidOperands(f"an axis of {x.shape[axis]} does not split into {count}")
    return use.c.apply("Split", [x, Value.exact(np.array(sizes))], {"axis": axis}, outputs=count)


@means("SPACE_TO_BATCH_ND")
def space_to_batch(use: Use) -> Value:
    block = use.integers(1)
    padded = _padded(use, use.copied(0), [(0, 0), *use.pairs(2)], _zero(use))
    return tensor_ops.space_to_batch(padded, block, [(0, 0)] * len(block))


@means("BATCH_TO_SPACE_ND")
def batch_to_space(use: Use) -> Value:
    return tensor_ops.batch_to_space(use.copied(0), use.integers(1), use.pairs(2))


@means("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def shuffle_pixels(use: Use) -> Value:
    function = tensor_ops.space_to_depth if use.op == "SPACE_TO_DEPTH" else tensor_ops.depth_to_space
    return function(use.copied(0), use.get("block_size"))


@means("GATHER")
def gather(use: Use) -> Value:
    x, indices, op = use.copied(0), use.raw(1), use.c.op
    axis, shared = use.get("axis") % x.array.ndim, use.get("batch_dims")
    shared += indices.array.ndim * (shared < 0)
    if (indices.array < 0).any():
        raise InvalidOperands("an index is negative")
    if not shared:
        return op("Gather", x, indices, axis=axis)
    count = math.prod(x.shape[:shared])
    rows, picks = (moved(lambda array: array.reshape(count, *array.shape[shared:]), each) for each in (x, indices))
    parts = [
        op("Gather", op("Gather", rows, [i]), op("Gather", picks, i), axis=axis - shared + 1) for i in range(count)
    ]
    return moved(lambda array: array.reshape(x.shape[:shared] + array.shape[1:]), op("Concat", *parts, axis=0))


@means("GATHER_ND")
def gather_nd(use: Use) -> Value:
    x, indices = use.copied(0), use.raw(1)
    use.is_steered_by_a_tie |= indices.radius is not None
    return moved(lambda array: array[tuple(np.moveaxis(indices.array, -1, 0))], x)


@means("SCATTER_ND")
def scatter_nd(use: Use) -> Value:
    return use.c.op("ScatterND", np.zeros(use.integers(2), use.output.dtype), use.raw(0), use.raw(1), reduction="add")


@means("SPARSE_TO_DENSE")
def sparse_to_dense(use: Use) -> Value:
    shape = use.integers(1)
    places = np.reshape(use.integers(0), (-1, len(shape)))
    dense = moved(lambda array: np.broadcast_to(array, shape), use.raw(3))
    return use.c.op("ScatterND", dense, places, moved(lambda array: np.broadcast_to(array, len(places)), use.raw(2)))


@means("SELECT", "SELECT_V2")
def select(use: Use) -> Value:
    condition, rank = use.raw(0), use.raw(1).array.ndim
    if use.op == "SELECT" and condition.array.ndim == 1 and rank > 1:  # It chooses whole rows.
        condition = moved(lambda array: array.reshape(-1, *[1] * (rank - 1)), condition)
    return use.c.op("Where", condition, use.copied(1), use.copied(2))


@means("WHERE")
def where(use: Use) -> Value:
    return moved(np.transpose, use.c.op("NonZero", use.raw(0)))


@means("UNIQUE")
def unique(use: Use) -> list[Value]:
    values, _, inverse, _ = use.c.apply("Unique", [use.raw(0)], {"sorted": 0}, outputs=4)
    return [values, inverse]


@means("ONE_HOT")
def one_hot(use: Use) -> Value:
    indices = use.raw(0)
    axis = use.get("axis") % (indices.array.ndim + 1)
    places = np.arange(use.integers(1)[0]).reshape(-1, *[1] * (indices.array.ndim - axis))
    hot = use.c.op("Equal", moved(lambda array: np.expand_dims(array, axis), indices), places)
    return use.c.op("Where", hot, *(moved(np.squeeze, use.raw(index)) for index in (2, 3)))


@means("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal(use: Use) -> Value:
    given = use.raw(len(use.values) - 1)
    rest = use.raw(0) if use.has(1) else Value.exact(np.zeros((*given.shape, given.shape[-1]), given.dtype))
    rows = np.minimum(np.arange(rest.shape[-2]), given.shape[-1] - 1)
    return use.c.op("Where", np.eye(*rest.shape[-2:], dtype=bool), moved(lambda a: a[..., rows, None], given), rest)


@means("SHAPE", "RANK")
def shape_of(use: Use) -> Value:
    shape = use.raw(0).shape
    return Value.exact(np.array(shape if use.op == "SHAPE" else len(shape), use.output.dtype))


@means("BROADCAST_ARGS")
def broadcast_shape(use: Use) -> Value:
    return Value.exact(np.array(np.broadcast_shapes(use.integers(0), use.integers(1)), use.output.dtype))


@means("ZEROS_LIKE")
def zeros_like(use: Use) -> Value:
    return Value.exact(np.zeros(use.raw(0).shape, use.output.dtype))


@means("BITCAST")
def bit_cast(use: Use) -> Value:
    x, dtype = use.raw(0), use.output.dtype
    shape = (
        (*x.shape, -1)
        if dtype.itemsize < x.dtype.itemsize
        else x.shape[: -1 if dtype.itemsize > x.dtype.itemsize else None]
    )
    return replace(
        Value.exact(np.frombuffer(x.stored().tobytes(), dtype).reshape(shape)), any_shape=x.radius is not None
    )
