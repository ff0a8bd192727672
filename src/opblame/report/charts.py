"""Where the marks go in the page's charts. Positions run from 0 to 1."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opblame.findings import OpError

MOST_BARS = 300
_LOWEST_POWER, _HIGHEST_POWER = -3, 6
TICKS = (0.001, 1, 1000, 1_000_000)


@dataclass(frozen=True)
class Bar:
    """A run of ops, drawn as the one that matters most, so that a culprit among 10,000 is still seen."""

    op: OpError
    height: float
    kind: str


def height_of(budgets: float) -> float:
    power = _HIGHEST_POWER if math.isnan(budgets) else math.log10(max(budgets, 10.0**_LOWEST_POWER))
    return (min(power, _HIGHEST_POWER) - _LOWEST_POWER) / (_HIGHEST_POWER - _LOWEST_POWER)


def bars(profile: Sequence[OpError], culprits: Collection[str]) -> list[Bar]:
    every = [
        Bar(op, height_of(op.budgets or 0), "culprit" if op.name in culprits else _kind(op.budgets)) for op in profile
    ]
    run = math.ceil(len(every) / MOST_BARS) or 1
    return [
        max(every[start : start + run], key=lambda bar: (bar.kind == "culprit", bar.kind == "unjudged", bar.height))
        for start in range(0, len(every), run)
    ]


def neighbourhood(profile: Sequence[OpError], nodes: Collection[str], reach: int = 2) -> list[tuple[int, OpError]]:
    """The nodes and those that run just before and after them, each with its place in the network."""
    places = [place for place, op in enumerate(profile) if op.name in nodes]
    near = {place + step for place in places for step in range(-reach, reach + 1)}
    return [(place + 1, profile[place]) for place in sorted(near) if 0 <= place < len(profile)]


def size_marks(threshold: Mapping[str, Any]) -> list[tuple[int, bool]]:
    """The sizes tried, and whether each was wrong. Where there are many, those beside a change are kept."""
    marks = sorted((size, key == "wrong") for key in ("right", "wrong") for size in threshold.get(key, ()))
    changes = [place for place in range(1, len(marks)) if marks[place][1] != marks[place - 1][1]] or [0]
    nearest = sorted(range(len(marks)), key=lambda place: min(abs(place + 0.5 - change) for change in changes))
    return [marks[place] for place in sorted(nearest[:24])]


def _kind(budgets: float | None) -> str:
    return "unjudged" if budgets is None else "within" if budgets <= 1 else "over"
