"""TensorFlow 1's control flow: which nodes are dead, and which belong together in a branch or a loop.

A branch whose predicate is known is plain dataflow. Any other branch, and every loop, can be cut only as a whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from opblame.errors import UsageError
from opblame.formats.graphdef.protos import NodeDef, control_inputs, data_inputs, split
from opblame.model.topology import in_order

# A loop by its frame's name, or a branch by its predicate and side.
Context = frozenset[tuple[str, int]]
Predicate = Callable[[str], bool | None]

_LOOP = -1


def role(node: NodeDef) -> str:
    """The op, without regard to reference types."""
    return str(node.op.removeprefix("Ref"))


def sources(node: NodeDef) -> list[str]:
    return [split(name.lstrip("^"))[0] for name in node.input]


def running_order(defs: Mapping[str, NodeDef]) -> list[str]:
    """A loop's back edges do not count."""
    return in_order(
        {name: [each for each in sources(node) if role(defs[each]) != "NextIteration"] for name, node in defs.items()}
    )


def behind(defs: Mapping[str, NodeDef], names: Iterable[str]) -> set[str]:
    """These nodes and all that must run before them."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            for source in sources(defs[name]):
                if source not in defs:
                    raise UsageError(
                        f"The node {name!r} reads {source!r}, which nothing makes. Export the model again."
                    )
                pending.append(source)
    return found


@dataclass
class Flow:
    """A graph's branches and loops. `order` can run if loops close by themselves; `taken` is a Switch's live side."""

    defs: Mapping[str, NodeDef]
    predicate: Predicate
    order: list[str] = field(default_factory=list)
    dead: set[str] = field(default_factory=set)
    taken: dict[str, int] = field(default_factory=dict)
    _contexts: dict[str, Context] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defs = self.defs
        self.order = running_order(defs)
        if len(self.order) < len(defs):
            raise UsageError("The model's nodes form a cycle. Export it again.")
        for name in self.order:
            self._visit(defs[name])

    def is_dead(self, tensor: str) -> bool:
        name, port = split(tensor)
        return name in self.dead or self.taken.get(name, port) != port

    def context(self, tensor: str) -> Context:
        """The undecided branches and the loops in which a tensor lives."""
        name, port = split(tensor)
        node, context = self.defs[name], self._contexts.get(name, frozenset())
        if role(node) != "Switch" or name in self.taken or self.defs[sources(node)[1]].op == "LoopCond":
            return context
        return context | {(self._origin(data_inputs(node)[1]), port)}

    def _origin(self, tensor: str) -> str:
        while (node := self.defs[split(tensor)[0]]).op == "Identity":
            tensor = data_inputs(node)[0]
        return tensor

    def _visit(self, node: NodeDef) -> None:
        name, data, controls = node.name, data_inputs(node), control_inputs(node)
        if role(node) == "Merge":
            live = [each for each in data if split(each)[0] in self._contexts and not self.is_dead(each)]
            if live:
                self._contexts[name] = frozenset.intersection(*map(self.context, live))
            else:
                self.dead.add(name)
            return
        if any(map(self.is_dead, data)) or not self.dead.isdisjoint(controls):
            self.dead.add(name)
            return
        context = frozenset().union(*map(self.context, data), *(self._contexts[each] for each in controls))
        if role(node) == "Enter":
            context |= {(node.attr["frame_name"].s.decode(), _LOOP)}
        elif role(node) == "Exit":
            context -= {(entry_of(self.defs, node).attr["frame_name"].s.decode(), _LOOP)}
        elif role(node) == "Switch" and not context and (side := self.predicate(data[1])) is not None:
            self.taken[name] = int(side)
        self._contexts[name] = context

    def groups(self) -> list[list[str]]:
        """The live nodes: each on its own, or with the rest of its undecided branch or its loop."""
        leader = {name: name for name in self.order if name not in self.dead}

        def find(name: str) -> str:
            while leader[name] != name:
                leader[name] = leader[leader[name]]
                name = leader[name]
            return name

        for name in leader:
            node = self.defs[name]
            inner = [split(each)[0] for each in data_inputs(node) if not self.is_dead(each) and self.context(each)]
            for source in (*inner, *(each for each in control_inputs(node) if self._contexts.get(each))):
                leader[find(source)] = find(name)
        groups = defaultdict(list)
        for name in leader:
            groups[find(name)].append(name)
        return list(groups.values())


def entry_of(defs: Mapping[str, NodeDef], leaving: NodeDef) -> NodeDef:
    """The Enter of the loop variable that an Exit hands out."""
    node = leaving
    while role(node) != "Enter":
        earlier = [defs[name] for name in sources(node) if name in defs and role(defs[name]) != "NextIteration"]
        if not earlier:
            raise UsageError(f"The node {leaving.name!r} leaves a loop that nothing enters. Export the model again.")
        node = earlier[0]
    return node
