"""The one gate through which a piece is tried on the target and judged."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opblame.judge.compare import nearly_equal
from opblame.judge.replay import Replay
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece, Runner
from opblame.request import ALLOW, Progress
from opblame.search.placement import fallen_back
from opblame.search.symptom import Measure, Symptom

FAILURES = ("refused", "crashed", "hung")
_MOST_RUNS = 5000
# Enough runs that a fault seen at some rate is missed about once in 20,000 trials.
_EXPECTED_SIGHTINGS = 10


@dataclass
class Bench:
    """A target with the replay that judges it.

    `runs` is how often each trial is repeated. It grows once a fault has shown on some runs only. `allow` is the
    relative error that the user accepts in the outputs. `on_cpu` has the nodes that fell back in any trial.
    """

    target: Runner
    replay: Replay
    runs: int = 1
    progress: Progress = lambda doing: None
    notes: list[str] = field(default_factory=list)
    allow: float = ALLOW
    on_cpu: set[Node] = field(default_factory=set)
    # The model's own arithmetic is known to lose the outputs, so fusions are searched only if the run is unsound.
    is_lossy: bool = False

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def of_reference(self, reference: Runner) -> Bench:
        """For trials of the reference, in its own arithmetic. What the replay learns of the model stays shared."""
        replay = replace(self.replay, arithmetic=self.replay.reference_arithmetic)
        return replace(self, target=reference, replay=replay, runs=1, notes=[], on_cpu=set())

    def run(
        self,
        piece: Piece,
        *,
        on: Runner | None = None,
        every_step: bool = False,
        runs: int | None = None,
        spare_seconds: float = 0.0,
        sketch: Collection[str] = (),
        hold: Collection[str] = (),
        held: Collection[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Outcome:
        outcome = (on or self.target).run(
            piece.graph,
            piece.feeds,
            earlier=piece.earlier,
            every_step=every_step,
            runs=runs or self.runs,
            spare_seconds=spare_seconds,
            sketch=sketch,
            hold=hold,
            held=held,
            options=options,
        )
        if on is None:
            self.on_cpu.update(fallen_back(piece.graph, outcome))
        if outcome.crashed_before:
            self.note("The runtime crashed once after running other models, and not in a fresh process.")
        return outcome

    def adopt_precision(self, outcome: Outcome) -> Outcome:
        """From now on every budget allows for the arithmetic that the target declared in this trial."""
        self.replay.arithmetic = self.replay.arithmetic.lowering(outcome.precision)
        return outcome

    def examine(self, piece: Piece, measure: Measure | None = None) -> Symptom | None:
        """None if the piece runs, and is right."""
        return self.judge(piece, self.run(piece), measure)

    def judge(self, piece: Piece, outcome: Outcome, measure: Measure | None = None) -> Symptom | None:
        """By the `measure`, or else by what rounding in the written order allows."""
        if outcome.status != "ran":
            return Symptom(outcome) if outcome.status in FAILURES else None
        results = [outcome.tensors, *outcome.variants]
        by_budget = (self.replay.worst(piece.graph, piece.feeds, result) for result in results)
        worst = measure(self.replay, piece, results) if measure else by_budget
        if (found := next(filter(None, worst), None)) is None:
            return None
        values = [result[found.tensor] for result in results if found.tensor in result]
        alike = all(nearly_equal(value, values[0]) for value in values[1:])
        return Symptom(outcome, found, unstable=not alike)

    def expect_instability(self, outcome: Outcome) -> None:
        """Repeats later trials often enough to see again what this one showed on some of its runs."""
        self.runs = max(self.runs, runs_to_see_again(outcome))


def runs_to_see_again(outcome: Outcome) -> int:
    return min(_MOST_RUNS, math.ceil(_EXPECTED_SIGHTINGS * outcome.runs / max(outcome.unlike_first, 1)))


def is_unstable(outcome: Outcome) -> bool:
    """Whether runs differed by more than float32 sums in another order would."""
    return any(
        not nearly_equal(array, outcome.tensors[name])
        for variant in outcome.variants
        for name, array in variant.items()
    )
