"""The ways to read a tensor as a batch of pictures. Pictures are always float64, in NCHW order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opblame.boundary.preprocessing.recipes import Normalization, recipes
from opblame.model.values import Array

Kind = Literal["same", "order", "reshape", "transpose", "sides", "sizes"]
_MOST_CHANNELS = 4
_MOST_AXES = 5


@dataclass(frozen=True)
class Frame:
    """How the good tensor holds its pictures. `order` is "" for a tensor that is no picture: it has one channel."""

    shape: tuple[int, ...]
    order: Literal["NCHW", "NHWC", ""]
    sizes: tuple[int, int, int, int]

    def pictures(self, tensor: Array) -> Array:
        batch, channels, height, width = self.sizes
        if self.order == "NHWC":
            return tensor.reshape(batch, height, width, channels).transpose(0, 3, 1, 2)
        return tensor.reshape(self.sizes)

    def tensor(self, pictures: Array) -> Array:
        return (pictures.transpose(0, 2, 3, 1) if self.order == "NHWC" else pictures).reshape(self.shape)

    def axis(self, letter: str) -> int:
        """Counted from the end, so that it holds with or without a batch."""
        return (self.order or "NCHW").index(letter) - 4


@dataclass(frozen=True, eq=False)
class Arrangement:
    """One reading of the bad tensor: `x.reshape(stored).transpose(axes)` is in the good one's order of axes.

    `recipe` is a normalisation that was applied after the wrong reshape, and so to the wrong channels.
    """

    kind: Kind
    pictures: Array
    stored: tuple[int, ...]
    axes: tuple[int, ...]
    order: str = ""
    recipe: Normalization | None = None


def frames_of(shape: tuple[int, ...]) -> list[Frame]:
    core = shape if len(shape) <= 4 else (int(np.prod(shape[:-3])), *shape[-3:])
    found = []
    if 3 <= len(core) <= 4:
        batch, first, middle, last = (1, *core)[-4:]
        if first <= _MOST_CHANNELS < min(middle, last):
            found.append(Frame(shape, "NCHW", (batch, first, middle, last)))
        if last <= _MOST_CHANNELS < min(first, middle):
            found.append(Frame(shape, "NHWC", (batch, last, first, middle)))
        if not found and min(middle, last) > 1 and first == 3:
            found.append(Frame(shape, "NCHW", (batch, first, middle, last)))
        if not found and min(first, middle) > 1 and last == 3:
            found.append(Frame(shape, "NHWC", (batch, last, first, middle)))
    if not found and 2 <= len(core) <= 3 and min(core[-2:]) >= 16:
        found.append(Frame(shape, "NCHW", ((1, *core)[-3], 1, core[-2], core[-1])))
    return found


def flat_frame(shape: tuple[int, ...]) -> Frame:
    return Frame(shape, "", (1, 1, 1, int(np.prod(shape))))


def readings(bad: Array, good: Frame) -> Iterator[Arrangement]:
    """The plainest first."""
    if not good.order:
        yield from _of_any_tensor(bad, good)
        return
    own = [frame for frame in frames_of(bad.shape) if frame.sizes[1] == good.sizes[1]]
    for frame in own:
        is_same = frame.order == good.order or good.sizes[1] == 1
        yield _read("same" if is_same else "order", bad, frame, good, frame.order)
    for frame in own:
        if good.sizes[1] > 1:
            yield _read("reshape", bad, _other_order(frame), good, frame.order)
        yield _read("sides", bad, frame, good, frame.order, swap=True)
    if bad.size == np.prod(good.sizes) and bad.shape != good.shape:
        yield _read("sizes" if own else "same", bad, good, good, good.order)
        yield _read("reshape" if own else "order", bad, _other_order(good), good, _other_order(good).order)
    for frame in own if good.sizes[1] > 1 else ():
        yield from _normalised_after_reshape(bad, frame, good)
        if frame.sizes == good.sizes:  # It is the good side that reshapes where this one transposes.
            stored, axes = _shape_in(frame), (0, 2, 3, 1) if frame.order == "NCHW" else (0, 3, 1, 2)
            yield Arrangement(
                "transpose", good.pictures(bad.reshape(stored).transpose(axes)), stored, axes, frame.order
            )


def _other_order(frame: Frame) -> Frame:
    return Frame(frame.shape, "NHWC" if frame.order == "NCHW" else "NCHW", frame.sizes)


def _shape_in(frame: Frame) -> tuple[int, ...]:
    return tuple(frame.sizes["NCHW".index(letter)] for letter in frame.order)


def _read(kind: Kind, bad: Array, frame: Frame, good: Frame, order: str, swap: bool = False) -> Arrangement:
    letters = frame.order.translate(str.maketrans("HW", "WH")) if swap else frame.order
    pictures = frame.pictures(bad).transpose(0, 1, 3, 2) if swap else frame.pictures(bad)
    return Arrangement(kind, pictures, _shape_in(frame), tuple(letters.index(letter) for letter in good.order), order)


def _normalised_after_reshape(bad: Array, frame: Frame, good: Frame) -> Iterator[Arrangement]:
    ends = np.stack([extreme(frame.pictures(bad), axis=(0, 2, 3)) for extreme in (np.min, np.max)])
    for recipe in recipes(frame.sizes[1]):
        if not recipe.is_uniform and recipe.factor >= 1:
            mean, deviation = (part[:, None, None] for part in recipe.arrays(3))
            reach = ends[:, :, None, None] * deviation + mean
            if reach.min() > -8 and reach.max() < 263 and np.ptp(reach, axis=0).max() > 16:
                pixels = frame.tensor(frame.pictures(bad) * deviation + mean)
                plain = _read("reshape", pixels, _other_order(frame), good, frame.order)
                pictures = (plain.pictures - mean) / deviation
                yield Arrangement("reshape", pictures, plain.stored, plain.axes, frame.order, recipe)


def _of_any_tensor(bad: Array, good: Frame) -> Iterator[Arrangement]:
    if bad.size != good.sizes[3]:
        return
    core, own = (tuple(size for size in shape if size != 1) for shape in (good.shape, bad.shape))
    plain: Kind = "same" if own == core or len(own) < 2 or len(core) < 2 else "sizes"
    yield Arrangement(plain, good.pictures(bad), bad.shape, tuple(range(bad.ndim)))
    for moved in list(itertools.permutations(range(len(core))))[1:] if len(core) <= _MOST_AXES else ():
        stored, axes = tuple(core[axis] for axis in moved), tuple(map(int, np.argsort(moved)))
        pictures = good.pictures(bad.reshape(stored).transpose(axes))
        yield Arrangement("order" if stored == own else "reshape", pictures, stored, axes)


def roughness(pictures: Array) -> float:
    """Near 1 for noise, and well below it for a photograph that is read the right way."""
    picture = pictures[0]
    spread = picture.std(axis=(1, 2), keepdims=True)
    steps = sum(np.abs(np.diff(picture, axis=axis) / np.where(spread > 0, spread, 1)).mean() for axis in (1, 2))
    return float(steps) / 2.26
