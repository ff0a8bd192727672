"""The replay with no runtime to fall back on, for graphs that may be invalid or are misread on purpose."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from opblame.judge.calculator import Float64Calculator
from opblame.judge.replay import Replay
from opblame.model.graph import Node
from opblame.model.trial import Piece
from opblame.model.values import Calculator, Value

Meaning = Callable[[Node, Sequence[Value | None], Calculator], Sequence[Value]]

# What a kernel may raise, besides NotReplayable, when it is given a node that no exporter would write.
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def replay_unaided(
    piece: Piece, replay: Replay, *, bounded: bool = False, misread: Mapping[Node, Meaning] | None = None
) -> dict[str, Value]:
    """Every tensor that the piece's nodes make. Raises NotReplayable, or one of MALFORMED."""
    graph, made = piece.graph, dict[str, Value]()

    def value(name: str) -> Value:
        return made.get(name) or Value.exact(piece.feeds[name] if name in piece.feeds else graph.constants[name])

    for node in graph.nodes:
        replay.clock.check()
        calculator = Float64Calculator(replay.arithmetic, bounded, replay.readings.get(node, frozenset()))
        meaning = (misread or {}).get(node, graph.meaning)
        results = meaning(node, [value(name) if name else None for name in node.inputs], calculator)
        made.update(zip(node.outputs, results, strict=False))
    return made
