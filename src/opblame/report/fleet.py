"""The results of several targets, as one report and as one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.text import Text

from opblame.findings import Cost, Finding, Report, Verdict
from opblame.report import wording
from opblame.report.terminal import VERDICT_STYLES, Sheet
from opblame.text import printable

_WORST_FIRST: tuple[Verdict, ...] = ("differs", "crashed", "refused", "inconclusive", "agrees")


@dataclass(frozen=True)
class Result:
    """One target's report and its folder, or the reason why there is no report or no folder."""

    name: str
    out: Path | None
    report: Report | None = None
    error: str = ""


def combine(model: str, results: Sequence[Result]) -> Report:
    """The verdict is the worst one. A target that was not run keeps the fleet from `agrees`."""
    reports = [result.report for result in results if result.report]
    verdicts = [result.report.verdict if result.report else "inconclusive" for result in results]
    counts = [(sum(report.verdict == verdict for report in reports), verdict) for verdict in _WORST_FIRST]
    tally = [f"{count} {word}" for count, word in [*counts, (len(results) - len(reports), "not run")] if count]
    cut_short = next(filter(None, (report.details.get("cut_short") for report in reports)), None)
    costs = [report.cost for report in reports]
    return Report(
        verb="diagnose",
        verdict=min(verdicts, key=_WORST_FIRST.index),
        summary=f"Of {len(results)} targets: {', '.join(tally)}.",
        model=model,
        findings=tuple(finding for result in results for finding in _findings(result)),
        cost=Cost(
            target_runs=sum(cost.target_runs for cost in costs),
            bytes_sent=sum(cost.bytes_sent for cost in costs),
            bytes_received=sum(cost.bytes_received for cost in costs),
            seconds=max((cost.seconds for cost in costs), default=0.0),
        ),
        output_error=max((each.output_error for each in reports if each.output_error is not None), default=None),
        samples=max((each.samples for each in reports if each.samples), default=None),
        details={"targets": [_row(result) for result in results], **({"cut_short": cut_short} if cut_short else {})},
    )


def proves_something(results: Sequence[Result]) -> bool:
    return any(result.report and result.report.verdict != "inconclusive" for result in results)


def as_delivered(results: Sequence[Result], whole: Report, out: Path | None) -> list[Result]:
    """With the folders that they have once the whole report is in `out`."""
    folders = [row["folder"] for row in whole.details["targets"]]
    return [replace(each, out=out and name and out / name) for each, name in zip(results, folders, strict=True)]


def table(whole: Report, results: Sequence[Result], out: Path | None, width: int) -> list[Text]:
    sheet = Sheet(width)
    sheet.heading(whole)
    sheet.gap()
    column = max(len(printable(result.name)) for result in results)
    for result in results:
        verdict = result.report.verdict if result.report else "not run"
        label = f"{printable(result.name):{column}}  {verdict:12}  "
        sheet.add(label, _gist(result), label_style=VERDICT_STYLES.get(verdict, "bold red"), hang=width // 2)
    sheet.gap()
    if out:
        sheet.add("Report  ", f"{out / 'report.html'}, and a folder beside it for each target")
    return sheet.lines


def _findings(result: Result) -> list[Finding]:
    return [
        replace(
            finding,
            reproducer=f"{result.out.name}/{finding.reproducer}" if result.out and finding.reproducer else None,
            details={**finding.details, "target": result.name},
        )
        for finding in (result.report.findings if result.report else ())
    ]


def _row(result: Result) -> dict[str, Any]:
    if result.report is None:
        return {"name": result.name, "verdict": None, "summary": result.error, "folder": None}
    folder = result.out and result.out.name
    return {"name": result.name, "verdict": result.report.verdict, "summary": _gist(result), "folder": folder}


def _gist(result: Result) -> str:
    report = result.report
    if report is None:
        return wording.shorten(" ".join(result.error.split()), 400)
    if report.details.get("cut_short"):
        return f"{report.summary} {report.details['cut_short']}"
    if not report.findings:
        return report.summary
    first, others = report.findings[0], len(report.findings) - 1
    fixed = "; fix verified" if report.fix and report.fix.verified else ""
    return f"{first.cause}: {wording.culprits(first)}" + (f"; {others} more found" if others else "") + fixed
