"""A model's inputs and outputs spelled out, for runtimes that lose their names, types or ranks: see worker/ends.py."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.model.graph import Graph, Input, Sealed
from opblame.model.package import Package
from opblame.model.plugins import format_named
from opblame.model.values import Tensors


def shapes_of(feeds: Tensors) -> dict[str, list[int]]:
    return {name: list(getattr(value, "shape", ())) for name, value in feeds.items()}


def with_ends(graph: Graph | Sealed, steps: Sequence[Tensors], guarded: bool) -> Package:
    source = graph.source if isinstance(graph, Sealed) else graph
    names = [each.name for each in graph.inputs if each.name in steps[-1]]
    state = format_named(source.format).stated if source else None
    stated, calls = graph, []
    for step in {repr(shapes_of(step)): step for step in steps}.values():
        outputs: Sequence[Input] = [Input(name, None, None) for name in graph.outputs]
        if state is not None:
            stated, outputs = state.get()(source, step, guarded)
        calls.append({"fed": [shapes_of(step)[name] for name in names], "gives": list(map(_spelled, outputs))})
    package = graph.package() if isinstance(graph, Sealed) else stated.package()
    types = [_name_of(np.asarray(steps[-1][name]).dtype) for name in names]
    ends = {"inputs": [package.inputs.get(name, name) for name in names], "types": types, "calls": calls}
    return replace(
        package, outputs=package.outputs[: len(graph.outputs)], arguments={**package.arguments, "ends": ends}
    )


def _name_of(dtype: np.dtype[Any]) -> str:
    """As it travels."""
    return "float32" if dtype.isbuiltin == 2 else dtype.name


def _spelled(output: Input) -> list[Any]:
    return [None if output.dtype is None else _name_of(output.dtype), output.sizes]
