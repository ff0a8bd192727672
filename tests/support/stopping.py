"""Stops a command at a chosen change to its folder: by a signal, or by a stand-in for a disk that fills there."""

import errno
import itertools
import os
import signal
import sys
import traceback

from opblame.cli.main import main

WAYS = ("SIGKILL", "SIGTERM", "full")
_TAKES_ROOM = {"open", "os.mkdir", "os.link"}
_CHANGES = _TAKES_ROOM | {"os.rename", "os.remove", "os.rmdir", "shutil.rmtree"}
_NOT_STOPPED, _BROKE = 200, 201


def stops(words, way, before):
    """Runs the command in a fork, stopped at its first change, then at its second, and so on. Yields each status.

    `before` restores the folder, which must be called `out`. The last run is the one that is not stopped.
    """
    for point in itertools.count():
        before()
        if not (pid := os.fork()):
            _run(words, way, point)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status != _BROKE
        if status == _NOT_STOPPED:
            return
        yield status


def _run(words, way, point):
    changes, status = itertools.count(), _BROKE
    stopped = []

    def hook(event, arguments):
        if event not in (_TAKES_ROOM if way == "full" else _CHANGES) or not str(arguments[0]).startswith("out"):
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if (number := next(changes)) >= point:
            stopped.append(number)
            if way == "full":
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), arguments[0])
            if number == point:
                signal.raise_signal(getattr(signal, way))

    try:
        sys.addaudithook(hook)
        status = main(words)
        sys.stdout.flush()
        status = status if stopped else _NOT_STOPPED
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
