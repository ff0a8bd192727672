"""Why one quantiser loses what it does, from its range and the values that it meets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from opblame.model.mixing import Grid, Rounding
from opblame.model.values import Array
from opblame.search.precision.spread import Spread

Kind = Literal[
    "clips", "clips peaks", "too wide", "unlike slices", "outliers", "per-tensor", "few levels", "rounding", "narrow"
]
MISCALIBRATED = ("clips", "too wide")
# Chosen: a range is wrong where the samples' own would have this many times less noise.
_MUCH_BETTER = 2.0
# Calibrators clip up to this share on purpose.
_RARE = 0.001
_TOO_WIDE, _OUTLYING, _BULK = 4.0, 4.0, 0.99
_USUAL_RANGES = {
    (0.0, 1.0): "pictures scaled to 0 to 1",
    (0.0, 255.0): "pictures of 0 to 255",
    (-1.0, 1.0): "pictures scaled to -1 to 1",
    (-128.0, 127.0): "pictures of -128 to 127",
    (-2.12, 2.64): "pictures normalised as for ImageNet",
    (-123.7, 151.1): "pictures of 0 to 255 less ImageNet's mean",
}


@dataclass(frozen=True)
class Reason:
    """`words` go on from the tensor's name. `noise` is the tensor's own relative error, and `facts` are JSON."""

    kind: Kind
    words: str
    noise: float
    facts: dict[str, Any]


def of_activation(grid: Grid, spread: Spread, *, is_input: bool = False, is_joined: bool = False) -> Reason:
    (low, high), noise, clipped = spread.span, spread.noise(grid), spread.clipped(grid)
    used, levels = spread.levels_used(grid), grid.highest - grid.lowest + 1
    facts = {
        "calibrated": grid.span,
        "observed": spread.span,
        "clipped": clipped,
        "levels_used": used,
        "levels": levels,
    }
    ranges = f"calibrated for {_spelled(grid.span)}{_look(grid.span) if is_input else ''}, and the samples give "
    ranges += f"{_spelled(spread.span)}{_look(spread.span) if is_input else ''}"
    own = grid.over(low, high)
    is_wrong = noise > _MUCH_BETTER * spread.noise(own)
    kind: Kind = "clips" if clipped > _RARE else "clips peaks"
    clips = Reason(kind, f"clips {_share(clipped)} of its values: it is {ranges}", noise, facts)
    if is_wrong and clipped and own.step > grid.step:
        return clips
    if is_joined and spread.small_part and grid.step > spread.small_part[1] / 16 and grid.step < _TOO_WIDE * own.step:
        where, largest = spread.small_part
        words = f"puts unlike slices under one scale, whose step is {grid.step:.3g}: {where} reaches only {largest:.3g}"
        return Reason("unlike slices", words, noise, facts)
    if is_wrong and grid.step > _TOO_WIDE * own.step:
        return Reason("too wide", f"uses {used:,} of its {levels:,} levels: it is {ranges}", noise, facts)
    if is_wrong and clipped:
        return clips
    bulk = spread.bulk(_BULK)
    if 0 < _OUTLYING * (max(bulk[1], 0) - min(bulk[0], 0)) < high - low:
        words = f"has outliers: it spans {_spelled(spread.span)}, and {_BULK:.0%} of its values lie in {_spelled(bulk)}"
        return Reason("outliers", f"{words}, on {int(np.ptp(grid.levels(np.array(bulk)))) + 1} levels", noise, facts)
    return Reason("rounding", f"is rounded to {used:,} levels over {_spelled(spread.span)}", noise, facts)


def of_weight(rounding: Rounding) -> Reason:
    grid, weight = rounding.grid, rounding.weight
    assert grid is not None
    if weight is None:
        return Reason("rounding", "is quantised, and its float values were not found in the original", 0.01, {})
    noise, used = weight_noise(rounding, grid), int(np.ptp(_ends(rounding))) + 1
    facts = {"levels_used": used, "levels": grid.highest - grid.lowest + 1, "scales": grid.scale.size}
    if grid.scale.size == 1 and rounding.axis is not None:
        peaks = _peaks(weight, rounding.axis)
        if (typical := float(np.median(peaks))) < peaks.max() / 2:
            words = (
                f"has one scale for channels that reach {peaks.max():.3g}, where a typical one reaches {typical:.3g}"
            )
            return Reason("per-tensor", words, noise, facts)
    if is_reduced(rounding) or facts["levels"] < 255:
        return Reason("few levels", f"has only {used} levels", noise, facts)
    return Reason("rounding", f"is rounded to {used} levels", noise, facts)


def is_reduced(rounding: Rounding) -> bool:
    """Whether an 8-bit weight keeps to 7 bits, as is done for CPUs whose sums of products saturate."""
    grid, weight = rounding.grid, rounding.weight
    if grid is None or weight is None or grid.highest - grid.lowest != 255:
        return False
    return bool(np.ptp(ends := _ends(rounding)) <= 128 and np.abs(ends - grid.zero).max() < 127)


def weight_noise(rounding: Rounding, grid: Grid) -> float:
    assert rounding.weight is not None
    lost = grid.rounded(rounding.weight)
    lost -= rounding.weight
    return float(np.linalg.norm(lost) / (np.linalg.norm(rounding.weight) or 1.0))


def _ends(rounding: Rounding) -> Array:
    """The lowest and the highest level under each scale."""
    grid, weight = rounding.grid, rounding.weight
    assert grid is not None and weight is not None
    shared = tuple(axis for axis in range(weight.ndim) if not grid.scale.ndim or grid.scale.shape[axis] == 1)
    return np.stack([grid.levels(end(weight, shared, keepdims=True)) for end in (np.min, np.max)])


def by_channel(rounding: Rounding, *, reduced: bool) -> Grid:
    """Symmetric, with a scale for each channel. Integer kernels take only one zero point."""
    grid, weight = rounding.grid, rounding.weight
    assert grid is not None and weight is not None and rounding.axis is not None
    reach, middle = 64 if reduced else 127, (grid.lowest + grid.highest + 1) // 2
    peaks = _peaks(weight, rounding.axis)
    scale = np.where(peaks > 1e-30, peaks / reach, grid.step).astype(np.float32)
    return Grid(scale, np.array(middle, np.float32), middle - reach, middle + reach)


def _peaks(weight: Array, axis: int) -> Array:
    return np.asarray(np.abs(weight).max(tuple(set(range(weight.ndim)) - {axis}), keepdims=True))


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 else f"{100 * share:.2g}%"


def _spelled(span: tuple[float, float]) -> str:
    return f"{span[0] + 0.0:.3g} to {span[1]:.3g}"


def _look(span: tuple[float, float]) -> str:
    for (low, high), words in _USUAL_RANGES.items():
        if max(abs(span[0] - low), abs(span[1] - high)) < 0.05 * (high - low):
            return f" (like {words})"
    return ""
