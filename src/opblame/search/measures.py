"""Tests of a piece's outputs for faults that no rounding budget shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opblame.formats.values import Tensors
from opblame.judge.compare import Comparison
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.replay import Replay
from opblame.judge.soundness import Soundness
from opblame.judge.truth import Piece, Truth
from opblame.search.original import Original


def _shown(drift: Drift | None, result: Tensors, true: Tensors) -> Comparison | None:
    return drift.comparison(result[drift.output], true[drift.output]) if drift and drift.excess > 1 else None


@dataclass(frozen=True)
class PastAllowance:
    """The outputs are further than `allow` from the original's, or with no original from exact arithmetic."""

    allow: float
    original: Original | None = None

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        true = self.original.outputs(piece) if self.original else Truth(piece, replay).outputs
        return (_shown(worst_drift(result, true, self.allow), result, true) for result in results)


@dataclass(frozen=True)
class BeyondSound:
    """The outputs are past `floor`, and far beyond every sound execution of the piece."""

    floor: float

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        truth = Truth(piece, replay)
        sound = Soundness(truth)
        return (_shown(sound.excess(result, self.floor), result, truth.survey.outputs) for result in results)
