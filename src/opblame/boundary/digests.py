"""Two sides' digests of a tensor, side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from opblame.boundary.pairing import HALF_OUTPUT_NOISE, OUTPUT_NOISE, paired
from opblame.judge.masks import masked
from opblame.samples.recording import RecordedTensor
from opblame.samples.trail import Digest

Layout = tuple[tuple[str, int], ...]


@dataclass(frozen=True, eq=False)
class DigestPair:
    good: Digest
    bad: Digest

    @property
    def name(self) -> str:
        return self.bad.name

    @property
    def noise(self) -> float:
        """The relative error that healthy runtimes reach between them. Indices and flags have none."""
        types = self.good.dtype, self.bad.dtype
        if any("float16" in each or each.endswith("int8") for each in types):
            return HALF_OUTPUT_NOISE
        return OUTPUT_NOISE if any("float" in each or "complex" in each for each in types) else 0.0

    @property
    def are_alike_in_shape(self) -> bool:
        return [size for size in self.good.shape if size != 1] == [size for size in self.bad.shape if size != 1]

    def error(self, usual_norm: float = 0.0) -> float:
        """The L2 distance as a share of the good side's norm, or of its usual one where that is larger."""
        good, bad = self.good, self.bad
        if good.size != bad.size or good.numbers.shape != bad.numbers.shape or good.not_finite != bad.not_finite:
            return math.inf
        differ = (good.numbers != bad.numbers) & ~(np.isnan(good.numbers) & np.isnan(bad.numbers))
        if not differ.any():
            return 0.0
        with np.errstate(all="ignore"):
            distance = math.hypot(*(good.numbers[differ] - bad.numbers[differ]))
        norm = max(good.norm, usual_norm)
        if good.is_whole and (mask := masked(good.numbers)).any():
            norm = math.hypot(*good.numbers[~mask])
        return distance / norm if norm > 0 and math.isfinite(distance / norm) else math.inf


def digest_pairs(good: Sequence[Digest] | None, bad: Sequence[Digest] | None) -> list[DigestPair]:
    """As whole tensors are paired."""
    good, bad = good or (), bad or ()
    if [each.name for each in good] == [each.name for each in bad]:
        return list(map(DigestPair, good, bad))
    layouts = (tuple((each.name, each.size) for each in side) for side in (good, bad))
    return [DigestPair(good[ours], bad[theirs]) for ours, theirs in _places(*layouts)]


@lru_cache(maxsize=8)
def _places(*sides: Layout) -> list[tuple[int, int]]:
    good, bad = ([RecordedTensor(name, np.broadcast_to(False, size)) for name, size in side] for side in sides)
    return [(good.index(pair.good), bad.index(pair.bad)) for pair in paired(good, bad)[0]]


def spelled(digest: Digest) -> str:
    """Its type and shape, with its values where they are few."""
    text = f"{digest.dtype}[{','.join(map(str, digest.shape))}]"
    if (
        digest.is_whole
        and 0 < len(digest.numbers) == digest.size <= 8
        and not digest.dtype.startswith(("str", "bytes"))
    ):
        return f"{', '.join(f'{value:.9g}' for value in digest.numbers)} ({text})"
    if digest.not_finite:
        return f"{text} with {digest.not_finite:,} values that are not finite"
    return f"{text} ending in {digest.last}" if digest.last is not None else f"{text} of norm {digest.norm:.4g}"
