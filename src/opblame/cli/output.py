"""What a verb tells the user: progress and errors on stderr, the report on stdout, and the exit status."""

import os
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from opblame.errors import OpblameError, OutOfTime
from opblame.findings import Report
from opblame.request import Progress
from opblame.shortage import shortage
from opblame.text import printable

if TYPE_CHECKING:
    from rich.text import Text

    from opblame.report.folder import Delivered

AGREES, FAULTY, CANNOT_RUN, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
_SECONDS_BETWEEN_LOGGED_STEPS = 5.0


def exit_status(report: Report) -> int:
    if report.details.get("interrupted"):
        return INTERRUPTED
    return {"agrees": AGREES, "inconclusive": INCONCLUSIVE}.get(report.verdict, FAULTY)


def conclude(delivered: "Delivered", lines: "Sequence[Text] | None" = None) -> int:
    """Shows the report, or these lines for it, and what became of its files. Returns the exit status."""
    from opblame.report import terminal

    with reader_may_leave():
        if lines is None:
            terminal.show(delivered.report, delivered.folder)
        else:
            terminal.write(lines)
    if delivered.remark:
        complain(delivered.remark)
    status = exit_status(delivered.report)
    return CANNOT_RUN if delivered.failed and status == AGREES else status


def describe(error: BaseException) -> str:
    if isinstance(error, OpblameError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if isinstance(error, OutOfTime):
        return "The time ran out before anything was proven. Give a larger --budget."
    if lack := shortage(error):
        return lack
    if os.environ.get("OPBLAME_DEBUG"):
        traceback.print_exception(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"
    return (
        f"Stopped by an unexpected {type(error).__name__}: {error} ({where}). "
        "This is no verdict on the model. Run again with OPBLAME_DEBUG=1 for a traceback to put in a bug report."
    )


def complain(message: str) -> None:
    print("opblame:", "\n".join(map(printable, message.expandtabs().splitlines())), file=sys.stderr)


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """A closed pipe, as after `| head`, does not change the exit status."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress() -> Iterator[Progress]:
    """A line that rewrites itself on a terminal. In a log, a line every few seconds, so quick work leaves none."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield _logged_progress()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn("line"),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as line:
        task = line.add_task("starting", total=None)

        def show(doing: str) -> None:
            line.update(task, description=printable(doing))
            if doing:
                line.start()
            else:  # A login may be about to ask for a password.
                line.stop()

        yield show


def _logged_progress() -> Progress:
    started = last = time.monotonic()

    def log(doing: str) -> None:
        nonlocal last
        if doing and (now := time.monotonic()) - last >= _SECONDS_BETWEEN_LOGGED_STEPS:
            last = now
            print(f"[{now - started:4.0f} s] {printable(doing)}", file=sys.stderr, flush=True)

    return log
