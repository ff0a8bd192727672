"""Fits in which every value of one side is a value of the other, to within rounding."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from opblame.boundary.preprocessing.values import Line
from opblame.model.values import Array

_SAMPLED = 4096
_FEWEST_VALUES = 4
_FEWEST_LEVELS = 16


def epsilon_of(array: Array) -> float:
    """The relative rounding that the values may have been through, which their type alone does not tell."""
    if array.dtype.kind in "biu":
        return 0.0
    sample = array.reshape(-1)[:: max(1, array.size // _SAMPLED)].astype(np.float32)
    if array.dtype.itemsize == 2:
        return 2.0**-10
    if len(np.unique(sample)) > 32 and not _step(sample):  # Pixels over 256 have few bits too, and are exact.
        if not (sample.view(np.uint32) & 0xFFFF).any():
            return 2.0**-8
        if not (sample.view(np.uint32) & 0x1FFF).any():
            return 2.0**-10
    return 2.0**-20


def exact_lines(good: Array, bad: Array, epsilons: tuple[float, float]) -> Iterator[Line]:
    """One for each order of the channels that fits. Both are pictures of one shape."""
    channels = good.shape[1]
    picked = np.random.default_rng(0).integers(0, good[:, 0].size, _SAMPLED)
    batch, row, column = np.unravel_index(picked, good[:, 0].shape)
    few_good, few_bad = (pictures[batch, :, row, column].T for pictures in (good, bad))
    fitted: dict[tuple[int, int], tuple[float, float, float] | None] = {}

    def fit(channel: int, partner: int) -> tuple[float, float, float] | None:
        if (channel, partner) not in fitted:
            is_close = _is_nearly_a_line(few_good[channel], few_bad[partner])
            whole = _line(good[:, channel].ravel(), bad[:, partner].ravel(), epsilons) if is_close else None
            fitted[channel, partner] = whole
        return fitted[channel, partner]

    for order in itertools.permutations(range(channels)):
        if all(itertools.starmap(fit, enumerate(order))):
            slope, offset, slack = np.array([fit(*pair) for pair in enumerate(order)], float).T
            ends = np.stack([good.min(axis=(0, 2, 3)), good.max(axis=(0, 2, 3))])
            if (ends[0] < ends[1]).any():
                yield Line(order, slope, offset, ends, slack)


def _is_nearly_a_line(good: Array, bad: Array) -> bool:
    if np.ptp(good) == 0 or np.ptp(bad) == 0:
        return bool(np.ptp(good) == np.ptp(bad))
    return bool(abs(np.corrcoef(good, bad)[0, 1]) > 0.99)


def _line(good: Array, bad: Array, epsilons: tuple[float, float]) -> tuple[float, float, float] | None:
    """Slope, offset and slack."""
    if np.ptp(good) == 0 or np.ptp(bad) == 0:  # Such as an opaque alpha channel, which follows any slope.
        slope = bad[0] / good[0] if good[0] and bad[0] else 1.0
        return (slope, bad[0] - slope * good[0], np.inf) if np.ptp(good) == np.ptp(bad) else None
    centred = good - good.mean()
    slope = float(centred @ (bad - bad.mean()) / (centred @ centred))
    offset = float(bad.mean() - slope * good.mean())
    miss = np.abs(bad - slope * good - offset).max()
    largest = max(np.abs(bad).max(), abs(slope) * np.abs(good).max())
    rounding = 2 * max(*epsilons, 1e-12) * largest
    if not slope or (len(np.unique(good[:: max(1, good.size // 65536)])) < _FEWEST_VALUES and not _scales(good, bad)):
        return None  # A line passes through any two points.
    if miss <= rounding:
        return slope, offset, 2 * rounding
    step = max(_step(bad), abs(slope) * _step(good))
    return (slope, offset, 1.1 * step + rounding) if miss <= 0.65 * step + rounding else None


def _scales(good: Array, bad: Array) -> bool:
    """A mask of 0 and 1 against one of 0 and 255."""
    return good.size >= 64 and bool(np.array_equal(good == 0, bad == 0)) and bool((good == 0).any())


def _step(values: Array) -> float:
    """The spacing of values that were rounded to 8 bits or to whole numbers, or else 0."""
    levels = np.unique(values[:: max(1, values.size // 65536)])
    if len(levels) < _FEWEST_LEVELS:
        return 0.0
    if (levels == np.rint(levels)).all():
        return 1.0
    gaps = np.diff(levels)
    steps = gaps / gaps.min()
    is_lattice = len(levels) <= 256 and np.abs(steps - np.rint(steps)).max() < 0.05
    return float(gaps.min()) if is_lattice else 0.0
