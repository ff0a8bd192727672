"""A graph's values in float64 with no runtime, on samples of several sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from opblame.judge.calculator import Float64Calculator
from opblame.model.graph import Graph, Input, Node
from opblame.model.values import NotReplayable, Tensors, Value

_LARGE_AXIS = 64
# A model may need its axes equal, or its images a multiple of some size, so there are several ways to try.
_RESIZINGS: tuple[Callable[[int, int], int], ...] = (
    lambda axis, size: size + 1 if size < _LARGE_AXIS else size - 32,
    lambda axis, size: size * 2 if size < _LARGE_AXIS else size // 2,
    lambda axis, size: size + (axis == 0),
)


def evaluate(graph: Graph, feeds: Tensors) -> Iterator[tuple[Node, dict[str, Value]]]:
    """Each node with its outputs. They are missing where the node, or one before it, cannot be replayed."""
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    dtypes = {each.name: each.dtype for each in graph.inputs}
    live = {name: Value.exact(np.asarray(feeds[name], dtype)) for name, dtype in dtypes.items() if name in feeds}
    for node in graph.nodes:
        values: dict[str, Value] = {}
        if not node.random and all(not name or name in live or name in graph.constants for name in node.inputs):
            inputs = [(live.get(name) or Value.exact(graph.constants[name])) if name else None for name in node.inputs]
            try:
                with np.errstate(all="ignore"):
                    results = graph.meaning(node, inputs, Float64Calculator(bounded=False))
                values = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
            except NotReplayable:
                pass
        live |= {name: value for name, value in values.items() if readers[name]}
        for name in node.inputs:
            readers[name] -= 1
            if not readers[name]:
                live.pop(name, None)
        yield node, values


def other_sizes(graph: Graph, feeds: Tensors) -> Sequence[Tensors]:
    """The sample with its dynamic axes changed, the boldest change first. Empty for a model of fixed shapes."""
    found: dict[object, Tensors] = {tuple(np.shape(array) for array in feeds.values()): feeds}
    for resize in _RESIZINGS:
        other = resized(graph.inputs, feeds, resize)
        found.setdefault(tuple(np.shape(array) for array in other.values()), other)
    return list(found.values())[1:]


def resized(inputs: Iterable[Input], feeds: Tensors, resize: Callable[[int, int], int]) -> Tensors:
    """With `resize(axis, size)` elements along each free axis of these inputs. What keeps its shape is not copied."""
    found = dict(feeds)
    for each in inputs:
        if isinstance(array := feeds.get(each.name), np.ndarray) and array.size:
            for axis, stated in enumerate([None] * array.ndim if each.sizes is None else each.sizes):
                if stated is None and (size := resize(axis, array.shape[axis])) != array.shape[axis]:
                    found[each.name] = array = np.take(array, np.arange(size), axis, mode="wrap")
    return found
