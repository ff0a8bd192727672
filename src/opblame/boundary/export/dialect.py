"""What the check needs to know of an exported model's format."""

from __future__ import annotations

import re
from collections.abc import Mapping

from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named
from opblame.model.values import Array


class Dialect:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def origins(self, node: Node) -> list[str]:
        """The modules or nodes of the original that the exporter says this node came from."""
        return [plain_name(part) for part in node.name.split(";")]

    @property
    def named_outputs(self) -> Mapping[str, str]:
        """The outputs by the names that an application asks for."""
        return {name: name for name in self.graph.outputs}

    def has_levels(self, tensor: str) -> bool:
        """Whether the tensor's integers stand for real numbers."""
        return False

    def real(self, tensor: str, stored: Array) -> Array:
        return stored

    def stored(self, tensor: str, real: Array) -> Array:
        return real

    @property
    def is_quantized(self) -> bool:
        return any(re.search("quant|qlinear|integer|nbits", node.op.lower()) for node in self.graph.nodes)

    @property
    def has_half_weights(self) -> bool:
        return any(array.dtype.name.endswith("float16") for array in self.graph.constants.values())


def dialect_of(graph: Graph) -> Dialect:
    declared = format_named(graph.format).dialect
    return declared.get()(graph) if declared else Dialect(graph)


def plain_name(name: str) -> str:
    """Without the calls that TensorFlow wraps a saved function in, which converters keep or drop."""
    return re.sub(r"^((Stateful)?PartitionedCall(_\d+)?/)+|:\d+$", "", name)
