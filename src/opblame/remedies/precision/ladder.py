"""The search for the least change to a model's roundings that brings it within the allowance."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opblame.clock import Clock
from opblame.judge.metrics import Score
from opblame.model.mixing import Apart, Grid, Plan, Rounding, Wider
from opblame.remedies.precision.small import SmallRemedies
from opblame.remedies.verify import complaint
from opblame.search.precision.inquiry import Inquiry
from opblame.search.precision.ranking import Effect
from opblame.search.symptom import Symptom
from opblame.text import counted, listed

# A remedy stays if it takes this much off the error. The search aims this far inside the allowance, for unseen samples.
_HELPS, _AIM = 0.03, 0.9
_RANKED, _TRIALS, _MOST_PRUNED = 8, 20, 8
# Chosen: what another node costs beside a product, and how far an effect that was not measured alone is trusted.
_OTHER_NODES, _GUESSED = 0.25, 0.5
_MOST_NAMES = 6


@dataclass(frozen=True)
class Rung:
    """A plan, with a label for the last thing that it does and a clause for each."""

    plan: Plan
    label: str = ""
    clauses: tuple[str, ...] = ()
    # How many roundings the search has lifted, beyond the remedies that stay small.
    lifted: int = 0

    def then(self, changes: Plan, label: str, clause: str, lifted: int = 0) -> Rung:
        return Rung({**self.plan, **changes}, label, (*self.clauses, clause), self.lifted + lifted)


class Ladder:
    """Remedies that keep the model small come first. `climbed` has the plans on the way, and `dropped` the others."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._mixer = inquiry, inquiry.mixer
        self._clock = Clock(inquiry.scorer.bench.replay.clock.left * 0.7)
        self.climbed: list[Rung] = []
        self.dropped: list[str] = []
        self._bar = float("inf")

    def candidates(self, overflowed: Sequence[Rounding] = ()) -> Iterator[list[Rung]]:
        """Equivalent plans that pass, the smallest first. After each list, the next must be clearly nearer."""
        rung = self._lifted(Rung({}), overflowed) if overflowed else Rung({})
        if overflowed and self._passes(rung):
            yield from self._offer([rung])
        for label, make in SmallRemedies(self._inquiry).in_order():
            changes, clause = make(rung.plan)
            if not changes or not self._inquiry.could_help(rung.plan, changes):
                continue
            if self._helps(trial := rung.then(changes, label, clause), rung):
                self.climbed.append(rung := trial)
                if self._passes(rung):
                    yield from self._offer([rung])
        if (known := self._inquiry.still_heavy(rung.plan)) and self._passes(self._lifted(rung, known)):
            yield from self._lifting(rung, known)
        effects = self._inquiry.ranked(rung.plan, wanted=_RANKED, trials=_TRIALS)
        yield from self._lifting(rung, [each.rounding for each in sorted(effects, key=self._worth, reverse=True)])

    def _worth(self, effect: Effect) -> float:
        """What lifting it gains, for the convolutions and matrix products that it takes along."""
        nodes = self._mixer.in_float32({effect.rounding: None})
        cost = sum(1.0 if node in self._inquiry.products else _OTHER_NODES for node in nodes)
        return effect.distance**2 / (cost + _OTHER_NODES) * (1.0 if effect.measured else _GUESSED)

    def _lifting(self, rung: Rung, ranked: Sequence[Rounding]) -> Iterator[list[Rung]]:
        while ranked and (fewest := self._fewest(rung, ranked)) is not None:
            wider = self._widened(rung, fewest)
            yield from self._offer([*([wider] if wider and self._passes(wider) else []), self._lifted(rung, fewest)])
            if len(fewest) == len(ranked):
                return

    def _offer(self, rungs: list[Rung]) -> Iterator[list[Rung]]:
        yield rungs
        self._bar = _AIM * min(score.distance for rung in rungs if (score := self._score(rung)))

    def _score(self, rung: Rung) -> Score | None:
        if (score := self._inquiry.score(rung.plan, rung.label)) is None and self._inquiry.refusal is not None:
            self._drop(rung, complaint(Symptom(self._inquiry.refusal)))
        return score

    def _drop(self, rung: Rung, why: str) -> None:
        if (line := f"{rung.label.capitalize()}: {why}.") not in self.dropped:
            self.dropped.append(line)

    def _passes(self, rung: Rung) -> bool:
        aim = _AIM if self._inquiry.scorer.held_back else 1.0
        return (score := self._score(rung)) is not None and score.excess <= aim and score.distance <= self._bar

    def _helps(self, trial: Rung, rung: Rung) -> bool:
        after, before = self._score(trial), self._score(rung)
        if after is None or before is None:
            return after is not None
        nearer, less = after.distance / (before.distance or 1), after.loss < (1 - 2 * _HELPS) * before.loss
        if nearer < 1 + (_HELPS if less else -_HELPS) or (self._passes(trial) and not self._passes(rung)):
            return True
        self._drop(trial, f"it does not help, as {after.words}")
        return False

    def _lifted(self, rung: Rung, roundings: Sequence[Rounding]) -> Rung:
        nodes = self._mixer.in_float32(changes := dict.fromkeys(roundings))
        names = listed((node.name for node in nodes), _MOST_NAMES)
        return rung.then(changes, f"{counted(len(nodes), 'node')} in float32", f"keep {names} in float32", len(changes))

    def _widened(self, rung: Rung, roundings: Sequence[Rounding]) -> Rung | None:
        if not (able := [each for each in roundings if each.wider and not isinstance(rung.plan.get(each), Apart)]):
            return None
        if others := [each for each in roundings if each not in able]:
            rung = self._lifted(rung, others)
        changes = {each: Wider(now if isinstance(now := rung.plan.get(each), Grid) else None) for each in able}
        what, bits = "activation" if able[0].grid else "weight", able[0].wider
        names = listed((each.node.name for each in able), _MOST_NAMES)
        return rung.then(changes, f"{counted(len(able), what)} in {bits} bits", f"use {bits}-bit {what}s at {names}")

    def _fewest(self, rung: Rung, ranked: Sequence[Rounding]) -> Sequence[Rounding] | None:
        """The shortest front of the ranking that is enough, less what can be spared. None if there is none."""
        failing, enough = 0, 1
        while not self._passes(trial := self._lifted(rung, ranked[:enough])):
            if self._score(trial) is not None:
                self.climbed.append(trial)
            if enough >= len(ranked):
                return None
            failing, enough = enough, min(2 * enough, len(ranked))
        while enough - failing > max(1, enough // 4) and self._clock.left > 0:
            middle = (failing + enough) // 2
            failing, enough = (
                (failing, middle) if self._passes(self._lifted(rung, ranked[:middle])) else (middle, enough)
            )
        kept = list(ranked[:enough])
        for each in kept[-2::-1] if enough <= _MOST_PRUNED else ():
            fewer = [other for other in kept if other is not each]
            kept = fewer if self._clock.left > 0 and self._passes(self._lifted(rung, fewer)) else kept
        return kept
