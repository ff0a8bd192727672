"""Both models replayed on one input, and their outputs side by side."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from opblame.boundary.export.dialect import Dialect
from opblame.boundary.export.layouts import Order, closest_layout, laid_out
from opblame.boundary.export.source import results_of
from opblame.judge.compare import relative_error
from opblame.judge.drift import worst_drift
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Node
from opblame.model.trial import Piece
from opblame.model.values import Array, Calculator, Tensors, Value, is_float

# Outputs further apart than this are looked into, and tensors a tenth as far apart are the same.
SINGLE = 1e-4
# In less precision, only this much is taken for more than rounding.
COARSE = 0.1


@dataclass(frozen=True)
class Twins:
    """A tensor of each model. `order` transposes the exported one into the original's layout."""

    original: str
    exported: str
    order: Order
    error: float


@dataclass(frozen=True)
class Yardstick:
    """The original's outputs for one input, and how to read the exported model's beside them. It holds no replay."""

    true: Tensors
    outputs: Sequence[Twins]
    dialect: Dialect

    def like_the_original(self, result: Tensors) -> dict[str, Array]:
        """Outputs of the exported model as real numbers, by the original's names and in its layout."""
        found = {}
        for twins in self.outputs:
            if isinstance(array := result.get(twins.exported), np.ndarray):
                array, true = self.dialect.real(twins.exported, array), self.true[twins.original]
                fits = array.size == true.size and array.ndim == len(twins.order)
                found[twins.original] = laid_out(array, twins.order, true.shape) if fits else array
        return found


@dataclass(frozen=True)
class Pair:
    """Both models replayed on one input.

    `given` is the input in real numbers, and `words` name it. `inner_outputs` may not be the model's own. `namesakes`
    has the original's and the exported output for each name that both models use.
    """

    original: Truth
    exported: Truth
    dialect: Dialect
    given: Tensors
    words: str
    inner_outputs: bool = False
    namesakes: Mapping[str, tuple[str, str]] = field(default_factory=dict)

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
    def is_half(self) -> bool:
        types = self.exported.survey.types.values()
        return self.dialect.has_half_weights or any(dtype.name.endswith("float16") for dtype, _ in types)

    @property
    def tolerance(self) -> float:
        return COARSE if self.is_half or self.dialect.is_quantized else SINGLE

    @cached_property
    def _ranked(self) -> list[Twins]:
        """Every output of the one beside every output of the other, the closest first."""
        found = self.real(self.exported.survey.outputs)
        every = (self._twins(name, other, array) for other, array in found.items() for name in self.true)
        return sorted(every, key=lambda twins: twins.error)

    @cached_property
    def outputs(self) -> list[Twins]:
        """Paired by name, and else by value, since converters rename and reorder them.

        What is left over is paired only if it must be.
        """
        found = {twins.exported for twins in self._ranked}
        # With as many on both sides as were compared, each has a twin however unlike they are.
        complete = len(self.true) == len(results_of(self.original.piece.graph)) and not self.inner_outputs
        forced = complete and len(self.exported.piece.graph.outputs) == len(self.true) == len(found)
        paired = [twins for twins in self._ranked if (twins.original, twins.exported) in self.namesakes.values()]
        for twins in self._ranked:
            is_free = not any(twins.exported == each.exported or twins.original == each.original for each in paired)
            is_like = twins.error < 0.5 and not self.inner_outputs
            if is_free and (forced or is_like or twins.error < 1e-4):
                paired.append(twins)
        return paired

    @property
    def misnamed(self) -> dict[str, Twins]:
        """The names whose exported output is another of the original's, with that one."""
        errors = {(twins.original, twins.exported): twins.error for twins in self.outputs}
        found = {}
        for name, (original, exported) in self.namesakes.items():
            if (error := errors.get((original, exported), 0.0)) > self.tolerance:
                closest = next(twins for twins in self._ranked if twins.exported == exported)
                if closest.error <= min(self.tolerance, error / 10):
                    found[name] = closest
        return found

    @property
    def yardstick(self) -> Yardstick:
        true = {twins.original: self.true[twins.original] for twins in self.outputs}
        return Yardstick(true, self.outputs, self.dialect)

    @property
    def output_error(self) -> float | None:
        """The relative L2 distance of the exported model's worst output from the original's."""
        found = self.yardstick.like_the_original(self.exported.survey.outputs)
        return max((relative_error(array, self.true[name]) for name, array in found.items()), default=None)

    @property
    def worst(self) -> Twins | None:
        return max(self.outputs, key=lambda twins: twins.error, default=None)

    def real(self, tensors: Tensors) -> dict[str, Array]:
        arrays = {name: array for name, array in tensors.items() if isinstance(array, np.ndarray)}
        return {name: self.dialect.real(name, array) for name, array in arrays.items()}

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
