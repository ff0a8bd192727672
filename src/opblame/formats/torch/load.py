"""Building a PyTorch model in the worker, and tracing it there for each sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opblame.errors import TargetError, UsageError
from opblame.formats.torch.graph import TorchGraph, node_of
from opblame.formats.torch.program import Layout, Program, dtype_of, travelling, typed
from opblame.formats.torch.state import state_findings, state_notes
from opblame.model.graph import Graph, Input
from opblame.model.load import Model, Source
from opblame.model.plugins import runtime_named
from opblame.model.topology import Topology, narrowed
from opblame.model.values import Array, Tensors


def load(source: Source) -> Model:
    for side in (source.target, source.reference):
        if side is not None and "torch" not in runtime_named(side.runtime).reads:
            raise UsageError(
                f"{side.runtime} cannot run a PyTorch model. Choose torch, or give the model that you exported for "
                f"{side.runtime}."
            )
    path = source.path / "config.json" if source.path.is_dir() else source.path
    program = Program(path.absolute(), source.function, source.target, source.reference)
    own = program.description = program.ask("describe", digests=source.reference is not None)
    other = program.ask("describe", source.reference, digests=True) if source.reference else None
    declared = zip(own["input_names"], own["example"], strict=False)
    inputs = [Input(name, dtype_of(layout), tuple(layout["shape"])) for name, layout in declared]
    inputs += [Input(name, np.dtype(dtype), tuple(shape)) for name, dtype, shape in own["declared"]]
    return Model(
        inputs,
        partial(_traced, program, source.outputs),
        {},
        state_notes(own),
        state_findings(own, other),
        takes_any_names=source.path.is_dir(),
        parameters={name: name in own["required"] for name in own["parameters"]},
    )


def _traced(program: Program, outputs: Sequence[str], feeds: Tensors) -> Graph:
    if not feeds:
        raise UsageError("A PyTorch model does not say what it takes. Give a sample with --inputs.")
    if strings := [name for name, array in feeds.items() if array.dtype.kind in "OSU"]:
        raise UsageError(f"The input {strings[0]!r} holds text, which PyTorch has no tensor for. Give numbers.")
    arguments: dict[str, Any] = {
        "names": list(feeds),
        "arrays": [travelling(array) for array in feeds.values()],
        "layouts": [_layout_of(array) for array in feeds.values()],
    }
    try:
        trace = program.ask("trace", cautious=False, **arguments)
    except TargetError:  # a kernel brings the process down, so the steps must be found without running it
        trace = program.ask("trace", cautious=True, **arguments)
    return narrowed(_graph_of(program, trace, feeds), outputs)


def _layout_of(array: Array) -> Layout:
    strides = [stride // array.itemsize for stride in array.strides]
    placed = {"strides": strides} if min(strides, default=0) >= 0 else {}
    return {"dtype": array.dtype.name, "shape": list(array.shape), **placed}


def _graph_of(program: Program, trace: dict[str, Any], feeds: Tensors) -> TorchGraph:
    steps, layouts = {node_of(step): step for step in trace["steps"]}, trace["layouts"]
    made = {name for node in steps for name in node.outputs}
    layouts |= {name: {**layouts[name], "read_by_python": True} for name in trace["escaped"]}
    picks = {name: index for index, name in enumerate(trace["outputs"]) if name in made}
    if not picks:
        raise UsageError("The model returns no tensor that it computed. Have its forward return its results.")
    constants = program.weights(trace["weights"], layouts)
    constants |= {name: typed(np.asarray(array), layouts[name]) for name, array in trace["literals"].items()}
    inputs = [Input(name, array.dtype, array.shape) for name, array in feeds.items()]
    # A tensor whose value Python read steers what follows, so it is judged like an output.
    outputs = list(dict.fromkeys([*picks, *(name for name in trace["escaped"] if name in made)]))
    graph = TorchGraph(program, steps, layouts, inputs, outputs, constants, frozenset(trace["weights"]), trace["tf32"])
    needed = {node: steps[node] for node in Topology(graph).ancestors(outputs)}
    keys = zip(trace["keys"], trace["outputs"], strict=False)
    named = {key: name for key, name in keys if key and trace["keys"].count(key) == 1}
    forward = {"inputs": list(feeds), "picks": picks}
    return replace(graph, steps=needed, forward=forward, named_outputs=named, parameters=trace["parameters"])
