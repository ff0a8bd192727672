"""The report as about one screen of text. What does not fit is counted, and is in the files."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from opblame.findings import Chart, Finding, Fix, Report
from opblame.report import wording
from opblame.text import counted, printable

VERDICT_STYLES = {"agrees": "bold green", "inconclusive": "bold yellow", "not run": "bold yellow"}
WIDEST = 120
# Views are tried in this order until one fits: findings told in full, findings told in a line, remarks under each.
_DETAIL = ((50, 0, 8), (3, 9, 4), (2, 8, 3), (1, 9, 3), (1, 5, 2))
_SCREEN, _LONGEST_TABLE = 42, 10
_LONGEST_REMARK = 600


class Sheet:
    """Lines wrapped under their labels. Words are never split, so names and paths can be copied and searched for."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.lines: list[Text] = []

    def gap(self) -> None:
        if self.lines and self.lines[-1].plain:
            self.lines.append(Text())

    def add(
        self, label: str, text: str, *, style: str = "", label_style: str = "bold", wrap: bool = True, hang: int = 0
    ) -> None:
        """Later lines hang under the text, unless the label is wider than `hang` or a third of the sheet."""
        if not text:
            return
        label = printable(label)
        indent = len(label) if len(label) <= max(hang, self.width // 3) else 3
        rows = [printable(row) for row in text.splitlines()] if wrap else [printable(text)]
        for row in rows:
            wrapper = textwrap.TextWrapper(
                self.width, " " * len(label), " " * indent, break_long_words=False, break_on_hyphens=False
            )
            for piece in wrapper.wrap(row) if wrap else [" " * len(label) + row]:
                self.lines.append(Text.assemble((label, label_style), (piece[len(label) :], style)))
                label = " " * indent

    def heading(self, report: Report) -> None:
        style = VERDICT_STYLES.get(report.verdict, "bold red")
        self.add(f"{report.verdict.upper()}  ", wording.shorten(report.summary, 1000) or "-", label_style=style)
        self.add(" " * (len(report.verdict) + 2), wording.measured(report), style="bold")
        self.add(" " * (len(report.verdict) + 2), report.next_step)
        self.add("", " on ".join(filter(None, (report.model, report.target))), style="dim")

    def remarks(self, label: str, remarks: Sequence[str], most: int) -> None:
        for index, remark in enumerate(remarks[:most]):
            self.add(" " * len(label) if index else label, wording.shorten(" ".join(remark.split()), _LONGEST_REMARK))
        if len(remarks) > most:
            self.add(" " * len(label), f"(and {len(remarks) - most:,} more in the report)", style="dim")


def show(report: Report, out: Path | None = None, stream: TextIO | None = None) -> None:
    write(render(report, out, screen_width()), stream)


def as_text(report: Report, out: Path | None = None, width: int = 100) -> str:
    return "\n".join(line.plain for line in render(report, out, width))


def screen_width() -> int:
    return max(20, min(WIDEST, shutil.get_terminal_size((WIDEST, 0)).columns))


def write(lines: Sequence[Text], stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    console = Console(file=stream, soft_wrap=True, highlight=False, emoji=False)
    with console.capture() as captured:
        console.print(Text("\n").join(lines))
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(captured.get().encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def render(report: Report, out: Path | None, width: int) -> list[Text]:
    for detail in _DETAIL:
        lines = _render(report, out, Sheet(width), *detail)
        if len(lines) <= _SCREEN:
            break
    return lines


def _render(report: Report, out: Path | None, sheet: Sheet, in_full: int, in_brief: int, most: int) -> list[Text]:
    sheet.heading(report)
    for place, finding in enumerate(report.findings[:in_full], 1):
        sheet.gap()
        _finding(sheet, place, finding, out, most)
    sheet.gap()
    for place, finding in enumerate(report.findings[in_full : in_full + in_brief], in_full + 1):
        sheet.add(f"{place}. ", f"{finding.cause}: {wording.culprits(finding)}")
    if (untold := len(report.findings) - in_full - in_brief) > 0:
        sheet.add("", f"(and {counted(untold, 'more finding')} in the report)", style="dim")
    sheet.gap()
    if report.fix:
        _fix(sheet, report.fix, out, most)
        sheet.gap()
    for chart in (each for each in report.charts if len(each.rows) <= _LONGEST_TABLE):
        _table(sheet, chart)
        sheet.gap()
    differences = [f"{key}: {one} against {other}" for key, (one, other) in report.differences.items()]
    sheet.remarks("Setups  ", differences if report.verdict != "agrees" else (), most)
    sheet.remarks("Notes   ", wording.untold_notes(report), most)
    if out:
        sheet.add("Report  ", f"{out / 'report.html'} (and .json)", wrap=False)
    sheet.add("Cost    ", wording.spent(report.cost), style="dim")
    return sheet.lines


def _table(sheet: Sheet, chart: Chart) -> None:
    rows = [list(chart.columns), *wording.cells(chart)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=False)]
    sheet.add("", chart.title, style="bold")
    for place, row in enumerate(rows, -1):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()
        sheet.add(" > " if place == chart.marked else "   ", line, style="dim" if place < 0 else "", wrap=False)


def _finding(sheet: Sheet, place: int, finding: Finding, out: Path | None, most: int) -> None:
    sheet.add(f"{place}. {finding.cause}: ", wording.shorten(finding.summary, _LONGEST_REMARK) or "-")
    ops = finding.ops[: 2 * most]
    for op in ops:
        label = f"   {wording.shorten(op.name, 200)}  "
        sheet.add(label, f"{op.type}  {wording.shorten(wording.signature(op), 200)}", label_style="bold cyan")
    if len(finding.ops) > len(ops):
        sheet.add("   ", f"(and {counted(len(finding.ops) - len(ops), 'more node')} in the report)", style="dim")
    if finding.nodes and not ops:
        sheet.add("   ", wording.culprits(finding, 2 * most), style="bold cyan")
    if finding.deviation:
        sheet.add("   Error   ", wording.how_wrong(finding.deviation))
    sheet.remarks("   Why     ", finding.evidence, most)
    sheet.remarks("   Known   ", [issue["title"] for issue in finding.details.get("known_issues", ())], most)
    sheet.remarks("   Try     ", finding.advice, most)
    if finding.reproducer:
        sheet.add("   Repro   ", str(Path(out or "", finding.reproducer, "repro.py")), wrap=False)


def _fix(sheet: Sheet, fix: Fix, out: Path | None, most: int) -> None:
    state = "Verified" if fix.verified else "Not verified"
    sheet.add(
        "Fix     ", f"{state}. {printable(fix.summary)}", label_style="bold green" if fix.verified else "bold yellow"
    )
    under = " " * 8
    for kind, name in wording.fix_files(fix):
        sheet.add(under, f"{kind}: {Path(out or '', name)}", wrap=False)
    sheet.add(under, wording.fix_flags(fix), style="cyan", wrap=False)
    code = [line for piece in fix.code for line in piece.splitlines()]
    if len(code) > 4 * most:
        code = [f"({len(code)} lines of code are in the report)"]
    for line in code:
        sheet.add(under, line, style="cyan", wrap=False)
    sheet.remarks(under, [*fix.evidence, *filter(None, [wording.latency(fix)])], most)
