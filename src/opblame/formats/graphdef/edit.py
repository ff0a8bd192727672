"""Making a changed copy of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opblame.formats.graphdef import packing
from opblame.formats.graphdef.attributes import set_attribute, strip
from opblame.formats.graphdef.flow import behind, running_order
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.nodes import PLACEHOLDERS
from opblame.formats.graphdef.protos import NodeDef, control_inputs, copied, data_inputs, renamed, split, with_inputs
from opblame.formats.graphdef.tensors import constant
from opblame.model.graph import Node


class GraphEdit:
    """Adds nodes, whose names begin with `scope`, and puts them in the place of others.

    editor = Editor(graph, "spelled_out")
    square = editor.add("Mul", [x, x], T=np.float32)
    editor.replace(node, square)
    editor.finish().save(stem)
    """

    def __init__(self, graph: GraphDefGraph, scope: str) -> None:
        self.graph, self.scope = graph, scope
        self._defs, self._weights = dict(graph.defs), dict(graph.weights)

    def _name(self, op: str) -> str:
        return packing.free_name(f"{self.scope}/{op}", self._defs)

    def constant(self, value: Any, dtype: Any = np.int32) -> str:
        """An array keeps its own type."""
        name = self._name("Const")
        array = value if isinstance(value, np.ndarray) else np.asarray(value, dtype)
        self._defs[name], self._weights[name] = constant(name, array)
        return name

    def add(self, op: str, inputs: Sequence[Any], **attributes: Any) -> str:
        """An input is a tensor's name, an array, or whole numbers. Returns the name of the node and its output."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        return self._put(NodeDef(op=op, input=names), attributes)

    def like(self, node: Node, inputs: Sequence[Any] | None = None, **attributes: Any) -> str:
        """A copy of a node with other inputs or attributes. An attribute that is None is removed."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs or node.inputs]
        return self._put(with_inputs(self.graph.defs[node.key], names), attributes)

    def _put(self, node: NodeDef, attributes: dict[str, Any]) -> str:
        node.name = self._name(node.op)
        for name, value in attributes.items():
            if value is not None:
                set_attribute(node, name, value)
            elif name in node.attr:
                del node.attr[name]
        strip(node)
        self._defs[node.name] = node
        return str(node.name)

    def replace(self, node: Node, tensor: str, dtype: Any = None) -> None:
        """The new node that makes `tensor` takes over this node's name and its readers.

        With a `dtype`, the tensor may be any, and an Identity of it takes over.
        """
        if dtype is not None:
            tensor = self.add("Identity", [tensor], T=dtype)
        new = copied(self._defs[tensor])
        new.name = node.key
        new.input.extend(f"^{name}" for name in control_inputs(self.graph.defs[node.key]))
        self._defs[node.key] = new

    def reroute(self, node: Node, tensor: str, new: str) -> None:
        """Makes a node read `new` in place of `tensor`."""
        old = self._defs[node.key]
        data = [new if name == tensor else name for name in data_inputs(old)]
        self._defs[node.key] = with_inputs(old, [*data, *(f"^{name}" for name in control_inputs(old))])

    def place(self, node: Node, device: str) -> None:
        self._defs[node.key] = copied(self._defs[node.key])
        self._defs[node.key].device = device

    def finish(self) -> GraphDefGraph:
        """Without what nothing reads any more. The inputs stay."""
        graph, stand_ins = self.graph, packing.aliases(self._defs)
        defs = {stand_ins.get(name, name): renamed(node, stand_ins) for name, node in self._defs.items()}
        outputs = [stand_ins.get(name, name) for name in graph.outputs]
        needed = behind(defs, (split(name)[0] for name in outputs))
        needed |= {name for name, node in defs.items() if node.op in PLACEHOLDERS}
        defs = {name: defs[name] for name in running_order({name: defs[name] for name in defs if name in needed})}
        weights = {stand_ins.get(name, name): weight for name, weight in self._weights.items()}
        weights = {name: weight for name, weight in weights.items() if name in defs and defs[name].op == "Const"}
        plain = GraphDefGraph(graph.header, defs, weights, outputs, flags=graph.flags, finals=graph.finals)
        return plain.renamed({alias: name for name, alias in stand_ins.items()}) if stand_ins else plain
