"""The values that a tensor takes over some samples, and what a quantiser makes of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from opblame.judge.drift import small_slices
from opblame.model.mixing import Grid
from opblame.model.values import Array

_POINTS = 256
_SHRUNK = 0.85 ** np.arange(1, 20)


@dataclass
class Spread:
    """Each sample's values are kept as a few hundred quantiles, which crowd towards both ends."""

    _points: list[tuple[Array, Array]] = field(default_factory=list)
    # In the first sample: a run of small values beside large ones, and how large it gets.
    small_part: tuple[str, float] | None = None
    _means: list[Array] = field(default_factory=list)

    @staticmethod
    def of(arrays: Iterable[Array]) -> Spread:
        spread = Spread()
        for array in arrays:
            spread.add(array)
        return spread

    def add(self, array: Array) -> None:
        ordered = np.sort(array.astype(np.float32, copy=False), axis=None)
        if not ordered.size or not np.isfinite(ordered[[0, -1]]).all():
            ordered = ordered[np.isfinite(ordered)]
        if ordered.size:
            if not self._points:
                parts = ((where, float(np.abs(array[part]).max())) for where, part in small_slices(array))
                self.small_part = next(parts, None)
            if array.ndim > 1:
                self._means.append(array.mean(tuple(set(range(array.ndim)) - {1})))
            places, weights = _quantiles(ordered.size)
            self._points.append((ordered[places], weights))

    def within(self, low: float, high: float) -> Spread:
        return Spread([(np.clip(values, low, high), weights) for values, weights in self._points])

    @property
    def means(self) -> Array | None:
        """Along axis 1."""
        is_usable = len({each.shape for each in self._means}) == 1 and np.isfinite(self._means).all()
        return np.mean(self._means, 0) if is_usable else None

    @property
    def samples(self) -> int:
        return len(self._points)

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        points = self._points or [(np.zeros(1, np.float32), np.ones(1))]
        values, weights = map(np.concatenate, zip(*points, strict=True))
        order = np.argsort(values)
        return values[order], weights[order] / weights.sum()

    @property
    def span(self) -> tuple[float, float]:
        return float(self._pooled[0][0]), float(self._pooled[0][-1])

    def bulk(self, share: float) -> tuple[float, float]:
        """The range that holds this share of the values that are not zero."""
        values, weights = (each[self._pooled[0] != 0] for each in self._pooled)
        if not values.size:
            return 0.0, 0.0
        low, high = np.interp([(1 - share) / 2, (1 + share) / 2], np.cumsum(weights) / weights.sum(), values)
        return float(low), float(high)

    def clipped(self, grid: Grid) -> float:
        (values, weights), (low, high) = self._pooled, grid.span
        return float(weights[(values < low - grid.step / 2) | (values > high + grid.step / 2)].sum())

    def levels_used(self, grid: Grid) -> int:
        """From the lowest that is reached to the highest."""
        return int(np.ptp(grid.levels(np.array(self.span)))) + 1

    def noise(self, grid: Grid) -> float:
        """The relative L2 error of rounding and clipping."""
        values, weights = self._pooled
        power = float(weights @ np.square(values, dtype=float))
        return float(np.sqrt(weights @ np.square(grid.rounded(values) - values, dtype=float) / power)) if power else 0.0

    def best(self, grid: Grid) -> Grid:
        """The range with the least noise. It clips the few largest values to give the rest finer steps."""
        low, high = self.span
        high = min([high, *high * _SHRUNK], key=lambda end: self.noise(grid.over(low, end))) if high > 0 else high
        low = min([low, *low * _SHRUNK], key=lambda end: self.noise(grid.over(end, high))) if low < 0 else low
        both = (grid.over(self.span[0] * share, self.span[1] * share) for share in _SHRUNK)
        return min([grid.over(low, high), *both], key=self.noise)


@lru_cache(maxsize=256)
def _quantiles(size: int) -> tuple[Array, Array]:
    """Places in a sorted array, and how many values each stands for."""
    tail = np.geomspace(1, max(size / 16, 1), _POINTS // 4) - 1
    places = np.unique(np.rint([*tail, *np.linspace(0, size - 1, _POINTS), *(size - 1 - tail)]).astype(int))
    edges = np.concatenate([[-0.5], (places[1:] + places[:-1]) / 2, [size - 0.5]])
    return places, np.diff(edges)
