"""The one gate for every smaller candidate. Passes only propose."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opblame.clock import Clock
from opblame.judge.unaided import MALFORMED, replay_unaided
from opblame.model.trial import Runner
from opblame.model.values import InvalidOperands, NotReplayable, is_finite
from opblame.search.recheck import Recheck
from opblame.search.symptom import Symptom
from opblame.shrink.miniature import Miniature

Result = Literal["wrong", "right", "unclear"]
# A candidate must stay this far out of budget, or half as far as the fault was, so that its reproducer is decisive.
_PLAINLY_WRONG = 100.0
_FAINT = 4.0


class Gate:
    """The test that every miniature must pass.

    `best` is the last miniature that was adopted, and `symptom` its symptom. `controls` are runners that get the
    located piece right. They must get a candidate right too, or it has slipped into another fault or into a corner that
    the specification leaves open.
    """

    def __init__(self, recheck: Recheck, symptom: Symptom, controls: Sequence[Runner], clock: Clock) -> None:
        self.recheck, self._controls, self._clock = recheck, controls, clock
        self.best, self.symptom = Miniature.of(recheck.fault.piece), symptom
        self.piece = recheck.fault.piece
        self.first = symptom
        self._seen: dict[str, tuple[Result, Symptom | None]] = {}

    def is_valid(self, miniature: Miniature) -> bool:
        """Costs no trial. Where the replay lacks an op, the target and the controls have to say."""
        self._clock.check()
        try:
            made = replay_unaided(miniature.piece, self.recheck.bench.replay)
        except (InvalidOperands, *MALFORMED):
            return False
        except NotReplayable:
            return True
        empty = any(value.items is None and not value.array.size for value in made.values())
        return not empty or self.first.comparison is None or not self.first.comparison.expected.array.size

    def result_of(self, miniature: Miniature) -> Result:
        if miniature.key not in self._seen:
            self._clock.check()
            self._seen[miniature.key] = self._try(miniature)
        return self._seen[miniature.key][0]

    def offer(self, miniature: Miniature) -> Result:
        """Tries a valid miniature, and adopts it if it is wrong in the same way."""
        result, symptom = self.result_of(miniature), self._seen[miniature.key][1]
        if result == "wrong" and symptom is not None:
            self.best, self.piece, self.symptom = miniature, miniature.piece, symptom
        return result

    def _try(self, miniature: Miniature) -> tuple[Result, Symptom | None]:
        symptom = self.recheck.symptom(miniature.piece)
        if symptom is None:
            judged = all(map(self.recheck.bench.replay.judges, miniature.piece.graph.nodes))
            first = self.first.comparison
            # A faint fault needs many values to be seen, so it may only have gone out of sight.
            return "right" if first is None or (judged and first.deviation.budgets > _FAINT) else "unclear", None
        if not (self.recheck.is_same(symptom) and self._is_as_plain(symptom)):
            return "unclear", None
        if any(self.recheck.symptom(miniature.piece, control, runs=1) for control in self._controls):
            return "unclear", None
        return "wrong", symptom

    def _is_as_plain(self, symptom: Symptom) -> bool:
        first, found = self.first.comparison, symptom.comparison
        if first is None or found is None:
            return True
        if self.recheck.is_race and not (symptom.unstable and _rate(symptom) >= _rate(self.first) / 2):
            return False
        if self.recheck.marker is None and is_finite(first.actual) and not is_finite(found.actual):
            return False
        return found.deviation.budgets >= min(first.deviation.budgets / 2, _PLAINLY_WRONG)


def _rate(symptom: Symptom) -> float:
    return symptom.outcome.unlike_first / symptom.outcome.runs
