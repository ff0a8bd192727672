"""Resizing a piece of a PyTorch model. Its modules then run as the calls that they were seen to make."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from opblame.formats.torch.attributes import with_attributes
from opblame.formats.torch.graph import TorchGraph, node_of
from opblame.model import editing
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors

_SIZES = ("groups", "num_groups", "normalized_shape")
_OPPOSITES = ("ceil_mode", "count_include_pad", "align_corners", "is_causal", "largest", "descending")


class Editor(editing.Editor):
    edits_weights = True

    def size_attributes(self, node: Node) -> Collection[str]:
        return [name for name in _SIZES if name in node.attributes]

    def choices(self, node: Node) -> Mapping[str, Collection[Any]]:
        found: dict[str, Collection[Any]] = {
            name: [not node.attributes[name]] for name in _OPPOSITES if name in node.attributes
        }
        if node.op.lower() == "gelu":
            found["approximate"] = ["none", "tanh"]
        return found

    def rebuilt(self, graph: Graph, feeds: Tensors, constants: Tensors, attributes: editing.Attributes) -> Graph:
        assert isinstance(graph, TorchGraph)
        cut = graph.cut(graph.nodes, feeds, graph.outputs, constants)
        steps = [
            with_attributes(step, {**node.attributes, **attributes.get(node, {})}) for node, step in cut.steps.items()
        ]
        return replace(cut, steps={node_of(step): step for step in steps}, resized=True, forward=None)

    def anonymous(self, graph: Graph) -> tuple[Graph, Mapping[str, str]] | None:
        """A reproducer spells the calls out with names of its own, unless it must import a module."""
        assert isinstance(graph, TorchGraph)
        return None if any("module" in call for call in graph.calls()) else (replace(graph, resized=True), {})
