"""Ops whose indices are data: gathers, scatters, segments and searches."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.graphdef.ops.use import Use, meaning, number, retyped
from opblame.formats.tensor_ops import moved
from opblame.model.values import Array, Value, is_float

_REDUCTIONS = {"Sum": "add", "Add": "add", "Mean": "add", "Prod": "mul", "Max": "max", "Min": "min", "Update": "none"}


def _within(indices: Array, sizes: Any) -> Array:
    """A negative index does not count from the end."""
    if ((indices < 0) | (indices >= sizes)).any():
        raise IndexError(f"an index lies outside 0 to {sizes}")
    return indices


def _open_where(result: Value, undecided: Any) -> Value:
    radius = np.where(undecided, np.inf, 0.0 if result.radius is None else result.radius)
    return replace(result, radius=np.broadcast_to(radius, result.shape))


@meaning("Gather", "GatherV2")
def gather(use: Use) -> Value:
    x, indices = use[0], use[1]
    axis = range(len(x.shape))[use.integer(2) if use.name == "GatherV2" else 0]
    batches = use.get("batch_dims", 0)
    batches += len(indices.shape) * (batches < 0)
    if x.shape[:batches] != indices.shape[:batches] or batches > axis:
        raise ValueError(f"{x.shape} and {indices.shape} do not share {batches} batch axes")
    leading, picked, trailing = x.shape[:axis], indices.shape[batches:], x.shape[axis + 1 :]

    def aligned(array: Array) -> Array:
        return array.reshape(*x.shape[:batches], *[1] * (axis - batches), math.prod(picked), *[1] * len(trailing))

    places = aligned(_within(indices.array, x.shape[axis]).astype(np.intp))
    result = moved(lambda array: np.take_along_axis(array, places, axis), x)
    if indices.radius is not None:
        result = _open_where(result, aligned(indices.radius > 0))
    return use.reshape(result, [*leading, *picked, *trailing])


@meaning("GatherNd")
def gather_nd(use: Use) -> Value:
    x, indices = use.inputs
    depth = indices.shape[-1]
    if not depth:
        return moved(lambda array: np.broadcast_to(array, (*indices.shape[:-1], *x.shape)), x)
    places = tuple(np.moveaxis(_within(indices.array, x.shape[:depth]), -1, 0))
    result = moved(lambda array: array[places], x)
    if indices.radius is None:
        return result
    return _open_where(result, (indices.radius > 0).any(-1).reshape(indices.shape[:-1] + (1,) * len(x.shape[depth:])))


@meaning("ScatterNd", *(f"TensorScatter{kind}" for kind in ("Add", "Max", "Min", "Sub", "Update")))
def scatter(use: Use) -> Value:
    kind = use.name.removeprefix("TensorScatter")
    if use.name == "ScatterNd":
        (indices, updates, _), kind = use.inputs, "Add"
        start = number(np.zeros(use.integers(2)), updates)
    else:
        start, indices, updates = use.inputs
    if kind == "Sub":
        kind, updates = "Add", use.op("Neg", updates)
    if len(indices.shape) == 1 and updates.shape[:1] == indices.shape and updates.shape[1:] == start.shape[1:]:
        indices = use.reshape(indices, [-1, 1])
    _within(indices.array, start.shape[: indices.shape[-1]])
    return use.op("ScatterND", start, indices, updates, reduction=_REDUCTIONS[kind])


@meaning(
    *(f"{order}Segment{kind}" for order in ("", "Unsorted") for kind in ("Max", "Min", "Prod", "Sum")),
    *(f"Segment{kind}V2" for kind in ("Max", "Min", "Prod", "Sum")),
    *(f"SparseSegment{kind}{count}" for kind in ("Mean", "SqrtN", "Sum") for count in ("", "WithNumSegments")),
    "SegmentMean",
)
def segments(use: Use) -> Value:
    kind = use.name.partition("Segment")[2].removesuffix("V2").removesuffix("WithNumSegments")
    x, given = use[0], 1
    if use.name.startswith("Sparse"):
        x, given = use.op("Gather", x, _within(use.exactly(1), x.shape[0])), 2
    ids, counted = use.exactly(given), len(use.inputs) > given + 1
    if x.shape[: ids.ndim] != ids.shape:
        raise ValueError(f"segments of {ids.shape} do not fit {x.shape}")
    count = use.integer(given + 1) if counted else int(ids.max(initial=-1)) + 1
    kept = np.flatnonzero(ids >= 0)
    rows = moved(lambda array: array.reshape(ids.size, *array.shape[ids.ndim :])[kept], x)
    ids = _within(ids.ravel()[kept], count).astype(np.intp)
    sizes = np.bincount(ids, minlength=count).reshape(count, *[1] * (len(rows.shape) - 1))
    limits: Any = ml_dtypes.finfo(x.dtype) if is_float(x.dtype) else np.iinfo(x.dtype)
    neutral = {"Prod": 1, "Max": limits.min, "Min": limits.max}.get(kind, 0)
    start = np.full((count, *rows.shape[1:]), neutral)
    if kind in ("Max", "Min"):  # starting from a member keeps the type's limits out of the budget
        start = (start * counted).astype(rows.wide.dtype)
        start[ids] = rows.wide
    result = use.op("ScatterND", number(start, x), ids[:, None], rows, reduction=_REDUCTIONS.get(kind, "add"))
    divisor = {"Mean": np.maximum(sizes, 1), "SqrtN": np.sqrt(np.maximum(sizes, 1))}.get(kind)
    return result if divisor is None else use.op("Div", result, number(divisor, x))


@meaning("OneHot")
def one_hot(use: Use) -> Value:
    indices, _, on, off = use.inputs
    axis = range(len(indices.shape) + 1)[use.get("axis", -1)]
    places = moved(partial(np.expand_dims, axis=axis), indices)
    labels = np.arange(use.integer(1)).reshape([-1] + [1] * (len(indices.shape) - axis))
    return use.op("Where", use.op("Equal", places, labels), on, off)


@meaning("Where")
def coordinates(use: Use) -> Value:
    found = use.op("NonZero", use[0])
    return moved(lambda array: array.T[:, : len(use[0].shape)], found)


@meaning("TopK", "TopKV2")
def top_k(use: Use) -> list[Value]:
    k = Value.exact([use.integer(1) if use.name == "TopKV2" else use.attributes["k"]])
    values, indices = use.calculator.apply("TopK", [use[0], k], {"sorted": use.get("sorted", True)}, outputs=2)
    return [values, retyped(indices, use.get("index_type", np.int32))]


@meaning("ArgMax", "ArgMin")
def arg_extreme(use: Use) -> Value:
    """Of equal values it is the first, as tf.math.argmax promises."""
    index = use.op(use.name, use[0], axis=use.integer(1), keepdims=0)
    return retyped(index, use.get("output_type", np.int64))


@meaning("InTopK", "InTopKV2")
def in_top_k(use: Use) -> list[Value]:
    k = use.integer(2) if use.name == "InTopKV2" else use.attributes["k"]

    def find(scores: Array, targets: Array) -> list[Array]:
        own = np.take_along_axis(scores, _within(targets, scores.shape[1])[:, None], 1)
        return [((scores > own).sum(axis=1) < k) & np.isfinite(scores).all(axis=1)]

    return use.calculator.opaque(find, use.inputs[:2])


@meaning("Unique", "UniqueWithCounts")
def unique(use: Use) -> list[Value]:
    values, _, *indices = use.calculator.apply("Unique", [use[0]], {"sorted": 0}, outputs=4)
    return [values, *(retyped(each, use.get("out_idx", np.int32)) for each in indices)]


@meaning("ListDiff")
def list_difference(use: Use) -> list[Value]:
    kept = np.flatnonzero(~np.isin(use.exactly(0), use.exactly(1)))
    return [use.op("Gather", use[0], kept), Value.exact(kept.astype(use.get("out_idx", np.int32)))]


@meaning("LowerBound", "UpperBound")
def search_sorted(use: Use) -> list[Value]:
    def find(rows: Array, values: Array) -> list[Array]:
        before = np.less if use.name == "LowerBound" else np.less_equal
        return [before(rows[:, None, :], values[:, :, None]).sum(axis=2).astype(use.get("out_type", np.int32))]

    return use.calculator.opaque(find, use.inputs)


@meaning("Bincount", "DenseBincount")
def count_bins(use: Use) -> Value:
    bins, size, weights = use.exactly(0), use.integer(1), use[2]
    per_row = use.name == "DenseBincount" and bins.ndim == 2
    rows = bins if per_row else bins.reshape(1, -1)
    kept = np.nonzero(_within(rows, np.inf) < size)
    counted = weights if weights.array.size else number(np.ones(rows.shape), weights)
    updates = moved(lambda array: array.reshape(rows.shape)[kept], counted)
    start, places = number(np.zeros((len(rows), size)), weights), np.stack([kept[0], rows[kept]], axis=-1)
    totals = use.op("ScatterND", start, places, updates, reduction="max" if use.get("binary_output") else "add")
    return totals if per_row else use.reshape(totals, [size])


@meaning("DynamicPartition")
def partition(use: Use) -> list[Value]:
    parts = use.exactly(1)
    masks = (parts == index for index in range(use.attributes["num_partitions"]))
    return [moved(itemgetter(mask), use[0]) for mask in masks]


@meaning("DynamicStitch", "ParallelDynamicStitch")
def stitch(use: Use) -> Value:
    count = len(use.inputs) // 2
    places = np.concatenate([use.exactly(index).ravel() for index in range(count)])
    trailing = use[count].shape[len(use[0].shape) :]
    parts = (use.reshape(use[count + index], [use[index].array.size, *trailing]) for index in range(count))
    source = np.full(places.max(initial=-1) + 1, -1)
    source[places] = np.arange(len(places))
    result = use.op("Gather", use.op("Concat", *parts, axis=0), source)
    return _open_where(result, (source < 0).reshape(-1, *[1] * len(trailing))) if (source < 0).any() else result


@meaning("SparseToDense")
def densify(use: Use) -> Value:
    shape = use.integers(1)
    places = _within(use.exactly(0).reshape(-1, len(shape)), shape)
    start = moved(lambda array: np.full(shape, array), use[3])
    return use.op("ScatterND", start, places, moved(lambda array: np.broadcast_to(array, len(places)), use[2]))
