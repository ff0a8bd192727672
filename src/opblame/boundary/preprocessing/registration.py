"""Finds where one picture lies in another: any stretch, crop, shift or flip along the two axes.

Both are blurred to the same sharpness first, so the interpolation that made them hardly counts.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np

from opblame.model.values import Array

_COARSE = 10
_TRIED = 5
_NARROWEST = 0.28


@dataclass(frozen=True)
class AxisFit:
    """A map of one axis, from 0 to 1: `u` across the bad picture is `scale * u + shift` across the good one."""

    scale: float = 1.0
    shift: float = 0.0

    @property
    def overlap(self) -> tuple[float, float]:
        """In the bad picture."""
        low, high = sorted((-self.shift / self.scale, (1 - self.shift) / self.scale))
        return max(low, 0.0), min(high, 1.0)


@dataclass(frozen=True, eq=False)
class Grid:
    """Matrices that sample one axis of both pictures at the same places, and the slope of the good one there."""

    places: Array
    good: Array
    bad: Array
    slope: Array


def grid(axis: AxisFit, good_size: int, bad_size: int, points: int) -> Grid | None:
    low, high = axis.overlap
    pixel = max(1 / bad_size, 1 / (good_size * abs(axis.scale)))
    if high - low < max(_NARROWEST / 2, 6 * pixel) or abs(axis.scale) * (high - low) < _NARROWEST / 2:
        return None
    blur = max(0.75 * (high - low) / points, 1.1 * pixel)
    places = np.linspace(low + 1.5 * blur, high - 1.5 * blur, max(4, min(points, int((high - low) / blur))))
    there, width, nudge = axis.scale * places + axis.shift, blur * abs(axis.scale), 1e-4
    start, end = sorted(axis.scale * edge + axis.shift for edge in (low, high))
    ahead, behind = (_gaussian(there + step, width, good_size, start + step, end + step) for step in (nudge, -nudge))
    theirs = _gaussian(places, blur, bad_size, low, high)
    return Grid(places, (ahead + behind) / 2, theirs, (ahead - behind) / (2 * nudge))


def _gaussian(places: Array, width: float | Array, size: int, low: float = 0.0, high: float = 1.0) -> Array:
    """Nothing outside `low` and `high` counts, since the other picture does not show it."""
    distances = (places[..., None] - (np.arange(size) + 0.5) / size) / width
    squares = distances**2 - (distances**2).min(axis=-1, keepdims=True)
    weights = np.where(squares < 30, np.exp(-0.5 * np.minimum(squares, 30)), 0)  # Denormal tails are very slow.
    weights *= np.minimum(high * size - np.arange(size), np.arange(1, size + 1) - low * size).clip(1e-9, 1)
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def register(good: Array, bad: Array) -> tuple[AxisFit, AxisFit, float]:
    """Rows and columns of two grey pictures, and how well their details then correlate."""
    plain = _refined(good, bad, AxisFit(), AxisFit())
    if plain[2] > 0.93:
        return plain
    return max([plain, *(_refined(good, bad, *start) for start in _starts(good, bad))], key=lambda found: found[2])


@cache
def _windows() -> Array:
    """Starts and lengths, the whole axis first."""
    found = [(0.0, 1.0)]
    for length in 0.91 ** np.arange(1, 14):
        count = 2 * int(np.ceil((1 - length) / (0.16 * length))) + 1
        found += [(start, length) for start in np.linspace(0, 1 - length, count)]
    return np.array(found)


def _views(picture: Array) -> Array:
    """Every window of rows with every window of columns, as unit vectors of a few samples."""
    starts, lengths = _windows().T
    places = starts[:, None] + lengths[:, None] * (np.arange(_COARSE) + 0.5) / _COARSE
    rows, columns = (_gaussian(places, 0.6 * lengths[:, None, None] / _COARSE, size) for size in picture.shape)
    flat = rows.reshape(-1, picture.shape[0]) @ picture
    views = flat.astype(np.float32) @ columns.reshape(-1, picture.shape[1]).T.astype(np.float32)
    views = views.reshape(len(starts), _COARSE, len(starts), _COARSE).transpose(0, 2, 1, 3)
    # Half of each row's and column's mean goes, or any two pictures with a bright sky would match.
    views = views - views.mean(axis=(2, 3), keepdims=True)
    views -= 0.5 * (views.mean(axis=2, keepdims=True) + views.mean(axis=3, keepdims=True))
    return np.asarray(views / np.maximum(np.sqrt((views**2).sum(axis=(2, 3), keepdims=True)), 1e-6))


def _starts(good: Array, bad: Array) -> list[tuple[AxisFit, AxisFit]]:
    """Along each axis one side is taken to be whole, and the other to be any window. Refining finds the rest."""
    ours, theirs, scored = _views(good), _views(bad), []
    for flips in itertools.product((1, -1), repeat=2):
        turned = theirs[:, :, :: flips[0], :: flips[1]]
        tables = {
            (True, True): np.einsum("ijyx,yx->ij", ours, turned[0, 0]),
            (False, False): np.einsum("ijyx,yx->ij", turned, ours[0, 0]),
            (True, False): np.einsum("iyx,jyx->ij", ours[:, 0], turned[0], optimize=True),
            (False, True): np.einsum("iyx,jyx->ij", turned[:, 0], ours[0], optimize=True),
        }
        for in_good, table in tables.items():
            best = np.unravel_index(table.argmax(), table.shape)
            rows, columns = map(_axis, map(int, best), in_good, flips)
            scored.append((float(table.max()), rows, columns))
    return [start[1:] for start in sorted(scored, key=lambda start: -start[0])[:_TRIED]]


def _axis(window: int, in_good: bool, flip: int) -> AxisFit:
    start, length = map(float, _windows()[window])
    if in_good:
        return AxisFit(flip * length, start + length * (flip < 0))
    return AxisFit(1 / length, -start / length) if flip > 0 else AxisFit(-1 / length, 1 + start / length)


def _refined(good: Array, bad: Array, rows: AxisFit, columns: AxisFit) -> tuple[AxisFit, AxisFit, float]:
    """Gauss-Newton, from coarse to fine."""
    likeness = 0.0
    for points in (12, 12, 12, 20, 20, 20, 32, 32, 56, 56, 56):
        down, across = map(grid, (rows, columns), good.shape, bad.shape, (points, points))
        if down is None or across is None:
            return rows, columns, 0.0
        left = down.good @ good
        ours, theirs = left @ across.good.T, down.bad @ bad @ across.bad.T
        by_row, by_column = down.slope @ good @ across.good.T, left @ across.slope.T
        terms = [ours, np.ones_like(ours), by_row * down.places[:, None], by_row, by_column * across.places, by_column]
        gain, _, *moves = np.linalg.lstsq(np.stack(terms, -1).reshape(-1, 6), theirs.ravel(), rcond=1e-9)[0]
        # A few samples of any two pictures can be brought to correlate, so what chance gives is taken off.
        likeness = float(np.tanh(np.arctanh(min(detail_correlation(ours, theirs), 0.999)) - 7 / np.sqrt(ours.size)))
        if gain < 0.05:
            return rows, columns, 0.0
        step = np.clip(np.array(moves) / gain, -0.08, 0.08)
        rows = AxisFit(rows.scale + step[0], rows.shift + step[1])
        columns = AxisFit(columns.scale + step[2], columns.shift + step[3])
    return rows, columns, likeness


def detail_correlation(one: Array, other: Array) -> float:
    """Of the slopes, along the axis where it is lower: two smooth pictures often correlate in their values."""
    found = []
    for axis in (-2, -1):
        first, second = (np.diff(picture, axis=axis).ravel() for picture in (one, other))
        first, second = first - first.mean(), second - second.mean()
        found.append(first @ second / max(np.sqrt((first @ first) * (second @ second)), 1e-30))
    return float(min(found))
