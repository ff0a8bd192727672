"""Telling a loop, whose calls are steps that depend on one another, from separate calls, and lining two loops up."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from opblame.boundary.digests import digest_pairs
from opblame.samples.trail import BriefCall

Steps = Sequence[BriefCall]

# A position or a length that goes up by one this many times running is no coincidence.
_ADVANCES = 3
_MOST_WARM_UPS = 256


def carried(before: BriefCall, call: BriefCall) -> dict[str, str]:
    """The call's inputs that hold an output of the call before, with that output's name."""
    made = {each.key: each.name for each in before.outputs or () if each.size > 1 and each.norm > 0}
    return {each.name: made[each.key] for each in call.inputs if each.key in made}


def lined_up(good: Steps, bad: Steps) -> tuple[Steps, Steps] | None:
    """Each side from its loop's first step on. None if the calls are no loop."""
    starts = [_first_step(side) for side in (good, bad)]
    if not any(map(_first_carry, (good, bad))) and None in starts:
        return None
    # A side that forgets to carry its state has no start of its own.
    known = next(start for start in starts if start is not None)
    ours, theirs = (
        min(known, len(side) - 1) if start is None else start for start, side in zip(starts, (good, bad), strict=True)
    )
    shifted = itertools.chain(
        [(ours, theirs)],
        ((ours, place) for place in range(min(len(bad), _MOST_WARM_UPS))),
        ((place, theirs) for place in range(min(len(good), _MOST_WARM_UPS))),
    )
    ours, theirs = next((each for each in shifted if _are_fed_alike(good[each[0]], bad[each[1]])), (ours, theirs))
    return good[ours:], bad[theirs:]


def _first_step(calls: Steps) -> int | None:
    advances = [_advances(*pair) for pair in itertools.pairwise(calls[:_MOST_WARM_UPS])]
    counting = (place for place in range(len(advances)) if advances[place : place + _ADVANCES] == [True] * _ADVANCES)
    return min([*_first_carry(calls), *itertools.islice(counting, 1)], default=None)


def _first_carry(calls: Steps) -> list[int]:
    """A model that hands an input back, called twice on it, carries nothing."""
    for place, (before, call) in enumerate(itertools.pairwise(calls[:_MOST_WARM_UPS])):
        fed, names = {each.key for each in before.inputs}, carried(before, call)
        if any(each.name in names and each.key not in fed for each in call.inputs):
            return [place]
    return []


def _advances(before: BriefCall, call: BriefCall) -> bool:
    for old, new in ((pair.good, pair.bad) for pair in digest_pairs(before.inputs, call.inputs)):
        if new.size == 1 and old.last is not None and new.last == old.last + 1:
            return True
        if len(old.shape) == len(new.shape) and [
            b - a for a, b in zip(old.shape, new.shape, strict=True) if a != b
        ] == [1]:
            return True
    return False


def _are_fed_alike(good: BriefCall, bad: BriefCall) -> bool:
    pairs = digest_pairs(good.inputs, bad.inputs)
    return bool(pairs) and all(pair.error() <= pair.noise for pair in pairs)
