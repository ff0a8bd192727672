"""The model that the diagnosed one was made from, in the same format: its true outputs, and where the two part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opblame.errors import UsageError
from opblame.formats.graph import Graph, Node
from opblame.formats.values import Tensors, is_float
from opblame.judge.compare import relative_error
from opblame.judge.replay import Replay
from opblame.judge.truth import Piece, Truth


@dataclass(frozen=True)
class Original:
    """Inputs and outputs are paired by name, or else by order."""

    graph: Graph
    replay: Replay

    def truth(self, piece: Piece) -> Truth:
        names = _paired([each.name for each in self.graph.inputs], [each.name for each in piece.graph.inputs], "inputs")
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

    def outputs(self, piece: Piece, truth: Truth | None = None) -> Tensors:
        """By the names that they have in `piece`."""
        true = (truth or self.truth(piece)).survey.outputs
        names = _paired(list(piece.graph.outputs), list(self.graph.outputs), "outputs")
        return {name: true[twin] for name, twin in names.items() if twin in true}


def _paired(wanted: list[str], offered: list[str], kind: str) -> dict[str, str]:
    if set(wanted) <= set(offered):
        return {name: name for name in wanted}
    if len(wanted) != len(offered):
        raise UsageError(
            f"The model's {kind} and the original's cannot be paired: {', '.join(wanted)} against {', '.join(offered)}. "
            "Give as --original the model that this one was converted from."
        )
    return dict(zip(wanted, offered, strict=True))


def added_errors(truth: Truth, original: Truth) -> dict[Node, float]:
    """For each node whose output the original has too, how much further from it the output is than what came before."""
    shared = [
        name
        for name, (dtype, shape) in truth.survey.types.items()
        if is_float(dtype) and original.survey.types.get(name, (None, None))[1] == shape
    ]
    ours, theirs = truth.values(shared) or {}, original.values(shared) or {}
    carried: dict[str, float] = {}
    added = {}
    for node in truth.piece.graph.nodes:
        before = max((carried.get(name, 0.0) for name in node.inputs), default=0.0)
        for name in node.outputs:
            carried[name] = before
            if name in ours and name in theirs:
                carried[name] = min(relative_error(ours[name], theirs[name]), float(np.finfo(np.float32).max))
                added[node] = carried[name] - before
    return added
