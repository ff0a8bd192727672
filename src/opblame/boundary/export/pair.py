"""Both models replayed on one input, and their outputs side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from opblame.boundary.export.dialect import Dialect
from opblame.boundary.export.layouts import Order, closest_layout
from opblame.boundary.export.source import results_of
from opblame.formats.graph import Graph, Node
from opblame.formats.values import Array, Calculator, Tensors, Value, is_float
from opblame.judge.compare import relative_error
from opblame.judge.drift import worst_drift
from opblame.judge.truth import Piece, Truth


@dataclass(frozen=True)
class Twins:
    """A tensor of each model. `order` transposes the exported one into the original's layout."""

    original: str
    exported: str
    order: Order
    error: float


@dataclass(frozen=True)
class Pair:
    """`given` is the input in real numbers, and `words` name it. `inner_outputs` may not be the model's own."""

    original: Truth
    exported: Truth
    dialect: Dialect
    given: Tensors
    words: str
    inner_outputs: bool = False

    @cached_property
    def true(self) -> dict[str, Array]:
        """The original's results, but for those that are random or that nothing can compute."""
        known, topology = self.original.survey.outputs, self.original.topology
        return {
            name: known[name]
            for name in results_of(self.original.piece.graph)
            if isinstance(known.get(name), np.ndarray) and not any(node.random for node in topology.ancestors([name]))
        }

    @cached_property
    def outputs(self) -> list[Twins]:
        """Paired by value, since converters rename and reorder them. What is left over is paired only if it must be."""
        found = self.real(self.exported.survey.outputs)
        ranked = sorted(
            (self._twins(name, other, array) for other, array in found.items() for name in self.true),
            key=lambda twins: twins.error,
        )
        # With as many on both sides as were compared, each has a twin however unlike they are.
        complete = len(self.true) == len(results_of(self.original.piece.graph)) and not self.inner_outputs
        forced = complete and len(self.exported.piece.graph.outputs) == len(self.true) == len(found)
        paired: list[Twins] = []
        for twins in ranked:
            is_free = not any(twins.exported == each.exported or twins.original == each.original for each in paired)
            is_like = twins.error < 0.5 and not self.inner_outputs
            if is_free and (forced or is_like or twins.error < 1e-4):
                paired.append(twins)
        return paired

    @property
    def worst(self) -> Twins | None:
        return max(self.outputs, key=lambda twins: twins.error, default=None)

    def real(self, tensors: Tensors) -> dict[str, Array]:
        arrays = {name: array for name, array in tensors.items() if isinstance(array, np.ndarray)}
        return {name: self.dialect.real(name, array) for name, array in arrays.items()}

    def like_the_original(self, result: Tensors) -> dict[str, Array]:
        """Outputs of the exported model, by the original's names and in its layout."""
        found = self.real(result)
        return {
            twins.original: closest_layout(found[twins.exported], self.true[twins.original])[0]
            for twins in self.outputs
            if twins.exported in found
        }

    def _twins(self, name: str, other: str, array: Array) -> Twins:
        true = self.true[name]
        if (array.dtype.kind in "OSU") != (true.dtype.kind in "OSU"):
            return Twins(name, other, (), math.inf)
        moved, order = closest_layout(array, true)
        return Twins(name, other, order, gap(moved, true))


def gap(actual: Array, true: Array) -> float:
    """The relative error of a tensor, or of a slice of small values in it if that is worse."""
    drift = worst_drift({"": actual}, {"": true})
    return max(relative_error(actual, true), drift.error if drift else 0.0)


class _Rounding:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> list[Value]:
        return [_rounded(value) for value in self._graph.meaning(node, inputs, calculator)]


def _rounded(value: Value) -> Value:
    """What overflows is left as it is: whether it does on the target is for the search to say."""
    if value.items is not None or not is_float(value.dtype):
        return value
    stored = value.stored().astype(np.float64)
    return replace(value, array=np.where(np.isfinite(stored), stored, value.wide))


def with_rounding(truth: Truth) -> Truth:
    """The same replay, with every tensor rounded to the type that the model stores it in."""
    return Truth(Piece(cast(Graph, _Rounding(truth.piece.graph)), truth.piece.feeds), truth.replay)
