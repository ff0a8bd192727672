"""The ops of object detectors: pools over boxes, and the suppression of overlapping ones."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opblame.judge.kernels.call import Call, kernel, radius_of, spread
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, Value


def _taps(start: float, length: float, bins: int, samples: int, size: int) -> tuple[Array, Array]:
    """The two neighbours of each sample along one axis, and their weights: (2, bins, samples) each."""
    position = start + length / bins * (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples)
    inside = (position >= -1) & (position <= size)
    position = np.clip(position, 0, size - 1)
    low = np.floor(position)
    indices = np.stack([low, np.minimum(low + 1, size - 1)]).astype(np.intp)
    return indices, np.stack([1 - (position - low), position - low]) * inside


def _pooled(call: Call, image: Array, corner: Array, extent: Array, bins: Array, samples: Array) -> Array:
    (rows, down), (columns, across) = map(_taps, corner, extent, bins, samples, image.shape[1:])
    if call.get("mode", "avg") == "avg":
        lines = (image[:, :, columns.min() : columns.max() + 1][:, rows] * down[..., None]).sum(axis=(1, 3))
        return np.asarray((lines[:, :, columns - columns.min()] * across).sum(axis=(2, 4)) / samples.prod())
    terms = (image[:, rows] * down[..., None])[..., columns] * across
    if call.disputed("whether RoiAlign's maximum is of whole samples or of their four weighted terms"):
        return np.asarray(terms.sum(axis=(1, 4)).max(axis=(2, 4)))
    return np.asarray(terms.max(axis=(1, 3, 4, 6)))


@kernel("RoiAlign")
def roi_align(call: Call) -> Value:
    x, rois, scale = call[0], call[1], call.get("spatial_scale", 1.0)
    bins = np.array([call.get("output_height", 1), call.get("output_width", 1)])
    centred = call.opset >= 16 and call.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    boxes = rois.wide[:, [1, 0, 3, 2]] * scale - 0.5 * centred
    errors = (spread(rois, call.slack(x.dtype, 2, 0.25)) * scale).max(axis=1, initial=0) + 2 * SINGLE
    result, radius = (np.zeros((len(boxes), x.shape[1], *bins)) for _ in range(2))
    wide, sizes = x.wide, spread(x, call.slack(x.dtype, 16, 0.5)) if call.bounded else None
    for index, (box, error, image) in enumerate(zip(boxes, errors, call[2].array, strict=True)):
        corner, extent = box[:2], box[2:] - box[:2] if centred else np.maximum(box[2:] - box[:2], 1)
        samples = np.full(2, call.get("sampling_ratio") or 0)
        if not samples.any():
            samples = np.ceil(extent / bins).astype(int)
            exact = radius_of(rois)[index].max() == 0 and (box * 64 % 1 == 0).all()
            near = np.abs(extent / bins - np.rint(extent / bins)) * bins <= MARGIN * error
            radius[index] = np.inf if not exact and (near & (centred | (box[2:] - box[:2] > 0.99))).any() else 0.0
        if (samples < 1).any():
            continue
        result[index] = _pooled(call, wide[image], corner, extent, bins, samples)
        if sizes is not None:
            radius[index] += _pooled(call, sizes[image], corner, extent, bins, samples)
            for step in np.eye(2) * error:
                ends = (_pooled(call, wide[image], corner + sign * step, extent, bins, samples) for sign in (-1, 1))
                radius[index] += np.maximum(*(np.abs(end - result[index]) for end in ends))
    return call.rounded(result, x.dtype, radius + (np.inf if call[2].radius is not None else 0.0))


@kernel("MaxRoiPool")
def max_roi_pool(call: Call) -> Value:
    x, rois, bins = call[0], call[1], call.get("pooled_shape")
    scaled = rois.wide[:, [2, 1, 4, 3]] * call.get("spatial_scale", 1.0)
    boxes = np.sign(scaled) * np.floor(np.abs(scaled) + 0.5)
    reach = MARGIN * spread(rois, SINGLE).max(axis=1, initial=0)[:, None] * call.get("spatial_scale", 1.0)
    tied = (np.abs(np.abs(scaled - boxes) - 0.5) <= reach).any(axis=1)
    wide = x.wide
    result, radius = (np.zeros((len(boxes), x.shape[1], *bins)) for _ in range(2))
    for index, box in enumerate(boxes):
        image, extent = int(rois.wide[index, 0]), np.maximum(box[2:] - box[:2] + 1, 1)
        for row, column in np.ndindex(*bins):
            spans = list(zip(box[:2], extent, bins, (row, column), strict=True))
            down, across = (_bin(*span, np.float64) for span in spans)
            if wide[image, :, down, across].size:
                result[index, :, row, column] = wide[image, :, down, across].max(axis=(1, 2))
                radius[index, :, row, column] = radius_of(x)[image, :, down, across].max(axis=(1, 2))
            if tied[index] or [down, across] != [_bin(*span, np.float32) for span in spans]:
                radius[index, :, row, column] = np.inf
    return call.rounded(result, x.dtype, radius)


def _bin(start: float, extent: float, bins: int, index: int, kind: type[np.float32 | np.float64]) -> slice:
    low, high = (round(float(kind(extent) / kind(bins) * kind(edge)), 9) for edge in (index, index + 1))
    return slice(max(int(start) + math.floor(low), 0), max(int(start) + math.ceil(high), 0))


@kernel("NonMaxSuppression")
def suppress(call: Call) -> Value:
    boxes, scores = call[0], call[1]
    most, overlap, floor = (
        default if (value := call.optional(index)) is None or not value.array.size else value.wide.item()
        for index, default in ((2, 0), (3, 0.0), (4, -math.inf))
    )
    first, second = boxes.wide[..., :2], boxes.wide[..., 2:]
    if call.get("center_point_box"):
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    blur = MARGIN * spread(boxes, SINGLE).max(axis=-1, initial=0)
    wide, reach = scores.wide, MARGIN * radius_of(scores)
    undecided = bool(((np.abs(wide - floor) <= reach) & (reach > 0)).any() or np.isnan(wide).any())
    undecided |= bool(call.get("center_point_box") and (boxes.wide[..., 2:] < 0).any())  # no such box exists
    admitted = wide > floor
    if (wide == floor).any() and call.disputed("whether NonMaxSuppression keeps a score equal to its threshold"):
        admitted = wide >= floor
    rows, tied = [], []
    for image, label in np.ndindex(*wide.shape[:2]):
        score, margin = wide[image, label], reach[image, label]
        alive = np.flatnonzero(admitted[image, label])
        alive, swapped = alive[np.argsort(-score[alive], kind="stable")], set()
        for taken in range(1, min(int(most), len(alive)) + 1):
            if not len(alive):
                break
            best, alive = alive[0], alive[1:]
            share, error = _overlaps(low[image], high[image], blur[image], best, alive)
            rivals = score[best] - score[alive] <= margin[best] + margin[alive]
            near = (np.abs(share - overlap) <= error) & (error > 0) & ((share != overlap) | (boxes.radius is not None))
            undecided |= bool(near.any() or (rivals & ((share > overlap) | (taken == most))).any())
            rows.append((image, label, best))
            tied.append(bool(rivals.any()) or best in swapped)
            swapped.update(alive[rivals])
            alive = alive[~(share > overlap)]
    radius = np.where(np.array(tied, bool)[:, None] & (np.arange(3) == 2), np.inf, 0.0)
    result = call.rounded(np.array(rows, np.int64).reshape(-1, 3), np.dtype("int64"), radius)
    return replace(result, any_shape=undecided and call.bounded)


def _overlaps(low: Array, high: Array, blur: Array, best: int, others: Array) -> tuple[Array, Array]:
    """Intersection over union, and how far it moves when each side of a box moves by its `blur`."""
    sides = np.minimum(high[best], high[others]) - np.maximum(low[best], low[others])
    shared = np.maximum(sides, 0).prod(axis=1)
    union = (high[best] - low[best]).prod() + (high[others] - low[others]).prod(axis=1) - shared
    slip = blur[best] + blur[others]
    touching = (sides > -slip[:, None]).all(axis=1)
    perimeters = (high[best] - low[best]).sum() + (high[others] - low[others]).sum(axis=1)
    return np.nan_to_num(shared / union), np.nan_to_num(touching * slip * perimeters / union)
