"""Masks such as -1e9 among far smaller values. They say nothing of the others' size, and would hide their errors."""

from __future__ import annotations

import numpy as np

from opblame.model.values import Array

# A mask is -1e4, -1e9 or a type's lowest value, and may have a score added.
_HIGHEST_MASK = -9e3
_LARGER_BY = 20


def masked(array: Array) -> Array:
    if array.dtype.kind != "f" or not (is_low := array <= _HIGHEST_MASK).any():
        return np.zeros(array.shape, bool)
    others = float(np.abs(array[np.isfinite(array) & ~is_low]).max(initial=0))
    return np.asarray(is_low & (0 < _LARGER_BY * others < -float(array[is_low].max())))
