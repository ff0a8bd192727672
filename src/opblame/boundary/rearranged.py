"""Outputs that hold the right values in other places: with their axes, or their rows, in another order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opblame.boundary.pairing import TensorPair
from opblame.findings import Finding
from opblame.model.values import Array

Agrees = Callable[[TensorPair], bool]
_MOST_AXES, _MOST_ROWS, _NARROWEST_ROW = 5, 4096, 4


def rearranged(pairs: Sequence[TensorPair], wrong: Sequence[TensorPair], agrees: Agrees) -> list[Finding]:
    """Empty unless that explains every wrong output."""
    if not all(each.array.dtype.kind in "iuf" for pair in wrong for each in (pair.good, pair.bad)):
        return []
    transposed = [_transposed(pair, agrees) for pair in wrong]
    if all(transposed):
        return list(filter(None, transposed))
    sizes = dict.fromkeys(size for size in wrong[0].good.array.shape if 1 < size <= _MOST_ROWS)
    return next(([found] for size in sizes if (found := _reordered(pairs, wrong, size, agrees))), [])


def _with(pair: TensorPair, bad: Array) -> TensorPair:
    return TensorPair(pair.good, replace(pair.bad, array=bad))


def _transposed(pair: TensorPair, agrees: Agrees) -> Finding | None:
    good, bad = pair.good.array, pair.bad.array
    core = np.squeeze(good).shape
    if good.size != bad.size or len(core) > _MOST_AXES:
        return None
    for moved in list(itertools.permutations(range(len(core))))[1:]:
        stored, axes = tuple(core[axis] for axis in moved), tuple(map(int, np.argsort(moved)))
        if agrees(_with(pair, bad.reshape(stored).transpose(axes).reshape(good.shape))):
            code = f"y = y.reshape{stored}.transpose{axes}.reshape{good.shape}"
            return Finding(
                nodes=(pair.name,),
                cause="layout",
                summary="The output is transposed.",
                evidence=(f"Its values are right, and lie in the order of {list(stored)} and not {list(core)}.",),
                advice=(code, "Read its shape from the model: exporters and converters differ in the order of axes."),
                details={"kind": "output-axes", "undo": code},
            )
    return None


def _reordered(pairs: Sequence[TensorPair], wrong: Sequence[TensorPair], size: int, agrees: Agrees) -> Finding | None:
    """One order must serve every output with that many rows, or the scores would not be the boxes' own."""
    rowed = [pair for pair in pairs if size in pair.good.array.shape and pair.good.array.shape == pair.bad.array.shape]
    if not set(wrong) <= set(rowed):
        return None
    axes = [pair.good.array.shape.index(size) for pair in rowed]
    good, bad = (
        np.hstack(
            [np.moveaxis(pair.arrays[side], axis, 0).reshape(size, -1) for pair, axis in zip(rowed, axes, strict=True)]
        )
        for side in (0, 1)
    )
    if good.shape[1] < _NARROWEST_ROW or not np.isfinite([good, bad]).all():
        return None
    spread = np.maximum(good.std(axis=0), 1e-30)
    good, bad = good.astype(np.float64) / spread, bad.astype(np.float64) / spread
    distances, order = np.square(bad).sum(axis=1) - 2 * good @ bad.T, []
    for row in range(size):
        order.append(int(distances[row].argmin()))
        distances[:, order[-1]] = np.inf
    if not all(agrees(_with(pair, pair.bad.array.take(order, axis))) for pair, axis in zip(rowed, axes, strict=True)):
        return None
    moved = sum(place != row for row, place in enumerate(order))
    return Finding(
        nodes=tuple(pair.name for pair in wrong),
        cause="layout",
        summary="The outputs hold the same rows, such as detections, in another order.",
        evidence=(f"Each of the {size:,} rows has its twin on the good side, and {moved:,} are in another place.",),
        advice=("Runtimes order detections differently. Sort them by score, and rely on no row's place.",),
        details={"kind": "output-rows"},
    )
