"""TensorFlow's nodes as the format-neutral kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import TypeVar

from opblame.formats.graphdef.attributes import attributes_of
from opblame.formats.graphdef.flow import Flow, entry_of, role
from opblame.formats.graphdef.protos import DataType, FunctionDef, NodeDef, data_inputs, split, tensor_name
from opblame.formats.graphdef.tensors import HANDLES, QUANTIZED, code_of, dtype_of
from opblame.model.graph import Node
from opblame.model.topology import in_order
from opblame.model.values import Array

Held = TypeVar("Held")
Functions = Mapping[str, FunctionDef]
# Each node, and the names of the messages that it stands for: one, or all of a loop or an undecided branch.
Units = Mapping[Node, Sequence[str]]

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_RANDOM = ("Random", "TruncatedNormal", "Multinomial", "ParameterizedTruncatedNormal", "SampleDistortedBoundingBox")
_ALIKE_OUTPUTS = ("Split", "SplitV", "Unpack", "Switch")
_GIVE_TENSORS = ("Concat", "ConcatV2", "ElementShape", "Gather", "GetItem", "Length", "Read", "Size", "Stack")


def stored(defs: Mapping[str, NodeDef], weights: Mapping[str, Held]) -> dict[str, Held]:
    """The Const nodes, and the Identity nodes through which frozen variables are read."""
    found = dict(weights)
    for name, node in defs.items():
        passed = set()
        while node.op == "Identity" and node.name not in passed and data_inputs(node)[0] in defs:
            passed.add(node.name)
            node = defs[data_inputs(node)[0]]
        if node.name in weights:
            found[name] = weights[node.name]
    return found


def called(node: NodeDef, functions: Functions) -> list[str]:
    named = (each.name for value in node.attr.values() for each in (value.func, *value.list.func))
    return [name for name in (node.op, *named) if name in functions]


def reachable(nodes: Iterable[NodeDef], functions: Functions) -> set[str]:
    """The functions that these nodes call, directly or not."""
    found: set[str] = set()
    pending = list(nodes) if functions else []
    while pending:
        for name in set(called(pending.pop(), functions)) - found:
            found.add(name)
            pending.extend(functions[name].node_def)
    return found


def _is_random(nodes: Sequence[NodeDef], functions: Functions) -> bool:
    inner = (node for name in reachable(nodes, functions) for node in functions[name].node_def)
    return any(node.op.removeprefix("Stateless").startswith(_RANDOM) for node in (*nodes, *inner))


def describe(flow: Flow, constants: Container[str], outputs: Sequence[str], functions: Functions) -> Units:
    """Only what the outputs' values depend on. Assertions and dead branches are no nodes, and ride along in cuts."""
    defs = flow.defs
    groups = [
        group
        for group in flow.groups()
        if len(group) > 1 or (group[0] not in constants and defs[group[0]].op not in PLACEHOLDERS)
    ]
    home = {name: index for index, group in enumerate(groups) for name in group}

    def reads(members: Collection[str]) -> list[str]:
        inside, names = set(members), (each for name in members for each in data_inputs(defs[name]))
        return [each for each in names if split(each)[0] not in inside and not flow.is_dead(each)]

    ports: dict[str, set[int]] = defaultdict(set)
    needs: dict[int, list[int]] = {}
    pending = list(outputs)
    while pending:
        name, port = split(pending.pop())
        ports[name].add(port)
        if name in home and home[name] not in needs:
            read = reads(groups[home[name]])
            needs[home[name]] = [home[source] for source, _ in map(split, read) if source in home]
            pending += read
    chosen = [groups[index] for index in in_order(dict(sorted(needs.items())))]
    if len(chosen) < len(needs):  # branches that feed each other can only run together
        placed = {group[0] for group in chosen}
        chosen.append([name for index in sorted(needs) if groups[index][0] not in placed for name in groups[index]])

    units = {}
    for group in chosen:
        members, inputs = [defs[name] for name in group], reads(group)
        last = next(node for node in reversed(members) if ports[node.name])
        if len(group) == 1:
            live = [flow.taken[last.name]] if last.name in flow.taken else range(max(ports[last.name]) + 1)
            op, made, attributes = last.op, [tensor_name(last.name, port) for port in live], attributes_of(last)
        else:
            op = "while_loop" if any(role(node) == "Enter" for node in members) else "cond"
            made = [tensor_name(name, port) for name in group for port in sorted(ports[name])]
            inputs, attributes = list(dict.fromkeys(inputs)), {}
        sizes = op in ("Shape", "ShapeN", "Size", "Rank")
        random = _is_random(members, functions)
        units[Node(last.name, last.name, op, tuple(inputs), tuple(made), attributes, random, sizes)] = group
    return units


def stated_type(node: NodeDef, port: int) -> int | None:
    """An output's type, where the node's attributes tell. A tensor array's flow counts as the list that it orders."""
    attr = node.attr
    if node.op.startswith(("TensorList", "TensorArray", "EmptyTensorList")):
        kind = node.op.removeprefix("TensorList").removeprefix("TensorArray").removesuffix("V3")
        return None if kind in _GIVE_TENSORS or (kind, port) == ("PopBack", 1) else int(DataType.DT_VARIANT)
    if node.op.startswith(("HashTable", "MutableHashTable", "VarHandle", "Stack", "Optional")):
        return int(DataType.DT_RESOURCE)
    for name in ("Tout", "T"):
        if name in attr and port < len(attr[name].list.type):
            return int(attr[name].list.type[port])
    if port and role(node) not in _ALIKE_OUTPUTS:
        return None
    names = ("DstT", "out_type", "Tout", "dtype", "Tparams", "T")
    return next((int(attr[name].type) for name in names if name in attr), None)


def is_handle(defs: Mapping[str, NodeDef], tensor: str) -> bool:
    name, port = split(tensor)
    if (node := defs.get(name)) is None:
        return False
    if role(node) == "Exit":
        return is_handle(defs, data_inputs(entry_of(defs, node))[0])
    if node.op == "Identity" and is_handle(defs, data_inputs(node)[0]):
        return True
    return stated_type(node, port) in HANDLES


def code_for(defs: Mapping[str, NodeDef], tensor: str, array: Array) -> int:
    """The type of a tensor whose values are in this array: quantised types and bfloat16 travel as others."""
    name, port = (tensor, 0) if tensor in defs else split(tensor)
    stated = (name in defs and stated_type(defs[name], port)) or 0
    if stated in QUANTIZED and dtype_of(stated) == array.dtype:
        return stated
    return stated if stated == DataType.DT_BFLOAT16 and array.dtype.name == "float32" else code_of(array.dtype)
