"""The suppression of overlapping boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opblame.formats.graphdef.ops.use import Use, meaning, number, retyped
from opblame.formats.tensor_ops import moved
from opblame.model.values import Array, Value


def _suppress(use: Use, boxes: Value, scores: Value, limits: Sequence[Value | float | None]) -> Value:
    """The indices that are kept, given the most to keep, the overlap allowed and the least score."""
    rows = use.op("NonMaxSuppression", use.reshape(boxes, [1, -1, 4]), use.reshape(scores, [1, 1, -1]), *limits)
    return retyped(moved(lambda array: array[:, 2], rows), np.int32)


def _padded(value: Value, length: int) -> Value:
    return moved(lambda array: np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1)), value)


def _count(value: Value) -> Value:
    return replace(Value.exact(np.int32(value.shape[0])), any_shape=value.any_shape)


@meaning("NonMaxSuppression", *(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5)))
def suppress(use: Use) -> list[Value]:
    boxes, scores, most = use.inputs[:3]
    if use.name.endswith("V5") and use[5].array > 0:
        results = use.calculator.opaque(_soften, use.inputs)
    else:
        kept = _suppress(use, boxes, scores, [most, *(use.inputs[3:5] or [use.get("iou_threshold", 0.5)])])
        results = [kept, use.op("Gather", scores, kept)] if use.name.endswith("V5") else [kept]
    count = _count(results[0])
    if use.get("pad_to_max_output_size"):
        results = [_padded(value, use.integer(2)) for value in results]
    return [*results, count]


def _soften(boxes: Array, scores: Array, most: Array, overlap: Array, floor: Array, sigma: Array) -> list[Array]:
    """Each chosen box lowers the scores of those that it overlaps."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, scores = (high - low).prod(axis=1), scores.copy()
    kept: list[int] = []
    alive = scores > floor
    while len(kept) < most and alive.any():
        best = int(np.argmax(np.where(alive, scores, -np.inf)))
        kept.append(best)
        alive[best] = False
        shared = np.maximum(np.minimum(high[best], high) - np.maximum(low[best], low), 0).prod(axis=1)
        share = np.nan_to_num(shared / (areas[best] + areas - shared))
        scores[alive] *= np.exp(-0.5 * share[alive] ** 2 / sigma)
        alive &= scores > floor
    return [np.array(kept, np.int32), scores[kept]]


@meaning("CombinedNonMaxSuppression")
def suppress_by_class(use: Use) -> list[Value]:
    all_boxes, all_scores, per_class, _, overlap, floor = use.inputs
    (batch, _, classes), length = all_scores.shape, use.integer(3)
    if use.get("pad_per_class"):
        length = min(length, use.integer(2) * classes)
    images = []
    for image in range(batch):
        boxes, scores = (use.op("Gather", each, image) for each in (all_boxes, all_scores))
        found = []
        for label in range(classes):
            own_boxes = use.op("Gather", boxes, min(label, boxes.shape[1] - 1), axis=1)
            own_scores = use.op("Gather", scores, label, axis=1)
            kept = _suppress(use, own_boxes, own_scores, [per_class, overlap, floor])
            labels = number(np.full(kept.shape, label), scores)
            found.append([use.op("Gather", own_boxes, kept), use.op("Gather", own_scores, kept), labels])
        boxes, scores, labels = (use.op("Concat", *column, axis=0) for column in zip(*found, strict=True))
        # The order of equal scores is the sort's own.
        ranked = use.calculator.loosen(scores, np.finfo(np.float64).tiny)
        order = use.calculator.apply("TopK", [ranked, Value.exact([min(length, *scores.shape)])], {}, outputs=2)[1]
        if use.get("clip_boxes", True):
            boxes = use.op("Clip", boxes, min=0.0, max=1.0)
        images.append(
            [*(_padded(use.op("Gather", each, order), length) for each in (boxes, scores, labels)), _count(order)]
        )
    return [
        use.op("Concat", *(use.op("Unsqueeze", each, [0]) for each in column), axis=0)
        for column in zip(*images, strict=True)
    ]
