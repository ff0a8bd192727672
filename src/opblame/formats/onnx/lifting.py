"""A branch, a loop's body or a function call as a model of its own, and that model put back in its place."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, helper

from opblame.formats.onnx import types
from opblame.formats.onnx.graph import OnnxGraph, header_of, weights_in
from opblame.formats.onnx.meaning import versions
from opblame.formats.onnx.nodes import called, describe, domain_of, functions_of, read_from_outside, subgraphs
from opblame.formats.onnx.packing import copied
from opblame.model.graph import Node
from opblame.model.values import Tensors


def lifted(graph: OnnxGraph, node: Node, label: str, feeds: Tensors, *, exact: bool) -> OnnxGraph:
    model, proto = header_of(graph.skeleton), graph.protos[node]
    if function := called(proto, graph.functions):
        body = _as_called(function, proto)
        _import_into(model, versions(function.opset_import))
    else:
        body = _attribute(proto, label).g
    outer = outer_names(graph, node, label)
    model.graph.node.extend(body.node)
    model.graph.value_info.extend(body.value_info)
    model.graph.output.extend(types.exposed_type(each.name, each.type) for each in body.output)
    stated: dict[str, TypeProto | None] = {each.name: each.type for each in body.input}
    stated |= {name: graph.types.get(theirs) for name, theirs in outer.items() if theirs not in graph.constants}
    symbols = {size for each in graph.inputs for size in each.shape or () if isinstance(size, str)}
    for name, known in stated.items():
        fed = feeds.get(name)
        is_exact = exact and isinstance(fed, np.ndarray)
        model.graph.input.append(types.fed_type(name, fed, known, symbols) if is_exact else _typed(name, known, fed))
    weights = {name: graph.stored[theirs].named(name) for name, theirs in outer.items() if theirs in graph.constants}
    plain, path = OnnxGraph(model, weights | weights_in(body)), _path(node, label)
    protos = {
        replace(inner, key=path + inner.key, name=path + inner.name, path=path): its
        for inner, its in plain.protos.items()
    }
    return OnnxGraph(model, plain.weights, protos)


def outer_names(graph: OnnxGraph, node: Node, label: str) -> dict[str, str]:
    """What a body reads from around it: the name outside, by the name inside."""
    proto = graph.protos[node]
    if function := called(proto, graph.functions):
        return {name: given for name, given in zip(function.input, proto.input, strict=False) if given}
    return {name: name for name in read_from_outside(_attribute(proto, label).g)}


def put_back(graph: OnnxGraph, node: Node, label: str, body: OnnxGraph) -> OnnxGraph:
    """A function may have other callers, so this call gets a copy."""
    model, proto = copied(graph.skeleton), copied(graph.protos[node])
    function = called(proto, graph.functions)
    opsets = {**graph.opsets, **versions(function.opset_import if function else ())}
    if any(opsets.get(domain, version) != version for domain, version in body.opsets.items()):
        raise ValueError("a body cannot have another opset than its model")
    _import_into(model, {domain: version for domain, version in body.opsets.items() if domain not in graph.opsets})
    model.functions.extend(each for key, each in body.functions.items() if key not in graph.functions)
    outer = outer_names(graph, node, label)
    own = [weight.whole() for name, weight in body.weights.items() if name not in outer]
    nodes = [copied(each) for each in body.skeleton.graph.node]
    for each in nodes:  # new nodes are named after the paths of old ones
        each.name = each.name.removeprefix(_path(node, label))
    if function or model.ir_version < 4:  # neither can hold weights
        nodes, own = [*(helper.make_node("Constant", [], [each.name], value=each) for each in own), *nodes], []
    if function:
        proto.op_type = _add_function(model, function, proto, nodes, body)
        proto.ClearField("attribute")
    else:
        inner = _attribute(proto, label).g
        for part, items in (("node", nodes), ("initializer", own), ("value_info", body.skeleton.graph.value_info)):
            inner.ClearField(part)
            getattr(inner, part).extend(items)
        inner.ClearField("sparse_initializer")
    return _with_node(graph, model, node, proto)


def _with_node(graph: OnnxGraph, model: ModelProto, node: Node, proto: NodeProto) -> OnnxGraph:
    """Weights and functions that only the old body used go with it."""
    next(each for each in model.graph.node if each.output == proto.output).CopyFrom(proto)
    for key in _called_in(graph.skeleton) - _called_in(model):
        model.functions.remove(graph.functions[key])
    (new,) = describe([proto], graph.constants, functions_of(model))
    protos = dict(
        (replace(new, key=node.key, name=node.name, path=node.path), proto) if each == node else (each, its)
        for each, its in graph.protos.items()
    )
    kept = {*graph.outputs, *(each.name for each in model.graph.input), *(n for each in protos for n in each.inputs)}
    weights = {name: weight for name, weight in graph.weights.items() if name in kept or name not in node.inputs}
    return OnnxGraph(model, weights, protos, graph.types)


def _called_in(model: ModelProto) -> set[tuple[str, str, str]]:
    functions, found, pending = functions_of(model), set(), list(model.graph.node)
    while pending:
        node = pending.pop()
        pending += (each for inner in subgraphs(node) for each in inner.node)
        if (key := (node.domain, node.op_type, node.overload)) in functions and key not in found:
            found.add(key)
            pending += functions[key].node
    return found


def _add_function(
    model: ModelProto, old: FunctionProto, call: NodeProto, nodes: list[NodeProto], body: OnnxGraph
) -> str:
    taken = {each.name for each in model.functions}
    name = next(each for each in (f"{old.name}_{number}" for number in itertools.count(1)) if each not in taken)
    opsets = body.skeleton.opset_import
    inputs = old.input[: len(call.input)]
    model.functions.append(helper.make_function(old.domain, name, inputs, old.output, nodes, opsets))
    call.ClearField("overload")
    return name


def _path(node: Node, label: str) -> str:
    return f"{node.name}/{label}/" if label else f"{node.name}/"


def _attribute(proto: NodeProto, name: str) -> AttributeProto:
    return next(each for each in proto.attribute if each.name == name)


def _import_into(model: ModelProto, opsets: Mapping[str, int]) -> None:
    imports = {domain_of(each.domain): each for each in model.opset_import}
    for domain, version in opsets.items():
        (imports.get(domain) or model.opset_import.add(domain=domain)).version = version


def _typed(name: str, known: TypeProto | None, fed: Any) -> ValueInfoProto:
    if known is not None and (known.tensor_type.elem_type or known.WhichOneof("value") not in (None, "tensor_type")):
        return ValueInfoProto(name=name, type=known)
    if isinstance(fed, np.ndarray):
        return types.exposed_type(name, types.fed_type(name, fed, None, ()).type)
    if isinstance(fed, list) and fed:
        return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(fed[0].dtype), None)
    return ValueInfoProto(name=name)


def _as_called(function: FunctionProto, call: NodeProto) -> GraphProto:
    """With this call's attributes in place of the references to them, and the inputs that it omits left out."""
    body = GraphProto(node=function.node, output=[ValueInfoProto(name=name) for name in function.output])
    omitted = {name for name, given in itertools.zip_longest(function.input, call.input) if not given}
    _bind(body.node, {each.name: each for each in (*function.attribute_proto, *call.attribute)}, omitted)
    return body


def _bind(nodes: Iterable[NodeProto], arguments: Mapping[str, AttributeProto], omitted: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in omitted else name for name in node.input]
        for inner in subgraphs(node):
            _bind(inner.node, arguments, omitted)
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if (given := arguments.get(attribute.ref_attr_name)) is None:
                node.attribute.remove(attribute)
            else:
                name = attribute.name
                attribute.CopyFrom(given)
                attribute.name = name
