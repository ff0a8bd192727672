"""The stage that asks why: each experiment in turn, on each fault."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from opblame.causes import alternatives, conversion, crash, error_shape, race, second_opinion, switching, unwritten
from opblame.causes.experiments import Explanation, in_full, kind_of, share_of, survived
from opblame.clock import Clock
from opblame.findings import Finding
from opblame.knowledge.switches import switches
from opblame.model.learnt import Learnt, Switch
from opblame.search.case import Case
from opblame.search.recheck import Recheck
from opblame.search.symptom import Fault

Experiment = Callable[[], Explanation | None]


def explain(case: Case, findings: list[Finding], notes: list[str]) -> None:
    """Replaces each finding as soon as more is known of it."""
    faults, clock = case.search.faults, share_of(case.clock, case.request, 0.5)
    known = cache(partial(switches, case.target))
    for index, (fault, thorough) in enumerate(zip(faults, in_full(faults), strict=True)):
        case.request.progress(f"Looking for the cause of fault {index + 1} of {len(faults)}")
        first = next(other for other in faults if kind_of(other) == kind_of(fault)).learnt
        inquiry = _Inquiry(case, fault, findings[index], clock)
        for what, experiment in inquiry.in_full(known) if thorough else inquiry.in_brief(first):
            with survived(what, notes, case.clock):
                clock.check()
                if (explanation := experiment()) is not None:
                    findings[index] = inquiry.finding = _with(inquiry.finding, explanation)


class _Inquiry:
    def __init__(self, case: Case, fault: Fault, finding: Finding, clock: Clock) -> None:
        self._case, self._fault, self.finding, self._clock = case, fault, finding, clock

    @property
    def _recheck(self) -> Recheck:
        return Recheck.of(self._case.bench, self._fault)

    @property
    def _is_steady(self) -> bool:
        """Otherwise the values that were seen are one run's, and their pattern is chance."""
        return not self._fault.symptom.unstable and not self._fault.learnt.unwritten

    def in_full(self, known: Callable[[], Sequence[Switch]]) -> Iterator[tuple[str, Experiment]]:
        """Later experiments depend on what earlier ones found."""
        yield "Reading the last output", lambda: crash.explain(self._fault)
        if self._fault.measure is None and not self._fault.piece.earlier:
            yield "The test for unwritten memory", lambda: unwritten.explain(self._recheck)
        if self._is_steady:
            yield "The search for what is computed instead", lambda: alternatives.explain(self._recheck, self._clock)
            yield "Describing the error", lambda: error_shape.explain(self._fault.symptom.comparison)
        yield "The test of first calls", lambda: race.after_earlier_calls(self._recheck)
        if self.finding.cause != "state":
            yield "The test with one thread", lambda: race.explain(self._recheck, known())
        if self._fault.learnt.cure is None and not (self._recheck.is_race and len(self._fault.nodes) == 1):
            yield "The search for a curing switch", lambda: switching.explain(self._recheck, known(), self._clock)
        yield "Telling the converter from the runtime", self._blame_the_converter
        yield "Asking another runtime", lambda: second_opinion.explain(self._recheck)

    def _blame_the_converter(self) -> Explanation | None:
        return conversion.explain(self._recheck, self._case.target, self._case.reference)

    def in_brief(self, first: Learnt) -> Iterator[tuple[str, Experiment]]:
        """Only what explained the first fault of this kind, checked on this one."""
        if first.unwritten or self._fault.symptom.unstable:
            yield "The test for unwritten memory", lambda: unwritten.explain(self._recheck)
        if first.cure is not None:
            cure = [first.cure]
            yield "The search for a curing switch", lambda: switching.explain(self._recheck, cure, self._clock)
        if self._is_steady:
            yield "Describing the error", lambda: error_shape.explain(self._fault.symptom.comparison)


def _with(finding: Finding, explanation: Explanation) -> Finding:
    return replace(
        finding,
        cause=explanation.cause or finding.cause,
        summary=explanation.summary or finding.summary,
        evidence=(*finding.evidence, *explanation.evidence),
        details={**finding.details, **explanation.details},
    )
