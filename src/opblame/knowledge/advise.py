"""Adds what is known to a diagnosis: what the target's output means, and who has met the fault before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opblame.errors import UsageError
from opblame.findings import KNOWN_ISSUE, Finding
from opblame.knowledge import issues, sanitizer
from opblame.knowledge.logs import FAILURES, Event, read_log
from opblame.search.case import Case
from opblame.search.symptom import Fault


def advise(case: Case, findings: Sequence[Finding]) -> list[Finding]:
    """`findings[i]` tells of the search's fault i. Only evidence, advice and details are added."""
    advised = [_advised(case, fault, finding) for fault, finding in zip(case.search.faults, findings, strict=False)]
    return [*advised, *findings[len(advised) :]]


def sanitized(case: Case, finding: Finding) -> Finding:
    """With what a CUDA sanitizer says of the finding's reproducer."""
    facts, out = case.target.fingerprint, case.request.out
    if not (out and finding.reproducer and sanitizer.uses_cuda(facts)) or finding.cause == "unsupported":
        return finding
    case.request.progress("Running the reproducer under a CUDA sanitizer")
    run = sanitizer.sanitize(case.target, out / finding.reproducer)
    if run is None:
        hint = "Install compute-sanitizer (or cuda-memcheck) on the device, and the reproducer is run under it."
        return replace(finding, advice=(*finding.advice, hint))
    reading = read_log(run.output, facts)
    events = [event for event in reading.of_kind(*FAILURES) if event.text.startswith("=====")]
    if run.is_clean:
        said = [f"Under {run.tool} the reproducer shows no CUDA error."]
    elif events:
        said = [f"Under {run.tool}: {_told(event)}" for event in events]
    else:
        lines = [event.text for event in reading.unrecognised] or run.output.strip().splitlines()[-1:]
        said = [f"{run.tool} gave nothing that is recognised. It said: {' '.join(lines)[:400] or 'nothing'}"]
    details = {**finding.details, "sanitizer": {"tool": run.tool, "output": run.output[-8000:]}}
    return replace(finding, evidence=(*finding.evidence, *said), advice=_advice(finding, events), details=details)


def _advised(case: Case, fault: Fault, finding: Finding) -> Finding:
    facts, outcome = case.target.fingerprint, fault.symptom.outcome
    said = f"{outcome.message}\n{outcome.log}"
    # That the process crashed is the finding itself.
    events = [e for e in read_log(said, facts).of_kind(*FAILURES) if e.pattern and e.pattern.id != "native-crash"]
    dtypes = {tensor.partition("[")[0] for op in finding.ops for tensor in op.inputs}
    try:
        known = issues.matching(facts, finding.cause, fault.nodes, dtypes, said)
    except UsageError as error:  # A slip in the user's file of issues must not cost the diagnosis.
        known = []
        case.bench.notes.append(f"Known issues were not looked up. {error}")
    return replace(
        finding,
        evidence=(*finding.evidence, *(f"From the target's output: {_told(event)}" for event in events)),
        advice=(*_advice(finding, events), *(KNOWN_ISSUE + issue.told() for issue in known)),
        details={**finding.details, "known_issues": [issue.shown() for issue in known]} if known else finding.details,
    )


def _told(event: Event) -> str:
    return " ".join((event.title, *event.meaning))


def _advice(finding: Finding, events: Sequence[Event]) -> tuple[str, ...]:
    """Without the sentences that send the reader to `diagnose`, which is where they are."""
    advice = (text.partition("`opblame diagnose")[0] for event in events for text in event.advice)
    whole = (text[: text.rfind(".") + 1] for text in advice)
    return tuple(dict.fromkeys((*finding.advice, *filter(None, whole))))
