"""What a reproducer takes for right: the rounding budget, widened towards the error that was seen."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from opblame.judge.arithmetic import limits
from opblame.judge.compare import Comparison, as_text
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, is_float

_WIDEST = 30.0
# Under this many budgets no one element convicts, and the count of those past a sound kernel's worst does.
_DECISIVE = 2.0
_WORST_OF_A_SOUND_KERNEL = 1.5


@dataclass(frozen=True)
class Tolerance:
    """What is right: an element that equals `expected` or is under `allowed` away. `fewest` wrong ones are a fault."""

    expected: Array
    allowed: Array
    fewest: int = 1


def tolerance_for(comparison: Comparison) -> Tolerance:
    value = comparison.expected
    if value.dtype.kind in "OSU":
        return Tolerance(as_text(value.array).astype(str), np.zeros(()))
    if value.dtype.kind == "c":
        radius = np.abs(value.array) * SINGLE + (0.0 if value.radius is None else value.radius)
        return Tolerance(value.array, np.asarray(radius * MARGIN * math.sqrt(2), np.float32))
    floating = is_float(value.dtype)
    if not floating and value.radius is None:
        return Tolerance(value.array.astype(np.int64) if value.dtype.isbuiltin == 2 else value.array, np.zeros(()))
    true = value.array.astype(np.float64)
    with np.errstate(all="ignore"):
        radius = np.zeros(true.shape) if value.radius is None else value.radius
        excused = np.isnan(true) | (~np.isfinite(radius) & np.isfinite(true))
        if floating:
            storing = limits(value.dtype)
            radius = np.maximum(radius, np.abs(true) * storing.epsilon / 2) + storing.underflow
            excused = excused | (np.isfinite(true) & (np.abs(true) + MARGIN * radius > storing.largest))
        radius = np.where(excused, np.inf, np.nan_to_num(radius, posinf=0))
        width, fewest = _width(comparison, true, radius) if floating else (MARGIN, 1)
        # Rounded up, so that a tie of exactly one radius stays inside.
        allowed = np.nextafter((radius * width).astype(np.float32), np.float32(np.inf))
        narrow = floating and value.dtype.itemsize <= 4 and np.abs(true[np.isfinite(true)]).max(initial=0) < 1e38
        return Tolerance(true.astype(np.float32) if narrow else true, np.asarray(allowed), fewest)


def _width(comparison: Comparison, true: Array, radius: Array) -> tuple[float, int]:
    """In radii, halfway to the observed error on a log scale."""
    if comparison.wrong is None:
        return MARGIN, 1
    found = np.asarray(comparison.actual).astype(np.float64)
    ratios = np.nan_to_num(np.abs(found - true) / radius, nan=np.inf, posinf=np.inf)
    ratios = np.where(np.isinf(radius) | (found == true), 0.0, ratios)
    budgets = float(ratios.max(initial=0)) / MARGIN
    if budgets >= _DECISIVE:
        return MARGIN * min(math.sqrt(budgets), _WIDEST), 1
    return _WORST_OF_A_SOUND_KERNEL, max(1, int((ratios > _WORST_OF_A_SOUND_KERNEL).sum()) * 2 // 3)
