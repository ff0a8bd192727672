"""A TFLite model's first subgraph behind the graph protocol."""

from __future__ import annotations

import zipfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opblame.formats.tflite.constants import Constants
from opblame.formats.tflite.contents import PACKED_BITS
from opblame.formats.tflite.meaning import meaning
from opblame.formats.tflite.parts import Document, Operator, Subgraph, Tensor
from opblame.formats.tflite.variables import as_written
from opblame.formats.tflite.writing import file_parts
from opblame.model.graph import Input, Node
from opblame.model.package import Package, write_parts
from opblame.model.values import Calculator, Tensors, Value

_RANDOM = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM", "STABLEHLO_RNG_BIT_GENERATOR"}
_NOT_ARRAYS = {"RESOURCE", "VARIANT", "BFLOAT16", *PACKED_BITS}
# The one piece of metadata that changes which kernels run. The rest describes the whole model, and not a cut.
_STEERING_METADATA = b"reduced_precision_support"


class TfliteGraph:
    format = "tflite"

    def __init__(self, document: Document) -> None:
        self.document = document
        self.main = main = document.subgraphs[0]
        self.tensors = main.tensors
        self.constants = Constants(main)
        unpackers = set(self.constants.unpackers.values())
        self.operators = {_node(each, main): each for each in main.operators if each not in unpackers}
        self.nodes: Sequence[Node] = list(self.operators)
        self.inputs: Sequence[Input] = [_input(main.tensors[name]) for name in dict.fromkeys(main.inputs)]
        self.outputs: Sequence[str] = list(dict.fromkeys(main.outputs))

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        operator = replace(self.operators[node], options=node.attributes)
        return meaning(self.document, self.main, operator, inputs, calculator)

    def can_expose(self, tensor: str) -> bool:
        return self.tensors[tensor].type not in _NOT_ARRAYS

    def cut(self, nodes: Collection[Node], feeds: Tensors, outputs: Sequence[str], constants: Tensors) -> TfliteGraph:
        chosen = set(nodes)
        operators = [operator for node, operator in self.operators.items() if node in chosen]
        made = {name for operator in operators for name in operator.outputs}
        read = dict.fromkeys((*(name for operator in operators for name in operator.inputs), *outputs))
        fed = [name for name in read if name in feeds and name not in made and name not in constants]
        kept = (name for name in read if name not in feeds and name not in constants)
        needed = {*operators, *(unpacker for name in kept for unpacker in self.constants.behind(name))}
        operators = [operator for operator in self.main.operators if operator in needed]
        main = Subgraph(self.tensors, operators, fed, list(outputs), self.main.name)
        tensors = {name: self.tensors[name] for name in main.used()}
        for name in fed:
            stays_variable = tensors[name].is_variable and name in self.main.inputs
            unbound = replace(tensors[name], data=None, sparsity=None, is_variable=stays_variable)
            tensors[name] = unbound.resized(feeds[name].shape)
        for name in read.keys() & constants.keys() - made:
            tensors[name] = tensors[name].filled(np.asarray(constants[name]))
        metadata = [entry for entry in self.document.metadata if entry[0] == _STEERING_METADATA]
        subgraphs = [replace(main, tensors=tensors), *self._called_by(operators)]
        return TfliteGraph(Document(subgraphs, metadata=metadata, version=self.document.version))

    def _called_by(self, operators: Sequence[Operator]) -> list[Subgraph]:
        """The later subgraphs. Those that are not called are emptied, which keeps the others' indices."""
        subgraphs, called = self.document.subgraphs, {0}
        pending = [index for operator in operators for index in operator.subgraphs]
        while pending:
            if (index := pending.pop()) not in called and index < len(subgraphs):
                called.add(index)
                pending += [inner for operator in subgraphs[index].operators for inner in operator.subgraphs]
        return [subgraphs[i] if i in called else Subgraph({}, [], [], [], "") for i in range(1, max(called) + 1)]

    def blank(self) -> tuple[TfliteGraph, Tensors]:
        tensors = {name: Tensor(name, "FLOAT32", (1, 2, 2, 1)) for name in ("x", "y")}
        main = Subgraph(tensors, [Operator("y", "RELU", ("x",), ("y",))], ["x"], ["y"])
        return TfliteGraph(Document([main], version=self.document.version)), {"x": np.ones((1, 2, 2, 1), np.float32)}

    def package(self) -> Package:
        """Tensors go by index, since a file's names need not be unique. `unpacked` are weights, made by no node."""
        document = as_written(self.document)
        main = document.subgraphs[0]
        indices = {name: index for index, name in enumerate(main.used())}
        tensors = [tensor for subgraph in self.document.subgraphs for tensor in subgraph.tensors.values()]
        unpackers = set(self.constants.unpackers.values())
        arguments = {
            "inputs": [[name, indices[name], list(self.tensors[name].shape)] for name in self.main.inputs],
            "outputs": [indices[name] for name in dict.fromkeys(main.outputs)],
            "unpacked": [indices[each.key] for each in self.main.operators if each in unpackers],
            "stateful": any(tensor.is_variable or tensor.type == "RESOURCE" for tensor in tensors),
        }
        files = {"model.tflite": file_parts(document)}
        return Package(self.format, files, "model.tflite", self.outputs, arguments=arguments)

    def save(self, stem: Path) -> Path:
        path = stem.with_name(stem.name + ".tflite")
        write_parts(path, file_parts(as_written(self.document)))
        if self.document.attachments:
            with zipfile.ZipFile(path, "a") as archive:
                for name, data in self.document.attachments.items():
                    archive.writestr(name, data)
        return path


def _node(operator: Operator, subgraph: Subgraph) -> Node:
    first = subgraph.tensors.get(operator.key)
    return Node(
        operator.key,
        (first and first.label) or operator.key,
        operator.custom_code or operator.op,
        operator.inputs,
        operator.outputs,
        operator.options,
        random=operator.op in _RANDOM,
        reads_only_shapes=operator.op in ("SHAPE", "RANK"),
    )


def stated(graph: TfliteGraph, feeds: Tensors, guarded: bool) -> tuple[TfliteGraph, list[Input]]:
    return graph, [_input(graph.tensors[name]) for name in graph.outputs]


def _input(tensor: Tensor) -> Input:
    return Input(tensor.name, tensor.dtype, tuple(None if n < 0 else n for n in tensor.signature or tensor.shape))
