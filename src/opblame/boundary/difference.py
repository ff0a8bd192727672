"""The first difference between two models' calls: those kept whole, and then the trail of all the others."""

from __future__ import annotations

import math
import signal
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from opblame.boundary.calls import compare_later_calls, paired_calls
from opblame.boundary.following import Course, Follower, wrong_first_state
from opblame.boundary.inputs import Inputs, compare_inputs
from opblame.boundary.loops import Steps, lined_up
from opblame.boundary.pairing import paired
from opblame.boundary.replaying import Replayer
from opblame.boundary.verdict import Judgement, judge, judge_models_alone
from opblame.boundary.weights import Weights, compare_weights
from opblame.findings import Chart, Finding, Verdict
from opblame.samples.recording import Recorded, telling_calls
from opblame.samples.trail import read_trail
from opblame.text import counted

Difference = tuple[Verdict, Judgement]

# How an endless loop is stopped, as a signal and as a shell reports it.
_STOPPED = {status for number in (signal.SIGINT, signal.SIGTERM) for status in (-number, 128 + number)}


@dataclass
class Tally:
    """What has been seen so far. `doubts` keep it from being called an agreement, and `advice` would settle them.

    `unkept_call` is the number of the bad side's call that differs, where only a digest was kept of it.
    """

    agreeing: int = 0
    saw_inputs: bool = False
    saw_outputs: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    advice: str = ""
    output_errors: list[float] = field(default_factory=list)
    first_bad_step: int | None = None
    unkept_call: int | None = None
    charts: list[Chart] = field(default_factory=list)


@dataclass
class Sides:
    """One model on each side. `exit` is the bad application's status."""

    good: Recorded
    bad: Recorded
    exit: int | None
    replayer: Replayer
    tally: Tally
    _agreed: list[Inputs] = field(default_factory=list)

    def first_difference(self) -> Difference | None:
        good, bad = read_trail(self.good), read_trail(self.bad)
        self._tell_of_gaps(len(good), len(bad))
        if good and bad and (steps := lined_up(good, bad)):
            if skipped := len(good) + len(bad) - sum(map(len, steps)):
                self.tally.notes.append(f"Left out: {counted(skipped, 'call')} before the loop, such as a warm-up.")
            return self._in_a_loop(*steps)
        found = self._in_whole_calls(paired_calls(telling_calls(self.good), telling_calls(self.bad), self.tally.notes))
        if found or not (self._agreed and (self.good.trail or self.bad.trail)):
            return found
        return self._concluded(compare_later_calls(good, bad, self._agreed))

    def _tell_of_gaps(self, *counts: int) -> None:
        for side, model, count in zip(("good", "bad"), (self.good, self.bad), counts, strict=True):
            if model.trail_is_cut:
                self.tally.notes.append(f"The {side} side made more calls than the {count:,} that could be recorded.")
            elif model.runtime and not model.trail and (self.good.trail or self.bad.trail):
                self.tally.notes.append(f"An older opblame recorded the {side} side, and kept only its first calls.")

    @cached_property
    def _weights(self) -> Weights:
        return compare_weights(self.good, self.bad) if self.good.runtime and self.bad.runtime else Weights(False)

    def _in_a_loop(self, good: Steps, bad: Steps) -> Difference | None:
        if course := wrong_first_state(good, bad):
            return self._concluded(course)
        if good[0].whole and bad[0].whole:
            if found := self._in_whole_calls([compare_inputs(good[0].whole, bad[0].whole)]):
                self.tally.first_bad_step = 1
            if not self._agreed:
                return found
        course = Follower(good, bad, first_agrees=bool(self._agreed)).run()
        if any(course.errors[:-1]):
            rows = tuple((step, e if math.isfinite(e) else None) for step, e in enumerate(course.errors, 1))
            marked = len(rows) - 1 if course.findings and course.step == len(rows) else None
            columns = ("step", "relative error")
            chart = Chart(
                title="The outputs' error by step", columns=columns, rows=rows, marked=marked, logarithmic=True
            )
            self.tally.charts.append(chart)
        return self._concluded(course)

    def _concluded(self, course: Course) -> Difference | None:
        tally, call = self.tally, course.calls[1] if course.calls else None
        tally.agreeing += course.agreeing
        tally.saw_inputs |= bool(course.agreeing)
        tally.saw_outputs |= bool(course.errors)
        tally.output_errors += course.errors
        tally.notes += course.notes
        if course.doubt:
            tally.doubts.append(course.doubt)
            tally.advice = tally.advice or course.advice
        if call is None or course.doubt:
            return None
        where = f"step {course.step:,}" if course.step else f"call {call.number:,}"
        if not course.findings and (not self.exit or self.exit in _STOPPED):
            tally.notes.append(f"The bad side's {where} was not seen to return. Nothing after it was compared.")
            return None
        tally.first_bad_step, tally.unkept_call = course.step, None if call.whole else call.number
        if self.exit and not course.findings:
            return _unfinished(self.exit, where)
        if course.inputs_agree and (alone := judge_models_alone(self.good, self.bad, self._weights)):
            return "differs", Judgement(alone, [course.findings[0].summary])
        return "differs", Judgement(course.findings, blames_runtime=course.inputs_agree)

    def _in_whole_calls(self, calls: Iterable[Inputs]) -> Difference | None:
        good, bad, tally = self.good, self.bad, self.tally
        for inputs in calls:
            if inputs.unrelated and inputs.unrelated.kind == "photographs":
                tally.doubts.append(f"The inputs {inputs.unrelated.reason}, so nothing was fitted.")
                if findings := judge_models_alone(good, bad, self._weights):
                    return "differs", Judgement(findings, tally.doubts[-1:])
                continue
            result = judge(good, bad, inputs, self._weights, self.replayer)
            if result.output_error is not None:
                tally.output_errors.append(result.output_error)
            if not result.findings and inputs.bad.outputs is None and inputs.good.outputs and self.exit:
                return _unfinished(self.exit, "the call")
            if result.findings:
                return "differs", result
            has_inputs = bool(paired(inputs.good.inputs, inputs.bad.inputs)[0])
            tally.notes += [note for note in result.notes if note not in tally.notes]
            if not (has_inputs or result.saw_outputs):
                tally.doubts.append("The two sides have no tensor in common, by name, size or place.")
            elif not (inputs.is_whole or result.saw_outputs):
                tally.doubts.append("What both sides have agrees, but one of them has more.")
            elif not result.saw_outputs and inputs.good.outputs and bad.runtime:
                tally.doubts.append("The inputs agree, but the bad side's outputs were not recorded.")
            else:
                self._agreed.append(inputs)
                tally.agreeing += 1
                tally.saw_inputs |= has_inputs
                tally.saw_outputs |= result.saw_outputs
        return None


def _unfinished(status: int, call: str) -> Difference:
    how = f"exited with status {status}"
    if -status in set(signal.Signals):
        how = f"was ended by {signal.Signals(-status).name}"
    summary = f"The inputs agree, but {call} never returned on the bad side: the application {how}."
    finding = Finding(nodes=(), cause="crash" if status < 0 else "unknown", summary=summary)
    return "crashed" if status < 0 else "refused", Judgement([finding], blames_runtime=True)
