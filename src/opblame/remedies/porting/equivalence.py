"""Whether a rewritten graph computes what the original does, by the float64 replay of both."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from opblame.knowledge.platforms.evaluation import evaluate, other_sizes
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors, Value, is_float

# The replay does not round, so two graphs differ only by the rounding of the constants that a rewrite made.
_EPSILONS = {2: 8, 4: 100, 8: 100}
_MOST_SAMPLES = 3


@dataclass(frozen=True)
class Agreement:
    """How two graphs compare. `unreached` are new nodes behind a random or unreplayable one, so nothing is known."""

    samples: int
    largest: float
    differing: str | None = None
    unreached: Sequence[str] = ()


class Unported:
    """The original's values, at the outputs and wherever the replay has to stop."""

    def __init__(self, graph: Graph, samples: Sequence[Tensors]) -> None:
        self.graph, self.runs, self._stuck = graph, [], set[str]()
        self.at_other_sizes = False
        for feeds in samples[:_MOST_SAMPLES]:
            values, stuck = _values(graph, feeds, graph.outputs)
            if stuck:
                edge = [name for node in graph.nodes if node.key in stuck for name in node.inputs]
                values, _ = _values(graph, feeds, [*graph.outputs, *edge])
            self.runs.append((feeds, values))
            self._stuck |= stuck
        for feeds in other_sizes(graph, samples[0]) if samples else ():
            values, stuck = _values(graph, feeds, self.runs[0][1])
            if stuck <= self._stuck:
                self.runs.append((feeds, values))
                self.at_other_sizes = True
                break

    @property
    def stops_at(self) -> Node | None:
        return next((node for node in self.graph.nodes if node.key in self._stuck), None)

    def compared_with(self, rewritten: Graph) -> Agreement:
        old = {(node.key, node.op, node.inputs) for node in self.graph.nodes}
        new = [node for node in rewritten.nodes if (node.key, node.op, node.inputs) not in old]
        kept = {*rewritten.outputs, *(name for node in rewritten.nodes for name in node.outputs)}
        largest, unreached = 0.0, {} if self.runs else dict.fromkeys(node.name for node in new)
        for feeds, expected in self.runs:
            found, stuck = _values(rewritten, feeds, expected)
            for name in kept.intersection(expected):
                error, allowed = _error(found[name], expected[name]) if name in found else (np.inf, 0.0)
                if not error <= allowed:
                    return Agreement(len(self.runs), error, name)
                largest = max(largest, error)
            unreached |= dict.fromkeys(node.name for node in new if node.key in stuck)
        return Agreement(len(self.runs), largest, None, list(unreached))


def _values(graph: Graph, feeds: Tensors, wanted: Collection[str]) -> tuple[dict[str, Value], set[str]]:
    """Those of the wanted tensors that the replay reaches, and the keys of the nodes that it does not."""
    names, stuck = set(wanted), set()
    found = {name: Value.exact(graph.constants[name]) for name in graph.outputs if name in graph.constants}
    for node, values in evaluate(graph, feeds):
        found |= {name: value for name, value in values.items() if name in names}
        if not values:
            stuck.add(node.key)
    return found, stuck


def _error(found: Value, true: Value) -> tuple[float, float]:
    """The worst element's error against its own size plus the tensor's usual size, and how large that may be."""
    if found.shape != true.shape or len(found.items or ()) != len(true.items or ()):
        return np.inf, 0.0
    if true.items:
        return max(map(_error, found.items or (), true.items), key=lambda pair: pair[0] - pair[1])
    if not (is_float(true.dtype) and is_float(found.dtype)):
        return 0.0 if found.dtype == true.dtype and np.array_equal(found.array, true.array) else np.inf, 0.0
    finite = np.isfinite(true.wide)
    if not np.array_equal(found.wide[~finite], true.wide[~finite], equal_nan=True):
        return np.inf, 0.0
    size = np.abs(true.wide[finite])
    scale = size + (size.mean() if size.size else 0) + np.finfo(np.float64).tiny
    narrowest = min(found.dtype, true.dtype, key=lambda dtype: dtype.itemsize)
    with np.errstate(over="ignore"):
        error = np.max(np.abs(found.wide[finite] - true.wide[finite]) / scale, initial=0.0)
    return float(error), _EPSILONS.get(narrowest.itemsize, 1) * float(ml_dtypes.finfo(narrowest).eps)
