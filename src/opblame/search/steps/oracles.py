"""Who says what one step should give: the replay, an original, or a runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from opblame.judge.replay import Replay
from opblame.judge.resident import Resident
from opblame.model.graph import Graph
from opblame.model.trace import trace_of
from opblame.model.trial import Runner
from opblame.model.values import Tensors
from opblame.search.original import paired


class Oracle:
    def outputs(self, feeds: Tensors) -> Tensors:
        """By the diagnosed model's names. Those that cannot be computed are left out."""
        raise NotImplementedError

    def release(self) -> None:
        """Frees what it keeps for the next step."""


class Replaying(Oracle):
    def __init__(self, graph: Graph, replay: Replay) -> None:
        self._graph, self._replay = Resident(graph), replay

    def outputs(self, feeds: Tensors) -> Tensors:
        graph = cast(Graph, self._graph)
        stored = {each.name: _as(feeds[each.name], each.dtype) for each in graph.inputs}
        found: dict[str, Any] = {name: stored.get(name, graph.constants.get(name)) for name in graph.outputs}
        for step in replace(self._replay, loans={}, hearsay={}).sweep(graph, stored, bounded=False):
            given = ((name, value) for name, value in step.values.items() if name in found)
            found |= {name: value.array if value.items is None else value.stored() for name, value in given}
        return {name: value for name, value in found.items() if value is not None}

    def release(self) -> None:
        self._graph.release()


def _as(value: Any, dtype: np.dtype[Any] | None) -> Any:
    with np.errstate(all="ignore"):
        return value.astype(dtype, copy=False) if isinstance(value, np.ndarray) and dtype is not None else value


@dataclass
class Running(Oracle):
    """Each step is the first call of a session of its own."""

    runner: Runner
    graph: Graph
    options: Mapping[str, Any] = field(default_factory=dict)

    def outputs(self, feeds: Tensors) -> Tensors:
        stored = {each.name: _as(feeds[each.name], each.dtype) for each in self.graph.inputs}
        outcome = self.runner.run(self.graph, stored, options=self.options)
        return outcome.tensors if outcome.status == "ran" else {}


def oracle_of(graph: Graph, replay: Replay) -> Oracle:
    """A model that is code has another graph in each step, so the code itself is run, on the CPU in float64."""
    if (untraced := trace_of(graph).untraced) is None:
        return Replaying(graph, replay)
    return Running(replay.reference or replay.target, untraced, {"twin": True})


@dataclass
class Renaming(Oracle):
    """An original in the model's format. `inputs` go from its names to the model's, and `named` outputs back."""

    inner: Oracle
    inputs: Mapping[str, str]
    named: Mapping[str, str]

    @staticmethod
    def of(original: Graph, model: Graph, replay: Replay) -> Renaming:
        theirs, ours = (trace_of(graph).untraced or graph for graph in (original, model))
        inputs = paired([each.name for each in theirs.inputs], [each.name for each in ours.inputs], "inputs")
        return Renaming(
            oracle_of(original, replay), inputs, paired(list(ours.outputs), list(theirs.outputs), "outputs")
        )

    def outputs(self, feeds: Tensors) -> Tensors:
        found = self.inner.outputs({theirs: feeds[ours] for theirs, ours in self.inputs.items()})
        return {ours: found[theirs] for ours, theirs in self.named.items() if theirs in found}

    def release(self) -> None:
        self.inner.release()
