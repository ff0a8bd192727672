"""A target's run through the steps, and the few of them that deserve a search.

A step is suspect if it is far from the truth's run, and still far when the truth is given the target's own state. So an
error that a step only inherits costs one replay, and never a search.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from opblame.judge.thresholds import AMONG_KERNELS, NEGLIGIBLE
from opblame.model.graph import Graph
from opblame.model.trial import Outcome, Runner
from opblame.model.values import Tensors
from opblame.request import Progress
from opblame.search.steps.glance import Errors, Glance, errors_of, glance_of, worst
from opblame.search.steps.oracles import Oracle
from opblame.search.steps.script import Script, steps_of

# The states that are fetched in one trial.
_WINDOW_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Step:
    """One step on the target's own state. `true` are the outputs for that, and `own` its error from those."""

    index: int
    feeds: Tensors
    outcome: Outcome
    own: Errors = field(default_factory=dict)
    true: Glance = field(default_factory=dict)

    @property
    def error(self) -> float:
        return worst(self.own)


@dataclass(frozen=True)
class Steps:
    """What every run of the steps is held to. Past `allow` a step is suspect, however much the others are off."""

    script: Script
    oracle: Oracle
    progress: Progress
    allow: float = math.inf


class Scan:
    """`graph` is the model with all of its state as inputs. `untouched` is the user's, where that has variables.

    `outcomes` are of the steps that ran, and `failure` is of the next. `errors` are from the truth's own run.
    `unrepeated` is the first step that was far off in that run, and not when it was run again.
    """

    def __init__(self, steps: Steps, runner: Runner, graph: Graph, untouched: Graph | None = None) -> None:
        self._steps, self._runner, self._graph, self._script = steps, runner, graph, steps.script
        self._window: dict[int, Outcome] = {}
        self._levels: dict[str, float] = {}
        self._own: dict[int, Errors] = {}
        self.cleared: list[int] = []
        self.unrepeated: int | None = None
        self.outcomes, self.failure = self._as_far_as_it_runs(untouched or graph)
        seen = zip(self.outcomes, self._script.true, strict=False)
        self.errors: Sequence[Errors] = [errors_of(glance_of(outcome), true) for outcome, true in seen]

    def _as_far_as_it_runs(self, graph: Graph) -> tuple[list[Outcome], Outcome | None]:
        self._steps.progress(f"Running {len(self._script.feeds):,} steps on {self._runner.label}")
        first = cache(lambda count: self._script.run(self._runner, graph, count, sketched=count))
        if first(count := len(self._script.feeds)).status == "ran":
            return steps_of(first(count)), None
        ran = bisect.bisect_left(range(1, count), True, key=lambda count: first(count).status != "ran")
        return steps_of(first(ran)) if ran else [], first(ran + 1)

    def suspects(self) -> Iterator[Step]:
        """In order. Each that is found right is to be passed to `clear`, which teaches what rounding costs here."""
        for index, errors in enumerate(self.errors):
            if index in self.cleared or not self._stands_out(errors):
                continue
            step = self.step(index)
            again = errors_of(step.outcome.tensors, self._script.true[index])
            if step.outcome.status != "ran" or self._stands_out(step.own):
                yield step
            elif not self._stands_out(again) and worst(again) * AMONG_KERNELS < worst(errors):
                self.unrepeated = index
                return
        if len(self.errors) < len(self._script.feeds):
            yield self.step(len(self.errors))

    def likeliest(self) -> Step | None:
        """The step that is furthest off, unless it was cleared. The first has no state, and vouches for no other."""
        ranked = {index: worst(self._own.get(index, errors)) for index, errors in enumerate(self.errors)}
        if 0 in self.cleared and len(ranked) > 1:
            del ranked[0]
        index = max(ranked, key=lambda index: (ranked[index], index))
        return None if index in self.cleared else self.step(index)

    def clear(self, step: Step) -> None:
        self.cleared.append(step.index)
        for name, error in step.own.items():
            level = AMONG_KERNELS * error
            level = min(level, self._steps.allow) if error < self._steps.allow else level
            self._levels[name] = max(level, self._levels.get(name, 0.0))

    def _stands_out(self, errors: Errors) -> bool:
        floor = min(NEGLIGIBLE, self._steps.allow)
        return any(error > max(floor, self._levels.get(name, 0.0)) for name, error in errors.items())

    @property
    def built_up(self) -> list[int]:
        """The steps that are far from the truth's run, though no step makes such an error by itself."""
        return [index for index, errors in enumerate(self.errors) if self._stands_out(errors)]

    @property
    def own_error(self) -> float:
        return max(map(worst, self._own.values()), default=0.0)

    def step(self, index: int) -> Step:
        """`index` counts from 0. The oracle is left to be released."""
        self._steps.progress(f"Checking step {index + 1:,} on the target's own state")
        outcome, feeds = self._outcome(index), self.feeds(index)
        if outcome.status != "ran" or index >= len(self._script.true):
            return Step(index, feeds, outcome)
        true = self._steps.oracle.outputs(feeds) if index else self._script.true[0]
        lost = dict.fromkeys(self._script.true[index].keys() - true.keys(), math.inf)
        self._own[index] = errors_of(outcome.tensors, true) | lost
        return Step(index, feeds, outcome, self._own[index], true)

    def feeds(self, index: int) -> Tensors:
        carry, state = self._script.course.carry, {}
        for name, fed in carry.inputs.items():
            gave = (at for at in reversed(range(index)) if self._gave(at, name))
            at = next(gave, None)
            state[fed] = self._script.feeds[0][fed] if at is None else self._outcome(at).tensors.get(name)
        return {**self._script.feeds[index], **{name: x for name, x in state.items() if x is not None}}

    def _gave(self, index: int, name: str) -> bool:
        """An empty output leaves the state as it was."""
        outcome = self.outcomes[index]
        return 0 not in outcome.sketched_shapes.get(name, getattr(outcome.tensors.get(name), "shape", ()))

    def _outcome(self, index: int) -> Outcome:
        """With its whole state, from another run of the same session."""
        if index not in self._window:
            start = max(index - 1, 0)
            fitting = _WINDOW_BYTES // max(self._script.state_bytes(min(index + 1, len(self._script.feeds) - 1)), 1)
            end = max(index + 1, min(start + fitting, len(self.outcomes)))
            outcome = self._script.run(self._runner, self._graph, end, sketched=start)
            if outcome.status != "ran":
                return outcome
            first = {at: each for at, each in self._window.items() if at == 0}
            self._window = first | dict(list(enumerate(steps_of(outcome)))[start:])
        return self._window[index]

    def with_earlier_calls(self, step: Step) -> list[Tensors]:
        return [self.feeds(index) for index in range(step.index)]
