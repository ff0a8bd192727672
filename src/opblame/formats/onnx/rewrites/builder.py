"""New nodes in the model's own opset, checked against their schemas, and the graph that they end up in."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    NodeProto,
    TypeProto,
    ValueInfoProto,
    checker,
    defs,
    helper,
    numpy_helper,
    shape_inference,
)

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import captured, describe, subgraphs
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.rewrites.facts import Facts
from opblame.formats.onnx.rewrites.tensor import Emitter, Tensor
from opblame.formats.onnx.types import as_input
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Node
from opblame.model.values import Array
from opblame.remedies.rule import Declined

_MOST_NODES = 3000
_LARGEST_SIZING_INPUT = 64
_ATTRIBUTE_OF_INPUT = {"constant_value": "value", "K": "k"}


def schema_of(op: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op, opset) if defs.has(op, opset) else None


def input_names(schema: defs.OpSchema) -> list[str]:
    """Each by the name that it has in the opsets where it is an attribute."""
    return [_ATTRIBUTE_OF_INPUT.get(each.name, each.name) for each in schema.inputs]


class Builder(Emitter):
    """A maker of new nodes.

    `builder.Pad(x, pads=[...])` makes `pads` an attribute or a constant input, as the opset has it. Plain numbers and
    arrays become constants of the type that the schema asks for. What the opset cannot say raises Declined. The graph
    itself is never changed.
    """

    def __init__(self, facts: Facts, label: str, opset: int | None = None) -> None:
        self.facts, self.graph, self._label = facts, facts.graph, label
        self.opset = opset or self.graph.opsets.get("", 13)
        self._stem = label
        self._taken = {*facts.topology.producers, *self.graph.constants, *(each.name for each in self.graph.inputs)}
        self._taken.update(node.name for node in self.graph.nodes)
        self._numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
        self._pending: list[NodeProto] = []
        self._replacements: dict[Node, list[NodeProto]] = {}
        self._weights: dict[str, Weight] = {}
        self._types: dict[str, TypeProto] = {}

    def tensor(self, name: str) -> Tensor:
        return Tensor(self, name, self.facts.dtype(name), self.facts.shape(name))

    def value_of(self, name: str) -> Array | None:
        return self._weights[name].array if name in self._weights else self.facts.value(name)

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value) if dtype is None else np.asarray(value).astype(dtype)
        name = self._fresh("constant")
        self._weights[name] = Weight.from_array(name, array)
        return Tensor(self, name, array.dtype, array.shape)

    def emit(
        self, op: str, inputs: Sequence[Any], parameters: Mapping[str, Any], outputs: int = 1, domain: str = ""
    ) -> list[Tensor]:
        if len(self._pending) > _MOST_NODES:
            raise Declined(f"it would take more than {_MOST_NODES:,} nodes")
        schema = None if domain else schema_of(op, self.opset)
        if schema is None and not domain:
            raise Declined(f"opset {self.opset} has no {op}")
        operands = list(inputs)
        attributes = {name: value for name, value in parameters.items() if value is not None}
        for place, name in enumerate(input_names(schema) if schema else ()):
            if name in attributes and schema and name not in schema.attributes:
                operands += [None] * (place + 1 - len(operands))
                operands[place] = attributes.pop(name)
        while operands and operands[-1] is None:
            operands.pop()
        tensors = [self._operand(schema, operands, place) for place in range(len(operands))]
        name = self._fresh(op)
        made = [f"{name}_output_{place}" for place in range(outputs)]
        node = helper.make_node(op, [each.name if each else "" for each in tensors], made, name, domain=domain or None)
        node.attribute.extend(_attribute(schema, key, value) for key, value in attributes.items())
        types = self._infer(schema, node, [each for each in tensors if each]) if schema else {}
        self._pending.append(node)
        self._types |= types
        return [self._typed(each, types.get(each, TypeProto())) for each in made]

    def _operand(self, schema: defs.OpSchema | None, operands: Sequence[Any], place: int) -> Tensor | None:
        operand = operands[place]
        if operand is None or isinstance(operand, Tensor):
            return operand
        formal = schema.inputs if schema else []
        kinds = [formal[min(index, len(formal) - 1)].type_str if formal else index for index in range(len(operands))]
        for other, kind in zip(operands, kinds, strict=True):
            if kind == kinds[place] and isinstance(other, Tensor):
                return other.like(operand)
        whole = kinds[place] == "tensor(int64)" or np.asarray(operand).dtype.kind == "i"
        return self.constant(operand, np.int64 if whole else getattr(operand, "dtype", np.float32))

    def _infer(self, schema: defs.OpSchema, node: NodeProto, inputs: Sequence[Tensor]) -> dict[str, TypeProto]:
        if any(subgraphs(node)):
            return {}
        types = {
            each.name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for each in inputs
        }
        small = (each for each in inputs if each.shape is not None and None not in each.shape and each.rank < 2)
        values = {each.name: each.value for each in small if np.prod(each.sizes) <= _LARGEST_SIZING_INPUT}
        data = {name: numpy_helper.from_array(value, name) for name, value in values.items() if value is not None}
        try:
            return shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=[helper.make_opsetid("", self.opset)]
            )
        except (checker.ValidationError, shape_inference.InferenceError, ValueError) as error:
            spelled = ", ".join(each.dtype.name for each in inputs)
            raise Declined(f"opset {self.opset} has no such {node.op_type} of {spelled}") from error

    def _typed(self, name: str, known: TypeProto) -> Tensor:
        stated = as_input(ValueInfoProto(type=known))
        return Tensor(self, name, stated.dtype, stated.sizes)

    def _fresh(self, what: str) -> str:
        stem = f"{self._stem}/{what}"
        names = (f"{stem}_{number}" if number else stem for number in self._numbers[stem])
        return next(name for name in names if name not in self._taken)

    def begin(self, node: Node) -> None:
        """Forgets the nodes of an abandoned attempt, and names the next ones after this node."""
        self._stem, self._pending = f"{node.name}/{self._label}", []

    def replace(self, node: Node, results: Sequence[Tensor | None]) -> None:
        """The nodes made since `begin` take this node's place, and `results` take its outputs' names."""
        renamed: dict[str, str] = {}
        used = self.facts.topology.used_outputs(node)
        for output, result in itertools.zip_longest(node.outputs, results[: len(node.outputs)]):
            if result is None and output in used:
                raise Declined("more than its first output is used")
            if result is None or not output:
                continue
            if result.name in self._weights and output not in self.graph.outputs:
                self._weights[output] = Weight.from_array(output, result.constant)
            elif result.name in renamed or not any(result.name in each.output for each in self._pending):
                renamed[result.Identity().name] = output
            else:
                renamed[result.name] = output
        for proto in self._pending:
            proto.input[:] = [renamed.get(name, name) for name in proto.input]
            proto.output[:] = [renamed.get(name, name) for name in proto.output]
        self._replacements[node] = self._pending

    def rewire(self, node: Node, inputs: Mapping[str, Tensor]) -> None:
        """The node stays itself, and reads these tensors instead of the named ones."""
        proto = copied(self.graph.protos[node])
        proto.input[:] = [inputs[name].name if name in inputs else name for name in proto.input]
        self._replacements[node] = [*self._pending, proto]

    def finish(self) -> OnnxGraph:
        graph, protos = self.graph, {}
        for node in graph.nodes:
            if node not in self._replacements:
                protos[node] = graph.protos[node]
            for new, proto in describe(self._replacements.get(node, ()), graph.constants, graph.functions).items():
                is_itself = proto.name == graph.protos[node].name
                protos[replace(new, key=node.key, name=node.name, path=node.path) if is_itself else new] = proto
        # What the model never read is the user's own, and stays.
        idle = {name for node in graph.nodes for name in node.outputs if name} | set(graph.constants)
        idle.difference_update(name for node in graph.nodes for name in node.inputs)
        needed = {*graph.outputs, *idle}
        for node in reversed(list(protos)):
            if needed.isdisjoint(filter(None, node.outputs)):
                del protos[node]
            else:
                needed.update((*protos[node].input, *captured(protos[node])))
        return self._assembled(protos, needed)

    def _assembled(self, protos: dict[Node, NodeProto], needed: set[str]) -> OnnxGraph:
        old, model = self.graph.skeleton.graph, copied(self.graph.skeleton)
        listed = model.ir_version < 4  # there every weight is an input too
        if not listed:
            needed |= {each.name for each in old.input}
        weights = {name: each for name, each in {**self.graph.weights, **self._weights}.items() if name in needed}
        stored = needed.intersection(self.graph.constants)
        made = {name for node in protos for name in node.outputs}
        for part in ("node", "input", "value_info"):
            model.graph.ClearField(part)
        model.graph.node.extend([*(each for each in old.node if stored.intersection(each.output)), *protos.values()])
        model.graph.value_info.extend(each for each in old.value_info if each.name in made)
        model.graph.input.extend(e for e in old.input if e.name in weights or e.name not in self.graph.weights)
        headers = (each.header for name, each in weights.items() if listed and name in self._weights)
        model.graph.input.extend(helper.make_tensor_value_info(e.name, e.data_type, list(e.dims)) for e in headers)
        imports = [each for each in model.opset_import if each.domain in ("", "ai.onnx")]
        for each in imports or [model.opset_import.add()]:
            each.version = self.opset
        return OnnxGraph(model, weights, protos, {**self.graph.types, **self._types})


def _attribute(schema: defs.OpSchema | None, name: str, value: Any) -> AttributeProto:
    stated: Any = schema.attributes.get(name) if schema else None
    kind = stated and stated.type.value
    if isinstance(value, Tensor):
        value = value.constant.tolist()
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    if kind in (AttributeProto.FLOAT, AttributeProto.INT):
        value = (float if kind == AttributeProto.FLOAT else int)(np.ravel(value)[0])
    return helper.make_attribute(name, value, attr_type=kind)
