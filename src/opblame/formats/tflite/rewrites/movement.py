"""Ops that move elements, as other ops that do."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opblame.formats.tflite.building import Builder
from opblame.formats.tflite.parts import Tensor
from opblame.formats.tflite.rewrites.rewrite import Rewrite, rewrites
from opblame.model.values import Array, NotReplayable
from opblame.remedies.rule import Declined, Rank

_JOINS = ("CONCATENATION", "PACK")
_MOVERS = (
    *("BATCH_TO_SPACE_ND", "BROADCAST_TO", "DEPTH_TO_SPACE", "GATHER", "GATHER_ND", "MIRROR_PAD", "PAD", "PADV2"),
    *("RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V"),
    *("STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK", *_JOINS),
)
_PADS = ("PAD", "PADV2", "SPACE_TO_BATCH_ND")
_MOST_INDICES = 2**24


@rewrites("plain-reshape", Rank.RESPELL, "use a reshape to a constant shape", "EXPAND_DIMS", "RESHAPE", "SQUEEZE")
def plain_reshape(r: Rewrite) -> str:
    return r.reshape_like(r.x, r.y)


@rewrites("strided-slice", Rank.RESPELL, "use a strided slice", "SLICE")
def strided_slice(r: Rewrite) -> str:
    bounds = zip(r.integers(1), r.integers(2), strict=True)
    return r.slice(r.x, [slice(start, None if size == -1 else start + size) for start, size in bounds])


@rewrites("plain-gather", Rank.RESPELL, "gather along the first axis", "EMBEDDING_LOOKUP", "GATHER")
def plain_gather(r: Rewrite) -> str | None:
    if r.kind == "EMBEDDING_LOOKUP":
        return r.op("GATHER", r.x if r.is_quantized(r.y) else r.real(r.x), r.inputs[0])
    rank, count = len(r.shape(r.x)), len(r.shape(r.inputs[1]))
    if not (axis := r.options.get("axis", 0) % rank) or r.options.get("batch_dims"):
        return None
    rows = r.op("GATHER", r.op("TRANSPOSE", r.x, [axis, *range(axis), *range(axis + 1, rank)]), r.inputs[1])
    return r.op("TRANSPOSE", rows, [*range(count, count + axis), *range(count), *range(count + axis, count + rank - 1)])


@rewrites("gather-by-table", Rank.LOWER + 5, "move the elements by a table of indices", *_MOVERS)
def gather_by_table(r: Rewrite) -> list[str]:
    """The table is the op's own result on the elements' numbers. With a dynamic batch it is for one sample."""
    fill = r.inputs[2:3] if r.kind == "PADV2" else ()
    moved = list(dict.fromkeys(r.inputs)) if r.kind in _JOINS else [r.x, *fill]
    if not all(r.tensors[name].is_scaled_like(r.tensors[r.y]) for name in moved):
        raise Declined("its operands are quantised differently")
    if r.options.get("fused_activation_function", "NONE") != "NONE":
        raise Declined("it has a fused activation")
    if sum(math.prod(r.fixed(name)) for name in (*moved, *r.operator.outputs)) > _MOST_INDICES:
        raise Declined("the table would be too large")
    batched = any(r.is_dynamic(name) for name in moved)
    if batched and not all(r.is_dynamic(name) for name in moved):
        raise Declined("only some of its operands have a dynamic batch")
    tables = _tables_of_one_sample(r, moved) if batched else _tables(r, moved, [r.shape(name) for name in moved])
    rows = [r.reshape(name, [-1, math.prod(r.shape(name)[batched:])]) for name in moved]
    flat = rows[0] if len(rows) == 1 else r.op("CONCATENATION", *rows, axis=1)
    if r.kind in _PADS:  # The number 0 stands for the padding.
        width = r.shape(flat)[1]
        flat = r.reshape(r.pad(r.reshape(flat, [-1, 1, 1, width]), [(0, 0)] * 3 + [(1, 0)]), [-1, width + 1])
    return [
        r.reshape_like(r.take(flat, table.ravel() - (r.kind not in _PADS), 1), output)
        for table, output in zip(tables, r.operator.outputs, strict=True)
    ]


def _tables(r: Rewrite, moved: Sequence[str], shapes: Sequence[Sequence[int]], together: int = 1) -> list[Array]:
    """Elements are numbered from 1. Each of `together` samples gets the same numbers, told apart by their sign."""
    tensors = {name: r.weight(at) for at, name in enumerate(r.inputs) if name not in moved}
    start = 1
    for name, shape in zip(moved, shapes, strict=True):
        numbers = np.arange(start, start + math.prod(shape), dtype=np.int32).reshape(shape)
        tensors[name] = Tensor.holding(name, np.concatenate([numbers, -numbers]) if together == 2 else numbers)
        start += numbers.size
    tensors |= {name: Tensor(name, "INT32", ()) for name in r.operator.outputs}
    builder = Builder(r.calculator, tensors)
    builder.append(r.operator)
    return [builder.value(name) for name in r.operator.outputs]


def _tables_of_one_sample(r: Rewrite, moved: Sequence[str]) -> list[Array]:
    shapes = [(1, *r.shape(name)[1:]) for name in moved]
    try:
        ones, twos = _tables(r, moved, shapes), _tables(r, moved, shapes, together=2)
    except NotReplayable as error:
        raise Declined("it moves elements across a dynamic batch") from error
    if not all(np.array_equal(two.ravel(), np.append(one, -one)) for one, two in zip(ones, twos, strict=True)):
        raise Declined("it moves elements across a dynamic batch")
    return ones
