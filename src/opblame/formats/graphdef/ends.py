"""A graph's outputs, where the user names none."""

from __future__ import annotations

from collections import defaultdict

from opblame.formats.graphdef.flow import Flow, behind, role, sources
from opblame.formats.graphdef.nodes import PLACEHOLDERS, VARIABLES, is_handle, stored
from opblame.formats.graphdef.protos import GraphDef, NodeDef, data_inputs, split, tensor_name

_WRITERS = ("Assign", "Apply", "ResourceApply", "ResourceScatter", "ResourceSparseApply", "SparseApply", "Initialize")
_CHORES = ("Save", "Restore", "MergeV2Checkpoints", "Assert", "NoOp", "LookupTableImport", "ShardedFilename")
_VARIABLE_SCATTERS = {f"Scatter{nd}{kind}" for nd in ("", "Nd") for kind in ("Add", "Sub", "Update")}
_TWO_OUTPUTS = ("TopK", "TopKV2", "Unique", "MaxPoolWithArgmax", "NonMaxSuppressionV4")


def _is_chore(node: NodeDef, frozen: bool) -> bool:
    """Saving, initialising, training and checking, none of which computes a result."""
    scopes = [] if frozen else node.name.split("/")[:-1]
    trains = any(scope.rstrip("_0123456789") in ("gradients", "gradient_tape", "save") for scope in scopes)
    writes = node.op.startswith((*_WRITERS, *_CHORES)) or node.op in _VARIABLE_SCATTERS
    return trains or writes or node.op.endswith("Summary") or node.name == "saver_filename"


def _count(node: NodeDef) -> int:
    for name in ("num_split", "num", "num_partitions"):
        if name in node.attr:
            return int(node.attr[name].i)
    listed = [len(node.attr[name].list.type) for name in ("Tout", "T") if name in node.attr]
    return next(filter(None, listed), 2 if node.op in _TWO_OUTPUTS else 1)


def sinks(proto: GraphDef) -> list[str]:
    """The results that nothing reads, chores aside. Beside variables, only those that depend on an input count."""
    defs = {node.name: node for node in proto.node}
    behind(defs, defs)  # raises if a node reads one that is missing
    frozen = not any(node.op in VARIABLES for node in proto.node)
    flow = Flow(defs, lambda tensor: None)
    readers = defaultdict(list)
    fed: set[str] = set()
    chores: set[str] = set()
    for name in flow.order:
        node = defs[name]
        data = [split(each)[0] for each in data_inputs(node)]
        if _is_chore(node, frozen) or not chores.isdisjoint(data):
            chores.add(name)
        elif node.op in (*PLACEHOLDERS, "PlaceholderWithDefault") or not fed.isdisjoint(data):
            fed.add(name)
        for source in sources(node):
            readers[source].append(name)
    weights = stored(defs, {name: name for name, node in defs.items() if node.op == "Const"})
    results = [
        name
        for name in defs
        if (name in fed or (frozen and name not in chores and name not in weights))
        and defs[name].op not in (*PLACEHOLDERS, "PlaceholderWithDefault", "Const")
        and role(defs[name]) != "Switch"
        and not flow.context(name)
    ]
    for choice in (
        [name for name in results if not readers[name] and role(defs[name]) != "Exit"],
        [name for name in results if chores.issuperset(readers[name]) and role(defs[name]) != "Exit"],
        [name for name in results if not readers[name]],
    ):
        tensors = [tensor_name(name, port) for name in choice for port in range(_count(defs[name]))]
        if tensors := [tensor for tensor in tensors if not is_handle(defs, tensor)]:
            return tensors
    return []
