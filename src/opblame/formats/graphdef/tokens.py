"""Runs Switch, Merge, Enter, Exit and NextIteration as TensorFlow's executor does. A dead tensor is None."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opblame.formats.graphdef.flow import entry_of, role
from opblame.formats.graphdef.protos import NodeDef, control_inputs, data_inputs, split
from opblame.model.values import MOST_ITERATIONS, InvalidOperands, NotReplayable, Value

Results = Sequence[Value | None] | None


@dataclass
class _Frame:
    """One iteration of a loop, or the outermost level. `carried` is what the iteration before left for its Merges."""

    parent: _Frame | None = None
    carried: Mapping[str, Value | None] = field(default_factory=dict)
    made: dict[str, Results] = field(default_factory=dict)
    finished: dict[bytes, _Frame] = field(default_factory=dict)


@dataclass
class Dataflow:
    """One run of a loop or branch. `tied` is set once a predicate was within rounding of going the other way."""

    defs: Mapping[str, NodeDef]
    given: Mapping[str, Value]
    compute: Callable[[NodeDef, Sequence[Value]], list[Value]]
    tied: bool = False

    def results(self, tensors: Sequence[str]) -> list[Value]:
        frame = _Frame()
        found = [self._tensor(name, frame) for name in tensors]
        if any(value is None for value in found):
            raise InvalidOperands("an output lies on a branch that is not taken")
        return [value for value in found if value is not None]

    def _tensor(self, tensor: str, frame: _Frame) -> Value | None:
        name, port = split(tensor)
        if name not in self.defs:
            return self.given.get(tensor)
        if (results := self._node(name, frame)) is not None and port >= len(results):
            raise NotReplayable(f"output {port} of {self.defs[name].op} is the kernel's own business")
        return None if results is None else results[port]

    def _node(self, name: str, frame: _Frame) -> Results:
        if name not in frame.made:
            frame.made[name] = self._run(self.defs[name], frame)
        return frame.made[name]

    def _run(self, node: NodeDef, frame: _Frame) -> Results:
        kind, data = role(node), data_inputs(node)
        if kind == "Merge":
            return self._merge(node, frame)
        if kind == "Enter":
            frame = frame.parent or frame
        elif kind == "Exit":
            frame = self._last_iteration(entry_of(self.defs, node).attr["frame_name"].s, frame)
        if any(self._node(name, frame) is None for name in control_inputs(node) if name in self.defs):
            return None
        inputs = []
        for name in data:
            if (value := self._tensor(name, frame)) is None:
                return None
            inputs.append(value)
        if kind == "Switch":
            self.tied |= inputs[1].radius is not None
            return [None, inputs[0]] if inputs[1].array.item() else [inputs[0], None]
        return inputs if kind in ("Enter", "Exit", "NextIteration", "LoopCond") else self.compute(node, inputs)

    def _merge(self, node: NodeDef, frame: _Frame) -> Results:
        if node.name in frame.carried:
            return [frame.carried[node.name], Value.exact(np.int32(1))]
        for index, name in enumerate(data_inputs(node)):
            if not self._is(name, "NextIteration") and (value := self._tensor(name, frame)) is not None:
                return [value, Value.exact(np.int32(index))]
        return None

    def _is(self, tensor: str, kind: str) -> bool:
        return tensor in self.defs and role(self.defs[tensor]) == kind

    def _last_iteration(self, loop: bytes, outer: _Frame) -> _Frame:
        if loop not in outer.finished:
            entries = {name for name, node in self.defs.items() if self._is(name, "Enter")}
            entries = {name for name in entries if self.defs[name].attr["frame_name"].s == loop}
            back_edges = {
                name: each
                for name, node in self.defs.items()
                if role(node) == "Merge" and not entries.isdisjoint(data_inputs(node))
                for each in data_inputs(node)
                if self._is(each, "NextIteration")
            }
            frame = _Frame(outer)
            for _ in range(MOST_ITERATIONS):
                carried = {name: self._tensor(each, frame) for name, each in back_edges.items()}
                if all(value is None for value in carried.values()):
                    break
                frame = _Frame(outer, carried)
            else:
                raise NotReplayable(f"it loops more than {MOST_ITERATIONS:,} times")
            outer.finished[loop] = frame
        return outer.finished[loop]
