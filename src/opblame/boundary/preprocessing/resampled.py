"""Fits between two resamplings of one picture, which agree only to within the noise of interpolation."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from opblame.boundary.preprocessing.registration import AxisFit, detail_correlation, grid, register
from opblame.boundary.preprocessing.values import Line
from opblame.model.values import Array

Box = tuple[slice, slice]
SMALLEST_SIDE = 12
_SAME_SCENE = 0.72
_MOST_CHECKED = 64


@dataclass(frozen=True, eq=False)
class Match:
    """How two pictures line up.

    `rows` and `columns` span the whole frames, and the boxes hold what is not padding. `lines` is empty unless the
    pictures show one scene and interpolation can explain all that is left.
    """

    likeness: float
    rows: AxisFit
    columns: AxisFit
    good_box: Box
    bad_box: Box
    misfit: float = 0.0
    lines: tuple[Line, ...] = ()

    @property
    def flips(self) -> tuple[bool, bool]:
        return self.rows.scale < 0, self.columns.scale < 0


def content_of(picture: Array) -> Box:
    """Without borders of one colour."""
    spans = []
    for axis in (1, 2):
        lines = np.moveaxis(picture, axis, 0)
        ends = []
        for run in (lines, lines[::-1]):
            is_border = (run == run[0, :, :1]).all(axis=(1, 2))
            ends.append(int(np.argmin(is_border)))
        is_usable = len(lines) - sum(ends) >= SMALLEST_SIDE
        spans.append(slice(ends[0], len(lines) - ends[1]) if is_usable else slice(0, len(lines)))
    return spans[0], spans[1]


def match(good: Array, bad: Array) -> Match:
    """Each pair of a batch has its own geometry, and the most changed one is told. All share their flips and values."""
    first, samples = _match_one(good[0], bad[0])
    if samples is None or good.shape[1] != bad.shape[1]:
        return first
    gathered, matches = [samples], [first]
    for ours, theirs in list(zip(good, bad, strict=False))[1:_MOST_CHECKED]:
        # A batch may be filled up with blanks.
        if np.ptp(ours, axis=(1, 2)).any() or np.ptp(theirs, axis=(1, 2)).any():
            other, more = _match_one(ours, theirs)
            if more is None or other.flips != first.flips:
                return replace(first, likeness=min(first.likeness, other.likeness))
            gathered.append(more)
            matches.append(other)
    lines, misfit = _lines(*(np.concatenate(part, axis=1) for part in zip(*gathered, strict=True)))
    most_changed = max(matches, key=lambda each: abs(abs(each.rows.scale) - 1) + abs(abs(each.columns.scale) - 1))
    return replace(most_changed, misfit=misfit, lines=lines)


def _match_one(good: Array, bad: Array) -> tuple[Match, tuple[Array, ...] | None]:
    good_box, bad_box = content_of(good), content_of(bad)
    ours, theirs = good[:, *good_box], bad[:, *bad_box]
    *axes, likeness = register(_grey(ours), _grey(theirs))
    rows, columns = map(_across_frames, axes, good_box, bad_box, good.shape[1:], bad.shape[1:])
    found = Match(likeness, rows, columns, good_box, bad_box)
    down, across = map(grid, axes, ours.shape[1:], theirs.shape[1:], (56, 56))
    if likeness < _SAME_SCENE or down is None or across is None:
        return found, None
    blurred = [down.good @ ours @ across.good.T, down.bad @ theirs @ across.bad.T]
    if detail_correlation(*map(_grey, blurred)) < _SAME_SCENE:
        return found, None
    busy = [np.sqrt(down.good @ energy(ours) @ across.good.T), np.sqrt(down.bad @ energy(theirs) @ across.bad.T)]
    return found, tuple(each.reshape(len(each), -1) for each in (*blurred, *busy))


def _grey(picture: Array) -> Array:
    """It depends neither on the order of the channels nor on their normalisation."""
    spread = picture.std(axis=(1, 2), keepdims=True)
    return np.asarray(((picture - picture.mean(axis=(1, 2), keepdims=True)) / np.where(spread, spread, 1)).mean(axis=0))


def energy(picture: Array) -> Array:
    """The squared step to the neighbouring pixels."""
    down, across = (np.diff(picture, axis=axis, append=np.take(picture, [-1], axis)) for axis in (-2, -1))
    return np.asarray(down**2 + across**2)


def _across_frames(axis: AxisFit, good: slice, bad: slice, good_size: int, bad_size: int) -> AxisFit:
    per_bad_pixel = axis.scale * (good.stop - good.start) / (bad.stop - bad.start)
    shift = good.start + axis.shift * (good.stop - good.start) - per_bad_pixel * bad.start
    return AxisFit(float(per_bad_pixel * bad_size / good_size), float(shift / good_size))


def _lines(good: Array, bad: Array, good_busy: Array, bad_busy: Array) -> tuple[tuple[Line, ...], float]:
    """Each argument has a row for each channel. Only the orders of channels that fit best are kept."""
    good_spread, bad_spread = (each.std(axis=1, keepdims=True) for each in (good, bad))
    live = (good_spread > 1e-9 * np.abs(good).max())[:, 0]
    good_spread, bad_spread = (np.maximum(each, 1e-30) for each in (good_spread, bad_spread))
    ours = (good - good.mean(axis=1, keepdims=True)) / good_spread
    theirs = (bad - bad.mean(axis=1, keepdims=True)) / bad_spread
    orders = [list(order) for order in itertools.permutations(range(len(good)))]
    # Interpolation disturbs all channels alike, so what sets them apart tells their order.
    misses = [(theirs[order] - ours)[live] for order in orders]
    scores = [float((miss - miss.mean(axis=0)).std()) for miss in misses]
    lines, misfit = [], 1.0
    for order, miss, score in zip(orders, misses, scores, strict=True):
        busy = np.maximum(good_busy / good_spread, (bad_busy / bad_spread)[order])[live]
        if score > 1.25 * min(scores) + 1e-3 or not _is_interpolation_noise(miss, busy, ours[live]):
            continue
        misfit = min(misfit, float(miss.std()))
        slope = np.where(live, (bad_spread[order] / good_spread)[:, 0], 1)
        offset = bad.mean(axis=1)[order] - slope * good.mean(axis=1)
        noise = 0.035 + 0.8 * float(miss.std()) + 6 * float(miss.std()) / np.sqrt(good.shape[1])
        # Rounding down where the other side rounds to nearest moves a faint picture by much of its spread.
        slack = np.where(live, noise * bad_spread[order, 0] + 0.004 * np.abs(slope * good.T).max(axis=0), np.inf)
        lines.append(Line(tuple(order), slope, offset, np.percentile(good, [2, 98], axis=1), slack))
    return tuple(lines), misfit


def _is_interpolation_noise(miss: Array, busy: Array, values: Array) -> bool:
    """It is small, and lies where neighbouring pixels differ. A tone curve or a moved object shows in flat parts."""
    excess = np.abs(miss) / (0.6 * busy + 0.02 + 0.015 * np.abs(values) + 0.5 * np.median(np.abs(miss)))
    if miss.std() > 0.35 or excess.max() > 1.5 or (excess > 1).mean() > 0.005:
        return False
    straight, curved = (
        np.mean([_left_by_curve(*pair, degree) for pair in zip(values, miss, strict=True)]) for degree in (1, 3)
    )
    return bool(curved > 0.6 * straight or straight - curved < 0.004**2)


def _left_by_curve(values: Array, miss: Array, degree: int) -> float:
    powers = np.vander(values, degree + 1)
    return float((miss - powers @ np.linalg.lstsq(powers, miss, rcond=None)[0]).var())
