"""Small values beside large ones in one output, such as scores beside boxes in pixels, judged by themselves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opblame.findings import Deviation
from opblame.judge.masks import masked
from opblame.model.values import Array

# No slice may be further off than this, however noisy the values beside it are.
LOST = 0.1
_SMALLER_BY = 20
_FEWEST = 8
# Values below this, such as the tail of a softmax, may be lost to underflow on a healthy runtime.
_SMALLEST_PEAK = 0.1


def slice_deviation(good: Array, bad: Array, tolerance: float) -> Deviation | None:
    """Of the first slice that is further off than `tolerance`, which is relative. The shapes must be equal."""
    counts = np.isfinite(good) & np.isfinite(bad) & ~masked(good)
    good, bad = (np.where(counts, each, 0).astype(np.float64) for each in (good, bad))
    noise = _rms(bad - good)
    for ours, theirs in _small_slices(good, bad):
        error, size, peak = np.abs(theirs - ours), _rms(ours), max(np.abs(ours).max(), np.abs(theirs).max())
        if peak < _SMALLEST_PEAK or not error.any():
            continue
        relative, allowed = _rms(error) / size if size else np.inf, tolerance
        if size and not 0 <= ours.min() <= ours.max() <= 1:
            # No scores, so it may be a quiet channel, whose sums are as noisy as those of the others.
            others = np.sqrt(max(noise**2 * good.size - np.sum(error**2), 0) / (good.size - error.size))
            allowed = max(tolerance, min(LOST, 2 * others / size))
        if relative > allowed or error.max() > 4 * allowed * peak:
            wrong = int((error > allowed * np.abs(ours)).sum())
            return Deviation(
                budgets=0, relative_l2=relative, largest=float(error.max()), wrong_elements=wrong, elements=bad.size
            )
    return None


def _rms(array: Array) -> float:
    return float(np.sqrt(np.mean(array**2))) if array.size else 0.0


def _small_slices(good: Array, bad: Array, axes: range | None = None) -> Iterator[tuple[Array, Array]]:
    """And the smaller ones inside each, as scores beside class numbers beside boxes."""
    for axis in range(good.ndim if good.size else 0) if axes is None else axes:
        peaks = np.moveaxis(np.abs(good), axis, 0).reshape(good.shape[axis], -1).max(axis=1)
        for places in _fields(np.flatnonzero(peaks < peaks.max() / _SMALLER_BY)):
            ours, theirs = good.take(places, axis), bad.take(places, axis)
            if ours.size >= _FEWEST:
                yield ours, theirs
                yield from _small_slices(ours, theirs, range(axis, axis + 1))


def _fields(places: Array) -> list[Array]:
    """A few runs are a concatenation, and so are evenly spaced ones. Others are a feature map's quiet channels."""
    runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
    if len(runs) <= 2:
        return runs
    return [places] if len({int(step) for step in np.diff([run[-1] for run in runs])}) == 1 else []
