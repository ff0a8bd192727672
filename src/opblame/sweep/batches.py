"""Running many draws in few loads. One that is refused or crashes costs itself, and no other."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.judge.arithmetic import EPSILONS, Arithmetic
from opblame.judge.replay import Replay
from opblame.model.draws import Draw, Drawer
from opblame.model.trial import Outcome, Runner
from opblame.search.bench import Bench
from opblame.search.placement import fallen_back
from opblame.search.symptom import Symptom
from opblame.sweep.packing import Odds, Waiting
from opblame.sweep.profile import Result, Row

# Of the largest true value. A kernel that works in float16, or with a short polynomial, stays within it.
_SLIGHT = 2 * EPSILONS["float16"]


@dataclass
class Batches:
    """A target under a sweep."""

    target: Runner
    drawer: Drawer
    clock: Clock
    record: Callable[[Row], None]
    notes: list[str]
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    odds: Odds = field(default_factory=Odds)

    def bench(self) -> Bench:
        """Only the target's precision carries over from one draw to the next."""
        return Bench(self.target, Replay(self.target, clock=self.clock, arithmetic=self.arithmetic))

    def load(self, draws: Sequence[Draw], waiting: Waiting) -> None:
        """One trial. If several draws fail together, they go on waiting."""
        piece = self.drawer.together(draws) if len(draws) > 1 else draws[0].piece
        outcome = self.target.run(piece.graph, piece.feeds, runs=2)
        if outcome.misfit:
            raise UsageError(f"{outcome.misfit} selftest draws models of its own: leave that setting out.")
        if outcome.status == "built":
            raise UsageError(f"The target builds models and cannot run them: {outcome.message} Use the device itself.")
        ran = outcome.status == "ran"
        if len(draws) > 1 and waiting.are_fresh(draws):
            self.odds.count_load(ran=ran)
        if not ran and len(draws) > 1:
            waiting.suspect(draws, outcome.message)
            return
        self.arithmetic = self.arithmetic.lowering(outcome.precision)
        for draw in draws:
            self.record(self._judged(draw, _own(outcome, draw), alone=len(draws) == 1))
            self.odds.count(draw, ran=ran)
        waiting.remove(draws, ran=ran)

    def _judged(self, draw: Draw, outcome: Outcome, *, alone: bool) -> Row:
        row = Row(draw.recipe, draw.outline, "unclear", alone)
        with unclear_on_a_slip(row, self.notes):
            symptom = self.bench().judge(draw.piece, outcome)
            row.result, row.unsteady = result_of(symptom), bool(symptom and symptom.unstable)
            if row.result == "right" and fallen_back(draw.piece.graph, outcome):
                row.result = "fell back"
        return row


@contextmanager
def unclear_on_a_slip(row: Row, notes: list[str]) -> Iterator[None]:
    """A result that opblame trips over costs that draw, and not the sweep."""
    try:
        yield
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        if os.environ.get("OPBLAME_DEBUG"):
            raise
        row.result = "unclear"
        notes.append(f"A draw of {row.recipe.family} went unjudged, by a bug in opblame: {error!r}")


def result_of(symptom: Symptom | None) -> Result:
    if symptom is None:
        return "right"
    if (comparison := symptom.comparison) is None:
        return "refused" if symptom.verdict == "refused" else "crashed"
    if comparison.wrong is not None and comparison.expected.items is None and comparison.expected.dtype.kind == "f":
        slight = _SLIGHT * np.abs(comparison.expected.wide).max(initial=0)
        if comparison.deviation.largest <= slight:
            return "imprecise"
    return "wrong"


def _own(outcome: Outcome, draw: Draw) -> Outcome:
    if outcome.status != "ran":
        return outcome
    names = draw.piece.graph.outputs
    first, *others = ({name: result[name] for name in names} for result in (outcome.tensors, *outcome.variants))
    return replace(outcome, tensors=first, variants=others)
