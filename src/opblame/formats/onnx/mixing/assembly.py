"""New nodes and weights put together as a model."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

import numpy as np
from onnx import NodeProto, TensorProto, helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import captured
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.weights import Weight
from opblame.model.values import Array

# Large weights by what they were made from. The same one serves in every trial, so that it is made and sent once.
Shelf = dict[Hashable, Weight]


class Assembly:
    def __init__(self, graph: OnnxGraph, shelf: Shelf) -> None:
        self._graph, self._shelf, self._weights = graph, shelf, dict(graph.weights)
        self.protos: list[NodeProto] = [proto for proto in graph.skeleton.graph.node if proto.op_type == "Constant"]

    def add(self, op: str, inputs: Iterable[str], output: str, **attributes: object) -> str:
        self.protos.append(helper.make_node(op, list(inputs), [output], f"{output}_{op}", **attributes))  # type: ignore[arg-type]
        return output

    def small(self, name: str, array: Array | float, dtype: np.typing.DTypeLike = np.float32) -> str:
        self._weights[name] = Weight.from_array(name, np.asarray(array).astype(dtype))
        return name

    def large(self, name: str, make: Callable[[], Array], version: Hashable = None) -> str:
        if (name, version) not in self._shelf:
            self._shelf[name, version] = _uncopied(name, make())
        self._weights[name] = self._shelf[name, version]
        return name

    def finish(self) -> OnnxGraph:
        """Without what no output needs any longer. The inputs stay as they are."""
        needed, live = set(self._graph.outputs), []
        for proto in reversed(self.protos):
            if not needed.isdisjoint(proto.output):
                live.append(proto)
                needed.update(proto.input, captured(proto))
        model = copied(self._graph.skeleton)
        graph, made = model.graph, {name for proto in live for name in proto.output}
        inputs = [each for each in graph.input if each.name in needed or each.name not in self._weights]
        stated = [each for each in graph.value_info if each.name in made]
        for part, kept in (("node", live[::-1]), ("input", inputs), ("value_info", stated)):
            graph.ClearField(part)
            getattr(graph, part).extend(kept)
        model.ir_version = max(model.ir_version, 4)  # before that, every weight had to be an input too
        for domain in {proto.domain for proto in live} - {each.domain for each in model.opset_import} - {""}:
            model.opset_import.append(helper.make_opsetid(domain, 1))
        return OnnxGraph(model, {name: weight for name, weight in self._weights.items() if name in needed})


def _uncopied(name: str, array: Array) -> Weight:
    if array.dtype != np.float32 or not array.size:
        return Weight.from_array(name, array)
    header = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=array.shape)
    return Weight(header, array.ravel().view(np.uint8).data)
