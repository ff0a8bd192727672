"""Ops that choose elements, with their ties decided as the specification does."""

from __future__ import annotations

from typing import Any

import numpy as np

from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import END, Tensor, concat, highest, lowest
from opblame.remedies.rule import Declined, Rank

_MOST_ROUNDS = 32
_LONGEST_RANKED = 2048


def positions(x: Tensor, axis: int, dtype: Any = np.int32) -> Tensor:
    """0, 1, 2... along that axis of x."""
    return x.builder.count_to(x.dim(axis), dtype).along(axis, x.rank)


def first_place(hits: Tensor, axis: int) -> Tensor:
    return hits.where(positions(hits, axis), END // 2).reduce("Min", [axis])


def _comparable(x: Tensor) -> Tensor:
    """In a type that every runtime can compare and reduce."""
    return x.cast(np.float32) if x.dtype.itemsize < 4 else x


@rewrite("arg-by-comparing", Rank.LOWER, "ArgMax ArgMin", "compute the {op} by comparing with the extreme value")
def arg_by_comparing(op: Op) -> Result:
    x, axis = _comparable(op.x), op.axis
    hits = x.Equal(x.reduce(op.type[3:], [axis]))
    if op.get("select_last_index"):
        places = hits.where(positions(x, axis), 0).reduce("Max", [axis])
    else:
        places = first_place(hits, axis)
        places = (places < END // 2).where(places, 0)  # a row with a NaN may have no hit
    return (places if op.get("keepdims") else places.squeeze(axis)).cast(np.int64)


@rewrite("top-one-by-one", Rank.LOWER, "TopK", "pick the {op}'s elements one by one")
def top_one_by_one(op: Op) -> Result:
    count = int(np.ravel(op.get("k"))[0])
    if not 0 < count <= _MOST_ROUNDS:
        raise Declined(f"k is not between 1 and {_MOST_ROUNDS}")
    x, axis, largest = _comparable(op.x), op.axis, op.get("largest", 1)
    values, places, taken = [], [], None
    for _ in range(count):
        left = x if taken is None else taken.where((lowest if largest else highest)(x.dtype), x)
        values.append(left.reduce("Max" if largest else "Min", [axis]))
        hits = x.Equal(values[-1])
        places.append(first_place(hits if taken is None else hits & ~taken, axis))
        picked = positions(x, axis).Equal(places[-1])
        taken = picked if taken is None else taken | picked
    return [concat(values, axis).cast(op.x.dtype), concat(places, axis).cast(np.int64)]


@rewrite("top-by-rank", Rank.COSTLY, "TopK", "give the {op} each element's rank, which has no ties")
def top_by_rank(op: Op) -> Result:
    if op.x.size(op.axis) > _LONGEST_RANKED:
        raise Declined(f"its axis is longer than {_LONGEST_RANKED}")
    x = _comparable(op.x).move(op.axis, -1)
    own, other, order = x.unsqueeze(-1), x.unsqueeze(-2), op.builder.count_to(x.dim(-1), np.int32)
    ahead = (other > own if op.get("largest", 1) else other < own) | (other.Equal(own) & (order < order.unsqueeze(1)))
    ranks = ahead.cast(np.float32).reduce("Sum", [-1], keep=False).move(-1, op.axis)
    places = op.again(-ranks, largest=None)[1]
    return [op.x.GatherElements(places, axis=op.axis), places]


@rewrite("strict-overlap", Rank.RESPELL, "NonMaxSuppression", "raise the {op}'s overlap threshold by the least step")
def strict_overlap(op: Op) -> Result:
    """For a runtime that also suppresses boxes whose overlap equals the threshold."""
    threshold = np.float32(np.ravel(op.get("iou_threshold", 0.0))[0])
    raised = max(np.nextafter(threshold, np.float32(1)), np.finfo(np.float32).smallest_normal)
    return op.again(iou_threshold=np.array([raised], np.float32))
