"""From two tensors to the simplest account of their difference, or to the reason why there is none."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opblame.boundary.preprocessing import geometry
from opblame.boundary.preprocessing.exact import epsilon_of, exact_lines
from opblame.boundary.preprocessing.layouts import Arrangement, Frame, flat_frame, frames_of, readings, roughness
from opblame.boundary.preprocessing.resampled import SMALLEST_SIDE, Match, match
from opblame.boundary.preprocessing.values import Line, Story, story_of
from opblame.model.values import Array, spell

_MOST_READINGS = 6
_PHOTOGRAPH = 0.75  # in roughness
_RELATED = 0.55  # in likeness


@dataclass(frozen=True, eq=False)
class Fit:
    """An account of how the good input became the bad one.

    The steps are undone in this order: the reading, the flips (rows, columns), the channels, the values. `corrected` is
    the bad tensor after that, where it has the good one's shape. `misfit` is None for an exact fit. `remainder` says
    how the two still differ, where that is no resize.
    """

    frame: Frame
    reading: Arrangement
    flips: tuple[bool, bool]
    order: tuple[int, ...]
    story: Story
    corrected: Array | None
    changes: tuple[geometry.Change, ...] = ()
    misfit: float | None = None
    remainder: str = ""


@dataclass(frozen=True)
class NoFit:
    """Why nothing fits. `reason` completes "The inputs ...". Only `unrelated` ones may simply be other samples."""

    kind: Literal["photographs", "unrelated", "unexplained"]
    reason: str


def fit(good: Array, bad: Array) -> Fit | NoFit:
    if obstacle := _obstacle(good, bad):
        return obstacle
    epsilons = epsilon_of(good), epsilon_of(bad)
    frames = frames_of(good.shape)
    are_indices = all(each.dtype.kind in "iu" and each.itemsize >= 4 for each in (good, bad)) and not frames
    good, bad = good.astype(np.float64), bad.astype(np.float64)
    with np.errstate(all="ignore"):
        for frame in [*frames, flat_frame(good.shape)]:
            found = min(_exact_fits(frame, good, bad, epsilons), key=_cost_of_all, default=None)
            if found and not (are_indices and found.story.kind != "same"):
                return found
        if good.ndim > 1 and good.shape == bad.shape and _rows(good) == _rows(bad):
            return NoFit("unexplained", "hold the same rows, or the same samples of a batch, in another order")
        if frames and min(frames[0].sizes[2:]) >= SMALLEST_SIDE:
            return _resampled(frames[0], good, bad)
        if good.size == bad.size and np.corrcoef(good.ravel(), bad.ravel())[0, 1] > 0.9:
            return NoFit("unexplained", "are alike, but no scale or layout turns one into the other")
    return NoFit("unrelated", "are unrelated" if good.shape == bad.shape else "have different shapes")


def _obstacle(good: Array, bad: Array) -> NoFit | None:
    for side, tensor in (("bad", bad), ("good", good)):
        if tensor.dtype.kind not in "biuf" or not tensor.size:
            return NoFit("unrelated", f"differ, and the {side} one is {spell(tensor)}")
        if not np.isfinite(tensor).all() or float(np.abs(tensor).max()) > 1e30:
            return NoFit("unexplained", f"differ, and the {side} one holds NaN, infinity or huge values")
        if tensor.min() == tensor.max():
            return NoFit("unrelated", f"differ, and the {side} one is {tensor.flat[0]:g} throughout")
    return None


def _rows(tensor: Array) -> list[bytes]:
    return sorted(row.tobytes() for row in tensor)


def _cost(order: tuple[int, ...], story: Story) -> float:
    """Several orders of the channels fit a grey picture, and RGB against BGR is the likely one."""
    return story.cost + (order != tuple(sorted(order))) * (1.0 if order[:3] == (2, 1, 0) else 1.05)


def _simplest(lines: Iterable[Line], is_picture: bool) -> tuple[Line, Story] | None:
    told = ((line, story_of(line, is_picture)) for line in lines)
    return min(told, key=lambda pair: _cost(pair[0].order, pair[1]), default=None)


def _flipped(pictures: Array, flips: tuple[bool, bool]) -> Array:
    return pictures[:, :, :: -1 if flips[0] else 1, :: -1 if flips[1] else 1]


def _undone(pictures: Array, order: tuple[int, ...], slope: Array, offset: Array) -> Array:
    return np.asarray((pictures[:, list(order)] - offset[:, None, None]) / slope[:, None, None])


def _cost_of_all(found: Fit) -> float:
    """A test pattern has several fits: a ramp that is flipped is also negated."""
    return _cost(found.order, found.story) + any(found.flips) + (found.reading.kind != "same")


def _exact_fits(frame: Frame, good: Array, bad: Array, epsilons: tuple[float, float]) -> Iterator[Fit]:
    ours = frame.pictures(good)
    every_flip = [(False, False), (False, True), (True, False), (True, True)]
    for reading in readings(bad, frame):
        count = min(len(ours), len(reading.pictures))
        for flips in every_flip[: 4 if frame.order else 1] if reading.pictures.shape[1:] == ours.shape[1:] else ():
            theirs = _flipped(reading.pictures, flips)
            if best := _simplest(exact_lines(ours[:count], theirs[:count], epsilons), bool(frame.order)):
                line, story = best
                undone = _undone(theirs, line.order, story.slope, story.offset)
                corrected = frame.tensor(undone) if undone.shape == ours.shape else None
                changes = geometry.flip_change(flips, reading.kind == "sides")
                yield Fit(frame, reading, flips, line.order, story, corrected, tuple(changes))


def _resampled(frame: Frame, good: Array, bad: Array) -> Fit | NoFit:
    ours = frame.pictures(good)
    options = [each for each in readings(bad, frame) if min(each.pictures.shape[2:]) >= SMALLEST_SIDE]
    options = [each for each in options if each.kind != "transpose"]
    rough = {each: roughness(each.pictures) for each in options}
    # A photograph is smooth only when read the right way. A recipe that is not its own can make it look smoother.
    kinds = {each.kind for each in options if rough[each] <= 1.15 * min(rough.values())} | {"same", "order"}
    plausible = [each for each in options if each.kind in kinds and each.kind != "sides"]
    plausible = plausible[:_MOST_READINGS] + [each for each in options if each.kind == "sides"][:1]
    if plausible and min(rough.values()) > _PHOTOGRAPH:  # In noise there is nothing to line up but the plain way.
        plausible = plausible[:1]
    likeness = 0.0
    for reading in plausible:
        found = match(ours, reading.pictures)
        if best := _simplest(found.lines, True):
            return _described(frame, ours, reading, found, *best)
        likeness = max(likeness, found.likeness)
    for other in frames_of(bad.shape) if not options else ():
        if min(other.sizes[2:]) >= SMALLEST_SIDE and match(ours, other.pictures(bad)).likeness > _RELATED:
            return NoFit("unexplained", f"show one picture, in {other.sizes[1]} channels against {frame.sizes[1]}")
    if good.shape == bad.shape and _agree_in_part(good, bad):
        return NoFit("unexplained", f"differ in a part of the picture only ({(good != bad).mean():.0%} of it)")
    if likeness > _RELATED:
        turned_grey = frame.sizes[1] == 3 and _is_grey(ours) != _is_grey(plausible[0].pictures)
        reason = "only one is in colour" if turned_grey else "no scale, layout or resize turns one into the other"
        return NoFit("unexplained", f"show much the same picture, but {reason}")
    if good.size == bad.size and np.array_equal(np.sort(good, axis=None), np.sort(bad, axis=None)):
        return NoFit("unexplained", "hold the same values, in an order that no known layout gives")
    if rough and max(roughness(ours), min(rough.values())) < _PHOTOGRAPH:
        return NoFit("photographs", "are two different photographs")
    return NoFit("unrelated", "are unrelated" if good.shape == bad.shape else "have different shapes")


def _agree_in_part(good: Array, bad: Array) -> bool:
    """Padding and a plain background, which two photographs may share, do not count."""
    axis = int(np.argmax(good.shape))
    is_varied = np.diff(good, axis=axis) != 0
    return bool((np.delete(good == bad, 0, axis) & is_varied).sum() > 0.5 * is_varied.sum())


def _is_grey(pictures: Array) -> bool:
    return bool(np.corrcoef(pictures[0].reshape(pictures.shape[1], -1)).min() > 0.9999)


def _described(frame: Frame, ours: Array, reading: Arrangement, found: Match, line: Line, story: Story) -> Fit:
    flips = found.flips
    undone = _undone(_flipped(reading.pictures, flips), line.order, story.slope, story.offset)
    changes, remainder = geometry.changes_of(found, ours, undone)
    changes = geometry.flip_change(flips, reading.kind == "sides") + changes
    corrected = frame.tensor(undone) if undone.shape == ours.shape else None
    return Fit(frame, reading, flips, line.order, story, corrected, tuple(changes), found.misfit, remainder)
