"""The model that the diagnosed one was made from: its true outputs, and where the two part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from opblame.errors import UsageError
from opblame.judge.compare import relative_error
from opblame.judge.replay import Replay
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Node
from opblame.model.trial import Piece
from opblame.model.values import Tensors, is_float


class Original(Protocol):
    @property
    def graph(self) -> Graph | None:
        """None if it is in another format than the model."""

    @property
    def doubts(self) -> Sequence[str]:
        """What stands in the way of calling the model true to it."""

    def truth(self, piece: Piece) -> Truth | None:
        """Its replay on the piece's inputs, if it is in the same format."""

    def beside(self, piece: Piece, result: Tensors) -> tuple[Tensors, Tensors] | None:
        """The piece's result and the original's true outputs, under the same names. None where it has none."""


@dataclass(frozen=True, eq=False)
class SameFormat:
    """An original whose inputs and outputs are paired with the model's by name, or else by order."""

    graph: Graph
    replay: Replay
    doubts: Sequence[str] = ()
    _known: dict[int, tuple[Tensors, Tensors]] = field(default_factory=dict)

    def remember(self, piece: Piece, true: Tensors) -> None:
        """Its outputs for the piece's inputs, which then need no replay."""
        self._known.setdefault(id(piece.feeds), (piece.feeds, true))  # the feeds are kept, so that none get their id

    def truth(self, piece: Piece) -> Truth:
        names = paired([each.name for each in self.graph.inputs], [each.name for each in piece.graph.inputs], "inputs")
        feeds = {}
        for each in self.graph.inputs:
            array = piece.feeds[names[each.name]]
            if each.dtype is not None and is_float(each.dtype) != is_float(array.dtype):
                raise UsageError(
                    f"The input {each.name} is {each.dtype.name} in the original and {array.dtype.name} in the model. "
                    "Convert the model with float inputs and outputs to compare it with its original."
                )
            feeds[each.name] = array.astype(each.dtype or array.dtype, copy=False)
        return Truth(Piece(self.graph, feeds), self.replay)

    def beside(self, piece: Piece, result: Tensors) -> tuple[Tensors, Tensors] | None:
        if id(piece.feeds) not in self._known:
            self.remember(piece, self.truth(piece).outputs)
        true = self._known[id(piece.feeds)][1]
        names = paired(list(piece.graph.outputs), list(self.graph.outputs), "outputs")
        if any(twin not in true for twin in names.values()):
            return None
        return result, {name: true[twin] for name, twin in names.items()}


def paired(wanted: list[str], offered: list[str], kind: str) -> dict[str, str]:
    if set(wanted) <= set(offered):
        return {name: name for name in wanted}
    if len(wanted) != len(offered):
        raise UsageError(
            f"The model's {kind} and the original's do not pair: {', '.join(wanted)} against {', '.join(offered)}. "
            "Give as --original the model that this one was converted from."
        )
    return dict(zip(wanted, offered, strict=True))


def added_errors(truth: Truth, original: Truth) -> dict[Node, float]:
    """What each step loses by itself: it is fed the original's values wherever the two models share a tensor's name."""
    piece, types = truth.piece, original.survey.types
    alike = (
        (name, dtype)
        for name, (dtype, shape) in truth.survey.types.items()
        if name in types and types[name][1] == shape
    )
    shared = [name for name, dtype in alike if is_float(dtype) or dtype == types[name][0] == np.int64]
    theirs = original.values(shared) or {}
    sums = {name for name, (dtype, _) in truth.survey.types.items() if dtype == np.int32}
    added = {}
    for step in replace(truth.replay, readings_are_open=False).sweep(piece.graph, piece.feeds, theirs, bounded=False):
        for name in (name for name in step.values if name in theirs):
            behind = truth.topology.ancestors([name], until=theirs)
            integer = (node for node in behind if not sums.isdisjoint(node.outputs))
            added[next(integer, step.node)] = relative_error(step.values[name].stored(), theirs[name])
    return added
