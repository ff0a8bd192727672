"""What a diagnosis has learnt so far. A report can be made of it at any moment."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from opblame.clock import Clock
from opblame.findings import Chart, Cost, Finding, Fix, Report, Verdict
from opblame.request import STAGES, Request, Stage
from opblame.targets import fingerprint
from opblame.targets.target import Target
from opblame.text import counted

# A dossier is opened before the target starts, which is not kept waiting for the search's imports.
if TYPE_CHECKING:
    from opblame.search.locate import Search
    from opblame.search.sealed import Ruling


@dataclass
class Dossier:
    """A diagnosis in progress.

    Once the search is over, `findings[i]` tells of `search.faults[i]`, and later stages replace it with more.
    `errors` has how far the outputs are from the truth, for each sample that the untouched model was tried on.
    """

    request: Request
    clock: Clock
    target: Target | None = None
    search: Search | None = None
    sample: str | None = None
    samples: int | None = None
    errors: dict[int, float | None] = field(default_factory=dict)
    placement: dict[str, int] | None = None
    first_bad_step: int | None = None
    charts: list[Chart] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    fix: Fix | None = None
    notes: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    # The outputs by the user's metric, in words, and the next step where it is not the usual one.
    measured: str = ""
    next_step: str = ""
    _label: str = ""
    _environments: dict[str, dict[str, str]] = field(default_factory=dict)
    _finished: list[Stage] = field(default_factory=list)
    _stopped: str = ""
    _ruling: Ruling | None = None

    def introduce(self, target: Target, reference: Target | None) -> None:
        self._label = target.label
        sides = {"target": target, "reference": reference}
        self._environments = {name: dict(side.fingerprint) for name, side in sides.items() if side is not None}

    def finish(self, stage: Stage) -> None:
        if stage == "locate" and self.search is not None:
            from opblame.causes.conclusion import observations

            self._describe_faults(self.search)
            self.notes += observations(self.search)
        self._finished.append(stage)

    def reopen(self) -> None:
        """For the next search, after one that found nothing."""
        self.search, self._finished = None, []

    def settle(self, ruling: Ruling) -> None:
        self._ruling, self.search, self.findings = ruling, None, list(ruling.findings)

    def cut_short(self, why: str, *, interrupted: bool = False) -> None:
        if "locate" not in self._finished and self.search is not None:
            self._describe_faults(self.search)
        left = [stage for stage in STAGES if self.request.reaches(stage) and stage not in self._finished]
        self._stopped = f"{why} after {self.clock.spent:.0f} s."
        self.notes.append(f"{self._stopped} Unfinished: {', '.join(left)}.")
        if interrupted:
            self.details["interrupted"] = True

    def _describe_faults(self, search: Search) -> None:
        from opblame.causes.describe import describe

        self.findings = [describe(fault, search.truth.known_types) for fault in search.faults]

    def report(self) -> Report:
        from opblame.causes.conclusion import profile_of, verdict_of

        search, sides = self.search, list(self._environments.values())
        located = "locate" in self._finished
        verdict: Verdict = "inconclusive" if search is None or not (located or search.proven) else verdict_of(search)
        if ruling := self._ruling:
            verdict = ruling.verdict
        notes = [*(search.doubts if search else ()), *self.notes]
        if self.sample is not None and verdict != "agrees":
            notes.insert(0, f"This is about sample {self.sample}.")
        said = search.untouched.message if search else ""
        if said and not any(said[:200] in line for line in (*notes, *(e for f in self.findings for e in f.evidence))):
            notes.append(f"Of the whole model, the target says: {said}")
        errors = (error for error in self.errors.values() if error is not None)
        return Report(
            verb="diagnose",
            verdict=verdict,
            summary=ruling.summary if ruling else self._summary(verdict),
            model=self.request.model,
            target=self._label or self.request.target.spec,
            findings=tuple(self.findings),
            fix=self.fix,
            notes=tuple(dict.fromkeys(notes)),
            next_step=(ruling and ruling.next_step) or self._next_step(verdict),
            environments=self._environments,
            differences=fingerprint.differences(*sides) if len(sides) == 2 else {},
            profile=profile_of(search) if search else (),
            cost=replace(self.target.cost if self.target else Cost(), seconds=self.clock.spent),
            details={**self.details, "healed": bool(search and search.faults and search.healed)},
            output_error=ruling.output_error if ruling else max(errors, default=None),
            placement=self.placement,
            first_bad_step=self.first_bad_step,
            charts=tuple(self.charts),
            samples=self.samples if ruling or self.errors else None,
        )

    @property
    def _reference_is_suspect(self) -> bool:
        faults = self.search.faults if self.search else []
        return bool(faults) and all(fault.only_by_reference for fault in faults)

    def _summary(self, verdict: Verdict) -> str:
        search = self.search
        if search is None or verdict == "inconclusive":
            return search.doubts[0] if search and search.doubts else f"{self._stopped} Nothing was proven either way."
        if verdict == "agrees":
            judged = len(search.budgets)
            ops = f"{counted(judged, 'op')} judged, none further from the truth than rounding explains."
            return f"{self.measured} {ops}".strip()
        does = {"differs": "computes wrong values", "refused": "refuses the model", "crashed": "crashes"}[verdict]
        if not self.findings:
            return f"The target {does}. {self._stopped} The nodes were not found."
        if search.faults[0].is_drift:
            whose = "original's" if self.request.original else "true ones"
            return f"The target computes every op right, and the outputs are not the {whose}. {self.measured}".strip()
        if self._reference_is_suspect:
            return "The target differs from the reference, but only where the reference departs from the specification."
        summary = f"The target {does}: {counted(len(self.findings), 'fault')}."
        blamed = {node for fault in search.faults for node in fault.nodes}
        if search.healed and not blamed.issuperset(search.truth.piece.graph.nodes):
            summary += f" With true values in {'its' if len(self.findings) == 1 else 'their'} place, the rest is right."
        return summary

    def _next_step(self, verdict: Verdict) -> str:
        if "cut_short" in self.details:
            return "Mend what stopped it, and run it again for the rest."
        if self._stopped:
            return "Run it again, with a larger --budget if time ran out."
        if self.next_step:
            return self.next_step
        if verdict == "agrees":
            return "If the application is still wrong, see what it really feeds the model: opblame record --help"
        if verdict == "inconclusive":
            built = self.search is not None and self.search.untouched.status == "built"
            return "Run it on the device, with --ssh if need be, to have the values judged." if built else ""
        if self.search is None:
            return "Mend that, and run it again."
        if self._reference_is_suspect:
            return "Diagnose the reference as a target, or leave --reference out to judge by the specification."
        if self.fix is not None and self.fix.verified:
            return "Deploy the verified fix."
        if self.fix is not None and self.fix.model is not None:
            return f"Verify the fix: diagnose {self.fix.model} on a device that can run it."
        if self.request.until != "fix":
            return f"Run it again without --until {self.request.until} for a fix verified on the target."
        return "Try another release of the runtime, or replace the nodes at fault in the model's source."
