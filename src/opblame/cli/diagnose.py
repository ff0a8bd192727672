"""Runs a model on a target, and says where and why it goes wrong there, with a reproducer and a verified fix."""

import argparse

from opblame.api import carry_out
from opblame.cli import flags, output
from opblame.request import STAGES, Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL --target SPEC [--inputs PATH ...] [options]"
    parser.epilog = "Example: opblame diagnose model.onnx --inputs sample.npz --target onnxruntime==1.20.1"
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model file or folder, or file.py:function for PyTorch")
    add(
        "--target",
        required=True,
        metavar="SPEC",
        help="RUNTIME[==VERSION][:DEVICE], as in onnxruntime==1.20.1 or torch:cuda, or a name from opblame.toml",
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
    add("--runs", type=flags.positive, metavar="N", help="run this often, to catch values that change between runs")
    add("--until", choices=STAGES, default="fix", help="the last stage to do (default: %(default)s)")
    flags.add_budget(parser)
    flags.add_placement(parser)
    flags.add_placement(parser, "reference")


def run(arguments: argparse.Namespace) -> int:
    with output.progress() as progress:
        request = Request(
            model=arguments.model,
            target=flags.placed(arguments, arguments.target),
            inputs=tuple(arguments.inputs),
            outputs=tuple(arguments.outputs),
            original=arguments.original,
            reference=flags.reference_of(arguments),
            out=arguments.out,
            runs=arguments.runs,
            until=arguments.until,
            budget_seconds=arguments.budget,
            progress=progress,
        )
        report = carry_out(request)
    return output.present(report, arguments.out)
