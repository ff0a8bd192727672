"""Runs drawn models on a target, and writes a profile of what it gets wrong, refuses or crashes on."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opblame.cli import flags, output
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.outdir import paths_in

if TYPE_CHECKING:
    from opblame.report.terminal import Sheet

_MOST_FLAWS, _MOST_NOTES = 25, 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --target SPEC [options]"
    parser.epilog = "Example: opblame selftest --target onnxruntime --ssh me@board --out board-profile"
    add = parser.add_argument
    add("--target", required=True, metavar="SPEC", help="RUNTIME[==VERSION][:DEVICE], or a name from opblame.toml")
    add("--ops", nargs="+", action="extend", default=[], metavar="NAME", help="only these ONNX ops, and their patterns")
    add("--like", type=Path, metavar="MODEL", help="sweep around the ops and shapes of this model")
    add("--inputs", nargs="+", action="extend", default=[], metavar="PATH", help="a sample, for the shapes of --like")
    add("--resume", action="store_true", help="go on from the profile in --out")
    add("--witness", metavar="SPEC", help="another runtime, to confirm wrong values (default: one that is installed)")
    flags.add_out(parser)
    flags.add_budget(parser, "5m")
    flags.add_placement(parser)
    flags.add_placement(parser, "witness")


def run(arguments: argparse.Namespace) -> int:
    from opblame.report import folder, terminal
    from opblame.verbs.selftest import Wanted, selftest

    if arguments.inputs and arguments.like is None:
        raise UsageError("--inputs gives the shapes of a model. Name it with --like.")
    witness = flags.placed(arguments, arguments.witness or "", "witness")
    if not witness.spec and any(vars(witness).values()):
        raise UsageError("A witness is placed, but none is named. Add --witness RUNTIME.")
    wanted = Wanted(
        target=flags.placed(arguments, arguments.target),
        witness=witness if witness.spec else None,
        ops=[op for word in arguments.ops for op in word.split(",") if op],
        like=arguments.like,
        inputs=arguments.inputs,
        earlier=arguments.out if arguments.resume else None,
    )
    with folder.prepare(arguments.out, paths_in([wanted.like, *wanted.inputs])) as draft, output.progress() as progress:
        delivered = folder.deliver(selftest(wanted, Path(draft.path), Clock(arguments.budget), progress), draft)
    sheet = terminal.Sheet(terminal.screen_width())
    _lay_out(delivered.report, delivered.folder, sheet)
    return output.conclude(delivered, sheet.lines)


def _lay_out(report: Report, out: Path | None, sheet: "Sheet") -> None:
    sheet.heading(replace(report, next_step=report.next_step.replace(" DIR", f" {out or 'DIR'}")))
    sheet.gap()
    for place, finding in enumerate(report.findings[:_MOST_FLAWS], 1):
        sheet.add(f"{place:2}. ", finding.summary)
        sheet.remarks("    ", finding.advice, 1)
    if len(report.findings) > _MOST_FLAWS:
        sheet.add("    ", f"(and {len(report.findings) - _MOST_FLAWS:,} more in the report)", style="dim")
    sheet.gap()
    sheet.remarks("Notes   ", report.notes, _MOST_NOTES)
    if out:
        sheet.add("Report  ", f"{out / 'report.html'} (and .json)", wrap=False)
