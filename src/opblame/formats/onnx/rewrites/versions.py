"""A model that is too new for the runtime as a whole, in an older IR version or opset."""

from __future__ import annotations

from collections.abc import Iterator

from onnx import AttributeProto, NodeProto, helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import attribute_value, domain_of, graphs_in, subgraphs
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.rewrites.builder import Builder, input_names, schema_of
from opblame.formats.onnx.rewrites.facts import Facts
from opblame.formats.onnx.rewrites.families import SOFTMAXES
from opblame.formats.onnx.rewrites.rewrite import NodeRule, Op, Result, substitute
from opblame.model.graph import Node
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule, rules_for

_OLDEST_OPSET = 11
# The opset from which an op means something else although it is spelled the same.
_REDEFINED = {
    "GroupNormalization": 21,
    "GridSample": 20,
    "RoiAlign": 16,
    "DFT": 20,
    **dict.fromkeys(SOFTMAXES.split(), 13),
}


def _with_oldest_ir(graph: OnnxGraph) -> OnnxGraph:
    """Without the domains that no node uses, which a runtime checks too."""
    model = copied(graph.skeleton)
    if not model.functions and not any(any(subgraphs(node)) for node in model.graph.node):
        used = {"", *(domain_of(node.domain) for node in model.graph.node)}
        kept = [each for each in graph.skeleton.opset_import if domain_of(each.domain) in used]
        model.ClearField("opset_import")
        model.opset_import.extend(kept)
    needed = max(helper.find_min_ir_version_for(list(model.opset_import), True), 8 if model.functions else 4)
    model.ir_version = min(model.ir_version, needed)
    return OnnxGraph(model, graph.weights, graph.protos, graph.types)


def _respelled(op: Op) -> Result:
    """The same op in the builder's opset, where inputs may be attributes, and attributes may be missing."""
    old, new = schema_of(op.type, op.builder.opset), op.schema
    if old is None or new is None or old.deprecated:
        raise Declined(f"opset {op.builder.opset} has no {op.type}")
    attributes, inputs = dict(op.node.attributes), list(op.inputs)
    if op.builder.opset < _REDEFINED.get(op.type, 0) <= op.opset:
        attributes = _as_it_was(op)
    for place, name in enumerate(input_names(new)):
        if name in old.attributes and name not in new.attributes and op.optional(place):
            attributes[name], inputs[place] = op.get(name), None
    if op.type == "Split" and "num_outputs" in attributes and "num_outputs" not in old.attributes:
        count, size = attributes.pop("num_outputs"), (op.x.shape or [None] * op.x.rank)[op.axis]
        attributes["split"] = [each.size(op.axis) for each in op.outputs] if size and size % count else None
    for name in [name for name in attributes if name in new.attributes and name not in old.attributes]:
        default = new.attributes[name].default_value
        harmless = default.type != AttributeProto.UNDEFINED and attributes[name] == attribute_value(default)
        harmless |= name == "dilations" and set(attributes[name]) == {1}
        harmless |= name == "allowzero" and op[1].value is not None and bool(op[1].constant.all())
        if harmless or (name == "noop_with_empty_axes" and attributes.get("axes")):
            del attributes[name]
    if op.type == "Resize" and op.builder.opset < 13:
        inputs[1:3] = [op.optional(place) or op.builder.constant([], "float32") for place in (1, 2)]
    return op.builder.emit(op.type, inputs, attributes, len(op.outputs))


def _as_it_was(op: Op) -> dict[str, object]:
    if op.type in SOFTMAXES.split() and op.axis == op.x.rank - 1:
        return {"axis": op.axis}
    if op.type == "GridSample":
        return {**op.node.attributes, "mode": "nearest" if op.get("mode") == "nearest" else f"bi{op.get('mode')}"}
    raise Declined(f"{op.type} meant something else in opset {op.builder.opset}")


def _convert(builder: Builder, node: Node) -> None:
    """An op that the older opset cannot spell is replaced by the first rewrite that it can."""
    fitting = (each for each in rules_for("onnx") if isinstance(each, NodeRule) and each.fits(node))
    lowerings = [way for each in fitting if Rank.LOWER <= each.rank < Rank.MOVE for way in each.ways.values()]
    refusals = []
    for way in (_respelled, *lowerings):
        try:
            if substitute(builder, node, way):
                return
        except Declined as declined:
            refusals.append(declined)
    raise Declined(f"{node.name} has no spelling there, as {refusals[0]}")


def _means_the_same(node: NodeProto, opset: int, older: int) -> bool:
    if domain_of(node.domain) or schema_of(node.op_type, opset) is None:
        return True
    old, attributes = schema_of(node.op_type, older), {each.name: each for each in node.attribute}
    if old is None or len(node.input) > old.max_input or not attributes.keys() <= old.attributes.keys():
        return False
    on_last_axis = node.op_type in SOFTMAXES.split() and "axis" in attributes and attributes["axis"].i == -1
    return on_last_axis or not older < _REDEFINED.get(node.op_type, 0) <= opset


def in_opset(site: Site, opset: int) -> OnnxGraph:
    facts = Facts(site)
    graph, builder = facts.graph, Builder(facts, f"opset-{opset}", opset)
    if graph.functions:
        raise Declined("the model has functions of its own")
    # Bodies are not rewritten, and no sample need run them.
    for inner in (node for body in graphs_in(graph.skeleton.graph)[1:] for node in body.node):
        if not _means_the_same(inner, graph.opsets[""], opset):
            raise Declined(f"the {inner.op_type} inside a branch or a loop is spelled differently in opset {opset}")
    for node, proto in graph.protos.items():
        schema = None if domain_of(proto.domain) else schema_of(node.op, graph.opsets[""])
        if schema is not None and schema.since_version > opset and not any(subgraphs(proto)):
            _convert(builder, node)
    return _with_oldest_ir(builder.finish())


@rule("older-version", Rank.RESPELL)
def older_version(site: Site) -> Iterator[Candidate]:
    if site.nodes or not isinstance(site.graph, OnnxGraph):
        return
    yield Candidate("state the oldest IR version that the model's opset allows", _with_oldest_ir(site.graph))
    for opset in range(site.graph.opsets.get("", 0) - 1, _OLDEST_OPSET - 1, -1):
        yield Candidate(f"convert the model to opset {opset}", in_opset(site, opset), variant=opset)
