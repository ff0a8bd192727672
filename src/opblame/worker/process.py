"""A forked child as the supervisor sees it: two pipes, a log and a way to end."""

from __future__ import absolute_import, division

import io
import os
import resource
import select
import signal
import sys
import time
import traceback

from . import machine, wire
from .adapter import signal_name
from .child import flush
from .hints import Any  # noqa: F401

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MOST_LOG_BYTES = 64 << 10
_PR_SET_PDEATHSIG = 1
_clock = getattr(time, "monotonic", time.time)


class Process(object):
    """Forked, not executed: under an emulator's wrapper script, sys.executable cannot be run."""

    def __init__(self, work, env, log, host_streams):
        # type: (Any, dict[str, str], str, list[Any]) -> None
        """`work(requests, replies)` runs in the child, and returns its exit status."""
        (request_out, request_in), (reply_out, reply_in) = os.pipe(), os.pipe()
        log_in = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        self._status = None  # type: int | None
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                for descriptor in [request_in, reply_out] + [stream.fileno() for stream in host_streams]:
                    os.close(descriptor)
                _become_child(env, log_in)
                status = work(io.open(request_out, "rb", 0), io.open(reply_in, "wb", 0)) or 0
            except BaseException:
                traceback.print_exc()
            finally:
                try:
                    flush()
                finally:
                    os._exit(status)
        for descriptor in (request_out, reply_in, log_in):
            os.close(descriptor)
        self.requests, self.replies = io.open(request_in, "wb", 0), io.open(reply_out, "rb", 0)
        self._log = io.open(log, "rb", 0)
        machine.widen_pipes([self.requests, self.replies])

    def is_alive(self):
        # type: () -> bool
        if self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = status if pid else None
        return self._status is None

    def wait_for_output(self, host, seconds):
        # type: (Any, float) -> str
        """Returns "output", "ended" or "hung". The host sends nothing meanwhile, unless it is leaving."""
        deadline = _clock() + seconds
        while True:
            # Polled as well: a grandchild may keep the pipe open after a crash.
            alive = self.is_alive()
            ready = wire.uninterrupted(select.select, [host, self.replies], [], [], 0.25 if alive else 0)[0]
            if host in ready:
                raise SystemExit
            if ready:
                return "output"
            if not alive:
                return "ended"
            if _clock() > deadline:
                return "hung"

    def new_log(self):
        # type: () -> Any
        """What was printed since the last call: both ends of it, if it is long."""
        size = os.fstat(self._log.fileno()).st_size
        if size - self._log.tell() <= MOST_LOG_BYTES:
            data = self._log.read(MOST_LOG_BYTES)
        else:
            data = self._log.read(MOST_LOG_BYTES // 4) + b"\n[...]\n"
            self._log.seek(size - MOST_LOG_BYTES * 3 // 4)
            data += self._log.read(MOST_LOG_BYTES * 3 // 4)
        return data.decode("utf-8", "replace")

    def end(self, grace_seconds=0.0):
        # type: (float) -> dict[str, Any]
        """Kills it and all that it started, and says how it ended."""
        deadline = _clock() + grace_seconds
        while self.is_alive() and _clock() < deadline:
            time.sleep(0.002)
        killed = self.is_alive()
        for kill in (os.killpg, os.kill) if killed else (os.killpg,):
            try:
                kill(self.pid, signal.SIGKILL)
            except OSError:
                pass
        if self._status is None:
            self._status = wire.uninterrupted(os.waitpid, self.pid, 0)[1]
        status, log = self._status or 0, self.new_log()
        for stream in (self.requests, self.replies, self._log):
            stream.close()
        if killed:
            return {"log": log, "hung": True}
        if os.WIFSIGNALED(status):
            return {"log": log, "signal": signal_name(os.WTERMSIG(status))}
        return {"log": log, "exit": os.WEXITSTATUS(status)}


def _become_child(env, log):
    # type: (dict[str, str], int) -> None
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    if sys.platform.startswith("linux"):
        machine.call_libc("prctl", _PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.environ.update(env)
    sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
