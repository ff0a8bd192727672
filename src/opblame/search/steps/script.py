"""The truth's own run through the steps, which the target then follows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opblame.model.graph import Graph
from opblame.model.trial import Carry, Outcome, Runner
from opblame.model.values import Array, Tensors
from opblame.request import Progress
from opblame.samples.course import Course
from opblame.search.steps.glance import Glance, glance
from opblame.search.steps.oracles import Oracle


@dataclass(frozen=True)
class Script:
    """Each step's inputs, and the true outputs and tokens. After the first step, a carried input holds only zeros.

    Where the truth could not compute a step, that is the last, and `true` is one shorter than `feeds`.
    """

    course: Course
    feeds: Sequence[Tensors]
    true: Sequence[Glance]
    tokens: Sequence[Array] = field(default_factory=list)

    def run(self, runner: Runner, graph: Graph, count: int, *, sketched: int) -> Outcome:
        """The first `count` steps in one session, each on the state that the runner itself made.

        A graph that lacks some of the carried tensors keeps them as variables.
        """
        taken = {each.name for each in graph.inputs}
        carry = Carry({name: fed for name, fed in self.course.carry.inputs.items() if fed in taken}, sketched)
        *earlier, last = ({name: x for name, x in feeds.items() if name in taken} for feeds in self.feeds[:count])
        options = {"keep_variables": True} if carry.inputs != self.course.carry.inputs else None
        return runner.run(graph, last, earlier=earlier, every_step=True, carry=carry, options=options)

    def read_by(self, index: int) -> int:
        """How many tokens the model has read by the end of this step. A stream counts its steps."""
        tokens = self.course.tokens
        return index + (np.atleast_1d(self.feeds[0][tokens.name]).shape[-1] if tokens else 1)

    def state_bytes(self, index: int) -> int:
        return sum(getattr(self.feeds[index][name], "nbytes", 0) for name in self.course.carry.inputs.values())


def steps_of(outcome: Outcome) -> list[Outcome]:
    return [*outcome.earlier, replace(outcome, earlier=())]


def write_script(
    course: Course,
    oracle: Oracle,
    count: int,
    progress: Progress,
    disturb: Callable[[int, Tensors], Tensors] = lambda index, outputs: outputs,
) -> Script:
    state = list(course.carry.inputs.values())
    needed = {*course.carry.inputs, *filter(None, [course.logits])}
    feeds: Tensors = course.samples[0]
    written, true, tokens = [feeds], [], []
    try:
        for index in range(count):
            progress(f"Working out the truth of step {index + 1:,} of {count:,}")
            if not needed <= (outputs := oracle.outputs(feeds)).keys():
                break
            true.append(glance(outputs, course.carry.inputs))
            if (chosen := course.choice(outputs)) is not None:
                tokens.append(chosen)
            if index + 1 < count:
                feeds = course.after(index, feeds, disturb(index, outputs))
                written.append(_without(feeds, state, course.samples[0]))
    finally:
        oracle.release()
    return Script(course, written, true, tokens)


def _without(feeds: Tensors, state: Collection[str], first: Mapping[str, Any]) -> Tensors:
    arrays = (name for name in state if isinstance(feeds[name], np.ndarray))
    return {**feeds, **{name: np.broadcast_to(np.zeros((), first[name].dtype), feeds[name].shape) for name in arrays}}
