"""An original in another format as the truth of each step, under the exported model's names and layouts."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations

import numpy as np

from opblame.boundary.export.inputs import Wiring, wired
from opblame.boundary.export.layouts import laid_back
from opblame.boundary.export.pair import Pair, Twins
from opblame.model.trace import trace_of
from opblame.model.values import Array, Tensors
from opblame.search.sealed import Ruling
from opblame.search.steps.oracles import Oracle, oracle_of


class OriginalsSteps(Oracle):
    """`first` is the first step in both models, which shows which output is which."""

    def __init__(self, first: Pair, wiring: Wiring) -> None:
        graph = first.original.piece.graph
        self._inner, self._names = oracle_of(graph, first.original.replay), trace_of(graph).untraced_names or {}
        self._wiring, self._dialect, self._twins = wiring, first.dialect, first.outputs
        self._shapes = {
            twins.exported: (first.true[twins.original].shape, first.exported.survey.outputs[twins.exported].shape)
            for twins in first.outputs
        }

    def outputs(self, feeds: Tensors) -> Tensors:
        real = {name: self._dialect.real(name, array) for name, array in feeds.items()}
        true, found = self._inner.outputs(wired(self._wiring, real)), {}
        for twins in self._twins:
            if (array := true.get(self._names.get(twins.original, twins.original))) is not None:
                found[twins.exported] = self._dialect.stored(twins.exported, self._laid_back(twins, array))
        return found

    def _laid_back(self, twins: Twins, array: Array) -> Array:
        theirs, ours = self._shapes[twins.exported]
        if len(twins.order) == len(theirs) and tuple(ours[axis] for axis in twins.order) == theirs:
            return array.transpose([twins.order.index(axis) for axis in range(array.ndim)])
        return laid_back(array, twins.order, ours) if array.shape == theirs and twins.error < 1 else array

    def release(self) -> None:
        self._inner.release()


def crossed_state(first: Pair, wiring: Wiring, carry: Mapping[str, str]) -> Ruling | None:
    """Outputs without names are paired by value, so both models would be handed a crossed state, and agree on it."""
    graph = first.original.piece.graph
    if (parameters := trace_of(graph).parameters) is None:
        return None
    order = sorted(wiring, key=list(parameters).index) if set(wiring) <= set(parameters) else list(wiring)
    taken = {wiring[name].source: place for place, name in enumerate(order)}
    unnamed = (each for each in first.outputs if (each.original, each.exported) not in first.namesakes.values())
    given = sorted(
        (each for each in unnamed if each.exported in carry), key=lambda each: graph.outputs.index(each.original)
    )
    for one, other in combinations(given, 2):
        true, others = first.true[one.original], first.true[other.original]
        is_crossed = taken.get(carry[one.exported], -1) > taken.get(carry[other.exported], len(taken))
        if is_crossed and true.shape == others.shape and not np.array_equal(true, others):
            summary = (
                f"{one.exported} and {other.exported} may be swapped: the original returns their values in this order, "
                f"and takes {carry[other.exported]} before {carry[one.exported]}."
            )
            advice = (
                "Check the export's output_names. To have this decided, let the original return a dict by those names."
            )
            return Ruling("inconclusive", summary, advice)
    return None
