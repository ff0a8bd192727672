"""Ops that only move elements, as other ops that do."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from opblame.formats.onnx.rewrites.families import MOVEMENTS
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.selection import positions
from opblame.formats.onnx.rewrites.tensor import END, Tensor, concat, product
from opblame.formats.onnx.rewrites.windows import bordered
from opblame.judge.calculator import Float64Calculator
from opblame.model.values import Value
from opblame.remedies.rule import Declined, Rank

_LARGEST_TABLE = 2**22


def _slices(op: Op) -> list[tuple[int, int, int, int]]:
    starts, ends = op.get("starts"), op.get("ends")
    axes, steps = op.get("axes") or range(len(starts)), op.get("steps") or [1] * len(starts)
    return [(axis % op.x.rank, *rest) for axis, *rest in zip(axes, starts, ends, steps, strict=True)]  # type: ignore[misc]


def _taken(size: int, start: int, end: int, step: int) -> range:
    start, end = start + size * (start < 0), end + size * (end < 0)
    last = size - (step < 0)
    return range(min(max(start, 0), last), min(max(end, -(step < 0)), last), step)


@rewrite("slice-within-bounds", Rank.RESPELL, "Slice", "slice one axis at a time, with bounds that lie within it")
def slice_within_bounds(op: Op) -> Result:
    x = op.x
    for axis, start, end, step in _slices(op):
        if x.shape and (size := x.shape[axis]) is not None:
            taken = _taken(size, start, end, step)
            start, end, step = (taken.start, taken.stop if taken.stop >= 0 else -size - 1, step) if taken else (0, 0, 1)
        x = x.part(axis, *(min(max(bound, -END), END - 1) for bound in (start, end, step)))
    return x


@rewrite("slice-by-gather", Rank.LOWER, "Slice", "compute the {op} as Gathers")
def slice_by_gather(op: Op) -> Result:
    x = op.x
    for axis, *bounds in _slices(op):
        x = x.Gather(np.array(_taken(x.size(axis), *bounds), np.int64), axis=axis)
    return x


@rewrite("split-by-slices", Rank.LOWER, "Split", "compute the {op} as Slices")
def split_by_slices(op: Op) -> Result:
    count = len(op.outputs)
    sizes = op.get("split") or [math.ceil(op.x.size(op.axis) / count)] * count
    edges = [0, *itertools.accumulate(sizes)]
    return [op.x.part(op.axis, start, end) for start, end in itertools.pairwise(edges)]


@rewrite("spell-pad", Rank.LOWER, "Pad", "compute the {op} with Concat and Slice")
def spell_pad(op: Op) -> Result:
    x, pads, mode = op.x, op.get("pads"), op.get("mode")
    before, after = [0] * x.rank, [0] * x.rank
    for place, axis in enumerate(op.get("axes") or range(x.rank)):
        before[axis], after[axis] = pads[place], pads[place + len(pads) // 2]
    if mode == "constant":
        return bordered(x, before, after, op[2].reshape([]) if op.optional(2) else x.like(op.get("value", 0)))
    x = bordered(x, [min(pad, 0) for pad in before], [min(pad, 0) for pad in after], x.like(0))
    for axis, (start, end) in enumerate(zip(before, after, strict=True)):
        if max(start, end) > 0:
            x = _extended(x, axis, max(start, 0), max(end, 0), mode)
    return x


def _extended(x: Tensor, axis: int, start: int, end: int, mode: Any) -> Tensor:
    """A dynamic axis is taken to be longer than the pads, which runtimes demand too."""
    size = (x.shape or ())[axis] or max(start, end) + 1
    places = np.pad(np.arange(size), (start, end), mode)
    head, tail = places[:start], places[start + size :]
    if (x.shape or ())[axis] is None:
        head, tail = (head - size, tail) if mode == "wrap" else (head, tail - size)
    ends = [[x.Gather(each, axis=axis)] if each.size else [] for each in (head, tail)]
    return concat([*ends[0], x, *ends[1]], axis)


@rewrite("spell-depth-to-space", Rank.LOWER, "DepthToSpace SpaceToDepth", "compute the {op} with Reshape and Transpose")
def spell_depth_to_space(op: Op) -> Result:
    (batch, depth, height, width), block = op.x.dims, op.get("blocksize")
    if op.type == "SpaceToDepth":
        x = op.x.reshape([batch, depth, height // block, block, width // block, block])
        x = x.transpose([0, 1, 3, 5, 2, 4] if op.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4])
        return x.reshape([batch, -1, height // block, width // block])
    if op.get("mode") == "CRD":
        x = op.x.reshape([batch, -1, block, block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    else:
        x = op.x.reshape([batch, block, block, -1, height, width]).transpose([0, 3, 4, 1, 5, 2])
    return x.reshape([batch, -1, height * block, width * block])


@rewrite("transpose-in-steps", Rank.LOWER, "Transpose", "compute the {op} as swaps of two axes at rank 4")
def transpose_in_steps(op: Op) -> Result:
    x, dims, rank = op.x, op.x.dims, op.x.rank
    order, wanted = list(range(rank)), op.get("perm") or list(range(rank))[::-1]
    for place, axis in enumerate(wanted):
        if (now := order.index(axis)) != place:
            groups = (order[:place], order[place:now], [axis], order[now + 1 :])
            x = x.reshape([product(dims[each] for each in group) for group in groups]).transpose([0, 2, 1, 3])
            order.insert(place, order.pop(now))
    return x.reshape([dims[axis] for axis in wanted])


@rewrite("repeat-by-gather", Rank.LOWER, "Expand Tile", "compute the {op} as Gathers")
def repeat_by_gather(op: Op) -> Result:
    numbers = op[1].constant.tolist()
    x = op.x.unsqueeze(*range(len(numbers) - op.x.rank))
    for axis, number in enumerate(numbers, x.rank - len(numbers)):
        if number != 1 and (op.type == "Tile" or x.size(axis) == 1):
            x = x.Gather(np.tile(np.arange(x.size(axis)), number), axis=axis)
    return x


@rewrite("triangle-by-mask", Rank.LOWER, "Trilu", "compute the {op} with a mask")
def triangle_by_mask(op: Op) -> Result:
    offsets = positions(op.x, -1, np.int64) - positions(op.x, -2, np.int64)
    diagonal = op.optional(1) or 0
    return (offsets < diagonal if op.get("upper") else offsets > diagonal).where(0, op.x)


@rewrite("table-lookup", Rank.COSTLY, MOVEMENTS, "compute the {op} as one Gather with a precomputed table")
def table_lookup(op: Op) -> Result:
    """The replay moves the elements' numbers, from 1. Whatever it fills in is number 0."""
    moved = op.given if op.type == "Concat" else [op.x]
    edges = list(itertools.accumulate((math.prod(each.sizes) for each in moved), initial=1))
    if not 1 < edges[-1] <= _LARGEST_TABLE:
        raise Declined("the table would be empty or too large")
    inputs: list[Value | None] = [
        Value.exact(np.arange(*span).reshape(each.sizes))
        for span, each in zip(itertools.pairwise(edges), moved, strict=True)
    ]
    for place, each in enumerate(op.inputs[len(moved) :], len(moved)):
        inputs.append(None if each is None or (op.type, place) == ("Pad", 2) else Value.exact(each.constant))
    attributes = {name: value for name, value in op.node.attributes.items() if name != "value"}
    tables = Float64Calculator(bounded=False).apply(
        op.type, inputs, attributes, outputs=len(op.outputs), opset=op.opset
    )
    fill = op.x.like(np.ravel(op.get("value", 0)))
    flat = concat([fill, *(each.reshape([-1]) for each in moved)], 0)
    return [flat.Gather(table.array.astype(np.int32), axis=0) for table in tables]
