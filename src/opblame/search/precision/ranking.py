"""Which roundings move the outputs, measured with all the others in float32.

Independent errors add in their squares. So a group is measured as one, and only the heavy groups are divided.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opblame.model.mixing import Rounding


@dataclass(frozen=True)
class Effect:
    """How far one rounding moves the outputs. Unless `measured` alone, it is a share of its group's."""

    rounding: Rounding
    distance: float
    measured: bool


@dataclass
class _Group:
    members: Sequence[Rounding]
    energy: float
    measured: bool = True


def rank(
    priors: Mapping[Rounding, float],
    total: float,
    distance_of: Callable[[Sequence[Rounding]], float | None],
    may_go_on: Callable[[int], bool],
    *,
    wanted: int,
    first: Sequence[Rounding] = (),
) -> list[Effect]:
    """The largest first. It ends once no group could hide one of the `wanted` largest, or one that matters.

    `priors` are guesses at the squares, in the graph's order. Poor ones cost trials, and not the answer.
    """
    trials = 0

    def measured(members: Sequence[Rounding], otherwise: float) -> _Group:
        nonlocal trials
        trials += 1
        distance = distance_of(members)
        return _Group(members, otherwise, False) if distance is None else _Group(members, min(distance, 1e3) ** 2)

    def parted(group: _Group, some: Sequence[Rounding]) -> list[_Group]:
        one = measured(some, group.energy * _weight(some, priors) / _weight(group.members, priors))
        if not (others := [each for each in group.members if each not in some]):
            return [one]
        rest = max(group.energy - one.energy, 0.0)
        # Errors that are gross do not add, and a small difference is mostly noise.
        return [one, measured(others, rest) if one.energy > group.energy * 0.6 else _Group(others, rest, False)]

    groups = [_Group(list(priors), min(total, 1e3) ** 2, False)] if priors else []
    for each in first:
        groups += parted(groups.pop(), [each])
    while True:
        singles = sorted((each.energy for each in groups if len(each.members) == 1 and each.measured), reverse=True)
        if not may_go_on(trials if singles else trials // 4):  # there must be something to name
            break
        bar = max(singles[0] / 16, *singles[wanted - 1 : wanted], 0) if singles else 0.0
        open_groups = [each for each in groups if (len(each.members) > 1 or not each.measured) and each.energy > bar]
        if not open_groups:
            break
        groups.remove(heaviest := max(open_groups, key=lambda each: each.energy / math.sqrt(len(each.members))))
        groups += parted(heaviest, _half(heaviest.members, priors))
        if len(heaviest.members) == 1 and not groups[-1].measured:
            break  # the target does not run it
    effects = [
        Effect(each, math.sqrt(group.energy * _weight([each], priors) / _weight(group.members, priors)), is_alone)
        for group in groups
        for is_alone in [group.measured and len(group.members) == 1]
        for each in group.members
    ]
    return sorted(effects, key=lambda effect: -effect.distance)


def _weight(members: Sequence[Rounding], priors: Mapping[Rounding, float]) -> float:
    return sum(priors[each] + 1e-12 for each in members)


def _half(members: Sequence[Rounding], priors: Mapping[Rounding, float]) -> Sequence[Rounding]:
    """One that is likely to outweigh the others, or else the front half by weight: neighbours are alike."""
    weights = np.array([priors[each] + 1e-12 for each in members])
    if weights.max() > weights.sum() / 3:
        return [members[int(weights.argmax())]]
    return members[: int(np.abs(np.cumsum(weights)[:-1] - weights.sum() / 2).argmin()) + 1]
