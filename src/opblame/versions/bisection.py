"""Which releases to try, so as to find every edge of a fault that may begin and end anywhere in a range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Generic, TypeVar

Release = TypeVar("Release")


@dataclass(frozen=True)
class Spell(Generic[Release]):
    """Releases with the fault, and the nearest on either side that were found to be without it."""

    right_before: Release | None
    first: Release
    last: Release
    right_after: Release | None


def next_to_try(
    releases: Sequence[Release], wrong: Mapping[Release, bool | None], seen_in: Release | None, every: bool = False
) -> Release | None:
    """`wrong` holds what was tried, with None for a release that gave no answer. `seen_in` is likely to be wrong."""
    usable = [release for release in releases if wrong.get(release, True) is not None]
    tried = [index for index, release in enumerate(usable) if release in wrong]
    for release in (seen_in, *usable[:1], *usable[-1:]):
        if release in usable and release not in wrong:
            return release
    gaps = [(low, high) for low, high in pairwise(tried) if high - low > 1]
    edges = [(low, high) for low, high in gaps if wrong[usable[low]] != wrong[usable[high]]]
    # Until the fault has shown, it may hide in any gap.
    hiding = gaps if every or not any(wrong.values()) else []
    if not (edges or hiding):
        return None
    low, high = max(edges or hiding, key=lambda gap: gap[1] - gap[0])
    return usable[(low + high) // 2]


def spells(releases: Sequence[Release], wrong: Mapping[Release, bool | None]) -> list[Spell[Release]]:
    answered = [release for release in releases if wrong.get(release) is not None]
    runs = [list(run) for _, run in groupby(answered, key=wrong.get)]
    return [
        Spell(
            runs[index - 1][-1] if index else None, run[0], run[-1], runs[index + 1][0] if runs[index + 1 :] else None
        )
        for index, run in enumerate(runs)
        if wrong[run[0]]
    ]
