"""What rules need to know of an ONNX model: stated types, default attributes, inner graphs and versions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, ValueInfoProto, defs, helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import attribute_value, called, domain_of, subgraphs
from opblame.formats.onnx.types import as_input
from opblame.knowledge.platforms.subject import Shape, Subject
from opblame.model.graph import Node


class OnnxSubject(Subject):
    graph: OnnxGraph

    def stated(self, tensor: str) -> tuple[np.dtype[Any] | None, Shape | None]:
        if tensor in self.graph.constants or tensor not in self.graph.types:
            return super().stated(tensor)
        known = as_input(ValueInfoProto(type=self.graph.types[tensor]))
        return known.dtype, known.sizes

    def attribute(self, node: Node, name: str) -> Any:
        if name in node.attributes or not defs.has(node.op, self.opset):
            return node.attributes.get(name)
        known = defs.get_schema(node.op, self.opset).attributes.get(name)
        if known is None or known.default_value.type == AttributeProto.UNDEFINED:
            return None
        return attribute_value(known.default_value)

    def inner_ops(self, node: Node) -> Iterator[str]:
        for proto in self.inner_nodes(node):
            yield f"{proto.domain}::{proto.op_type}" if domain_of(proto.domain) else proto.op_type

    def inner_nodes(self, node: Node) -> Iterator[NodeProto]:
        """The node and those of its branches and loops, with each function's body in the place of its call."""
        return self._nodes_in(self.graph.protos[node], ())

    def _nodes_in(self, proto: NodeProto, inside: tuple[tuple[str, ...], ...]) -> Iterator[NodeProto]:
        key = (proto.domain, proto.op_type, proto.overload)
        if (function := called(proto, self.graph.functions)) and key not in inside:
            inner = list(function.node)
        else:
            yield proto
            inner = [each for graph in subgraphs(proto) for each in graph.node]
        for each in inner:
            yield from self._nodes_in(each, (*inside, key))

    @property
    def opset(self) -> int:
        return self.graph.opsets.get("", 13)

    @property
    def calls(self) -> list[Node]:
        """The nodes that call one of the model's own functions."""
        return [node for node, proto in self.graph.protos.items() if called(proto, self.graph.functions)]


def ir_version_of(opset: int) -> int:
    """The IR version that was current when this opset came out."""
    return max(3, min((row[1] for row in helper.VERSION_TABLE if row[2] >= opset), default=helper.VERSION_TABLE[-1][1]))
