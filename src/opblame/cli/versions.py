"""Runs a reproducer on real releases of its runtime, and says from which it is wrong and in which it is fixed."""

import argparse
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from opblame.cli import flags, output
from opblame.clock import Clock

if TYPE_CHECKING:
    from packaging.version import Version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: opblame versions opblame-out/repro-1 --from 1.17 --to 1.22"
    add = parser.add_argument
    add("reproducer", type=Path, metavar="REPRO_DIR", help="a folder that diagnose wrote; its repro.py is run")
    add("--from", dest="first", type=_release, required=True, metavar="V", help="the oldest release to try")
    add("--to", dest="last", type=_release, metavar="V", help="the newest; 1.22 includes 1.22.1 (default: the latest)")
    add("--all", action="store_true", help="try every release, not only those that bisection needs")
    flags.add_out(parser, default=None)
    flags.add_budget(parser, default="30m")


def run(arguments: argparse.Namespace) -> int:
    from opblame.report import folder, terminal
    from opblame.verbs.versions import survey_releases

    given = arguments.reproducer
    reproducer = given.parent if given.name in ("repro.py", "repro.json") else given
    with folder.delivering(arguments.out, [reproducer]) as deliver, output.progress() as progress:
        clock = Clock(arguments.budget)
        report = survey_releases(reproducer, arguments.first, arguments.last, clock, progress, every=arguments.all)
        delivered = deliver(report, finished=report.verdict != "inconclusive")
    sheet = terminal.Sheet(terminal.screen_width())
    sheet.heading(report)
    sheet.gap()
    tried = [pair for pair in report.details["releases"].items() if pair[1] != "not tried"]
    for state, run_of in groupby(tried, key=lambda pair: pair[1]):
        style = {"wrong": "bold red", "right": "bold green"}.get(state, "bold yellow")
        sheet.add(f"{state.capitalize():8}", ", ".join(release for release, _ in run_of), label_style=style)
    sheet.remarks("Notes   ", report.notes, 12)
    return output.conclude(delivered, sheet.lines)


def _release(text: str) -> "Version":
    from packaging.version import InvalidVersion, Version

    try:
        return Version(Version(text).public)
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"{text!r} is not a release, such as 1.20 or 1.20.1") from None
