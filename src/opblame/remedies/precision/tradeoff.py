"""Loss, size and speed of the models between the one given and its original."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opblame.findings import Chart
from opblame.judge.metrics import Score
from opblame.model.trial import Piece
from opblame.search.bench import Bench
from opblame.targets.uploads import size_of

_TURNS, _RUNS, _SPARE_SECONDS = 3, 3, 0.05
# Chosen: a model is smaller or faster than another only below the first share of it.
_CLEARLY, _MUCH, _NOISE_MS = 0.8, 0.5, 0.1


@dataclass(eq=False)
class Point:
    """A model on the first sample. `milliseconds` has the fastest run of each turn."""

    label: str
    piece: Piece
    score: Score | None
    in_float32: int | None = None
    milliseconds: list[float] = field(default_factory=list)

    @property
    def size(self) -> int:
        return size_of(self.piece.graph.package().files)

    @property
    def latency(self) -> float | None:
        return min(self.milliseconds, default=None)

    @property
    def timing(self) -> str:
        times = self.milliseconds
        return f"{self.latency:.3g} ms (up to {max(times):.3g} in other turns)" if times else "not timed"

    def gains_on(self, other: Point) -> bool:
        """A little less size does not make up for a longer run."""
        return self.size < (_MUCH if other.is_faster(self) else _CLEARLY) * other.size or self.is_faster(other)

    def is_faster(self, other: Point) -> bool:
        if self.latency is None or other.latency is None:
            return self.latency is not None
        return self.latency < _CLEARLY * other.latency and max(self.milliseconds) + _NOISE_MS < other.latency


def time_in_turns(bench: Bench, points: Sequence[Point]) -> None:
    """So that a busy moment on the device falls on all of them alike."""
    for turn in range(_TURNS):
        bench.progress(f"Timing {len(points)} models, turn {turn + 1} of {_TURNS}")
        for point in (each for each in points if len(each.milliseconds) == turn):
            if (outcome := bench.run(point.piece, runs=_RUNS, spare_seconds=_SPARE_SECONDS)).status == "ran":
                point.milliseconds.append(1000 * outcome.seconds)


def chart(points: Sequence[Point], chosen: Point | None, metric: str) -> Chart:
    def row(point: Point) -> tuple[float | str | None, ...]:
        times = point.milliseconds
        spread = max(times) - min(times) if times else None
        loss = 100 * point.score.loss if point.score else 0.0
        return point.label, loss, point.size / 1e6, point.latency, spread, point.in_float32

    return Chart(
        title=f"Loss by {metric} against size and speed",
        columns=("model", "loss (%)", "size (MB)", "latency (ms)", "spread (ms)", "nodes in float32"),
        rows=tuple(map(row, points)),
        x=3 if all(point.milliseconds for point in points) else 2,
        y=1,
        marked=points.index(chosen) if chosen else None,
    )
