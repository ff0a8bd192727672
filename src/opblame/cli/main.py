"""The `opblame` command.

A verb is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`. All are imported for
`--help`, so each imports anything heavy inside `run`.
"""

import argparse
import importlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Any

from opblame.cli.output import CANNOT_RUN, INCONCLUSIVE, INTERRUPTED, complain
from opblame.errors import BudgetSpent, OpblameError

VERBS = {
    "diagnose": "find where and why a model goes wrong on a target, and a fix",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.verb is None:
        parser.print_help(sys.stderr)
        return CANNOT_RUN
    _treat_termination_as_interrupt()
    try:
        return int(arguments.run(arguments))
    except OpblameError as error:
        complain(str(error))
        return CANNOT_RUN
    except BudgetSpent:
        complain("The time ran out before anything was proven. Give a larger --budget.")
        return INCONCLUSIVE
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INTERRUPTED
    except Exception as error:  # Python would exit with 1, which here means "differs".
        if os.environ.get("OPBLAME_DEBUG"):
            traceback.print_exc()
        complain(describe_bug(error))
        return CANNOT_RUN


def describe_bug(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    return (
        f"Stopped by an unexpected {type(error).__name__}: {error} ({where}). "
        "This is no verdict on the model. Run again with OPBLAME_DEBUG=1 for a traceback to put in a bug report."
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opblame",
        description="Finds where and why a neural network goes wrong on a runtime or device.",
        epilog="Exit status: 0 agrees; 1 differs, refused or crashed; 2 could not run; 3 inconclusive.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND")
    for name, purpose in VERBS.items():
        module = importlib.import_module(f"opblame.cli.{name}")
        verb = verbs.add_parser(name, help=purpose, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(verb)
        verb.set_defaults(run=module.run)
    return parser


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"opblame {version('opblame')}")
        parser.exit()


def _treat_termination_as_interrupt() -> None:
    if threading.current_thread() is not threading.main_thread():
        return
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # Under nohup a hang-up stays ignored.
            signal.signal(number, signal.default_int_handler)
