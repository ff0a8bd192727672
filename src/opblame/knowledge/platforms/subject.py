"""A graph as rules see it. Shapes that the file does not state are found by replaying it at two sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from opblame.knowledge.platforms.evaluation import evaluate, other_sizes
from opblame.model.graph import Graph, Node
from opblame.model.topology import Topology
from opblame.model.values import Array, Tensors

Shape = tuple[int | None, ...]
Seen = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]


class Probe:
    """One replay: every tensor's type, and the values of those that depend only on constants and shapes."""

    def __init__(self, graph: Graph, feeds: Tensors) -> None:
        self.feeds = feeds
        self.seen: Seen = {name: (x.dtype, x.shape) for name, x in feeds.items() if isinstance(x, np.ndarray)}
        self.constants: dict[str, Array] = {}
        static = Topology(graph).static_nodes
        for node, values in evaluate(graph, feeds):
            for name, value in values.items():
                if value.items is None:
                    self.seen[name] = (value.dtype, value.shape)
                    if node in static:
                        self.constants[name] = np.asarray(value.stored())


class Subject:
    """The graph that is checked. `feeds` is None where no sample could be made."""

    def __init__(self, graph: Graph, feeds: Tensors | None = None) -> None:
        self.graph, self.feeds = graph, feeds
        self.topology = Topology(graph)
        self.unknown_shapes: set[str] = set()
        self._shapes: dict[str, Shape | None] = {}

    def rewritten(self, graph: Graph) -> Subject:
        """A rewrite keeps the shape of every tensor whose name it keeps."""
        subject = type(self)(graph, self.feeds)
        subject._shapes = {name: shape for name, shape in self._shapes.items() if name in self.topology.producers}
        return subject

    def stated(self, tensor: str) -> tuple[np.dtype[Any] | None, Shape | None]:
        """What the file tells of a tensor, with no replay."""
        if tensor in self.graph.constants:
            return self.graph.constants[tensor].dtype, self.graph.constants[tensor].shape
        for each in self.graph.inputs:
            if each.name == tensor:
                return each.dtype, each.sizes
        return None, None

    def attribute(self, node: Node, name: str) -> Any:
        """None where the node has no such attribute, not even by default."""
        return node.attributes.get(name)

    def inner_ops(self, node: Node) -> Iterator[str]:
        """The ops that a platform needs for this node: its own, and those of the graphs inside it."""
        yield node.op

    def stored(self, tensor: str) -> Array | None:
        producer = self.topology.producers.get(tensor)
        if producer is not None and producer.op == "Identity":
            return self.stored(producer.inputs[0])
        return self.graph.constants.get(tensor)

    def varies(self, tensor: str) -> bool:
        """Whether it depends on the values of an input, and not only on constants and shapes."""
        producer = self.topology.producers.get(tensor)
        return tensor not in self.graph.constants and producer not in self.topology.static_nodes

    def rank(self, tensor: str) -> int | None:
        shape = self.stated(tensor)[1]
        shape = self.shape(tensor) if shape is None else shape
        return None if shape is None else len(shape)

    def shape(self, tensor: str) -> Shape | None:
        """None for each size that changes with the inputs' sizes."""
        stated = self.stated(tensor)[1]
        if stated is not None and (None not in stated or tensor not in self.topology.producers):
            return stated
        if tensor not in self._shapes:
            self._shapes |= self._probed_shapes
        if self._shapes.setdefault(tensor, stated) is None:
            self.unknown_shapes.add(tensor)
        return self._shapes[tensor]

    @cached_property
    def first_probe(self) -> Probe | None:
        return None if self.feeds is None else Probe(self.graph, self.feeds)

    @cached_property
    def probes(self) -> list[Probe]:
        """At the sample's size, and at another that the model takes, if it has dynamic axes."""
        if (first := self.first_probe) is None:
            return []
        others = (Probe(self.graph, feeds) for feeds in other_sizes(self.graph, first.feeds))
        other = next((probe for probe in others if probe.seen.keys() >= first.seen.keys()), None)
        return [first, other] if other else [first]

    @cached_property
    def _probed_shapes(self) -> Mapping[str, Shape]:
        if not self.probes:
            return {}
        first, other = self.probes[0].seen, self.probes[-1].seen
        pairs = {name: (shape, other[name][1]) for name, (_, shape) in first.items()}
        return {
            name: tuple(a if a == b else None for a, b in zip(one, two, strict=True))
            for name, (one, two) in pairs.items()
            if len(one) == len(two)
        }
