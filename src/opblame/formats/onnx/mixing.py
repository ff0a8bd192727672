"""Lifting nodes of a float16, bfloat16 or QDQ model to float32."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import cast

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import subgraphs
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Node
from opblame.model.mixing import Types
from opblame.model.topology import Topology, narrowed
from opblame.model.values import Array, is_float

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_PAIR = ("QuantizeLinear", "DequantizeLinear")


class Mixer:
    def __init__(self, graph: OnnxGraph, types: Types, original: OnnxGraph | None) -> None:
        self.graph, self.original = graph, original
        self.topology = Topology(graph)
        self._dtypes = {each.name: each.dtype for each in graph.inputs} | {
            name: pair[0] for name, pair in types.items()
        }
        self._made: dict[str, Weight] = {}
        self._twins = {node.name: node for node in original.nodes} if original else {}
        plain = (node for node in graph.nodes if node.op not in _PAIR and not any(subgraphs(graph.protos[node])))
        self.reduced = [
            node for node in plain if any(self.half_type(name) or self.quantizers(name) for name in node.outputs)
        ]
        self.restorable = dict(filter(None, map(self._restoration, graph.nodes)))
        self.reduced += self.restorable

    def _restoration(self, node: Node) -> tuple[Node, Node] | None:
        """For a dynamically quantised product, the original's node that makes the same tensor from the same ones."""
        if self.original is None or not node.op.endswith("Integer"):
            return None
        twins, last = {twin.outputs[0]: twin for twin in self.original.nodes}, node
        while last.outputs[0] not in twins and len(readers := self.topology.consumers.get(last.outputs[0], ())) == 1:
            last = next(iter(readers))
        twin = twins.get(last.outputs[0])
        if twin is None or not all(
            name in self._dtypes or name in self.original.constants for name in twin.inputs if name
        ):
            return None
        return node, twin

    def half_type(self, name: str) -> int | None:
        dtype = self.graph.constants[name].dtype if name in self.graph.constants else self._dtypes.get(name)
        is_half = dtype is not None and is_float(dtype) and dtype.itemsize == 2
        return helper.np_dtype_to_tensor_dtype(dtype) if dtype is not None and is_half else None

    def quantizers(self, name: str) -> list[Node]:
        """The QuantizeLinear nodes that read this tensor only for it to be dequantised again."""
        readers = self.topology.consumers
        return [
            node
            for node in readers.get(name, ())
            if node.op == _PAIR[0]
            and node.outputs[0] not in self.graph.outputs
            and all(reader.op == _PAIR[1] for reader in readers.get(node.outputs[0], ()))
        ]

    def step(self, node: Node) -> float | None:
        scales = (self.graph.constants.get(each.inputs[1]) for each in self.quantizers(node.outputs[0]))
        return next((float(scale.item()) for scale in scales if scale is not None and scale.size == 1), None)

    def in_float32(self, nodes: Collection[Node]) -> Collection[Node]:
        """A runtime has no integer kernel for a node that is fed floats."""
        readers = self.topology.consumers
        quantized = (each.outputs[0] for node in nodes for name in node.outputs for each in self.quantizers(name))
        restored = (each.outputs[0] for name in quantized for each in readers.get(name, ()))
        return {*nodes, *(reader for name in restored for reader in readers.get(name, ()))}

    def true_weight(self, node: Node, place: int) -> Array | None:
        """What the same node reads at that place in the original."""
        twin = self._twins.get(node.name)
        if self.original is None or twin is None or twin.op != node.op or place >= len(twin.inputs):
            return None
        weight = self.original.constants.get(twin.inputs[place])
        return weight if weight is not None and weight.dtype == np.float32 else None

    def lost_activation(self, node: Node) -> tuple[float, float] | None:
        """Quantisers drop a Relu or Clip, and leave its work to the ends of the integer range."""
        twin = self._twins.get(node.name)
        if self.original is None or twin is None:
            return None
        present = {each.name for each in self.graph.nodes}
        after = [each for each in self.original.nodes if twin.outputs[0] in each.inputs]
        if len(after) != 1 or after[0].name in present or after[0].op not in ("Relu", "Clip"):
            return None
        if after[0].op == "Relu":
            return 0.0, np.inf
        bounds = dict(zip(("min", "max"), map(self.original.constants.get, after[0].inputs[1:]), strict=False))
        low, high = (after[0].attributes.get(end, bounds.get(end)) for end in ("min", "max"))
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)

    def weight(self, name: str, array: Array) -> Weight:
        """The same one in every trial, so that it is sent once."""
        if name not in self._made:
            self._made[name] = Weight.from_array(name, array)
        return self._made[name]

    def lifted(self, nodes: Collection[Node]) -> OnnxGraph:
        return _Lifting(self, set(nodes)).finish()


