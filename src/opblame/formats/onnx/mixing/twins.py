"""What the nodes of a converted model were in its original."""

from __future__ import annotations

import re

import numpy as np

from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.model.values import Array

UNBOUNDED = (-np.inf, np.inf)
_ADDED_TO_A_NODE = re.compile(r"(_quant|_Q[248])$")
_ADDED_TO_A_TENSOR = re.compile(r"_QuantizeLinear_Input$")
_BEFORE_AN_ACTIVATION = {"Add", "BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul"}


def plain_name(tensor: str) -> str:
    return _ADDED_TO_A_TENSOR.sub("", tensor)


class Twins:
    def __init__(self, graph: OnnxGraph, original: OnnxGraph | None) -> None:
        self.original = original
        self._topology = Topology(original) if original else None
        self._named = {node.name: node for node in original.nodes} if original else {}
        self._present = {node.name for node in graph.nodes}

    def maker_of(self, tensor: str) -> Node | None:
        return self._topology.producers.get(plain_name(tensor)) if self._topology else None

    def of(self, node: Node) -> Node | None:
        """By its name, or else by its output's."""
        made = self.maker_of(node.outputs[0])
        if made is not None and made.op != node.op and made.op in ("Relu", "Clip"):
            made = self.maker_of(made.inputs[0])
        found = (self._named.get(node.name), self._named.get(_ADDED_TO_A_NODE.sub("", node.name)), made)
        return next((twin for twin in found if twin is not None and twin.op == node.op), None)

    def constant(self, name: str) -> Array | None:
        """An exporter stores equal weights once, and passes them on through Identity nodes."""
        while (maker := self.maker_of(name)) is not None and maker.op == "Identity":
            name = maker.inputs[0]
        return self.original.constants.get(name) if self.original else None

    def weight(self, node: Node, place: int) -> Array | None:
        """What the same node reads at that place in the original."""
        if (twin := self.of(node)) is None or place >= len(twin.inputs):
            return None
        weight = self.constant(twin.inputs[place])
        return weight if weight is not None and weight.dtype == np.float32 else None

    def is_folded_into(self, node: Node) -> bool:
        """Whether it does the work of the op after it too, such as a batch norm's, so that its weights are others."""
        twin, made = self.of(node), self.maker_of(node.outputs[0])
        if made is not None and made is not twin and made.op in ("Relu", "Clip"):
            made = self.maker_of(made.inputs[0])
        return made is not None and made is not twin

    def lost_activation(self, node: Node, span: tuple[float, float]) -> tuple[float, float]:
        """Quantisers drop a Relu or Clip, and leave its work to the ends of the integer range, which are `span`."""
        if node.op in ("Relu", "Clip"):
            return UNBOUNDED
        after, twin = self.maker_of(node.outputs[0]), self.of(node)
        if self._topology and twin is not None and after in (None, twin):
            readers = self._topology.consumers.get(twin.outputs[0], [])
            after = readers[0] if len(readers) == 1 and readers[0].name not in self._present else twin
        if after is None:
            is_likely = span[0] == 0 and node.op in _BEFORE_AN_ACTIVATION
            return (0.0, 6.0 if abs(span[1] - 6) < 1e-3 else np.inf) if is_likely else UNBOUNDED
        if after.op != "Clip":
            return (0.0, np.inf) if after.op == "Relu" and span[0] == 0 else UNBOUNDED
        ends = dict(zip(("min", "max"), map(self.constant, after.inputs[1:]), strict=False))
        low, high = (after.attributes.get(end, ends.get(end)) for end in ("min", "max"))
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)
