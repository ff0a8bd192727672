"""The map of values, bad = slope * good + offset for each channel, and the simplest story that tells it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from opblame.boundary.preprocessing.recipes import PLAIN, Normalization, recipes
from opblame.model.values import Array

_USUAL_FACTORS = (255, 256, 127.5, 128, 2, 65535, 32768, 32767, 255 * 255, 256 / 255, 10, 100, 1000)


@dataclass(frozen=True, eq=False)
class Line:
    """A fitted map of values.

    One entry for each good channel, which the bad side holds as its channel `order[channel]`. `ends` (2 x channels)
    bounds the good values, and `slack` is how far from the line the data allows another to lie.
    """

    order: tuple[int, ...]
    slope: Array
    offset: Array
    ends: Array
    slack: Array

    @property
    def is_reordered(self) -> bool:
        return self.order != tuple(sorted(self.order))

    def distance(self, slope: Array | float, offset: Array | float) -> float:
        """In slacks: up to 1, that line fits as well as this one."""
        return float((np.abs((slope - self.slope) * self.ends + (offset - self.offset)) / self.slack).max())


@dataclass(frozen=True, eq=False)
class Story:
    """An account of a line. With `early_swap`, channels were exchanged before a normalisation that both share."""

    kind: Literal["same", "scale", "normalization"]
    slope: Array
    offset: Array
    factor: float = 1.0
    good: Normalization | None = None
    bad: Normalization | None = None
    early_swap: bool = False

    @property
    def cost(self) -> float:
        """How much it asks one to believe, where a reordering of channels costs 1."""
        if self.kind != "normalization":
            return 1.1 * (self.kind == "scale")
        return 1.2 if self.good or (np.ptp(self.slope) == 0 and np.ptp(self.offset) == 0) else 2.5


def story_of(line: Line, is_picture: bool) -> Story:
    ones = np.ones_like(line.slope)
    factors = _factors(line)
    for factor in factors:
        if line.distance(factor, 0) <= 1:
            return Story("same" if factor == 1 else "scale", factor * ones, 0 * ones, factor)
    known = _known_pairs(line) if is_picture else []
    for story in known:
        if story.kind != "normalization":
            return story
    for factor in factors if line.order[:3] == (2, 1, 0) else ():
        if story_of_swap := _early_swap(line, factor):
            return story_of_swap
    if known:
        return known[0]
    slope, offset = (float(np.mean(part)) for part in (line.slope, line.offset))
    if line.distance(slope, offset) <= 1:
        return Story("normalization", slope * ones, offset * ones)
    return Story("normalization", line.slope, line.offset)


def _factors(line: Line) -> list[float]:
    """Round numbers come before the measured ones."""
    measured = float(((line.slope * line.ends + line.offset) * line.ends).sum() / (line.ends**2).sum())
    usual = [each for factor in _USUAL_FACTORS for each in (factor, 1 / factor)]
    found = [1.0, *usual, float(f"{measured:.2g}"), float(f"{measured:.4g}"), measured]
    return [factor for factor in [*found, float(line.slope[len(line.slope) // 2])] if factor]


def _known_pairs(line: Line) -> list[Story]:
    channels, order = len(line.order), list(line.order)
    known, stories = recipes(channels), []
    means, deviations = (np.array([recipe.arrays(channels)[part] for recipe in known]) for part in (0, 1))
    for place, good in enumerate(known):
        pixels = line.ends * deviations[place] + means[place]
        if pixels.min() < -24 or pixels.max() > 280 or np.ptp(pixels) < 16:  # Cubic resizing overshoots a little.
            continue
        slopes = deviations[place] / deviations[:, order]
        offsets = (means[place] - means[:, order]) / deviations[:, order]
        for bad, slope, offset in zip(known, slopes, offsets, strict=True):
            if (distance := line.distance(slope, offset)) <= 1:
                shared = (good.name, good.backwards) == (bad.name, bad.backwards) and good not in PLAIN
                factor = bad.factor / good.factor if shared else 1.0
                kind: Literal["same", "scale"] = "same" if factor == 1 else "scale"
                early = shared and line.is_reordered and not good.is_uniform
                story = Story(kind if shared else "normalization", slope, offset, factor, good, bad, early)
                stories.append((distance > 0.5, story))
    return [story for _, story in sorted(stories, key=lambda pair: pair[0])]


def _early_swap(line: Line, factor: float) -> Story | None:
    """Whatever the constants: green is untouched, and what happened to red is the inverse of what happened to blue."""
    slope, offset = np.full_like(line.slope, factor), np.zeros_like(line.offset)
    slope[0], offset[0] = line.slope[0], line.offset[0]
    slope[2], offset[2] = factor**2 / slope[0], -offset[0] * factor / slope[0]
    if slope[0] / factor <= 0 or line.distance(slope, offset) > 2:
        return None
    return Story("same" if factor == 1 else "scale", slope, offset, factor, early_swap=True)
