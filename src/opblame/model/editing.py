"""What a format supplies so that a failing piece can be resized and stripped of names.

Which dimensions are tied is not declared: the shrinker asks the replay which changes leave the graph valid.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named
from opblame.model.values import Tensors

Attributes = Mapping[Node, Mapping[str, Any]]
Places = Mapping[str, tuple[int, ...]]


class Editor:
    """A format's edits. As it stands it changes only the feeds, which is all that a format with no file can do."""

    # Whether `rebuilt` takes constants and attributes.
    edits_weights = False
    # By op, the places of the inputs that hold sizes, and of the others that steer it. -1 is the last.
    size_inputs: Places = MappingProxyType({})
    steering_inputs: Places = MappingProxyType({})

    def parameters(self, graph: Graph) -> Collection[str]:
        """Feeds and constants that steer an op (shapes, axes, paddings, scales). They are never sliced or made up."""
        return {*_read_at(graph, self.steering_inputs), *self.sizes(graph)}

    def sizes(self, graph: Graph) -> Collection[str]:
        """The parameters whose elements may repeat a dimension, such as a Reshape's shape."""
        return _read_at(graph, self.size_inputs)

    def size_attributes(self, node: Node) -> Collection[str]:
        """Attributes (a number, or a list of them) that may repeat a dimension, such as a convolution's group."""
        return ()

    def choices(self, node: Node) -> Mapping[str, Collection[Any]]:
        """Other values of the node's attributes, set or not, that a faulty kernel might be using."""
        return {}

    def rebuilt(self, graph: Graph, feeds: Tensors, constants: Tensors, attributes: Attributes) -> Graph:
        """The same nodes for these feeds, with these constants and attributes replaced and no stale shape stated."""
        return graph.cut(graph.nodes, feeds, graph.outputs, {})

    def with_open_axes(self, graph: Graph, axes: Mapping[str, Collection[int]]) -> Graph:
        """The graph with no size stated for these axes of its inputs, so that one session takes several."""
        return graph

    def flaws(self, graph: Graph) -> Iterator[tuple[Sequence[Node], str]]:
        """Nodes that break the format's own rules, each with a clause that says how."""
        return iter(())

    def anonymous(self, graph: Graph) -> tuple[Graph, Mapping[str, str]] | None:
        """The graph with none of the user's names or metadata, and its inputs' new names. None if that cannot be.

        Nodes and outputs keep their order.
        """
        return None


def _read_at(graph: Graph, places: Places) -> set[str]:
    return {node.inputs[at] for node in graph.nodes for at in places.get(node.op, ()) if at < len(node.inputs)}


def editor_of(graph: Graph) -> Editor:
    declared = format_named(graph.format).editor
    return declared.get()() if declared else Editor()
