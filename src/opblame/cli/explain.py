"""Says what a log from CUDA's sanitizers, TensorRT, ONNX Runtime, TensorFlow or PyTorch means, and what to do."""

import argparse
import sys
from typing import TYPE_CHECKING

from opblame.cli import flags, output
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.text import LARGEST_TEXT, counted, read_past, read_text

if TYPE_CHECKING:
    from opblame.report.terminal import Sheet

_MOST_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: python app.py 2>&1 | opblame explain. Exit status: 1 if the log shows a failure, else 0."
    purpose = "a log, or several from one machine (default: standard input)"
    parser.add_argument("logs", nargs="*", default=["-"], metavar="LOG", help=purpose)
    flags.add_out(parser, default=None)


def run(arguments: argparse.Namespace) -> int:
    from opblame.knowledge.explain import explain
    from opblame.report import folder, terminal

    text = "\n".join(_read(name).removesuffix("\n") for name in arguments.logs)
    report = explain(text, " + ".join("standard input" if name == "-" else name for name in arguments.logs))
    delivered = (
        folder.publish(report, arguments.out, arguments.logs) if arguments.out else folder.Delivered(report, None)
    )
    sheet = terminal.Sheet(terminal.screen_width())
    _lay_out(report, sheet)
    return output.conclude(delivered, sheet.lines)


def _read(name: str) -> str:
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("Give a log file, or pipe one in: python app.py 2>&1 | opblame explain")
    shown = "Standard input" if name == "-" else name
    data = read_past(sys.stdin.buffer, LARGEST_TEXT) if name == "-" else None
    if data and len(data) > LARGEST_TEXT:
        raise UsageError(f"{shown} is over the limit of {LARGEST_TEXT >> 20} MiB. Keep the part that matters.")
    text = read_text(name if data is None else data)
    if not text.strip():
        raise UsageError(f"{shown} is empty. Runtimes write to stderr, so capture it too, with 2>&1.")
    head = text[:4096]
    if sum(char < " " and char not in "\n\t\b\f\x1b" for char in head) > max(2, len(head) / 50):
        raise UsageError(f"{shown} is not text. Unpack it if it is compressed; for a model, use `opblame check`.")
    return text


def _lay_out(report: Report, sheet: "Sheet") -> None:
    from opblame.report.wording import shorten

    label, style = ("FAILED  ", "bold red") if report.findings else ("NO FAILURE  ", "bold green")
    sheet.add(label, report.summary, label_style=style)
    sheet.add(" " * len(label), report.next_step)
    facts = report.environments.get("target", {})
    sheet.add("Machine ", ", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in facts.items()))
    for place, finding in enumerate(report.findings[:_MOST_SHOWN], 1):
        sheet.gap()
        sheet.add(f"{place}. ", finding.summary, style="bold")
        lines = [
            f"line {line['first']:,}{_times(line['count'])}: {shorten(line['text'], 300)}"
            for line in finding.details["lines"]
        ]
        sheet.remarks("   Log     ", lines, _MOST_SHOWN)
        sheet.remarks("   Node    ", finding.nodes, 4)
        sheet.remarks("   Why     ", finding.evidence, _MOST_SHOWN)
        sheet.remarks("   Known   ", [issue["title"] for issue in finding.details["known_issues"]], _MOST_SHOWN)
        sheet.remarks("   Try     ", finding.advice, _MOST_SHOWN)
        sheet.add("   Source  ", finding.details.get("source", ""), style="dim")
    sheet.gap()
    if (untold := len(report.findings) - _MOST_SHOWN) > 0:
        sheet.add("", f"(and {counted(untold, 'more failure')}: --out writes them all)", style="dim")
    sheet.remarks("Notes   ", report.notes, _MOST_SHOWN)
    while not sheet.lines[-1].plain:
        sheet.lines.pop()


def _times(count: int) -> str:
    return f", {count:,} times" if count > 1 else ""
