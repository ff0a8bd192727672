"""Other tests of a piece's outputs than the rounding budget of the whole piece."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from opblame.judge.compare import Comparison, compare, relative_error
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.metrics import Metric
from opblame.judge.replay import Replay
from opblame.judge.soundness import Soundness
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trial import Piece
from opblame.model.values import Tensors, Value
from opblame.request import ALLOW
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


@dataclass(frozen=True, eq=False)
class PastAllowance:
    """The outputs are further than `allow` from the original's, or with no original from exact arithmetic."""

    allow: float
    original: Original | None = None
    _exact: WeakKeyDictionary[Piece, Tensors] = field(default_factory=WeakKeyDictionary)

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        for found, true in (self.beside(replay, piece, result) for result in results):
            yield _shown(worst_drift(found, true, self.allow), found, true)

    def beside(self, replay: Replay, piece: Piece, result: Tensors) -> tuple[Tensors, Tensors]:
        """The result and what it is held to."""
        if self.original and (pair := self.original.beside(piece, result)):
            return pair
        if piece not in self._exact:
            self._exact[piece] = Truth(piece, replay).outputs
        return result, self._exact[piece]


@dataclass(frozen=True, eq=False)
class ChangesDecisions:
    """On this one sample, the outputs are past the allowance by a task metric."""

    metric: Metric
    outputs: PastAllowance

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        for found, true in (self.outputs.beside(replay, piece, result) for result in results):
            yield None if self.metric.score([(found, true)]).passes else comparison_of(found, true)


def comparison_of(result: Tensors, true: Tensors, allow: float = ALLOW) -> Comparison:
    """Of the output that is furthest off."""
    if (drift := worst_drift(result, true, allow)) is not None:
        return drift.comparison(result[drift.output], true[drift.output])
    name = max(true, key=lambda name: relative_error(result[name], true[name]))
    return compare(name, result[name], Value.exact(true[name]))


@dataclass(frozen=True)
class BeyondSound:
    """The outputs are past `floor`, and far beyond every sound execution of the piece."""

    floor: float

    def __call__(self, replay: Replay, piece: Piece, results: Sequence[Tensors]) -> Iterator[Comparison | None]:
        truth = Truth(piece, replay)
        sound = Soundness(truth)
        return (_shown(sound.excess(result, self.floor), result, truth.survey.outputs) for result in results)
