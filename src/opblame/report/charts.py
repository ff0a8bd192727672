"""Where the marks go in the page's charts. Positions run from 0 to 1."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opblame.findings import Chart, OpError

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


@dataclass(frozen=True)
class Plot:
    """A chart's points in the order of x, each with its row's number, and each axis's lowest and highest value."""

    points: Sequence[tuple[float, float, int]]
    x_ends: tuple[float, float]
    y_ends: tuple[float, float]


def plot(chart: Chart) -> Plot | None:
    """None with fewer than two points. What is not finite lies at the top, and a zero on a log scale at the foot."""
    cells = ((row[chart.x], row[chart.y], place) for place, row in enumerate(chart.rows))
    drawn = sorted((x, y, place) for x, y, place in cells if isinstance(x, int | float) and isinstance(y, int | float))
    xs = [x for x, _, _ in drawn]
    ys = [y for _, y, _ in drawn if math.isfinite(y) and (y > 0 or not chart.logarithmic)]
    if len(drawn) < 2 or not ys:
        return None
    x_ends, y_ends = (xs[0], xs[-1]), (min(ys) if chart.logarithmic else min(0, *ys), max(ys))

    def along(value: float, ends: tuple[float, float], logarithmic: bool = False) -> float:
        within = max(ends[0], value) if value <= ends[1] else ends[1]
        low, at, high = (math.log(each) if logarithmic else each for each in (ends[0], within, ends[1]))
        return (at - low) / (high - low) if high > low else 0.5

    points = [(along(x, x_ends), along(y, y_ends, chart.logarithmic), place) for x, y, place in drawn]
    return Plot(points, x_ends, y_ends)
