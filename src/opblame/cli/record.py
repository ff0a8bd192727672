"""Runs an unmodified application, and keeps its model and what it fed to it and got back."""

import argparse
import contextlib
import shutil
from pathlib import Path

from opblame.cli import flags, output
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.outdir import cannot_write, write_atomically
from opblame.worker.recorder import bootstrap, folder, launch
from opblame.worker.recorder.take import Occupied, Take


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR [options] -- COMMAND ...\n       %(prog)s --script PATH"
    parser.epilog = "Example: opblame record --out good -- python app.py cat.jpg. The exit status is the application's."
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for the recording; it replaces an earlier one once it is whole",
    )
    purpose = "how many different calls of each model to keep whole (default: %(default)s)"
    add("--calls", type=flags.positive, default=launch.CALLS, metavar="N", help=purpose)
    link = parser.add_mutually_exclusive_group()
    link.add_argument("--ssh", metavar="DEST", help="run the application on this host, as in user@board")
    link.add_argument("--via", metavar="PREFIX", help="run it through a command, as in 'docker exec -i box'")
    add("--env", type=flags.pair, action="append", default=[], metavar="KEY=VALUE", help="an environment variable")
    add("--script", type=Path, metavar="PATH", help="run nothing: write a recorder to carry to a board")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="the application, after --")


def run(arguments: argparse.Namespace) -> int:
    from opblame.report.folder import refuse_foreign

    command = arguments.command[arguments.command[:1] == ["--"] :]
    if arguments.script:
        if command or arguments.out or arguments.ssh or arguments.via or arguments.env:
            raise UsageError("--script only writes the recorder. Give --out and the command to it, on the board.")
        refuse_foreign(arguments.script, "--script")
        return _write_script(arguments.script)
    if not (command and arguments.out):
        raise UsageError("Give a folder and a command, as in: opblame record --out good -- python app.py")
    out: Path = arguments.out
    refuse_foreign(out / "report.json", "--out")
    try:
        take = _record(arguments, command)
    except launch.NotStarted as error:
        output.complain(str(error))
        return error.status
    except Occupied as error:
        raise UsageError(str(error)) from None
    except OSError as error:
        raise UsageError(cannot_write(out, error, "folder with --out")) from error
    status: int = take.index["exit"]
    with contextlib.suppress(OSError):  # Whatever else happens now, the status is the application's.
        for line in take.words:
            output.complain(line)
        if take.is_in:
            _write_report(out, status)
    if status < 0:
        launch.exit_as(status)
    return status


def _record(arguments: argparse.Namespace, command: list[str]) -> Take:
    from opblame.targets.payload import recorder_sources
    from opblame.targets.transport import Place, checked_env

    place, env = Place(ssh=arguments.ssh, via=arguments.via), checked_env(dict(arguments.env))
    if not place.is_local:
        from opblame.boundary.remote import record_there

        return record_there(place, arguments.out, arguments.calls, command, env)
    home = bootstrap.unpack(recorder_sources())
    try:
        return launch.run(home, str(arguments.out), arguments.calls, command, env)
    finally:
        shutil.rmtree(home, ignore_errors=True)


def _write_report(out: Path, status: int) -> None:
    """A recording judges nothing, so its verdict is never `agrees`."""
    from opblame.report.stored import to_json

    calls, summary = folder.summary(str(out))
    report = Report(
        verb="record",
        verdict="crashed" if status < 0 else "inconclusive",
        summary=summary,
        notes=tuple(folder.notes_in(str(out))),
        next_step="Record the other side too, and run `opblame compare GOOD BAD`." if calls else "",
        details={"exit": status, "calls": calls},
    )
    write_atomically(out / "report.json", to_json(report))


def _write_script(path: Path) -> int:
    from opblame.boundary.carried import script

    try:
        write_atomically(path, script())
    except OSError as error:
        raise UsageError(cannot_write(path, error, "--script")) from error
    print(f"Carry {path} to the board, and run there: python {path.name} --out bad -- python app.py")
    print("Then carry the folder back, and run: opblame compare good bad")
    return output.AGREES
