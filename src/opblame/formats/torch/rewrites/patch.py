"""A patch file: one line of `apply` for each remedy, under the functions that those lines need."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from opblame.formats.torch.attributes import only_call
from opblame.formats.torch.graph import TorchGraph
from opblame.formats.torch.program import Step
from opblame.remedies.rule import Candidate, Declined, Site

ROOT = "(model)"
_HEAD = '"""Works around a fault of PyTorch. Use it once the model is on its device: model = apply(model)."""'
_APPLY = "def apply(model):\n"


class Code(str):
    """An option that is source, not text."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Culprit:
    """The step to work around. `call` is its one function, if it has just one."""

    site: Site
    graph: TorchGraph
    step: Step
    call: Step | None

    @staticmethod
    def at(site: Site) -> Culprit:
        graph = site.graph
        assert isinstance(graph, TorchGraph)
        if graph.program.path.suffix != ".py":
            raise Declined("a saved program has no Python to patch")
        if len(site.nodes) != 1:
            raise Declined("the fault is not in one step")
        step = graph.steps[site.nodes[0]]
        return Culprit(site, graph, step, only_call(step))

    @property
    def is_module(self) -> bool:
        return "module" in self.step

    @property
    def path(self) -> str:
        return "" if self.step["name"] == ROOT else str(self.step["name"])

    @property
    def op(self) -> str:
        return str(self.call["op"]) if self.call else ""

    def shape(self, index: int = 0) -> Sequence[int]:
        """Of an input, as traced."""
        inputs = (self.call or self.step)["inputs"]
        return list(self.graph.layouts[inputs[index]].get("shape", ())) if index < len(inputs) else []

    def wrapped(self, summary: str, wrapper: str, **options: Any) -> Candidate:
        """Around the whole module where the culprit is one, as that swaps nothing in torch itself."""
        if not self.is_module:
            return self.with_function(summary, wrapper, **options)
        return self.patched(summary, "wrap_module", Code(wrapper), **options)

    def with_function(self, summary: str, wrapper: str, **options: Any) -> Candidate:
        call = self.call
        if call is None or call["call"].startswith("ops.") or re.search("__get__|__.etitem__", call["call"]):
            raise Declined("this call cannot be swapped from Python")
        if call["writes"]:
            wrapper, options = "in_place", {"inner": Code(wrapper), **options}
        return self.patched(summary, "wrap_function", call["call"], Code(wrapper), **options)

    def patched(self, summary: str, function: str, *args: Any, **options: Any) -> Candidate:
        spelled = [*map(ascii, (self.path, *args)), *(f"{key}={value!a}" for key, value in options.items())]
        earlier = self.graph.patch.rpartition(_APPLY)[2].splitlines()[:-1] if self.graph.patch else []
        patch = source(list(dict.fromkeys([*earlier, f"    {function}(model, {', '.join(spelled)})"])))
        return Candidate(summary, replace(self.graph, patch=patch), patch, variant=(function, *spelled[1:]))


def source(lines: Sequence[str]) -> str:
    apply = _APPLY + "\n".join([*lines, "    return model"])
    needed: set[str] = set()
    pending = [apply]
    while pending:
        used = {node.id for node in ast.walk(ast.parse(pending.pop())) if isinstance(node, ast.Name)} - needed
        needed |= used
        pending += [text for name, text in _functions().items() if name in used]
    imports = "".join(f"import {name}\n" for name in ("contextlib", "functools", "itertools", "math") if name in needed)
    head = "\n".join(filter(None, [f"{_HEAD}\n", imports, "import torch\n" if "torch" in needed else ""])).rstrip()
    return "\n\n\n".join([head, *(text for name, text in _functions().items() if name in needed), apply]) + "\n"


@cache
def _functions() -> dict[str, str]:
    functions = {}
    for name in ("wrappers.py", "resampling.py"):
        text = (Path(__file__).parent / "source" / name).read_text("utf-8")
        lines = text.splitlines()
        for node in (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)):
            functions[node.name] = "\n".join(lines[node.lineno - 1 - len(node.decorator_list) : node.end_lineno])
    return functions
