"""How far outputs computed in less precision are from the original's, as a whole and slice by slice."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opblame.judge.compare import Comparison, compare, relative_error
from opblame.judge.thresholds import MARGIN, SLICE_DRIFT
from opblame.model.values import Array, Tensors, Value, is_float
from opblame.request import ALLOW

_SMALLER_BY = 20
_MOST_SMALL_RUNS = 2


@dataclass(frozen=True)
class Drift:
    """How far an output, or the `part` of it that `where` spells in Python's notation, is from the truth."""

    output: str
    where: str
    error: float
    allowed: float
    largest: float
    part: tuple[Any, ...] = ()

    @property
    def excess(self) -> float:
        """Above 1 it is too much."""
        return self.error / max(self.allowed, 1e-300)

    @property
    def is_slice(self) -> bool:
        return bool(self.part)

    def comparison(self, actual: Any, true: Any) -> Comparison:
        """Element by element, with radii that an error past the allowance cannot stay within."""
        if not isinstance(true, np.ndarray) or true.dtype.kind not in "fiu" or not true.size:
            return compare(self.output, actual, Value.exact(true))
        wide, radius = true.astype(np.float64), np.full(true.shape, np.inf)
        size = np.nan_to_num(np.abs(wide[self.part]), posinf=0)
        radius[self.part] = (size + size.mean()) * self.allowed / (2 * MARGIN)
        found = compare(self.output, actual, Value(wide, wide.dtype, radius))
        return replace(found, deviation=replace(found.deviation, budgets=math.inf))  # these are no rounding budgets


def worst_drift(result: Tensors, true: Tensors, allow: float = ALLOW) -> Drift | None:
    """None where no output holds floats: labels and indices flip at ties, and do not drift."""
    floats = (name for name in result if isinstance(true.get(name), np.ndarray) and is_float(true[name].dtype))
    found = (drift for name in floats for drift in drifts(name, np.asarray(result[name]), true[name], allow))
    return max(found, key=lambda drift: drift.excess, default=None)


def drifts(name: str, actual: Array, true: Array, allow: float) -> list[Drift]:
    size = np.nan_to_num(np.abs(true.astype(np.float64)), posinf=0)
    error = relative_error(actual, true)
    found = [Drift(name, name, error, allow, float(size.max(initial=0)))]
    if not math.isfinite(error) or not size.size:
        return found
    for where, part in small_slices(size):
        error = relative_error(actual[part], true[part])
        found.append(Drift(name, name + where, error, max(allow, SLICE_DRIFT), float(size[part].max()), part))
    return found


def small_slices(array: Array) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Runs of small values beside large ones, in Python's notation and as an index."""
    size = np.abs(array)
    for axis in range(array.ndim):
        peaks = size.max(axis=tuple(set(range(array.ndim)) - {axis}))
        for start, stop in _small_runs(peaks):
            part: tuple[Any, ...] = (*[slice(None)] * axis, slice(start, stop))
            if size[part].size >= 8 and size[part].any():
                yield f"[{':, ' * axis}{start}:{stop}]", part


def _small_runs(peaks: Array) -> list[tuple[int, int]]:
    """Only a few long runs are a concatenation. Many are the quiet channels that any feature map has."""
    small = np.concatenate([[False], peaks < peaks.max() / _SMALLER_BY, [False]])
    edges = np.flatnonzero(small[1:] != small[:-1]).reshape(-1, 2)
    return [(int(start), int(stop)) for start, stop in edges] if len(edges) <= _MOST_SMALL_RUNS else []
