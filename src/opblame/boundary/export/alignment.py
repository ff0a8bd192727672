"""Which tensor of the exported model is which of the original: by values, and by the exporter's names."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from opblame.boundary.export.dialect import plain_name
from opblame.boundary.export.layouts import Order, Shape, orders
from opblame.boundary.export.pair import Pair, Twins
from opblame.judge.compare import norm, relative_error
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.values import Array, is_float

# Unrelated tensors are about 1.4 apart.
ALIKE = 0.5
_SAMPLED = 2048


@dataclass(frozen=True)
class _Print:
    """A few elements in one layout, and the size of the whole, which shows a change in any of the others."""

    order: Order
    elements: Array
    size: float

    @staticmethod
    def of(array: Array, order: Order) -> _Print:
        wide = array.astype(np.float64, copy=False)
        return _Print(order, wide.transpose(order).flat[_places(array.size)], norm(wide[np.isfinite(wide)]))

    def error(self, true: _Print) -> float:
        return max(relative_error(self.elements, true.elements), abs(self.size - true.size) / (true.size or 1))


@cache
def _places(size: int) -> Array:
    return np.arange(size) if size <= _SAMPLED else np.sort(np.random.default_rng(0).integers(0, size, _SAMPLED))


def _tensors(truth: Truth) -> Iterator[tuple[str, Array]]:
    """Those that depend on the inputs' values. One is held at a time, so a model of any size can be lined up."""
    yield from ((name, array) for name, array in truth.piece.feeds.items() if array.dtype.kind not in "OSUc")
    for step in truth.replay.sweep(truth.piece.graph, truth.piece.feeds, bounded=False):
        for name, value in step.values.items() if step.node not in truth.topology.static_nodes else ():
            if value.items is None and value.array.size and value.dtype.kind not in "OSUc":
                yield name, value.wide


class Alignment:
    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self._originals: dict[Shape, dict[str, _Print]] = defaultdict(dict)
        for name, array in _tensors(pair.original):
            self._originals[array.shape][name] = _Print.of(array, tuple(range(array.ndim)))
        # Every two tensors of one size, in the layout in which they are closest.
        self.by_original: dict[str, list[Twins]] = defaultdict(list)
        self.by_exported: dict[str, list[Twins]] = defaultdict(list)
        for name, array in _tensors(pair.exported):
            for twins in self._compared(name, pair.dialect.real(name, array)):
                self.by_original[twins.original].append(twins)
                self.by_exported[name].append(twins)

    def _compared(self, name: str, array: Array) -> Iterator[Twins]:
        prints: dict[Order, _Print] = {}
        for shape, originals in self._originals.items():
            if not (tried := list(orders(array.shape, shape))):
                continue
            prints |= {order: _Print.of(array, order) for order in tried if order not in prints}
            for original, true in originals.items():
                error, order = min((prints[order].error(true), order) for order in tried)
                if error > ALIKE:  # no layout is closer but by chance
                    order = next((each for each in tried if array.transpose(each).shape == shape), tried[0])
                yield Twins(original, name, order, error)

    def equal(self, tolerance: float) -> list[Twins]:
        return [twins for found in self.by_original.values() for twins in found if twins.error <= tolerance]

    def closest(self, original: str, within: float) -> Twins | None:
        """The exported tensor nearest to this one, unless that is nearer still to another."""
        best = min(self.by_original.get(original, ()), key=lambda twins: twins.error, default=None)
        if best is None or best.error > within:
            return None
        return best if best.error <= min(twins.error for twins in self.by_exported[best.exported]) else None

    def namesakes(self, node: Node) -> list[Node]:
        """The exported nodes that the exporter says came from this one."""
        return self._by_origin.get(plain_name(node.name), [])

    @cached_property
    def _by_origin(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        for node in self.pair.exported.piece.graph.nodes:
            for origin in dict.fromkeys(self.pair.dialect.origins(node)):
                found[origin].append(node)
        return found

    @cached_property
    def signal(self) -> set[str]:
        """The original's tensors that carry activations. Masks and indices are often spelled otherwise, and rightly."""
        truth = self.pair.original
        graph = truth.piece.graph
        found = {name for name, array in truth.piece.feeds.items() if is_float(array.dtype)}
        for node in (node for node in graph.nodes if node not in truth.topology.static_nodes):
            weights = (graph.constants[name] for name in node.inputs if name in graph.constants)
            has_weights = any(is_float(array.dtype) and math.prod(array.shape) > 8 for array in weights)
            if has_weights or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
        return found
