"""Diagnoses several targets side by side. Each has a process of its own, so none can stop or stall another."""

import multiprocessing
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, cast

from opblame import outdir
from opblame.api import carry_out
from opblame.cli.output import describe
from opblame.findings import Report
from opblame.report.fleet import Result
from opblame.report.stored import read_report
from opblame.request import Request, Side

AT_ONCE = 8
_SECONDS_TO_STOP = 20


def diagnose_all(request: Request, targets: Sequence[Side], out: Path) -> tuple[list[Result], bool]:
    """A result for each target, in order, and whether the run was interrupted."""
    results = [Result(target.spec, _folder(out, target), error="Interrupted.") for target in targets]
    waiting = list(range(len(targets)))
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    doing: dict[int, str] = {}
    context = multiprocessing.get_context("spawn")

    def listen(seconds: float | None = None) -> bool:
        ready = cast(list[Connection], wait(list(running), seconds))
        for pipe in ready:
            place, process = running[pipe]
            news = _receive(pipe, results[place])
            if isinstance(news, str):
                doing[place] = news
                # An empty text asks for silence during a login, and holds until that target speaks again.
                request.progress(f"{targets[place].spec}: {news}" if all(doing.values()) else "")
            else:
                results[place] = news
                doing.pop(place, None)
                del running[pipe]
                process.join(_SECONDS_TO_STOP)
                process.kill()
        return bool(ready)

    try:
        while waiting or running:
            while waiting and len(running) < AT_ONCE:
                place = waiting.pop(0)
                # `print` only holds the place of the progress function, which cannot be sent to a process.
                job = replace(request, target=targets[place], out=results[place].out, progress=print)
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(job, theirs))
                process.start()
                running[ours] = (place, process)
                theirs.close()
            listen()
    except KeyboardInterrupt:
        for _, stopping in running.values():
            stopping.terminate()
        while running and listen(_SECONDS_TO_STOP):
            pass
        return results, True
    finally:
        for _, stuck in running.values():
            stuck.kill()
    return results, False


def _folder(out: Path, target: Side) -> Path:
    folder = outdir.claim(out, re.sub(r"[^A-Za-z0-9_]+", "-", target.spec).strip("-")[:80] or "target")
    folder.mkdir()
    return folder


def _receive(pipe: Connection, pending: Result) -> Result | str:
    """The target's result, or what it is doing."""
    try:
        kind, news = pipe.recv()
    except EOFError:
        return replace(pending, error="Its diagnosis was killed, perhaps for want of memory. Try this target alone.")
    if kind == "doing":
        return str(news)
    if kind == "done" and pending.out:
        return replace(pending, report=read_report(pending.out), error="")
    return replace(pending, out=None, report=news, error="") if kind == "unwritten" else replace(pending, error=news)


def _work(request: Request, pipe: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt_once)
    ending: tuple[str, str | Report]
    try:
        delivered = carry_out(replace(request, progress=lambda doing: pipe.send(("doing", doing))))
        ending = ("done", "")
        if delivered.failed:
            report, details = delivered.report, {"cut_short": delivered.remark}
            ending = (
                "unwritten",
                Report(verb="diagnose", verdict=report.verdict, summary=report.summary, details=details),
            )
    except (Exception, KeyboardInterrupt) as error:
        ending = ("failed", describe(error))
    with suppress(BrokenPipeError):
        pipe.send(ending)


def _interrupt_once(*_: Any) -> None:
    """Ctrl-C arrives twice, from the terminal and from the parent. The second must not cut the tidying short."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt
