"""Detections in a model's outputs, and how many of them two runs share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opblame.model.values import Array, Tensors, is_float

# The defaults of Ultralytics' predictor, and COCO's loosest match.
CONFIDENT, SUPPRESSED, MATCHED = 0.25, 0.7, 0.5
# Chosen: a box whose score crosses the threshold by less than this is a tie, and not a change.
TIE = 0.1
_MOST_CANDIDATES = 3000


@dataclass(frozen=True)
class Layout:
    """Where the detections are. `boxes` is the output that has them, and may have all the rest in further columns."""

    boxes: str
    words: str
    scores: str | None = None
    labels: str | None = None
    columns_first: bool = False
    corners: bool = True
    has_objectness: bool = False
    # For rows that are finished detections: the first column of the box, the score's and the class's.
    columns: tuple[int, int, int] | None = None

    def compared(self, found: Tensors, true: Tensors) -> tuple[int, int]:
        """The boxes that only one of the two has, and those together with the matched pairs."""
        changed = total = 0
        for ours, theirs in zip(self._pictures(found), self._pictures(true), strict=True):
            pairs = _matched(ours, theirs)
            scores = [(ours[one, 4], theirs[other, 4]) for one, other in pairs]
            scores += [
                (row[4], 0.0)
                for side, rows in enumerate((ours, theirs))
                for row in np.delete(rows, [pair[side] for pair in pairs], 0)
            ]
            confident = [(max(pair), min(pair)) for pair in scores if max(pair) >= CONFIDENT]
            changed += sum(bool(low < CONFIDENT and high - low > TIE) for high, low in confident)
            total += len(confident)
        return changed, total

    def distance(self, pairs: Sequence[tuple[Tensors, Tensors]]) -> float | None:
        """Over a raw head's likely anchors, the mean of one less the IoU times the ratio of the scores."""
        if self.columns or self.labels:
            return None
        losses = []
        for (boxes, scores), (true_boxes, true_scores) in (map(self._candidates, pair) for pair in pairs):
            if scores.shape != true_scores.shape:
                return None
            at = np.nonzero(np.fmax(scores, true_scores) >= CONFIDENT - TIE)
            both = np.nan_to_num(np.stack([scores[at], true_scores[at]]))
            losses += list(1 - _iou(boxes[at[:2]], true_boxes[at[:2]]) * both.min(0) / both.max(0))
        return float(np.mean(losses)) if losses else None

    def _candidates(self, outputs: Tensors) -> tuple[Array, Array]:
        """By picture and anchor: the corners, and each class's score."""
        rows = _rows(outputs[self.boxes], self.columns_first)
        boxes, scores = rows[..., :4], rows[..., 5:] * rows[..., 4:5] if self.has_objectness else rows[..., 4:]
        if not self.corners:
            boxes = np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
        return boxes, outputs[self.scores].reshape(*rows.shape[:2], -1 if rows.size else 1) if self.scores else scores

    def _pictures(self, outputs: Tensors) -> list[Array]:
        """For each picture of the batch, rows of x1, y1, x2, y2, score and class."""
        if self.columns:
            rows, (first, score, label) = _rows(outputs[self.boxes], False), self.columns
            return [_kept(each[:, first : first + 4], each[:, score], each[:, label]) for each in rows]
        boxes, scores = self._candidates(outputs)
        labels = outputs[self.labels].reshape(boxes.shape[:2]) if self.labels else scores.argmax(-1)
        kept = map(_kept, boxes, scores.max(-1), labels)
        return list(kept if self.labels else map(_suppressed, kept))


def layout_of(samples: Sequence[Tensors]) -> Layout | None:
    """Told from the original's outputs. None if they hold no detections in any form that is known here."""
    first = {name: array for name, array in samples[0].items() if isinstance(array, np.ndarray)}
    tables = [name for name, array in first.items() if is_float(array.dtype) and array.ndim in (2, 3)]
    apart = (_apart(name, first, samples) for name in tables if first[name].shape[-1] == 4)
    return next(filter(None, apart), None) or next(filter(None, (_together(name, samples) for name in tables)), None)


