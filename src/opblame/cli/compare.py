"""Says what differs between two applications' inputs, models and outputs, and gives the line that undoes it."""

import argparse
import re
from pathlib import Path

from opblame.cli import flags, output
from opblame.clock import Clock


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: opblame compare desktop/ board/"
    add = parser.add_argument
    kinds = "a folder from `opblame record` or `selftest`, an npy, npz, raw or JSON tensor file, or a folder of those"
    add("good", type=Path, metavar="GOOD", help=f"the side that is right: {kinds}")
    add("bad", type=Path, metavar="BAD", help="the side that is wrong")
    add("--shape", type=_shape, metavar="SIZES", help="of raw dumps, as in 1x3x224x224 (default: the other side's)")
    add("--dtype", metavar="TYPE", help="of raw dumps, as in float16 (default: the other side's, or float32)")
    add("--python", metavar="EXE", help="an interpreter that has the model's runtime, to confirm by a replay")
    flags.add_out(parser, default=None)
    flags.add_budget(parser)


def run(arguments: argparse.Namespace) -> int:
    from opblame.boundary.dumps import RawFormat
    from opblame.boundary.replaying import Replayer
    from opblame.report.folder import delivering
    from opblame.sweep.profile import is_profile
    from opblame.verbs.compare import compare
    from opblame.verbs.upgrade import compare_profiles

    with delivering(arguments.out, [arguments.good, arguments.bad]) as deliver, output.progress() as progress:
        replayer = Replayer(arguments.python, Clock(arguments.budget), progress)
        if is_profile(arguments.good) or is_profile(arguments.bad):
            report = compare_profiles(arguments.good, arguments.bad)
        else:
            report = compare(arguments.good, arguments.bad, RawFormat(arguments.shape, arguments.dtype), replayer)
        delivered = deliver(report)
    return output.conclude(delivered)


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[\[(]?[1-9]\d*(\s*[x,]\s*[1-9]\d*)*[\])]?", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape, such as 1x3x224x224")
    return tuple(map(int, re.findall(r"\d+", text)))
