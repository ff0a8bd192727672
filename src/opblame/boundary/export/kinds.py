"""What kind of fault a departure is, and what to do about it."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from opblame.boundary.export.departure import Departure
from opblame.boundary.export.pair import Pair
from opblame.findings import Cause
from opblame.model.graph import Node
from opblame.model.trace import Trace, trace_of

EVAL = "Export for inference: call model.eval() first and leave `training` at its default, or pass training=False."
_BRANCH = (
    "Tracing keeps only what its example did. Keep the value a tensor (no .item(), float() or `if`), and write a "
    "branch with torch.where or torch.cond."
)
SIZE = "Keep sizes symbolic (no int(), len() or Python loop over them), or export that axis with a fixed size."
_VIEW = "Make a new tensor, with torch.cat or torch.where, in place of the write through a view or through .data."
_WEIGHTS = "Check that the original loads the checkpoint that was exported. If it does, try another exporter or opset."


def explanation(pair: Pair, departure: Departure, passed: Sequence[Pair]) -> tuple[Cause, str, str, list[str]]:
    """The cause, words that follow "The export", advice, and evidence."""
    trace = trace_of(pair.original.piece.graph)
    if _normalises_by_the_batch(departure):
        clue = "The original uses its stored mean and variance, and the export those of the batch."
        return "train-mode", "is in training mode at", EVAL, [clue]
    if reader := steering(pair, departure, passed):
        clue = f"Python reads the result of {reader.op} in {reader.name}, and an exporter cannot follow that."
        return "export", "froze a branch or a value in", _BRANCH, [clue]
    if _lost_a_write(trace, departure):
        clue = "The original writes in place there, to memory that another tensor shares."
        return "export", "lost a write through a view in", _VIEW, [clue]
    if passed and all(_shapes(each) != _shapes(pair) for each in passed):
        return "export", "froze a size in", SIZE, []
    if any(node in trace.opaque for node in departure.nodes):
        if passed:
            return "export", "froze a branch or a value in", _BRANCH, []
        return "export", "first goes wrong at", f"Part of it runs outside PyTorch's ops. {_BRANCH}", []
    return "export", "first goes wrong at", _WEIGHTS, []


def _lost_a_write(trace: Trace, departure: Departure) -> bool:
    if any(node in trace.through_views or (departure.skipped and node in trace.in_place) for node in departure.nodes):
        return True
    assigns = any(node in trace.assigning for node in departure.nodes)
    return assigns and not any(re.match("scatter|where|select|concat", node.op.lower()) for node in departure.exported)


def _normalises_by_the_batch(departure: Departure) -> bool:
    def is_training(node: Node) -> bool:
        return bool(node.attributes.get("training_mode") or node.attributes.get("is_training"))

    norms = [node for node in departure.nodes if re.search("batch_?norm", f"{node.op} {node.name}".lower())]
    if not norms or any(is_training(node) or _averages(node) for node in departure.nodes):
        return False
    return any(is_training(node) or _averages(node) for node in departure.exported)


def _averages(node: Node) -> bool:
    return node.op.lower() in ("mean", "reducemean", "globalaveragepool")


def steering(pair: Pair, departure: Departure, passed: Sequence[Pair]) -> Node | None:
    """The node whose result Python read, if the departure follows from that. Many models read some, and harmlessly."""
    topology = pair.original.topology
    read = {topology.producers[name] for name in trace_of(topology.graph).read_by_python}
    nodes = [node for node in topology.graph.nodes if node in read or node not in topology.static_nodes]
    if not read or not departure.nodes:
        return None
    took_another_path = bool(passed) and _path(passed[0]) != _path(pair)
    if not took_another_path:
        read = {node for node in read if not _asks_for_padding(pair, node)}
    for place in reversed(range(nodes.index(departure.nodes[-1]))):
        node = nodes[place]
        is_near = nodes[place + 1] in departure.nodes or any(each.name == node.name for each in departure.nodes)
        holds = any(each.name.startswith(f"{node.name}.") for each in departure.nodes)
        if node in read and (is_near or (holds and took_another_path)):
            return node
    return None


def _asks_for_padding(pair: Pair, node: Node) -> bool:
    """Whether it reads only a mask that hides nothing, as libraries do to take a faster way to the same result."""
    truth = pair.original
    fed = truth.topology.needs(truth.topology.ancestors(node.outputs))
    return bool(fed) and all("mask" in name.lower() and (truth.piece.feeds[name] == 1).all() for name in fed)


def _path(pair: Pair) -> list[tuple[str, str]]:
    return [(node.name, node.op) for node in pair.original.piece.graph.nodes]


def _shapes(pair: Pair) -> list[tuple[int, ...]]:
    return [np.shape(array) for array in pair.exported.piece.feeds.values()]
