"""A log as a report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import cast

from opblame.findings import KNOWN_ISSUE, Finding, Report, Verdict
from opblame.knowledge import issues
from opblame.knowledge.logs import FAILURES, Event, Reading, read_log
from opblame.text import counted

_MOST_UNRECOGNISED = 50


def explain(text: str, name: str) -> Report:
    reading = read_log(text)
    failures = reading.of_kind(*FAILURES)
    findings = [_finding(event, reading.facts) for event in failures]
    if reading.unrecognised:
        findings.append(_unrecognised(reading))
    first = failures[0].pattern if failures else None
    verdict = cast(Verdict, first.kind if first else "crashed" if findings else "agrees")
    notes = [f"Warning, {_place(e)}: {' '.join((e.title, *e.meaning, *e.advice))}" for e in reading.of_kind("warning")]
    notes += [f"Harmless, {_place(event)}: {event.title}" for event in reading.of_kind("harmless")]
    return Report(
        verb="explain",
        verdict=verdict,
        summary=_summary(reading, len(failures)),
        model=name,
        findings=tuple(findings),
        notes=tuple(notes),
        next_step=_next_step(reading, len(failures)),
        environments={"target": _machine(reading.facts)} if reading.facts else {},
    )


def _finding(event: Event, facts: Mapping[str, str]) -> Finding:
    assert event.pattern
    known = issues.matching_log(facts, event.pattern.id, event.text)
    called = [f"Called from: {'; '.join(event.frames)}."] if event.frames else []
    return Finding(
        nodes=tuple(event.nodes),
        cause=event.pattern.cause,
        summary=event.title,
        evidence=(*event.meaning, *called),
        advice=(*event.advice, *(KNOWN_ISSUE + issue.told() for issue in known)),
        details={
            "pattern": event.pattern.id,
            "source": event.pattern.source,
            "lines": [_line(event)],
            "known_issues": [issue.shown() for issue in known],
        },
    )


def _unrecognised(reading: Reading) -> Finding:
    events = reading.unrecognised[:_MOST_UNRECOGNISED]
    known = {issue.title: issue for e in events for issue in issues.matching_log(reading.facts, "", e.text)}.values()
    return Finding(
        nodes=(),
        cause="unknown",
        summary=f"Not recognised: {counted(len(reading.unrecognised), 'error message')}.",
        advice=tuple(KNOWN_ISSUE + issue.told() for issue in known),
        details={"lines": [_line(event) for event in events], "known_issues": [issue.shown() for issue in known]},
    )


def _line(event: Event) -> dict[str, int | str]:
    return {"first": event.line, "count": event.count, "text": event.text}


def _place(event: Event) -> str:
    return f"line {event.line:,}" + (f" and {event.count - 1:,} more" if event.count > 1 else "")


def _machine(facts: Mapping[str, str]) -> dict[str, str]:
    board = {"board": "a Jetson"} if "tegra" in facts else {}
    return {**board, **{key: value for key, value in facts.items() if key != "tegra"}}


def _summary(reading: Reading, failures: int) -> str:
    lines, unknown = counted(reading.lines, "line"), len(reading.unrecognised)
    if failures or unknown:
        parts = [f"{counted(failures, 'failure')} explained"] if failures else []
        parts += [f"{counted(unknown, 'error message')} not recognised"] if unknown else []
        return f"{' and '.join(parts)} in {lines}."
    return f"No sign of a failure in {lines}." + ("" if reading.events or reading.facts else " None was recognised.")


def _next_step(reading: Reading, failures: int) -> str:
    if failures:
        return "Start with the first: later failures often follow from it." if failures > 1 else ""
    if reading.unrecognised:
        return "`opblame diagnose` finds the node behind a refusal or a crash, whatever the message."
    gpu = " On a GPU, run the program under compute-sanitizer or cuda-memcheck, and explain that."
    more = gpu if "gpu" in reading.facts else ""
    return f"Wrong values seldom show in a log: `opblame diagnose` looks at the values.{more}"
