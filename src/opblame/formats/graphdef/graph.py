"""A frozen GraphDef behind the graph protocol."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from opblame.formats.graphdef import packing
from opblame.formats.graphdef.attributes import set_attribute, strip, value_of
from opblame.formats.graphdef.cutting import select
from opblame.formats.graphdef.flow import Flow, behind, role
from opblame.formats.graphdef.meaning import Interpreter
from opblame.formats.graphdef.nodes import PLACEHOLDERS, Units, code_for, describe, is_handle, reachable, stored
from opblame.formats.graphdef.protos import DataType, GraphDef, NodeDef, copied, data_inputs, new_name, renamed, split
from opblame.formats.graphdef.tensors import Weight, constant, dtype_of, placeholder
from opblame.model.graph import Input, Node
from opblame.model.package import Package, Parts, buffers, write_parts
from opblame.model.stored import Arrays
from opblame.model.values import Array, Calculator, InvalidOperands, Tensors, Value

_PASS_A_FLAG_ON = ("Identity", "LogicalNot", "PlaceholderWithDefault", "Squeeze")


class GraphDefGraph:
    """A frozen graph.

    `header` is the GraphDef without its nodes, which are in `defs`; a Const's value is in `weights`. None of them is
    ever changed. A node's first output has the node's name, and later ones are such as "split:1". `flags` are the
    values of boolean inputs that decide branches. `finals` are the outputs of the model as a whole.
    """

    format = "graphdef"

    def __init__(
        self,
        header: GraphDef,
        defs: Mapping[str, NodeDef],
        weights: Mapping[str, Weight],
        outputs: Sequence[str],
        *,
        flags: Mapping[str, bool] | None = None,
        finals: Collection[str] | None = None,
        units: Units | None = None,
    ) -> None:
        self.header, self.defs, self.weights, self.outputs = header, defs, weights, list(outputs)
        self.flags, self.finals = flags or {}, outputs if finals is None else finals
        self.functions = {function.signature.name: function for function in header.library.function}
        self.constants: Tensors = Arrays(stored(defs, weights))
        self.inputs: Sequence[Input] = [_as_input(node, header) for node in defs.values() if node.op in PLACEHOLDERS]
        if units is None:
            units = describe(Flow(defs, self._flag), self.constants, self.outputs, self.functions)
        self.units = units
        self.nodes: Sequence[Node] = list(units)

    @staticmethod
    def from_proto(proto: GraphDef, outputs: Sequence[str], keep: Container[tuple[str, str]] = ()) -> GraphDefGraph:
        """What lies behind the outputs, without late default attributes but for the (op, attribute) pairs in `keep`."""
        outputs = [name.removesuffix(":0") for name in outputs]
        needed = behind({node.name: node for node in proto.node}, (split(name)[0] for name in outputs))
        defs, weights = {}, {}
        for node in (node for node in proto.node if node.name in needed):
            if node.op == "Const":
                weights[node.name] = Weight.of(node.attr["value"].tensor)
                kept = {name: value for name, value in node.attr.items() if name != "value"}
                node = NodeDef(name=node.name, op=node.op, input=node.input, device=node.device, attr=kept)
            defs[node.name] = copied(node)
            strip(defs[node.name], keep)
        header = _header(proto, defs.values())
        for function in header.library.function:
            for node in function.node_def:
                strip(node, keep)
        return GraphDefGraph(header, defs, weights, outputs)

    def to_proto(self) -> GraphDef:
        return GraphDef.FromString(b"".join(buffers(self._parts())))

    def renamed(self, names: Mapping[str, str]) -> GraphDefGraph:
        """With other names for some nodes, and so for their tensors."""

        def new(tensors: Iterable[str]) -> tuple[str, ...]:
            return tuple(new_name(name, names) for name in tensors)

        units = {}
        for node, members in self.units.items():
            key = names.get(node.key, node.key)
            units[replace(node, key=key, name=key, inputs=new(node.inputs), outputs=new(node.outputs))] = new(members)
        return GraphDefGraph(
            self.header,
            dict(zip(new(self.defs), (renamed(node, names) for node in self.defs.values()), strict=True)),
            dict(zip(new(self.weights), self.weights.values(), strict=True)),
            new(self.outputs),
            flags=dict(zip(new(self.flags), self.flags.values(), strict=True)),
            finals=new(self.finals),
            units=units,
        )

    def deciding(self, feeds: Tensors) -> GraphDefGraph:
        """The same graph, knowing which way these feeds send its branches."""
        flags = {name: bool(array) for name, array in feeds.items() if _is_flag(array)}
        if not flags or not any(role(node) == "Switch" for node in self.defs.values()):
            return self
        return GraphDefGraph(self.header, self.defs, self.weights, self.outputs, flags=flags, finals=self.finals)

    def _flag(self, tensor: str) -> bool | None:
        if tensor in self.constants:
            return bool(self.constants[tensor]) if _is_flag(self.constants[tensor]) else None
        node = self.defs.get(tensor)
        if node is None or node.op not in _PASS_A_FLAG_ON:
            return self.flags.get(tensor)
        flag = self._flag(data_inputs(node)[0])
        return flag if flag is None else flag != (node.op == "LogicalNot")

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        interpreter = Interpreter(calculator, self.functions)
        given = [value for value in inputs if value is not None]
        if len(given) < len(inputs):
            raise InvalidOperands(f"{node.op} has no optional input")
        if len(members := self.units[node]) > 1:
            defs = {name: self.defs[name] for name in members}
            return interpreter.flow(defs, self.constants, dict(zip(node.inputs, given, strict=True)), node.outputs)
        if node.op.removeprefix("Ref") in ("Switch", "Merge"):  # decided, so only the live side is listed
            return given[:1]
        return interpreter.node(self.defs[node.key], node.attributes, given, len(node.outputs))

    def can_expose(self, tensor: str) -> bool:
        return not is_handle(self.defs, tensor)

    def cut(self, nodes: Collection[Node], feeds: Tensors, outputs: Sequence[str], constants: Tensors) -> GraphDefGraph:
        wanted = set(nodes)
        units = {node: members for node, members in self.units.items() if node in wanted}
        chosen = {name for members in units.values() for name in members}
        made = {name for node in units for name in node.outputs}
        read = dict.fromkeys((*(name for node in units for name in node.inputs), *outputs))
        declared = {each.name: each for each in self.inputs}
        edges, weights = {}, {}
        for name in (name for name in (*read, *declared) if name not in made):
            if name in constants:
                edges[name], weights[name] = constant(name, constants[name], code_for(self.defs, name, constants[name]))
            elif name in feeds and name in declared and declared[name].takes(feeds[name].shape):
                edges[name] = self.defs[name]
            elif name in feeds:
                edges[name] = placeholder(name, code_for(self.defs, name, feeds[name]), feeds[name].shape)
        gone = {name for members in self.units.values() for name in members if name not in self.weights}
        kept = select(self.defs, chosen, outputs, edges, (gone | declared.keys()) - chosen - edges.keys())
        used = {*outputs, *(name for node in kept.values() for name in data_inputs(node))}
        defs = {name: node for name, node in edges.items() if name in used or name in feeds} | kept
        weights = {name: weights[name] for name in defs if name in weights}
        weights |= {name: self.weights[name] for name in kept if name in self.weights}
        header = _header(self.header, kept.values())
        return GraphDefGraph(header, defs, weights, outputs, flags=self.flags, finals=self.finals, units=units)

    def blank(self) -> tuple[GraphDefGraph, Tensors]:
        relu = NodeDef(name="control", op="Relu", input=["x"])
        set_attribute(relu, "T", np.float32)
        defs = {"x": placeholder("x", DataType.DT_FLOAT, (2,)), "control": relu}
        return GraphDefGraph(_header(self.header, ()), defs, {}, ["control"]), {"x": np.ones(2, np.float32)}

    def _parts(self) -> Parts:
        return packing.parts(self.header, list(self.defs.values()), self.weights, packing.aliases(self.defs))

    def package(self) -> Package:
        """Grappler leaves a fetched node alone. So where a cut ends inside the model, `shielded` tells the runner to
        fetch a copy, and the last node is optimised as it was in the model."""
        names = packing.aliases(self.defs)
        read = {name for node in self.nodes for name in node.inputs}
        made = {name for node in self.nodes for name in node.outputs}
        shielded = [name for name in self.outputs if name in made and name not in read and name not in self.finals]
        return Package(
            self.format,
            {"model.pb": self._parts()},
            "model.pb",
            [names.get(name, name) for name in self.outputs],
            {each.name: names[each.name] for each in self.inputs if each.name in names},
            {"shielded": shielded},
        )

    def save(self, stem: Path) -> Path:
        path = stem.with_name(stem.name + ".pb")
        write_parts(path, self._parts())
        return path


def _header(proto: GraphDef, nodes: Collection[NodeDef]) -> GraphDef:
    """The versions, and the functions that these nodes call: an old release refuses any function that it cannot run."""
    header = GraphDef(versions=proto.versions) if proto.HasField("versions") else GraphDef()
    functions = {function.signature.name: function for function in proto.library.function}
    if needed := reachable(nodes, functions):
        header.library.function.extend(function for name, function in functions.items() if name in needed)
    return header


def _as_input(node: NodeDef, header: GraphDef) -> Input:
    shape = value_of(node.attr["shape"]) if "shape" in node.attr else None
    # Until version 21 this stood for an unknown shape, and freezing tools drop the version. A flag is a scalar anyway.
    if shape == () and header.versions.producer <= 21 and node.attr["dtype"].type != DataType.DT_BOOL:
        shape = None
    sizes = None if shape is None else tuple(None if size < 0 else size for size in shape)
    return Input(node.name, dtype_of(node.attr["dtype"].type), sizes)


def _is_flag(array: Array) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.bool_ and array.size == 1
