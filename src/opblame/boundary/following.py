"""Two loops, step by step, up to the first input or output that departs. What differs later is its consequence."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opblame.boundary.departures import input_findings, is_a_near_tie, output_finding
from opblame.boundary.digests import DigestPair, digest_pairs
from opblame.boundary.loops import Steps, carried
from opblame.findings import Finding
from opblame.samples.trail import BriefCall
from opblame.text import counted, listed

# In units of the noise between healthy runtimes. Eight sums can overstate a distance twice. A state gathers rounding,
# so an error that grew slowly may reach the second; one that leaps by the third is no rounding.
SKETCH_MARGIN, _GATHERED, _LEAP = 2.0, 10.0, 10.0


@dataclass
class Course:
    """What two trails showed. It ended at the `calls` given, the good side's first, if anything departed.

    `errors` has the worst output's error in each pair of calls, and `agreeing` counts those not judged whole.
    """

    agreeing: int = 0
    errors: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str = ""
    advice: str = ""
    findings: list[Finding] = field(default_factory=list)
    calls: tuple[BriefCall, BriefCall] | None = None
    step: int | None = None
    inputs_agree: bool = False


def unlike_digests(good: BriefCall, bad: BriefCall, tolerance: float = SKETCH_MARGIN) -> set[str]:
    """Of calls that agree when whole, the tensors that are laid out or quantised otherwise on the two sides."""
    pairs = [*digest_pairs(good.inputs, bad.inputs), *digest_pairs(good.outputs, bad.outputs)]
    return {pair.name for pair in pairs if not pair.are_alike_in_shape or pair.error() > tolerance * pair.noise}


def wrong_first_state(good: Steps, bad: Steps) -> Course | None:
    """Asked before the first step is compared whole, where a state would be taken for a picture."""
    states = carried(*good[:2]) if len(good) > 1 else {}
    pairs = [pair for pair in digest_pairs(good[0].inputs, bad[0].inputs) if pair.good.name in states]
    if wrong := [pair for pair in pairs if pair.error() > SKETCH_MARGIN * pair.noise]:
        return Course(findings=input_findings(wrong, 1, good, bad), calls=(good[0], bad[0]), step=1)
    return None


class Follower:
    """With `first_agrees`, the first step was compared whole, and shows which digests can be compared."""

    def __init__(self, good: Steps, bad: Steps, *, first_agrees: bool) -> None:
        self._good, self._bad, self._first_agrees = good, bad, first_agrees
        self._unlike = unlike_digests(good[0], bad[0]) if first_agrees else set()
        self._norms: dict[str, float] = defaultdict(float)
        self._course = Course()

    def run(self) -> Course:
        course = self._course
        if self._unlike:
            names = listed(map(repr, sorted(self._unlike)))
            course.notes.append(f"Compared in step 1 only, as the sides lay them out or scale them otherwise: {names}.")
        for step, calls in enumerate(zip(self._good, self._bad, strict=False), 1):
            if self._departs(step, *calls):
                course.calls, course.step = calls, step
                return course
            course.agreeing += step > 1 or not self._first_agrees
        if len(self._good) != len(self._bad):
            lengths = f"{counted(len(self._good), 'step')} and the bad side {len(self._bad):,}"
            course.notes.append(f"The good side has {lengths}. Those that both have were compared.")
        return course

    def _departs(self, step: int, good: BriefCall, bad: BriefCall) -> bool:
        course, settled = self._course, self._carried_alike(step)
        inputs = self._errors(
            step, (each for each in digest_pairs(good.inputs, bad.inputs) if each.name not in settled)
        )
        outputs = self._errors(step, digest_pairs(good.outputs, bad.outputs))
        if wrong := self._past_rounding(inputs):
            if step > 1 and is_a_near_tie(wrong, self._good[step - 2], self._bad[step - 2]):
                course.doubt = (
                    f"The sides part at step {step:,}, at a near tie: the outputs before it agree, and each side "
                    f"feeds its own likeliest {wrong[0].name!r}. Later steps cannot be compared."
                )
                course.advice = "Feed the good side's tokens to both sides, and record them again."
            else:
                course.findings = input_findings(wrong, step, self._good, self._bad)
                course.errors += [max(outputs.values())] if outputs else []
            return True
        if not outputs and good.outputs and bad.outputs is not None:
            course.doubt = f"The outputs of step {step:,} cannot be compared by their digests."
            course.advice = f"Run `opblame diagnose --steps {len(self._bad)}` on the bad side."
        elif wrong := self._past_rounding(outputs):
            before = max(course.errors, default=0.0)
            is_gradual = max(outputs.values()) < _LEAP * before
            course.findings = [output_finding(wrong, f"step {step:,}", before if is_gradual else None)]
        course.errors.append(max(outputs.values(), default=0.0))
        course.inputs_agree = bool(course.findings) or (bad.outputs is None and bool(good.outputs))
        return course.inputs_agree or bool(course.doubt)

    def _carried_alike(self, step: int) -> set[str]:
        """The bad side's inputs that hold the same earlier output as the good side's, which was judged as that."""
        if step == 1:
            return set()
        good, bad = self._good[step - 2 : step], self._bad[step - 2 : step]
        outputs = {(pair.good.key, pair.bad.key) for pair in digest_pairs(good[0].outputs, bad[0].outputs)}
        inputs = digest_pairs(good[1].inputs, bad[1].inputs)
        return {pair.name for pair in inputs if (pair.good.key, pair.bad.key) in outputs and self._keeps_shape(pair)}

    def _keeps_shape(self, pair: DigestPair) -> bool:
        return pair.are_alike_in_shape or pair.name in self._unlike

    def _errors(self, step: int, pairs: Iterable[DigestPair]) -> dict[DigestPair, float]:
        """A value that passes through zero is judged by its usual size."""
        errors = {}
        for pair in (pair for pair in pairs if pair.name not in self._unlike):
            usual = self._norms[pair.name] / max(step - 1, 1) if pair.noise else 0.0
            errors[pair] = pair.error(usual) if pair.are_alike_in_shape else math.inf
            self._norms[pair.name] += pair.good.norm
        return errors

    def _past_rounding(self, errors: dict[DigestPair, float]) -> Sequence[DigestPair]:
        leap = _LEAP * max(self._course.errors, default=0.0)
        return [
            pair
            for pair, error in errors.items()
            if error > min(_GATHERED * pair.noise, max(SKETCH_MARGIN * pair.noise, leap))
        ]
