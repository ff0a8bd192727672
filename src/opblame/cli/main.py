"""The `opblame` command.

A verb is a module of this package with `add_arguments(parser)` and `run(arguments) -> int`. It is imported for its
`--help` too, so it imports anything heavy inside `run`.
"""

import argparse
import atexit
import gc
import importlib
import signal
import sys
import threading
from collections.abc import Collection, Sequence
from typing import Any

from opblame.cli.output import CANNOT_RUN, INCONCLUSIVE, INTERRUPTED, complain, describe
from opblame.errors import OutOfTime

# At the default of 700, a tenth of the start goes to searching modules for garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000
VERBS = {
    "diagnose": "find where and why a model goes wrong on a target, and a fix",
    "selftest": "learn what a target gets wrong, before any model meets it",
    "record": "keep what an application really feeds its model, and gets back",
    "check": "list what a platform will refuse or get wrong, without the device",
    "compare": "say what differs between two recordings, tensor files or profiles",
    "explain": "say what a runtime's or sanitizer's log means",
    "versions": "find which releases of a runtime have a fault",
    "completion": "print a completion script for a shell",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = build_parser(with_flags=words)
    arguments = parser.parse_args(words)
    if arguments.verb is None:
        parser.print_help(sys.stderr)
        return CANNOT_RUN
    _treat_termination_as_interrupt()
    atexit.register(gc.freeze)  # or the exit searches every module for garbage
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return int(arguments.run(arguments))
    except (Exception, KeyboardInterrupt) as error:  # Left alone, Python exits with 1, which here means "differs".
        complain(describe(error))
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        return INCONCLUSIVE if isinstance(error, OutOfTime) else CANNOT_RUN


def build_parser(with_flags: Collection[str] = VERBS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opblame",
        description="Finds where and why a neural network goes wrong on a runtime or device.",
        epilog="Exit status: 0 agrees; 1 differs, refused or crashed; 2 could not run; 3 inconclusive.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="show the version and exit")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND")
    for name, purpose in VERBS.items():
        verb = verbs.add_parser(name, help=purpose, allow_abbrev=False)
        if name in with_flags:
            module = importlib.import_module(f"opblame.cli.{name}")
            verb.description = module.__doc__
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