def _apart(name: str, first: Tensors, samples: Sequence[Tensors]) -> Layout | None:
    count = first[name].shape[:-1]
    beside = {
        other: np.concatenate([each[other].ravel() for each in samples])
        for other, array in first.items()
        if other != name and array.shape[: len(count)] == count and array.ndim <= len(count) + 1
    }
    scores = next((other for other, x in beside.items() if _are_scores(x) and not _are_whole(x)), None)
    if scores is None:
        return None
    labels = next((other for other, x in beside.items() if first[other].shape == count and _are_whole(x)), None)
    corners = _are_corners(_pooled(samples, name, False))
    return Layout(name, f"boxes in {name} and scores in {scores}", scores, labels, corners=corners)


def _together(name: str, samples: Sequence[Tensors]) -> Layout | None:
    shape = samples[0][name].shape
    if shape[-1] in (6, 7) and len(rows := _pooled(samples, name, False)):
        for columns in ((0, 4, 5), (2, 1, 0)) if shape[-1] == 6 else ((1, 6, 5), (3, 2, 1)):
            first, score, label = columns
            used = rows[rows[:, score] >= CONFIDENT]
            if _are_scores(rows[:, score]) and _are_whole(rows[:, label]) and _are_corners(used[:, first : first + 4]):
                return Layout(name, f"finished detections in {name}", columns=columns)
    if len(shape) != 3 or min(shape[1:]) < 5:
        return None
    rows = _pooled(samples, name, columns_first := shape[1] < shape[2])
    if (
        not len(rows)
        or not _are_scores(rows[:, 4:])
        or not rows[:, :4].mean() > 0
        or np.allclose(rows.sum(1), 1, atol=0.01)
    ):
        return None
    # With no objectness to silence it, a class's score is low on the background, which is most of a picture.
    has_objectness = not columns_first and rows.shape[1] > 5 and bool(np.median(rows[:, 5:].max(1)) > 0.1)
    words = f"a raw head in {name}, {'with' if has_objectness else 'without'} objectness"
    corners = _are_corners(rows)
    return Layout(name, words, columns_first=columns_first, corners=corners, has_objectness=has_objectness)


def _rows(array: Array, columns_first: bool) -> Array:
    array = np.asarray(array, np.float32)
    array = array[None] if array.ndim == 2 else array
    return array.transpose(0, 2, 1) if columns_first else array


def _pooled(samples: Sequence[Tensors], name: str, columns_first: bool) -> Array:
    """No rows where the number of columns varies, as a text's length does."""
    pictures = [picture for each in samples for picture in _rows(each[name], columns_first)]
    return np.concatenate(pictures) if len({each.shape[1] for each in pictures}) == 1 else np.empty((0, 7))


def _are_scores(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(((values > -0.01) & (values < 1.01)).all())


def _are_whole(values: Array) -> bool:
    return values.dtype.kind in "fiu" and bool((values == np.rint(values)).all())


def _are_corners(rows: Array) -> bool:
    return not len(rows) or bool((rows[:, 2:4] >= rows[:, :2]).mean() > 0.99)


def _kept(boxes: Array, scores: Array, labels: Array) -> Array:
    rows = np.column_stack([boxes, scores, np.rint(labels)])[scores >= CONFIDENT - TIE]
    return rows[np.argsort(-rows[:, 4], kind="stable")][:_MOST_CANDIDATES]


def _iou(one: Array, other: Array) -> Array:
    with np.errstate(all="ignore"):
        sides = np.minimum(one[..., 2:4], other[..., 2:4]) - np.maximum(one[..., :2], other[..., :2])
        shared = np.clip(sides, 0, None).prod(-1)
        union = sum((each[..., 2:4] - each[..., :2]).prod(-1) for each in (one, other)) - shared
        return np.where((one[..., :4] == other[..., :4]).all(-1), 1.0, np.nan_to_num(shared / union))


def _overlaps(row: Array, rows: Array) -> Array:
    return np.where(rows[:, 5] == row[5], _iou(row, rows), 0.0)


def _suppressed(rows: Array) -> Array:
    kept = []
    while len(rows):
        kept.append(rows[0])
        rows = rows[1:][_overlaps(rows[0], rows[1:]) <= SUPPRESSED]
    return np.reshape(kept, (-1, 6))


def _matched(found: Array, true: Array) -> list[tuple[int, int]]:
    """Pairs of rows, the most confident true box first."""
    pairs, is_free = [], np.ones(len(found), bool)
    for place, row in enumerate(true if len(found) else ()):
        if (overlaps := _overlaps(row, found) * is_free).max() >= MATCHED:
            best = int(np.argmax(overlaps >= MATCHED))  # the most confident of them
            pairs.append((best, place))
            is_free[best] = False
    return pairs
