"""Quantised operators, such as QLinearConv, spelled as the float op between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Node

# By op: the places of its operands, each followed by its scale and zero point, then of the result's scale and the bias.
_UNARY, _BINARY = ((0,), 3, None), ((0, 3), 6, None)
_PLACES: dict[str, tuple[tuple[int, ...], int, int | None]] = {
    "QLinearConv": ((0, 3), 6, 8),
    "QGemm": ((0, 3), 7, 6),
    "QLinearWhere": ((1, 4), 7, None),
    **{f"QLinear{op}": _BINARY for op in ("MatMul", "Add", "Mul")},
    **{f"QLinear{op}": _UNARY for op in ("Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")},
}
# They compute nothing, so they take levels as well as they take real numbers.
MOVERS = {"Flatten", "Gather", "MaxPool", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
MOVERS |= {"DepthToSpace", "Expand", "Identity", "SpaceToDepth", "Tile"}


def in_pairs(graph: OnnxGraph) -> OnnxGraph:
    """Nodes keep their names. The graph itself if it has no such operator."""
    if not any(map(_places, graph.nodes)):
        return graph
    spelling, model = _Spelling(graph), copied(graph.skeleton)
    protos = [proto for proto in model.graph.node if proto.op_type == "Constant"]
    protos += [proto for node in graph.nodes for proto in spelling.of(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(protos)
    return OnnxGraph(model, spelling.weights)


def _places(node: Node) -> tuple[tuple[int, ...], int, int | None] | None:
    if node.op == "QLinearConcat":
        return tuple(range(2, len(node.inputs), 3)), 0, None
    return None if node.attributes.get("channels_last") else _PLACES.get(node.op)


class _Spelling:
    def __init__(self, graph: OnnxGraph) -> None:
        self._graph, self.weights = graph, dict(graph.weights)
        self._taken = {name for node in graph.nodes for name in (*node.inputs, *node.outputs)}
        # The scale and zero point of each tensor of levels.
        self._grids: dict[str, tuple[str, ...]] = {}

    def of(self, node: Node) -> Iterator[NodeProto]:
        proto = copied(self._graph.protos[node])
        if node.op == "QuantizeLinear":
            self._grids[node.outputs[0]] = node.inputs[1:]
        if (places := _places(node)) is not None:
            yield from self._operator(node, proto, *places)
        elif node.op in MOVERS and (grid := self._grids.get(node.inputs[0])):
            yield (real := self._dequantized(node, 0, (node.inputs[0], *grid)))
            proto.input[0] = real.output[0]
            yield from self._quantized(proto, grid)
        else:
            yield proto

    def _operator(
        self, node: Node, proto: NodeProto, operands: tuple[int, ...], result: int, bias: int | None
    ) -> Iterator[NodeProto]:
        op = node.op.removeprefix("QLinear").removeprefix("Q")
        is_transposed = op == "Conv" or node.attributes.get("transB")
        reals = [self._dequantized(node, at, node.inputs[at : at + 3], 0 if is_transposed else 1) for at in operands]
        if bias is not None and any(node.inputs[bias : bias + 1]):
            first, second = (self._graph.constants[node.inputs[at + 1]] for at in operands)
            scale = f"{node.name}_bias_scale"
            self.weights[scale] = Weight.from_array(scale, np.squeeze(first * second * node.attributes.get("alpha", 1)))
            reals.append(self._dequantized(node, bias, (node.inputs[bias], scale), 0))
        yield from reals
        attributes = [each for each in proto.attribute if each.name not in ("channels_last", "opset")]
        inputs = [*(node.inputs[:1] if op == "Where" else ()), *(each.output[0] for each in reals)]
        plain = NodeProto(op_type=op, name=proto.name, input=inputs, output=proto.output, attribute=attributes)
        yield from self._quantized(plain, grid) if any(grid := node.inputs[result : result + 2]) else [plain]

    def _dequantized(self, node: Node, place: int, inputs: tuple[str, ...], axis: int = 0) -> NodeProto:
        name, scale = f"{node.key}_{place}_real", self._graph.constants.get(inputs[1])
        made = helper.make_node("DequantizeLinear", inputs, [name], f"{name}_DequantizeLinear")
        if inputs[1] not in self._graph.constants:
            scale = self.weights[inputs[1]].array if inputs[1] in self.weights else None
        if scale is not None and scale.size > 1:
            made.attribute.append(helper.make_attribute("axis", axis))
        return made

    def _quantized(self, proto: NodeProto, grid: tuple[str, ...]) -> Iterator[NodeProto]:
        """The real result gets back the name that it had before it was quantised, if that is free."""
        after = []
        for place, name in enumerate(proto.output[:1] if proto.op_type == "MaxPool" else proto.output):
            real = name.removesuffix("_quantized")
            proto.output[place] = real = f"{real}_QuantizeLinear_Input" if real in self._taken else real
            self._grids[name] = grid
            after.append(helper.make_node("QuantizeLinear", [real, *grid], [name], f"{name}_QuantizeLinear"))
        yield from (proto, *after)
