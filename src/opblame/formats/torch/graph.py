"""A traced PyTorch model behind the graph protocol."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from opblame.formats.torch.attributes import attributes_of, with_attributes
from opblame.formats.torch.kernels import kernel_for
from opblame.formats.torch.kernels.transformer import BLOCKS
from opblame.formats.torch.meaning import Interpreter
from opblame.formats.torch.program import Layout, Program, Step, dtype_of, travelling
from opblame.formats.torch.spelling import spelled
from opblame.formats.torch.watching import watchable
from opblame.model.graph import Input, Node
from opblame.model.package import Package
from opblame.model.topology import Topology
from opblame.model.trace import Trace
from opblame.model.values import Calculator, Tensors, Value


@dataclass(frozen=True, eq=False)
class TorchGraph:
    """A traced model, or a cut of one.

    `live` are the constants that the worker takes from the model itself; the others are sent. While `forward` is set
    the graph is the whole model, and a trial calls it as its user does. It then holds the inputs' names, and each
    output's place in the result. `patch` is the source of a patch file to apply first. `named_outputs` are the outputs
    by their keys or fields in the result, and `parameters` are those of its forward.
    """

    program: Program
    steps: Mapping[Node, Step]
    layouts: Mapping[str, Layout]
    inputs: Sequence[Input]
    outputs: Sequence[str]
    constants: Tensors
    live: frozenset[str]
    tf32: bool = False
    forward: Mapping[str, Any] | None = None
    resized: bool = False
    patch: str | None = None
    named_outputs: Mapping[str, str] = field(default_factory=dict)
    parameters: Sequence[str] = ()
    format: str = field(default="torch", init=False)

    @cached_property
    def nodes(self) -> Sequence[Node]:
        return list(self.steps)

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        scope = {name: value for name, value in zip(node.inputs, inputs, strict=True) if value is not None}
        interpreter = Interpreter(self.program, self.layouts, calculator, self.tf32, self.resized)
        return interpreter.step(with_attributes(self.steps[node], node.attributes), scope)

    def can_expose(self, tensor: str) -> bool:
        return tensor in self.outputs or not self.layouts[tensor].get("sealed")

    def cut(self, nodes: Collection[Node], feeds: Tensors, outputs: Sequence[str], constants: Tensors) -> TorchGraph:
        chosen = set(nodes)
        steps = {node: step for node, step in self.steps.items() if node in chosen}
        made = {name for node in steps for name in node.outputs}
        read = dict.fromkeys(name for node in steps for name in node.inputs if name not in made)
        read |= dict.fromkeys(name for name in outputs if name not in made)
        known = {**self.constants, **constants}
        kept = {name: known[name] for name in read if name in constants or name not in feeds}
        inputs = [Input(name, dtype_of(self.layouts[name]), feeds[name].shape) for name in read if name not in kept]
        live = self.live.intersection(kept).difference(constants)
        shapes = {name: array.shape for name, array in {**feeds, **kept}.items() if name in read}
        resized = not self.live.isdisjoint(read.keys() - live) or any(
            list(shape) != self.layouts[name].get("shape") and "complex" not in self.layouts[name]["dtype"]
            for name, shape in shapes.items()
        )
        is_same = len(steps) == len(self.steps) and list(outputs) == list(self.outputs) and not constants
        is_same &= all(each.name in feeds for each in self.inputs)  # its forward takes those that no step read too
        return replace(
            self,
            steps=steps,
            inputs=self.inputs if is_same and self.forward and not resized else inputs,
            outputs=list(outputs),
            constants=kept,
            live=live,
            forward=self.forward if is_same and not resized else None,
            resized=self.resized or resized,
        )

    def watching(self) -> TorchGraph | None:
        places = {name: at for name, at in watchable(self.steps.values()).items() if self.can_expose(name)}
        if self.forward is None or not places:
            return None
        outputs = list(dict.fromkeys([*self.forward["picks"], *places]))
        return replace(self, outputs=outputs, forward={**self.forward, "watched": places})

    def blank(self) -> None:
        return None

    def calls(self) -> list[Step]:
        """The steps with each module's body in its place. Only opaque modules are left.

        A module's fused call is marked `by_module`: whether it is made at all is for the module to decide.
        """
        return [
            {**inner, "by_module": True} if "body" in step and kernel_for(inner.get("call", "")) in BLOCKS else inner
            for step in self.steps.values()
            for inner in step.get("body", [step])
        ]

    def package(self) -> Package:
        steps = list(self.steps.values())
        if self.forward is not None:
            seen = {*self.forward["picks"], *self.forward.get("watched", ())}
            others = [name for name in self.outputs if name not in seen]
            steps = [self.steps[node] for node in Topology(self).ancestors(others)] if others else []
        elif self.resized and not self.patch:  # a live module has its own weights, and its code may depend on the sizes
            steps = self.calls()
        steps = [{key: value for key, value in step.items() if key != "body"} for step in steps]
        read = {*self.outputs, *(name for step in steps for name in step["inputs"])}
        constants = {name: travelling(self.constants[name]) for name in read - self.live if name in self.constants}
        placed = [*constants, *(each.name for each in self.inputs)]
        placed += [step["outputs"][0] for step in steps if "views" in step]
        arguments: dict[str, Any] = {
            "source": self.program.source,
            "patch": self.patch,
            "steps": steps,
            "weights": sorted(read & self.live),
            "constants": constants,
            "layouts": {name: self.layouts[name] for name in placed},
            **({"forward": self.forward} if self.forward else {}),
        }
        if (self.program.is_compiled or self.program.is_lowered) and not self.forward:
            arguments |= {"compiled": True, **spelled(steps, self.layouts)}
        return Package(self.format, self.program.files, self.program.path.name, self.outputs, arguments=arguments)

    def save(self, stem: Path) -> Path:
        """A patched model is its patch. Otherwise the steps are written out for reading, as there is no file."""
        path = stem.with_name(stem.name + (".py" if self.patch else ".json"))
        path.write_text(self.patch or json.dumps({"schema": 1, "steps": list(self.steps.values())}, indent=1), "utf-8")
        return path


def node_of(step: Step) -> Node:
    return Node(
        key=step["outputs"][0],
        name=step["name"],
        op=step["op"],
        inputs=tuple(step["inputs"]),
        outputs=tuple(step["outputs"]),
        attributes=attributes_of(step),
        random=bool(step.get("random")),
    )


def _untraced(graph: TorchGraph) -> tuple[TorchGraph | None, dict[str, str]]:
    """Results go by their keys, or else by their places, which are the same in every trace."""
    if graph.forward is None:
        return None, {}
    keys, picks = {name: key for key, name in graph.named_outputs.items()}, graph.forward["picks"]
    names = {name: keys.get(name, f"output_{place}") for name, place in picks.items()}
    forward = {**graph.forward, "picks": {names[name]: place for name, place in picks.items()}}
    inputs = [Input(each.name, each.dtype, None) for each in graph.inputs]
    layouts = {each.name: {"dtype": graph.layouts[each.name]["dtype"]} for each in inputs}
    whole = replace(graph, steps={}, layouts=layouts, inputs=inputs, outputs=list(names.values()), forward=forward)
    return replace(whole, constants={}, live=frozenset()), names


def trace_of(graph: TorchGraph) -> Trace:
    def making(is_such: Callable[[Step], object]) -> set[Node]:
        return {node for node, step in graph.steps.items() if any(map(is_such, step.get("body", [step])))}

    untraced, names = _untraced(graph)
    return Trace(
        untraced=untraced,
        untraced_names=names,
        runs_code=graph.forward is not None,
        compiler_off={"compile": False} if graph.program.is_compiled else {},
        loads_slowly=graph.program.is_compiled or graph.program.is_lowered,
        watching=graph.watching,
        is_patched=graph.patch is not None,
        read_by_python=[name for name in graph.outputs if graph.forward and name not in graph.forward["picks"]],
        parameters=graph.parameters,
        named_outputs=graph.named_outputs,
        opaque={node for node, step in graph.steps.items() if "module" in step and "body" not in step},
        through_views=making(lambda call: "views" in call),
        in_place=making(lambda call: call.get("writes")),
        assigning=making(lambda call: call.get("op") in ("__setitem__", "copy_", "fill_", "zero_")),
    )
