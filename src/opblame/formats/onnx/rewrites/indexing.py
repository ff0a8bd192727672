"""Gathers and scatters as one another, on flattened tensors."""

from __future__ import annotations

import math

import numpy as np

from opblame.formats.onnx.rewrites.explicit import from_the_front
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.selection import positions
from opblame.formats.onnx.rewrites.tensor import Dim, Tensor, highest, lowest, product, total
from opblame.remedies.rule import Declined, Rank

_LARGEST_MASK = 2**24


def _element_offsets(op: Op) -> Tensor:
    """Where each index of a GatherElements or ScatterElements points in the flattened data."""
    dims, indices = op.x.dims, from_the_front(op[1], op.x.dim(op.axis))
    places = [indices if axis == op.axis else positions(indices, axis, np.int64) for axis in range(len(dims))]
    return total(place * product(dims[axis + 1 :]) for axis, place in enumerate(places))


def _row_offsets(op: Op) -> tuple[Tensor, list[Dim]]:
    """The row that each index of a GatherND or ScatterND points to, and the shape of a row."""
    first, dims = op.get("batch_dims", 0), op.x.dims
    last = first + op[1].size(-1)
    indices = from_the_front(op[1], dims[first:last])
    places = [positions(indices, axis, np.int64) for axis in range(first)]
    places += [indices.part(-1, column, column + 1) for column in range(last - first)]
    return total(place * product(dims[axis + 1 : last]) for axis, place in enumerate(places)), dims[last:]


@rewrite("flat-gather", Rank.LOWER, "Gather GatherElements GatherND", "make the {op} a Gather from a flattened tensor")
def flat_gather(op: Op) -> Result:
    x = op.x
    if op.type == "GatherElements":
        return x.reshape([-1]).Gather(_element_offsets(op), axis=0)
    if op.type == "GatherND":
        rows, row = _row_offsets(op)
        return x.reshape([-1, product(row)]).Gather(rows.reshape([-1]), axis=0).reshape([*op[1].dims[:-1], *row])
    dims, axis = x.dims, op.axis
    indices = from_the_front(op[1], dims[axis]).reshape([-1])
    picked = x.move(axis, 0).reshape([dims[axis], -1]).Gather(indices, axis=0)
    picked = picked.reshape([-1, product(dims[:axis]), product(dims[axis + 1 :])]).move(0, 1)
    return picked.reshape([*dims[:axis], *op[1].dims, *dims[axis + 1 :]])


def _as_rows(op: Op) -> tuple[Tensor, Tensor, Tensor]:
    """Any scatter as matrices of data and of updates, with a column of row numbers."""
    rows, row = _row_offsets(op) if op.type == "ScatterND" else (_element_offsets(op), [])
    width = product(row)
    return op.x.reshape([-1, width]), rows.reshape([-1, 1]), op[2].reshape([-1, width])


@rewrite("other-scatter", Rank.LOWER, "Scatter ScatterElements ScatterND", "replace the {op} with the other scatter op")
def other_scatter(op: Op) -> Result:
    data, rows, updates = _as_rows(op)
    reduction = op.node.attributes.get("reduction")
    if op.type == "ScatterND":
        return data.ScatterElements(rows.expand(updates.dims), updates, axis=0, reduction=reduction).reshape(op.x.dims)
    return data.ScatterND(rows, updates, reduction=reduction).reshape(op.x.dims)


@rewrite("scatter-by-mask", Rank.COSTLY, "Scatter ScatterElements ScatterND", "compute the {op} by comparing indices")
def scatter_by_mask(op: Op) -> Result:
    data, rows, updates = _as_rows(op)
    reduction = op.get("reduction", "none")
    if reduction not in ("none", "add", "mul", "max", "min"):
        raise Declined(f"its reduction is {reduction}")
    by_matmul = reduction == "add" and data.is_float
    if data.size(0) * (rows.size(0) if by_matmul or reduction == "none" else math.prod(updates.sizes)) > _LARGEST_MASK:
        raise Declined("the mask would be too large")
    hits = positions(data, 0, np.int64).Equal(rows.reshape([1, -1]))
    if by_matmul:
        result = data + hits.cast(data.dtype).MatMul(updates)
    elif reduction == "none":
        last = hits.where(positions(hits, 1), -1).reduce("Max", [1])
        result = (last < 0).where(data, updates.Gather(last.reshape([-1]).Abs(), axis=0))
    else:
        kind, join, neutral = {
            "add": ("Sum", data.Add, 0),
            "mul": ("Prod", data.Mul, 1),
            "max": ("Max", data.Max, lowest(data.dtype)),
            "min": ("Min", data.Min, highest(data.dtype)),
        }[reduction]
        result = join(hits.unsqueeze(2).where(updates, neutral).reduce(kind, [1], keep=False))
    return result.reshape(op.x.dims)


@rewrite("one-hot-by-comparing", Rank.LOWER, "OneHot", "compute the {op} by comparing indices")
def one_hot_by_comparing(op: Op) -> Result:
    depth, rank = int(op[1].constant.item()), op.x.rank + 1
    indices = from_the_front(op.x, depth).unsqueeze(op.get("axis"))
    hits = indices.Equal(op.builder.count_to(depth).along(op.get("axis"), rank))
    return op[2].Gather(hits.cast(np.int64), axis=0)


@rewrite("reverse-by-gather", Rank.LOWER, "ReverseSequence", "compute the {op} as a GatherElements")
def reverse_by_gather(op: Op) -> Result:
    x, time = op.x, op.get("time_axis")
    steps, lengths = positions(x, time, np.int64), op[1].along(op.get("batch_axis"), x.rank)
    return x.GatherElements((steps < lengths).where(lengths - steps - 1, steps).expand(x.dims), axis=time)


@rewrite("compress-by-gather", Rank.LOWER, "Compress", "compute the {op} with NonZero and Gather")
def compress_by_gather(op: Op) -> Result:
    x = op.x.Reshape([-1]) if op.get("axis") is None else op.x
    return x.Gather(op[1].NonZero().squeeze(0), axis=op.axis)
