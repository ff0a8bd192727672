"""`check --profile`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.outdir import paths_in

if TYPE_CHECKING:
    from opblame.report.folder import Delivered


def check_by_profile(arguments: argparse.Namespace) -> "Delivered":
    from opblame.model.load import read_graph, split_function
    from opblame.report import folder
    from opblame.sweep.profile import is_profile, read_profile
    from opblame.verbs.foresee import foresee

    if arguments.model is None:
        raise UsageError("Name the model: opblame check MODEL --profile DIR")
    profile, path, out = read_profile(arguments.profile), split_function(arguments.model)[0], arguments.out
    if is_profile(out):  # its report would be replaced, and its reproducers with it
        out = out / "check"
    graph = read_graph(path, arguments.outputs)
    with folder.prepare(out, paths_in([path, *arguments.inputs])) as draft:
        fix_into = Path(draft.path) if arguments.fix else None
        report = foresee(arguments.model, graph, profile, arguments.inputs, fix_into, Clock(arguments.budget))
        return folder.deliver(report, draft)
