"""From a module to a program, and running one. Reproducers hold a copy of this."""

from __future__ import absolute_import, division

import importlib

import torch

from ....worker.hints import Any  # noqa: F401
from .loading import partitioner_lines


class Program(object):
    """The `forward` of a .pte file's bytes."""

    def __init__(self, data, has_state=True):
        # type: (bytes, bool) -> None
        self._data, self._has_state, self._loaded = data, has_state, None  # type: bytes, bool, Any

    def run(self, inputs):
        # type: (list[Any]) -> list[Any]
        if self._loaded is None or self._has_state:  # every call is to be a first call, as the model's own are
            self._loaded = importlib.import_module("executorch.runtime").Runtime.get().load_program(self._data)
        return [each.clone() for each in self._loaded.load_method("forward").execute(inputs) if torch.is_tensor(each)]


class Lowered(Program):
    """A module, exported on `examples`. `portable` has the path of each module with a call that no delegate took."""

    def __init__(self, module, examples, backend, settings):
        # type: (Any, list[Any], str, dict[str, Any]) -> None
        scope = {"partitioner": []}  # type: dict[str, Any]
        if backend == "xnnpack":
            exec("\n".join(partitioner_lines(settings)), scope)
        exported = torch.export.export(module, tuple(examples), strict=False)
        lower = importlib.import_module("executorch.exir").to_edge_transform_and_lower
        edge = lower(exported, partitioner=scope["partitioner"])
        program = edge.exported_program()
        calls = [node for node in program.graph.nodes if node.op == "call_function"]
        self.has_delegate = any("call_delegate" in str(node.target) for node in calls)
        stacks = [node.meta.get("nn_module_stack") for node in calls if "EdgeOp" in type(node.target).__name__]
        self.portable = sorted({list(stack.values())[-1][0] for stack in stacks if stack})
        Program.__init__(self, edge.to_executorch().buffer, bool(program.graph_signature.buffers_to_mutate))
