"""How far outputs computed in less precision are from the original's, as a whole and slice by slice."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.formats.values import Array, Tensors, is_float
from opblame.judge.compare import relative_error

# Past this, an output computed in less precision than the original's counts as different.
DRIFT = 0.01
# A slice of small values beside large ones, such as scores beside boxes, is lost past this.
SLICE_DRIFT = 0.1
_SMALLER_BY = 20
_MOST_SMALL_RUNS = 2


@dataclass(frozen=True)
class Drift:
    """`where` is a whole output's name, or a slice of it in Python's notation. Above 1, `excess` is too much."""

    output: str
    where: str
    error: float
    excess: float
    largest: float

    @property
    def is_slice(self) -> bool:
        return self.where != self.output


def worst_drift(result: Tensors, true: Tensors) -> Drift | None:
    """None where no output holds floats: labels and indices flip at ties, and do not drift."""
    floats = (name for name in result if isinstance(true.get(name), np.ndarray) and is_float(true[name].dtype))
    found = (drift for name in floats for drift in _drifts(name, np.asarray(result[name]), true[name]))
    return max(found, key=lambda drift: drift.excess, default=None)


def _drifts(name: str, actual: Array, true: Array) -> list[Drift]:
    size = np.nan_to_num(np.abs(true.astype(np.float64)), posinf=0)
    error = relative_error(actual, true)
    found = [Drift(name, name, error, error / DRIFT, float(size.max(initial=0)))]
    if not math.isfinite(error) or not size.size:
        return found
    for axis in range(true.ndim):
        peaks = np.moveaxis(size, axis, 0).reshape(size.shape[axis], -1).max(axis=1)
        for start, stop in _small_runs(peaks):
            part: tuple[Any, ...] = (*[slice(None)] * axis, slice(start, stop))
            if true[part].size >= 8 and size[part].any():
                error = relative_error(actual[part], true[part])
                where = f"{name}[{':, ' * axis}{start}:{stop}]"
                found.append(Drift(name, where, error, error / SLICE_DRIFT, float(size[part].max())))
    return found


def _small_runs(peaks: Array) -> list[tuple[int, int]]:
    """Only a few long runs are a concatenation. Many are the quiet channels that any feature map has."""
    small = np.concatenate([[False], peaks < peaks.max() / _SMALLER_BY, [False]])
    edges = np.flatnonzero(small[1:] != small[:-1]).reshape(-1, 2)
    return [(int(start), int(stop)) for start, stop in edges] if len(edges) <= _MOST_SMALL_RUNS else []
