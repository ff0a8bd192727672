"""Owns the link and the temporary folder. It imports no runtime and no numpy, so it outlives any crash.

Every command gets one closing frame. If the child answered, a frame {"relayed": true} and the child's frame come first.
"""

from __future__ import absolute_import, division

import io
import os
import platform
import signal
import sys
import tempfile

from . import child, machine, wire
from .hints import Any  # noqa: F401
from .process import ENDING_SIGNALS, Process
from .store import Store


class Supervisor(object):
    def __init__(self, incoming, outgoing, store):
        # type: (Any, Any, Store) -> None
        self.incoming, self.outgoing, self.store = incoming, outgoing, store
        self.process = None  # type: Any

    def serve(self):
        # type: () -> None
        while True:
            command, sizes = wire.read_header(self.incoming)
            try:
                reply = getattr(self, "do_" + command["do"])(command, sizes)
            except EnvironmentError as error:
                reply = child.failure(error)
                if reply["error"] == "internal":
                    reply = {"error": "system", "message": str(error)}
            reply["alive"] = self.process is not None
            wire.write_frame(self.outgoing, reply)

    def stop(self, grace_seconds=0.0):
        # type: (float) -> dict[str, Any]
        process, self.process = self.process, None
        return dict(process.end(grace_seconds)) if process else {}

    def do_cached(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        return {"missing": self.store.use_cache(command["folder"], command["wanted"])}

    def do_store(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        self.store.forget(command["forget"])
        self.store.receive(self.incoming, command["keys"], sizes)
        return {}

    def do_files(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        self.store.lay_out(command["files"], wire.fill(self.incoming, bytearray(sizes[0])))
        return {}

    def do_start(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        self._fork(lambda *pipes: child.serve(command, self.store, *pipes), command)
        return self._relay_reply(command["seconds"])

    def do_script(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        self._fork(lambda *pipes: child.run_script(self.store.job, command["entry"], command["argv"]), command)
        return self._relay_reply(command["seconds"])

    def do_ask(self, command, sizes):
        # type: (Any, list[int]) -> dict[str, Any]
        """Passes the frame that follows to the child."""
        gone = self.process is None or not self.process.is_alive()
        header_size, payload_size = wire.read_prefix(self.incoming)
        listening = not gone and self._pass_on(wire.PREFIX.pack(wire.MAGIC, header_size, payload_size))
        for chunk in wire.chunks(self.incoming, header_size + payload_size):
            listening = listening and self._pass_on(chunk)
        return self.stop() if gone else self._relay_reply(command["seconds"])

    def _pass_on(self, data):
        # type: (bytes) -> bool
        try:
            wire.write_all(self.process.requests, data)
        except EnvironmentError:
            return False
        return True

    def _fork(self, work, command):
        # type: (Any, Any) -> None
        self.stop()
        # What the runtime leaves in its temporary folder goes when ours does.
        env = dict(command["env"], TMPDIR=self.store.scratch)
        self.process = Process(work, env, self.store.log, [self.incoming, self.outgoing])

    def _relay_reply(self, seconds):
        # type: (float) -> dict[str, Any]
        header_size = payload_size = 0
        while not header_size:
            if self.process.wait_for_output(self.incoming, seconds) != "output":
                return self.stop()
            try:
                header_size, payload_size = wire.read_prefix(self.process.replies)
            except (EOFError, wire.BadFrame):
                return self.stop(grace_seconds=10)
        wire.write_frame(self.outgoing, {"relayed": True})
        wire.write_all(self.outgoing, wire.PREFIX.pack(wire.MAGIC, header_size, payload_size))
        left = header_size + payload_size
        while left and self.process.wait_for_output(self.incoming, seconds) == "output":
            chunk = wire.uninterrupted(self.process.replies.read, min(left, wire.CHUNK))
            if not chunk:
                break
            wire.write_all(self.outgoing, chunk)
            left -= len(chunk)
        if not left:
            return {"log": self.process.new_log(), "answered": True}
        # The child died in mid-frame. Padding keeps the link in step, and the closing frame disowns it.
        while left:
            wire.write_all(self.outgoing, b" " * min(left, wire.CHUNK))
            left -= min(left, wire.CHUNK)
        return self.stop(grace_seconds=10)


def _take_link():
    # type: () -> tuple[Any, Any]
    """Moves the link off descriptors 0 and 1, where libraries read and print."""
    incoming, outgoing = io.open(os.dup(0), "rb", 0), io.open(os.dup(1), "wb", 0)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    machine.widen_pipes([incoming, outgoing])
    return incoming, outgoing


def _on_ending_signals(handler):
    # type: (Any) -> None
    for number in ENDING_SIGNALS:
        signal.signal(number, handler)


def main():
    # type: () -> None
    incoming, outgoing = _take_link()
    _on_ending_signals(lambda number, frame: sys.exit())
    hello = {"python": platform.python_version(), "executable": sys.executable}  # type: dict[str, Any]
    supervisor = None
    try:
        try:
            supervisor = Supervisor(incoming, outgoing, Store())
            supervisor.store.create()
        except EnvironmentError as error:
            wire.write_frame(outgoing, dict(hello, error="disk", message=str(error)))
            return
        wire.write_frame(outgoing, dict(hello, folder=tempfile.gettempdir()))
        supervisor.serve()
    except (EOFError, EnvironmentError):
        pass  # The host has gone.
    finally:
        _on_ending_signals(signal.SIG_IGN)
        if supervisor is not None:
            # First the folder: a process stuck in a driver can take long to die.
            supervisor.store.remove()
            supervisor.stop()
            supervisor.store.remove()
