"""A graph that is replayed step after step keeps its weights in float64, and what is worked out from them alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opblame.model.graph import Graph, Node
from opblame.model.topology import Topology
from opblame.model.values import Array, Calculator, Value, is_float

# Enough for 200 million weights. Those past it are widened anew in each step.
_MOST_BYTES = 1536 * 2**20


@dataclass
class _Shelf:
    room: int = _MOST_BYTES
    kept: dict[Hashable, Value] = field(default_factory=dict)

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key in self.kept:
            return self.kept[key]
        if (value := make()).array.nbytes <= self.room:
            self.kept[key], self.room = value, self.room - value.array.nbytes
        return value


@dataclass(frozen=True, eq=False)
class _Weight(Value):
    """`own` tells it from the values that kernels make of it with `replace`, which share its shelf."""

    shelf: _Shelf = field(default_factory=_Shelf)
    own: Array | None = None

    @property
    def wide(self) -> Array:
        if not is_float(self.dtype):
            return self.array
        return self.derived("wide", lambda: Value(self.array.astype(np.float64, copy=False), self.dtype)).array

    def derived(self, key: Hashable, make: Callable[[], Value]) -> Value:
        return self.shelf.get((id(self.own), key), make) if self.array is self.own else make()


class Resident:
    """The graph, for replays without radii."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._folded = graph, Topology(graph).constant_nodes
        self._shelf = _Shelf()
        self._weights: dict[str, _Weight] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        if node not in self._folded:
            named = zip(node.inputs, inputs, strict=True)
            kept = [self._kept(name, x) if x and name in self._graph.constants else x for name, x in named]
            return self._graph.meaning(node, kept, calculator)
        if all(name in self._weights for name in node.outputs):
            return [self._weights[name] for name in node.outputs]
        results = self._graph.meaning(node, inputs, calculator)
        size = sum(value.array.nbytes for value in results)
        if size > self._shelf.room or any(value.items is not None for value in results):
            return results
        self._shelf.room -= size
        return [self._kept(name, value) for name, value in zip(node.outputs, results, strict=False)]

    def _kept(self, name: str, value: Value) -> Value:
        if name not in self._weights and value.items is None:
            array = np.asarray(value.array, order="C")  # or a lookup in a transposed table would copy it each time
            self._weights[name] = _Weight(array, value.dtype, step=value.step, shelf=self._shelf, own=array)
        return self._weights.get(name, value)

    def release(self) -> None:
        self._shelf.kept.clear()
        self._shelf, self._weights = _Shelf(), {}
