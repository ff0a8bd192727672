"""Who makes and who reads each tensor of a graph."""

from __future__ import annotations

import difflib
import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Graph, Input, Node
from opblame.model.values import Array

Key = TypeVar("Key")


class Topology:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = {name: node for node in graph.nodes for name in node.outputs if name}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in dict.fromkeys(filter(None, node.inputs)):
                self.consumers[name].append(node)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._outputs = set(graph.outputs)

    def ordered(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(set(nodes), key=self._positions.__getitem__)

    @cached_property
    def constant_nodes(self) -> set[Node]:
        """Nodes that read only weights, such as a weight's DequantizeLinear. They travel with their consumers."""
        return self._derived(from_shapes=False)

    @cached_property
    def static_nodes(self) -> set[Node]:
        """Nodes that read only weights and shapes. A runtime folds them, so a cut holds their values as constants."""
        return self._derived(from_shapes=True)

    def _derived(self, *, from_shapes: bool) -> set[Node]:
        found: set[Node] = set()
        for node in self.graph.nodes:
            known = (name in self.graph.constants or self.producers.get(name) in found for name in node.inputs if name)
            if not node.random and ((from_shapes and node.reads_only_shapes) or all(known)):
                found.add(node)
        return found

    def ancestors(self, tensors: Iterable[str], until: Container[str] = ()) -> list[Node]:
        """The nodes behind these tensors, not looking behind those in `until`."""
        found: set[Node] = set()
        pending = list(tensors)
        while pending:
            node = self.producers.get(pending.pop())
            if node is not None and node not in found:
                found.add(node)
                pending.extend(name for name in node.inputs if name not in until)
        return self.ordered(found)

    def with_constants(self, nodes: Iterable[Node]) -> list[Node]:
        nodes = list(nodes)
        weights = (name for node in nodes for name in node.inputs if self.producers.get(name) in self.constant_nodes)
        return self.ordered([*nodes, *self.ancestors(weights)])

    def needs(self, nodes: Collection[Node]) -> list[str]:
        """What these nodes read from outside themselves, stored constants aside."""
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for node in nodes for name in node.inputs if name)
        return [name for name in read if name not in made and name not in self.graph.constants]

    def used_outputs(self, node: Node) -> list[str]:
        """Asking for an output that the model never reads would make the runtime take another path."""
        used = [name for name in node.outputs if name in self._outputs or self.consumers.get(name)]
        return used or [name for name in node.outputs if name][:1]

    def frontier(self, nodes: Collection[Node]) -> list[str]:
        """Everything that the rest of the graph takes from these nodes."""
        inside = set(nodes)
        return self._leaving(nodes, lambda readers: not readers or not inside.issuperset(readers))

    def sinks(self, nodes: Collection[Node]) -> list[str]:
        """The least that must be exposed for all of these nodes to run, which disturbs the fewest fusions."""
        inside = set(nodes)
        return self._leaving(nodes, inside.isdisjoint)

    def _leaving(self, nodes: Collection[Node], leaves: Callable[[list[Node]], bool]) -> list[str]:
        names = (name for node in nodes for name in self.used_outputs(node))
        return [name for name in names if name in self._outputs or leaves(self.consumers.get(name, []))]

    def depth_first(self) -> list[Node]:
        """An order that keeps each branch together, so that a pattern's nodes lie close."""
        order: dict[Node, None] = {}
        seen: set[Node] = set()
        pending = [(node, False) for node in reversed(self.graph.nodes) if not self._is_read(node)]
        while pending:
            node, ready = pending.pop()
            if ready:
                order[node] = None
            elif node not in seen:
                seen.add(node)
                pending.append((node, True))
                behind = self.ordered(self.producers[name] for name in node.inputs if name in self.producers)
                pending.extend((other, False) for other in reversed(behind))
        return list(order)

    def _is_read(self, node: Node) -> bool:
        return any(self.consumers.get(name) for name in node.outputs)


def in_order(needs: Mapping[Key, Iterable[Key]]) -> list[Key]:
    """The given order wherever that can run. What lies on or behind a cycle is left out."""
    keys = list(needs)
    readers, waiting = defaultdict(list), [0] * len(keys)
    for index, key in enumerate(keys):
        for needed in needs[key]:
            readers[needed].append(index)
            waiting[index] += 1
    ready, order = [index for index, count in enumerate(waiting) if not count], []
    while ready:
        order.append(keys[heapq.heappop(ready)])
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    return order


def unknown_output(name: str, known: Iterable[str], outputs: Sequence[str]) -> UsageError:
    close = difflib.get_close_matches(name, list(known), 3) or outputs[:3]
    return UsageError(f"The model has no tensor or node {name!r} for --outputs. Try {', '.join(close)}.")


def narrowed(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The part of a graph behind the named tensors or nodes; with none named, all of it.

    Inputs keep their order. Given the graph's own outputs, only dead nodes go, and inputs that nothing reads stay.
    """
    if not outputs:
        return graph
    topology = Topology(graph)
    by_name = {node.name: next(filter(None, node.outputs)) for node in graph.nodes if any(node.outputs)}
    by_name |= {name: name for name in (*topology.producers, *graph.outputs)}
    for name in outputs:
        if name not in by_name:
            raise unknown_output(name, by_name, graph.outputs)
    tensors = list(dict.fromkeys(by_name[name] for name in outputs))
    nodes = topology.ancestors(tensors)
    needed = {*topology.needs(nodes), *tensors}
    same_ends = tensors == list(graph.outputs)
    feeds = {each.name: _placeholder(each) for each in graph.inputs if same_ends or each.name in needed}
    return graph.cut(nodes, feeds, tensors, {})


def _placeholder(declared: Input) -> Array:
    shape = [size if isinstance(size, int) else 1 for size in declared.shape or ()]
    return np.broadcast_to(np.zeros((), declared.dtype), shape)
