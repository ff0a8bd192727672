"""Other tests of a piece's outputs than the rounding budget of the whole piece."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opblame.formats.graph import Node
from opblame.formats.values import Tensors
from opblame.judge.compare import Comparison
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.replay import Replay
from opblame.judge.soundness import Soundness
from opblame.judge.truth import Piece, Truth
from opblame.search.original import Original


def _shown(drift: Drift | None, result: Tensors, true: Tensors) -> Comparison | None:
    return drift.comparison(result[drift.output], true[drift.output]) if drift and drift.excess > 1 else None


@dataclass(frozen=True, eq=False)
class OverBudget:
    """These nodes are wrong on the inputs that the target gave them. The piece's others are not judged."""

    nodes: Collection[Node]

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        nodes = [node for node in piece.graph.nodes if node in self.nodes]
        return (replay.worst(piece.graph, piece.feeds, result, nodes) for result in results)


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