class _Lifting:
    def __init__(self, mixer: Mixer, chosen: set[Node]) -> None:
        self._mixer, self._graph, self._chosen = mixer, mixer.graph, chosen
        self._weights = dict(self._graph.weights)
        self._restored = {
            mixer.restorable[node].outputs[0]: mixer.restorable[node] for node in chosen if node in mixer.restorable
        }
        self._wide: dict[str, str] = {}
        self._unquantized: dict[str, tuple[str, tuple[float, float] | None]] = {}

    def finish(self) -> OnnxGraph:
        model = copied(self._graph.skeleton)
        protos = [proto for proto in model.graph.node if proto.op_type == "Constant"]
        protos += [proto for node in self._graph.nodes for proto in self._rewritten(node)]
        model.graph.ClearField("node")
        model.graph.node.extend(protos)
        whole = OnnxGraph(model, self._weights)
        return cast(OnnxGraph, narrowed(whole, whole.outputs))

    def _rewritten(self, node: Node) -> Iterator[NodeProto]:
        proto = copied(self._graph.protos[node])
        if node.op == _PAIR[1] and node.inputs[0] in self._unquantized:
            yield from self._bypass(node, *self._unquantized[node.inputs[0]])
            return
        if (twin := self._restored.get(node.outputs[0])) is not None and (original := self._mixer.original) is not None:
            proto.CopyFrom(original.protos[twin])
            for place, name in enumerate(twin.inputs):
                if name in original.constants:
                    proto.input[place] = self._store(f"{name}_float32", original.constants[name])
        if node not in self._chosen:
            yield proto
            return
        for place, name in enumerate(node.inputs):
            yield from self._widen_input(node, proto, place, name)
        for attribute in proto.attribute:
            if attribute.name in ("to", "dtype") and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
            if attribute.t.data_type in _HALVES:
                attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(np.float32)))
        casts = []
        for place, name in enumerate(node.outputs):
            for quantizer in self._mixer.quantizers(name):
                self._unquantized[quantizer.outputs[0]] = (name, self._mixer.lost_activation(node))
            if half := self._mixer.half_type(name):
                proto.output[place] = self._wide[name] = f"{name}_float32"
                casts.append(helper.make_node("Cast", [self._wide[name]], [name], f"{name}_narrowed", to=half))
        yield from (proto, *casts)

    def _widen_input(self, node: Node, proto: NodeProto, place: int, name: str) -> Iterator[NodeProto]:
        mixer, producer = self._mixer, self._mixer.topology.producers.get(name)
        stored = name in self._graph.constants or producer in mixer.topology.constant_nodes
        if stored and (weight := mixer.true_weight(node, place)) is not None:
            proto.input[place] = self._store(f"{node.name}_{place}_float32", weight)
        elif name and mixer.half_type(name):
            if name not in self._wide and name in self._graph.constants:
                self._wide[name] = self._store(f"{name}_float32", self._graph.constants[name].astype(np.float32))
            elif name not in self._wide:
                self._wide[name] = f"{name}_float32"
                yield helper.make_node("Cast", [name], [self._wide[name]], f"{name}_widened", to=TensorProto.FLOAT)
            proto.input[place] = self._wide[name]

    def _bypass(self, node: Node, source: str, bounds: tuple[float, float] | None) -> Iterator[NodeProto]:
        for op, bound in zip(("Max", "Min"), bounds or (), strict=False):
            if np.isfinite(bound):
                result = f"{node.name}_{op}"
                yield helper.make_node(
                    op, [source, self._store(f"{result}_bound", np.array(bound, np.float32))], [result], result
                )
                source = result
        yield helper.make_node("Identity", [source], node.outputs, f"{node.name}_unquantized")

    def _store(self, name: str, array: Array) -> str:
        self._weights[name] = self._mixer.weight(name, array)
        return name
