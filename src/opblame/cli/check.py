"""Lists everything in a model that a platform will refuse or get wrong. It needs no device and no TensorRT."""

import argparse
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opblame.cli import flags, output, profiles
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.model.plugins import runtimes
from opblame.outdir import paths_in

if TYPE_CHECKING:
    from opblame.knowledge.platforms.platform import Platform
    from opblame.report.folder import Delivered
    from opblame.report.terminal import Sheet

_MOST_NODES, _MOST_CODE = 6, 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL (--platform NAME | --profile DIR) [--fix] [options]"
    parser.epilog = "Example: opblame check model.onnx --platform jetpack-4.6.1-nano --fix"
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="an ONNX model, or a frozen GraphDef")
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("--platform", metavar="NAME", help="such as tensorrt-8.2, tensorrt-5.1-uff, jetpack-4.2-tx2 or float16")
    where("--ssh", metavar="DEST", help="read the platform from this board")
    where("--via", metavar="PREFIX", help="read it through a command, as in 'docker exec -i box'")
    where("--profile", type=Path, metavar="DIR", help="what `opblame selftest` learnt of a target")
    where("--list", action="store_true", help="name the platforms")
    purpose = "on a JetPack (default: tensorrt for ONNX, tensorflow for a GraphDef)"
    add("--runtime", choices=tuple(_platforms().RUNTIMES), help=purpose)
    add("--fix", action="store_true", help="write a model that passes, checked numerically against this one")
    purpose = "samples for the float16 replay, the numeric check and open shapes (default: made-up values)"
    add("--inputs", nargs="+", action="extend", default=[], metavar="PATH", help=purpose)
    add("--outputs", nargs="+", action="extend", default=[], metavar="NAME", help="check only what these need")
    flags.add_out(parser)
    flags.add_budget(parser)


def run(arguments: argparse.Namespace) -> int:
    from opblame.report import terminal

    sheet = terminal.Sheet(terminal.screen_width())
    if arguments.list:
        _list(sheet)
        with output.reader_may_leave():
            terminal.write(sheet.lines)
        return output.AGREES
    delivered = profiles.check_by_profile(arguments) if arguments.profile else _check(arguments)
    _lay_out(delivered.report, delivered.folder, sheet)
    return output.conclude(delivered, sheet.lines)


def _check(arguments: argparse.Namespace) -> "Delivered":
    from opblame.model.load import format_of, read_graph, split_function
    from opblame.report import folder
    from opblame.verbs.check import check

    if arguments.model is None:
        raise UsageError("Name the model: opblame check MODEL --platform NAME")
    path = split_function(arguments.model)[0]
    platform = _platform(arguments, format_of(path))
    graph = read_graph(path, arguments.outputs)
    if graph is None:
        raise UsageError(
            f"check reads ONNX, GraphDef and TFLite files, and {path} is none. Export it, or use diagnose."
        )
    keep = paths_in([path, *arguments.inputs])
    with folder.prepare(arguments.out, keep) as draft, output.progress() as progress:
        report = check(
            arguments.model,
            graph,
            platform,
            inputs=arguments.inputs,
            fix_into=Path(draft.path) if arguments.fix else None,
            clock=Clock(arguments.budget),
            progress=progress,
        )
        return folder.deliver(report, draft)


def _platforms() -> Any:
    (declared,) = (each.platforms for each in runtimes().values() if each.platforms)
    return declared.get()


def _platform(arguments: argparse.Namespace, format: str) -> "Platform":
    from opblame.targets.transport import Place
    from opblame.verbs.half import FLOAT16

    name, measured = arguments.platform, {}
    if name in (FLOAT16.name, "fp16"):
        return FLOAT16
    if name is None:
        name, measured = _platforms().BOARD.get().read_board(Place(ssh=arguments.ssh, via=arguments.via), format)
    platform: Platform = _platforms().CATALOG.get().platform_named(name, format, arguments.runtime, **measured)
    return platform


def _list(sheet: "Sheet") -> None:
    for what, group in groupby(_platforms().CATALOG.get().names().items(), key=lambda pair: pair[1]):
        sheet.add("", what, style="bold")
        sheet.add("  ", "  ".join(name for name, _ in group))
    sheet.add("", "Any device that stores tensors in float16, replayed on your --inputs", style="bold")
    sheet.add("  ", "float16")


def _lay_out(report: Report, out: Path | None, sheet: "Sheet") -> None:
    from opblame.report.wording import culprits

    label, style = ("BLOCKED  ", "bold red") if report.findings else ("PASSES  ", "bold green")
    if report.verdict == "inconclusive":
        label, style = "INCONCLUSIVE  ", "bold yellow"
    sheet.add(label, report.summary, label_style=style)
    sheet.add(" " * len(label), report.next_step)
    sheet.add("", f"{report.model} on {report.target}", style="dim")
    for place, finding in enumerate(report.findings, 1):
        sheet.gap()
        sheet.add(f"{place}. ", finding.summary)
        sheet.add("   At      ", culprits(finding, _MOST_NODES), style="bold cyan")
        sheet.remarks("   Basis   ", finding.evidence, 4)
        sheet.remarks("   Remedy  ", finding.advice, 4)
        code = finding.details.get("code", ())
        for line in code if len(code) <= _MOST_CODE else [f"({len(code)} lines to paste are in report.json)"]:
            sheet.add(" " * 11, line, style="cyan", wrap=False)
    sheet.gap()
    if report.fix:
        sheet.add("Fix     ", report.fix.summary)
        sheet.add(" " * 8, f"model: {Path(out or '', report.fix.model or '')}", wrap=False)
        sheet.remarks(" " * 8, report.fix.evidence, 20)
        sheet.gap()
    sheet.remarks("Notes   ", report.notes, 12)
    if out:
        sheet.add("Report  ", f"{out / 'report.html'} (and .json)", wrap=False)
