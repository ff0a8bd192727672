"""An ONNX model behind the graph protocol."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from opblame.formats.onnx import packing, types
from opblame.formats.onnx.meaning import Interpreter, versions
from opblame.formats.onnx.nodes import (
    attribute_value,
    called,
    constant_value,
    densify,
    describe,
    functions_of,
    in_running_order,
    subgraphs,
)
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Input, Node
from opblame.model.package import Package, write_parts
from opblame.model.stored import Arrays
from opblame.model.values import Calculator, Tensors, Value

_NOT_TENSORS = {"Optional", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceMap"}
_NOT_TENSORS |= {"SplitToSequence", "ZipMap"}


class OnnxGraph:
    """An ONNX model. `skeleton` is all but its initializers, which are in `weights`. Neither is ever changed."""

    format = "onnx"

    def __init__(
        self,
        skeleton: ModelProto,
        weights: Mapping[str, Weight],
        protos: Mapping[Node, NodeProto] | None = None,
        known_types: Mapping[str, TypeProto] | None = None,
    ) -> None:
        self.skeleton, self.weights = skeleton, weights
        graph = skeleton.graph
        self.functions = functions_of(skeleton)
        self.opsets = versions(skeleton.opset_import)
        self._constant_nodes = {node.output[0]: node for node in graph.node if _is_constant(node)}
        self.stored = {name: _weight_of(node) for name, node in self._constant_nodes.items()} | dict(weights)
        self._known_types = known_types
        self.constants: Tensors = Arrays(self.stored)
        self.inputs: Sequence[Input] = [types.as_input(each) for each in graph.input if each.name not in weights]
        self.outputs: Sequence[str] = [each.name for each in graph.output]
        if protos is None:
            protos = describe([node for node in graph.node if not _is_constant(node)], self.constants, self.functions)
        self.protos = protos
        self.nodes: Sequence[Node] = in_running_order(
            list(protos), {*self.stored, *(each.name for each in graph.input)}
        )

    @staticmethod
    def from_proto(model: ModelProto, folder: Path | None = None, raw: Sequence[memoryview | None] = ()) -> OnnxGraph:
        """`folder` is where external data lies. `raw` has each initializer's bytes, if they were read apart."""
        skeleton = header_of(model)
        for part in ("node", "input", "output", "value_info"):
            getattr(skeleton.graph, part).extend(getattr(model.graph, part))
        return OnnxGraph(skeleton, weights_in(model.graph, folder, raw))

    def to_proto(self) -> ModelProto:
        model = packing.copied(self.skeleton)
        model.graph.initializer.extend(weight.whole() for weight in self.weights.values())
        return model

    @cached_property
    def types(self) -> Mapping[str, TypeProto]:
        """As far as they can be inferred."""
        return types.infer(self.skeleton, self.weights.values()) if self._known_types is None else self._known_types

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        scope = dict(zip(node.inputs, inputs, strict=True))
        return Interpreter(calculator, self.opsets, self.functions).node(self.protos[node], node.attributes, scope)

    def can_expose(self, tensor: str) -> bool:
        return tensor not in self._not_tensors

    @cached_property
    def _not_tensors(self) -> set[str]:
        names = {name for name, known in self.types.items() if known.WhichOneof("value") not in (None, "tensor_type")}
        names.update(name for node in self.nodes if node.op in _NOT_TENSORS for name in node.outputs)
        return names.difference(self.outputs, (each.name for each in self.inputs))

    def cut(self, nodes: Collection[Node], feeds: Tensors, outputs: Sequence[str], constants: Tensors) -> OnnxGraph:
        chosen = set(nodes)
        protos = {node: self.protos[node] for node in self.nodes if node in chosen}
        made = {name for node in protos for name in node.outputs}
        read = dict.fromkeys(
            name for name in (*(name for node in protos for name in node.inputs), *outputs) if name not in made
        )
        kept = [name for name in read if name not in constants and name not in feeds]
        weights = {name: self.weights[name] for name in kept if name in self.weights}
        weights |= {name: Weight.from_array(name, constants[name]) for name in read if name in constants}
        declared = {each.name: each for each in self.skeleton.graph.input}
        reshaped = self._is_reshaped(feeds, constants, declared)

        model = header_of(self.skeleton)
        graph = model.graph
        graph.node.extend(self._constant_nodes[name] for name in kept if name in self._constant_nodes)
        graph.node.extend(protos.values())
        symbols = {size for each in self.inputs for size in each.shape or () if isinstance(size, str) and not reshaped}
        for name in (name for name in feeds if name in read or (name in declared and name not in self.weights)):
            as_declared = name in declared and not reshaped
            graph.input.append(
                declared[name] if as_declared else types.fed_type(name, feeds[name], self.types.get(name), symbols)
            )
        # A weight that is also an input can be overridden, so runtimes do not fold it. Old files list them all.
        listed = (weight.header for name, weight in weights.items() if name in declared or model.ir_version < 4)
        graph.input.extend(helper.make_tensor_value_info(each.name, each.data_type, list(each.dims)) for each in listed)
        stated = {} if reshaped else {each.name: each for each in self.skeleton.graph.output}
        graph.output.extend(stated.get(name) or types.exposed_type(name, self.types.get(name)) for name in outputs)
        if not reshaped:
            inner = made.difference(outputs)
            graph.value_info.extend(each for each in self.skeleton.graph.value_info if each.name in inner)
        if not any(called(node, self.functions) or any(subgraphs(node)) for node in protos.values()):
            del model.functions[:]
        return OnnxGraph(model, weights, protos, None if reshaped else self.types)

    def _is_reshaped(self, feeds: Tensors, constants: Tensors, declared: Mapping[str, ValueInfoProto]) -> bool:
        """Whether the model's stated shapes no longer hold, as when a reproducer is shrunk."""
        return any(name in self.stored for name in constants) or not all(
            types.fits(declared[name], array) for name, array in feeds.items() if name in declared
        )

    def blank(self) -> tuple[OnnxGraph, Tensors]:
        model = header_of(self.skeleton)
        del model.functions[:]
        if "" not in self.opsets:
            model.opset_import.append(helper.make_opsetid("", 13))
        model.graph.node.append(helper.make_node("Relu", ["x"], ["y"], name="control"))
        model.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, 2, 2]))
        model.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1, 2, 2]))
        return OnnxGraph(model, {}), {"x": np.ones((1, 1, 2, 2), np.float32)}

    def package(self) -> Package:
        model, inputs, outputs = packing.with_numpy_boundary(self.skeleton, self.weights)
        files = packing.files(model, list(self.weights.values()), "model.onnx")
        outline = packing.outline(model.graph, (self.protos[node] for node in self.nodes))
        return Package(self.format, files, "model.onnx", outputs, inputs, outline)

    def save(self, stem: Path) -> Path:
        path = stem.with_name(stem.name + ".onnx")
        for name, parts in packing.files(self.skeleton, list(self.weights.values()), path.name).items():
            write_parts(path.with_name(name), parts)
        return path


def weights_in(
    graph: GraphProto, folder: Path | None = None, raw: Sequence[memoryview | None] = ()
) -> dict[str, Weight]:
    weights = {each.name: Weight.of(each, folder, own) for each, own in zip_longest(graph.initializer, raw)}
    for sparse in graph.sparse_initializer:
        weights[sparse.values.name] = Weight.from_array(sparse.values.name, densify(sparse))
    return weights


def _is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain and len(node.attribute) == 1


def _weight_of(node: NodeProto) -> Weight:
    (attribute,) = node.attribute
    return Weight.from_array(node.output[0], constant_value({attribute.name: attribute_value(attribute)}))


def header_of(model: ModelProto) -> ModelProto:
    """Everything that a runtime reads outside the graph. The IR version and opsets decide which kernels it picks."""
    header = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    for name in ("producer_name", "producer_version", "domain", "model_version"):
        if model.HasField(name):
            setattr(header, name, getattr(model, name))
    header.metadata_props.extend(model.metadata_props)
    header.graph.name = model.graph.name or "graph"
    return header
