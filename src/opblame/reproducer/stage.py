"""The stage that shrinks each fault and hands over its reproducer."""

from __future__ import annotations

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from opblame import outdir
from opblame.causes.experiments import in_full, share_of, survived
from opblame.causes.second_opinion import other_runtime
from opblame.clock import Clock
from opblame.findings import Finding
from opblame.model.trace import trace_of
from opblame.model.trial import Runner
from opblame.reproducer.folder import write_reproducer
from opblame.reproducer.specimens import is_in_a_sequence, specimens
from opblame.search.case import Case
from opblame.search.narrow import MOST_NAMED
from opblame.search.recheck import Recheck
from opblame.shrink.gate import Gate
from opblame.shrink.shrinking import Shrinking
from opblame.text import counted

_MOST_SECONDS_A_FAULT, _MOST_SECONDS_A_RACE, _MOST_SECONDS_OF_COMPILING = 90.0, 10.0, 20.0
_MOST_NODES_TO_SHRINK = 40


def reproduce(case: Case, findings: list[Finding], notes: list[str]) -> None:
    faults, clock = case.search.faults, share_of(case.clock, case.request, 1.0)
    chosen = [index for index, thorough in enumerate(in_full(faults)) if thorough]
    if left_out := len(faults) - len(chosen):
        notes.append(f"Only the first faults of each kind were shrunk: {counted(left_out, 'finding')} left out.")
    for place, index in enumerate(chosen):
        recheck = Recheck.of(case.bench, faults[index])
        most = _MOST_SECONDS_A_RACE if recheck.is_race else _MOST_SECONDS_A_FAULT
        if trace_of(recheck.fault.piece.graph).loads_slowly:
            most = min(most, _MOST_SECONDS_OF_COMPILING)
        own_clock = Clock(min(most, 0.7 * clock.left / min(3, len(chosen) - place)))
        shrinking = None
        case.request.progress(f"Shrinking fault {index + 1} of {len(faults)}")
        with survived(f"Shrinking finding {index + 1}", notes, case.clock):
            own_clock.check()
            if (shrinking := _prepared(recheck, own_clock)) is not None:
                shrinking.run()
        if shrinking is not None:
            faults[index].learnt.limits = shrinking.limits
            findings[index] = _told(findings[index], shrinking.evidence(), shrinking.details())
        if case.request.out is not None:
            case.request.progress(f"Running the reproducer of fault {index + 1}")
            with survived(f"The reproducer of finding {index + 1}", notes, case.clock):
                if place:
                    clock.check()
                findings[index] = _handed_over(case, recheck, shrinking, findings[index], index + 1, notes)


def _told(finding: Finding, evidence: list[str], details: dict[str, object]) -> Finding:
    return replace(finding, evidence=(*finding.evidence, *evidence), details={**finding.details, **details})


def _prepared(recheck: Recheck, clock: Clock) -> Shrinking | None:
    fault = recheck.fault
    if not 0 < len(fault.nodes) <= len(fault.piece.graph.nodes) <= _MOST_NODES_TO_SHRINK:
        return None
    trace = trace_of(fault.piece.graph)
    if trace.is_compiled and len(fault.piece.graph.nodes) > (1 if trace.runs_code or fault.measure else MOST_NAMED):
        return None  # a resized piece is other code, and its being right would say nothing of sizes
    costly = recheck.is_race or fault.symptom.outcome.status == "hung"
    symptom = fault.symptom if costly else recheck.symptom(fault.piece)
    if symptom is None or not recheck.is_same(symptom):
        return None
    controls: list[Runner] = []
    # A switch in the environment would restart the target's process at every trial.
    if (cure := fault.learnt.cure) and not cure.env:
        controls.append(recheck.bench.target.changed(cure.settings))
    if fault.learnt.right_on and (other := other_runtime(recheck)):
        controls.append(other)
    return Shrinking(Gate(recheck, symptom, controls, clock))


def _handed_over(
    case: Case, recheck: Recheck, shrinking: Shrinking | None, finding: Finding, number: int, notes: list[str]
) -> Finding:
    assert case.request.out is not None
    if is_in_a_sequence(recheck.fault.symptom):
        notes.append(f"Finding {number} has no reproducer: its wrong output is a sequence, and a script takes tensors.")
        return finding
    whole = case.search.truth.piece if len(case.search.faults) == 1 else None
    instead = "it did not show the fault"
    for specimen in specimens(recheck, shrinking, whole):
        with tempfile.TemporaryDirectory(prefix="opblame-") as draft:
            if isinstance(manifest := write_reproducer(Path(draft), specimen, finding, recheck, case.target), str):
                instead = manifest
                continue
            folder = outdir.claim(case.request.out, f"repro-{number}")
            folder.mkdir()
            for entry in Path(draft).iterdir():
                shutil.move(entry, folder)
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        holds = (
            f"your model's {' and '.join(manifest.holds)}" if manifest.holds else "none of your weights, data or names"
        )
        evidence = f"The reproducer ({size / 1000:,.0f} KB) showed the fault on the target. It holds {holds}."
        details = {"reproducer": {"bytes": size, "holds": manifest.holds}}
        return replace(_told(finding, [evidence], dict(details)), reproducer=folder.name)
    notes.append(f"Finding {number} has no reproducer: run as a script of its own, {instead}.")
    return finding
