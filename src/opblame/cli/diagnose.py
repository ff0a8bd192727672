"""Runs a model on a target, and says where and why it goes wrong there, with a reproducer and a verified fix."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from opblame.api import carry_out, paths_read
from opblame.cli import flags, output
from opblame.errors import UsageError
from opblame.outdir import LEDGER, cannot_write, write_atomically
from opblame.request import STAGES, Request, Side

if TYPE_CHECKING:
    from opblame.report.fleet import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --target SPEC [--inputs PATH ...] [options]"
    parser.epilog = "Example: opblame diagnose model.onnx --inputs sample.npz --target onnxruntime==1.20.1"
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file or folder, or file.py:function for PyTorch")
    add(
        "--target",
        required=True,
        action="append",
        metavar="SPEC",
        help="RUNTIME[==VERSION][:DEVICE], as in onnxruntime==1.20.1 or torch:cuda, or a target or group from "
        "opblame.toml; repeat it for a table of several",
    )
    add(
        "--inputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATH",
        help="npz, npy, .pb, raw or image files, NAME=PATH, or folders of them (default: made-up values)",
    )
    add("--outputs", nargs="+", action="extend", default=[], metavar="NAME", help="the tensors that matter")
    add("--original", metavar="MODEL", help="the model that MODEL was exported, converted or quantised from")
    add("--reference", metavar="SPEC", help="the runtime to take as the truth (default: a float64 replay)")
    flags.add_out(parser)
    add("--junit", type=Path, metavar="FILE", help="also write JUnit XML, with a test for each target")
    add("--runs", type=flags.positive, metavar="N", help="run this often, to catch values that change between runs")
    add("--until", choices=STAGES, default="fix", help="the last stage to do (default: %(default)s)")
    add("--metric", default="l2", metavar="NAME", help="l2 (the default), top1, boxes, mask or file.py:function")
    flags.add_allow(parser)
    add("--steps", type=flags.positive, metavar="N", help="run one session for this many steps, carrying its state")
    add(
        "--carry",
        action="append",
        default=[],
        type=_carried,
        metavar="OUTPUT=INPUT",
        help="an output that is an input of the next step (default: by their names)",
    )
    add("--prompt", metavar="TEXT", help="the first step's text, for a model with its tokenizer beside it")
    flags.add_budget(parser)
    flags.add_placement(parser)
    flags.add_placement(parser, "reference")


def _carried(text: str) -> tuple[str, str]:
    output, _, fed = text.partition("=")
    if not (output and fed):
        raise argparse.ArgumentTypeError(f"'{text}' is not OUTPUT=INPUT, as in present=past")
    return output, fed


def run(arguments: argparse.Namespace) -> int:
    from opblame.report.fleet import Result
    from opblame.report.folder import VIEWS, refuse_foreign

    if not arguments.junit:
        return _diagnose(arguments)[0]
    if arguments.junit.resolve() in [(arguments.out / name).resolve() for name in (".", LEDGER, *VIEWS)]:
        raise UsageError(f"{arguments.junit} is where the report goes. Give another --junit, such as junit.xml.")
    refuse_foreign(arguments.junit, "--junit")
    try:
        status, results = _diagnose(arguments)
    except (Exception, KeyboardInterrupt) as error:  # An earlier run's file would otherwise speak for this one.
        why = output.describe(error)
        not_run = [Result(spec, arguments.out, error=why) for spec in arguments.target]
        _write_junit(arguments.junit, arguments.model, not_run)
        raise
    _write_junit(arguments.junit, arguments.model, results)
    return status


def _diagnose(arguments: argparse.Namespace) -> "tuple[int, list[Result]]":
    from opblame.targets.config import expand

    specs = dict.fromkeys(member.spec for spec in arguments.target for member in expand(spec))
    targets = [flags.placed(arguments, spec) for spec in specs]
    request = Request(
        model=arguments.model,
        target=targets[0],
        inputs=tuple(arguments.inputs),
        outputs=tuple(arguments.outputs),
        original=arguments.original,
        reference=flags.reference_of(arguments),
        out=arguments.out,
        runs=arguments.runs,
        until=arguments.until,
        budget_seconds=arguments.budget,
        allow=arguments.allow,
        metric=arguments.metric,
        steps=arguments.steps,
        carry=dict(arguments.carry),
        prompt=arguments.prompt,
    )
    if len(targets) == 1:
        return _run_one(request)
    return _run_fleet(request, targets, arguments.out)


def _run_one(request: Request) -> "tuple[int, list[Result]]":
    from opblame.report.fleet import Result

    with output.progress() as progress:
        delivered = carry_out(replace(request, progress=progress))
    return output.conclude(delivered), [Result(request.target.spec, delivered.folder, delivered.report)]


def _run_fleet(request: Request, targets: Sequence[Side], out: Path) -> "tuple[int, list[Result]]":
    from opblame.cli.fleet import diagnose_all
    from opblame.report import fleet, folder, terminal

    if not any(map(os.path.exists, (request.model, request.model.rpartition(":")[0]))):
        raise UsageError(f"There is no model at {request.model}. Check the path.")
    with folder.prepare(out, keep=paths_read(request)) as draft, output.progress() as progress:
        results, interrupted = diagnose_all(replace(request, progress=progress), targets, Path(draft.path))
        whole = fleet.combine(request.model, results)
        if interrupted:
            whole = replace(whole, details={**whole.details, "interrupted": True})
        delivered = folder.deliver(whole, draft, finished=fleet.proves_something(results))
    results = fleet.as_delivered(results, delivered.report, delivered.folder)
    status = output.conclude(delivered, fleet.table(whole, results, delivered.folder, terminal.screen_width()))
    if status == output.INCONCLUSIVE and any(result.error for result in results):
        status = output.CANNOT_RUN
    return status, results


def _write_junit(path: Path, model: str, results: "Sequence[Result]") -> None:
    from opblame.report.folder import refuse_foreign
    from opblame.report.junit import to_junit

    refuse_foreign(path, "--junit")  # This run may have given the name to its fix.
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, to_junit(model, results))
    except OSError as error:
        raise UsageError(cannot_write(path, error, "--junit")) from error
