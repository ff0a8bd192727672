"""Keeping float16 values in range by a power of two, which is taken out again where they are small enough."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.mixing.assembly import Assembly
from opblame.formats.onnx.mixing.operators import MOVERS
from opblame.formats.onnx.packing import copied
from opblame.model.graph import Node

# Values are brought under this, which leaves room for inputs that are four times as large.
_ROOM = 2.0**14
_MOST_SHIFT = 14
# f(k x) = k f(x) in the first operand, and in all of them together.
_IN_THE_FIRST = {*MOVERS, "AveragePool", "GlobalAveragePool", "LeakyRelu", "Neg", "Abs", "Relu"}
_IN_THE_FIRST |= {"ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "ReduceL1", "ReduceL2"}
_IN_ALL = {"Add", "Sub", "Sum", "Max", "Min", "Concat"}
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Mul"}


class _Forbidden(Exception):
    pass


def rescaled(graph: OnnxGraph, peaks: Mapping[str, float]) -> tuple[OnnxGraph, Sequence[Node]] | None:
    if not peaks or not set(peaks).isdisjoint(graph.outputs):
        return None
    scaling = _Scaling(graph, peaks)
    try:
        for node in graph.nodes:
            scaling.take(node)
    except _Forbidden:
        return None
    return scaling.out.finish(), scaling.touched


class _Scaling:
    def __init__(self, graph: OnnxGraph, peaks: Mapping[str, float]) -> None:
        self._graph, self._peaks, self.out = graph, peaks, Assembly(graph, {})
        # A tensor holds its true value divided by 2 to this power.
        self._shifts: dict[str, float] = {}
        self.touched: list[Node] = []

    def take(self, node: Node) -> None:
        proto = copied(self._graph.protos[node])
        held = [self._shifts.get(name, 0.0) for name in node.inputs]
        peak = max(self._peaks.get(name, 0.0) for name in node.outputs)
        if node.reads_only_shapes or not (peak or any(held)):
            self.out.protos.append(proto)
            return
        self.touched.append(node)
        wanted, shift = self._operands(node, held, math.ceil(math.log2(peak / _ROOM)) if peak else -math.inf)
        for place, (name, now, then) in enumerate(zip(node.inputs, held, wanted, strict=False)):
            if name and then != now:
                proto.input[place] = self._times(name, now - then, f"{node.key}_{place}_scaled")
        if node.op == "LayerNormalization":
            epsilon = node.attributes.get("epsilon", 1e-5) / 4 ** held[0]
            attributes = {**node.attributes, "epsilon": epsilon}
            self.out.add(node.op, proto.input, node.outputs[0], **attributes)
            self.out.protos[-1].name = proto.name
            return
        self.out.protos.append(proto)
        for place, name in enumerate(node.outputs):
            if name in self._peaks:
                self._shifts[name] = shift
            elif shift:
                proto.output[place] = f"{name}_scaled"
                self._times(proto.output[place], shift, name)

    def _operands(self, node: Node, held: list[float], least: float) -> tuple[list[float], float]:
        """The shift that each operand needs for the result to have at least this one, and the result's."""
        if node.op in _IN_THE_FIRST:
            return [shift := max(held[0], least)], shift
        if node.op in _IN_ALL:
            return [shift := max(*held, least)] * len(held), shift
        if node.op in _PRODUCTS:
            shift = max(held[0] + held[1], least, *held[2:])
            return [shift - held[1], held[1], shift], shift
        if node.op == "Div":
            return [(shift := max(held[0] - held[1], least)) + held[1], held[1]], shift
        if node.op == "LayerNormalization" and len(node.outputs) == 1 and least < 0 and not any(held[1:]):
            return [], 0.0
        power = self._graph.constants.get(node.inputs[1]) if node.op == "Pow" else None
        if node.op == "Sqrt":
            return [even := 2.0 * math.ceil(max(held[0] / 2, least))], even / 2
        if power is not None and power.size == 1 and float(power.item()) in (2, 3):
            first = float(math.ceil(max(held[0], least / float(power.item()))))
            return [first], first * float(power.item())
        raise _Forbidden

    def _times(self, name: str, exponent: float, result: str) -> str:
        if abs(exponent) > _MOST_SHIFT:
            raise _Forbidden
        return self.out.add("Mul", [name, self.out.small(f"{result}_factor", 2.0**exponent, np.float16)], result)
