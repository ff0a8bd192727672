"""ONNX's nodes as the format-neutral kind."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    helper,
    numpy_helper,
)

from opblame.errors import UsageError
from opblame.model.graph import Node
from opblame.model.topology import in_order
from opblame.model.values import MOST_ELEMENTS, Array, Tensors

# By domain and name, and again by domain, name and overload.
Functions = Mapping[tuple[str, str, str], FunctionProto]

_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_BODIES = {"If": ("then_branch", "else_branch"), "Loop": ("body",), "Scan": ("body",), "SequenceMap": ("body",)}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def functions_of(model: ModelProto) -> Functions:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def called(node: NodeProto, functions: Functions) -> FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        yield from attribute.graphs


def graphs_in(graph: GraphProto) -> list[GraphProto]:
    """The graph itself, then its subgraphs at any depth."""
    return [graph, *(each for node in graph.node for inner in subgraphs(node) for each in graphs_in(inner))]


def captured(node: NodeProto) -> list[str]:
    """What a node's subgraphs read from the scope around them."""
    return list(dict.fromkeys(name for graph in subgraphs(node) for name in read_from_outside(graph)))


def read_from_outside(graph: GraphProto) -> list[str]:
    own = {each.name for group in (graph.input, graph.initializer) for each in group}
    own.update(name for inner in graph.node for name in inner.output)
    read = [name for inner in graph.node for name in (*inner.input, *captured(inner))]
    return [name for name in (*read, *(each.name for each in graph.output)) if name and name not in own]


def body_labels(node: NodeProto, functions: Functions) -> tuple[str, ...]:
    if called(node, functions):
        return ("",)
    held = {each.name for each in node.attribute if each.HasField("g") and not domain_of(node.domain)}
    return tuple(label for label in _BODIES.get(node.op_type, ()) if label in held)


def densify(sparse: SparseTensorProto) -> Array:
    if math.prod(sparse.dims) > MOST_ELEMENTS:
        raise UsageError(
            f"The sparse tensor {sparse.values.name!r} has the shape {list(sparse.dims)}, over the limit of "
            f"{MOST_ELEMENTS:,} elements. Export a smaller model."
        )
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = values
    return dense


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    readers: dict[int, Callable[[Any], Any]] = {
        AttributeProto.STRING: lambda text: text.decode(errors="replace"),
        AttributeProto.STRINGS: lambda texts: [text.decode(errors="replace") for text in texts],
        AttributeProto.TENSOR: numpy_helper.to_array,
        AttributeProto.SPARSE_TENSOR: densify,
    }
    return readers[attribute.type](value) if attribute.type in readers else value


def constant_value(attributes: Mapping[str, Any]) -> Array:
    ((kind, value),) = attributes.items()
    dtype = {"value_float": np.float32, "value_int": np.int64, "value_string": object}.get(kind.rstrip("s"))
    return np.asarray(value, dtype)


def is_random(node: NodeProto, constants: Tensors, functions: Functions) -> bool:
    if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:
        ratio, training = node.input[1:3]
        return all(name not in constants or bool(constants[name]) for name in (ratio, training) if name)
    function = called(node, functions)
    inner = [each for graph in subgraphs(node) for each in graph.node] + list(function.node if function else ())
    others = {key: other for key, other in functions.items() if other is not function} if function else functions
    return node.op_type in _RANDOM or any(is_random(each, constants, others) for each in inner)


def describe(protos: Sequence[NodeProto], constants: Tensors, functions: Functions) -> dict[Node, NodeProto]:
    """A node with no name goes by its first output."""
    names = [proto.name or next(filter(None, proto.output), proto.op_type) for proto in protos]
    counts = Counter(names)
    nodes = {}
    for index, (name, proto) in enumerate(zip(names, protos, strict=True)):
        node = Node(
            key=name if counts[name] == 1 else f"{name}#{index}",
            name=name,
            op=proto.op_type,
            inputs=(*proto.input, *captured(proto)),
            outputs=tuple(proto.output),
            attributes={attribute.name: attribute_value(attribute) for attribute in proto.attribute},
            random=is_random(proto, constants, functions),
            reads_only_shapes=proto.op_type in ("Shape", "Size") and not domain_of(proto.domain),
            bodies=body_labels(proto, functions),
        )
        nodes[node] = proto
    return nodes


def in_running_order(nodes: Sequence[Node], given: Container[str]) -> list[Node]:
    """The file's own order wherever that can run. Runtimes accept unsorted files."""
    producers = {name: node for node in nodes for name in node.outputs if name}
    for node in nodes:
        for name in filter(None, node.inputs):
            if name not in producers and name not in given:
                raise UsageError(f"The node {node.name!r} reads {name!r}, which nothing makes. Export the model again.")
    order = in_order({node: [producers[name] for name in node.inputs if name in producers] for node in nodes})
    if len(order) < len(nodes):
        raise UsageError("The model's nodes form a cycle. Export it again.")
    return order
