"""Where an ONNX model breaks the specification, so that a runtime is right to refuse it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnx import TypeProto, checker, defs, helper, shape_inference

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import domain_of, subgraphs
from opblame.model.graph import Node


def flaws_in(graph: OnnxGraph) -> Iterator[tuple[Sequence[Node], str]]:
    claimants: dict[str, list[Node]] = defaultdict(list)
    for node, proto in graph.protos.items():
        if proto.name:
            claimants[f"two nodes are named {proto.name!r}"].append(node)
        for name in filter(None, node.outputs):
            claimants[f"two nodes make the tensor {name!r}"].append(node)
    yield from ((nodes[:2], clause) for clause, nodes in claimants.items() if len(nodes) > 1)
    for node in graph.nodes:
        if complaint := _against_its_schema(graph, node):
            yield [node], f"{node.name} ({node.op}) breaks its specification ({complaint})"


def _against_its_schema(graph: OnnxGraph, node: Node) -> str:
    """An op that the specification lacks may be a runtime's own, and is no flaw."""
    proto = graph.protos[node]
    domain = domain_of(proto.domain)
    opset = graph.opsets.get(domain, 0)
    if any(subgraphs(proto)) or opset > defs.onnx_opset_version() or not defs.has(node.op, opset, domain):
        return ""
    schema = defs.get_schema(node.op, opset, domain)
    types = {name: _type_of(graph, name) for name in node.inputs if name}
    try:
        if not schema.deprecated and all(known.tensor_type.elem_type for known in types.values()):
            shape_inference.infer_node_outputs(schema, proto, types, opset_imports=list(graph.skeleton.opset_import))
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        return str(error).splitlines()[0].rstrip(". ")
    return ""


def _type_of(graph: OnnxGraph, name: str) -> TypeProto:
    """With no shape. Whether shapes fit is for the replay to say, which has the real ones."""
    if name in graph.weights:
        return helper.make_tensor_type_proto(graph.weights[name].header.data_type, None)
    return helper.make_tensor_type_proto(graph.types.get(name, TypeProto()).tensor_type.elem_type, None)
