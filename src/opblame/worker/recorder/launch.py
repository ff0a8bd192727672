"""Runs the application with the recorder on its PYTHONPATH, and is otherwise invisible."""

from __future__ import absolute_import, division

import argparse
import errno
import io
import json
import os
import signal
import subprocess
import sys

from ..hints import Any  # noqa: F401
from . import drafts, folder
from .bootstrap import PACKAGE
from .take import Occupied, Take

CALLS = 4
PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SITECUSTOMIZE = "from %s.worker.recorder import imports\nimports.start(__file__, b%s, %r, %r)\n"


class NotStarted(Exception):
    """The command could not be run. `status` is what a shell would exit with."""

    def __init__(self, message, status):
        # type: (str, int) -> None
        Exception.__init__(self, message)
        self.status = status


def start(home, out, calls, command, env, **options):
    # type: (str, str, int, list[str], dict[str, str], **Any) -> Any
    """`home` is where the recorder is unpacked. `options` are for Popen."""
    # Only as escaped bytes does a path mean the same to the application's Python, which may be 2 where this is 3.
    path = repr(getattr(os, "fsencode", str)(os.path.abspath(out))).lstrip("b")
    with io.open(os.path.join(home, "sitecustomize.py"), "wb") as file:
        file.write((_SITECUSTOMIZE % (PACKAGE, path, calls, _hooks(home))).encode("ascii"))
    env = dict(os.environ, **env)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [home, env.get("PYTHONPATH")]))
    try:
        return subprocess.Popen(command, env=env, **options)
    except OSError as error:
        message = "Cannot run %s: %s. Write the command as you would type it, such as -- python app.py."
        raise NotStarted(message % (command[0], error.strerror), 127 if error.errno == errno.ENOENT else 126)


def _hooks(home):
    # type: (str) -> dict[str, str]
    """Which runtime hooks each module."""
    with io.open(os.path.join(home, PACKAGE, "worker", "recorder", "hooks.json"), encoding="utf-8") as file:
        return {str(module): str(runtime) for module, runtime in json.load(file).items()}


def run(home, out, calls, command, env):
    # type: (str, str, int, list[str], dict[str, str]) -> Take
    with Take(out, {"command": command, "exit": None}) as take:
        take.end(_wait_for(home, take.path, calls, command, env))
    return take


def _wait_for(home, out, calls, command, env):
    # type: (str, str, int, list[str], dict[str, str]) -> int
    """The application's exit status, negative for a signal."""
    options = {"preexec_fn": restore_pipe_signal} if sys.version_info[0] == 2 and os.name == "posix" else {}
    process = start(home, out, calls, command, env, close_fds=False, **options)

    def pass_on(number, frame):
        # type: (int, Any) -> None
        from_keyboard = number in (signal.SIGINT, getattr(signal, "SIGQUIT", None)) and _is_in_foreground()
        if process.returncode is None and not from_keyboard:  # The terminal has told the application already.
            process.send_signal(number)

    earlier = catch_signals(pass_on)
    try:
        return int(process.wait())
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def catch_signals(handler):
    # type: (Any) -> dict[int, Any]
    """Returns the earlier handlers. What is ignored, as under nohup, stays so."""
    numbers = [getattr(signal, name) for name in PASSED_ON if hasattr(signal, name)]
    return {number: signal.signal(number, handler) for number in numbers if signal.getsignal(number) != signal.SIG_IGN}


def restore_pipe_signal():
    # type: () -> None
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def _is_in_foreground():
    # type: () -> bool
    if os.name != "posix":
        return True
    try:
        with io.open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except EnvironmentError:
        return False


def exit_as(status):
    # type: (int) -> None
    """Ends this process the way that the application ended."""
    if status < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core of ours would overwrite the application's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)


def main(home):
    # type: (str) -> int
    """The script that is carried to a board."""
    parser = argparse.ArgumentParser(description="Records what an application feeds its models, for opblame.")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder to carry back")
    parser.add_argument("--calls", type=int, default=CALLS, metavar="N", help="how many calls to keep whole")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="-- python app.py ...")
    arguments = parser.parse_args()
    command = arguments.command[arguments.command[:1] == ["--"] :]
    if not command or arguments.calls < 1:
        parser.error("give a command after --, and at least one call")
    try:
        take = run(home, arguments.out, arguments.calls, command, {})
        status, words = take.index["exit"], take.words
    except (NotStarted, Occupied) as error:
        status, words = getattr(error, "status", 2), [str(error)]
    except EnvironmentError as error:
        place = drafts.disk_of(arguments.out) if drafts.is_full(error) else arguments.out
        status, words = 2, ["Cannot write into %s: %s. Give another --out." % (place, error.strerror)]
    for line in words:
        os.write(2, b"opblame: " + folder.as_bytes(line) + b"\n")
    return int(status)
