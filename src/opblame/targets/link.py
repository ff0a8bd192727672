"""The pipes to one supervisor. Every call blocks; `close` from any thread ends the wait."""

from __future__ import annotations

import contextlib
import math
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opblame.clock import Clock
from opblame.errors import OutOfTime, TargetError
from opblame.targets import failures, payload
from opblame.targets.transport import Launch, Place
from opblame.worker import packing, wire

_MOST_NOISE_BYTES = 1 << 20
_KEPT_STDERR_BYTES = 16 << 10


class Link:
    def __init__(self, place: Place, launch: Launch, clock: Clock) -> None:
        self.bytes_sent = self.bytes_received = 0
        self._place, self._launch, self._clock = place, launch, clock
        # Set once no password can be asked for any more: the far Python has answered, or never will.
        self.reached = threading.Event()
        self._stderr = self._noise = b""
        self._greeted = self._closed = False
        self._closing = threading.Lock()
        self._spawned = self._listened = False

    def _spawn(self) -> None:
        place, launch = self._place, self._launch
        try:
            self._process = subprocess.Popen(
                launch.command,
                env=launch.env,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # ssh and sudo must keep the terminal, to ask for passwords.
                start_new_session=place.is_local,
            )
        except OSError as error:
            raise failures.not_launched(place, launch.command[0], error) from None
        self._spawned = True
        self._in: Any = self._process.stdin
        self._out: Any = self._process.stdout
        self._listener = threading.Thread(target=self._keep_stderr, daemon=True)
        self._listener.start()

    def write(self, data: memoryview) -> int:
        count: int = self._in.write(data)
        self.bytes_sent += count
        return count

    def readinto(self, buffer: memoryview) -> int:
        count: int = self._out.readinto(buffer)
        self.bytes_received += count
        return count

    def read(self, size: int) -> bytes:
        data: bytes = self._out.read(size)
        self.bytes_received += len(data)
        return data

    def greet(self) -> dict[str, Any]:
        """Starts the command, skips banners, sends the worker, and returns what it says of itself."""
        with self._guarded():
            with self._closing:
                if self._closed:
                    raise EOFError
                self._spawn()
            with contextlib.suppress(BrokenPipeError):  # What the command printed says more.
                wire.write_all(self, self._launch.script)
            while payload.READY not in self._noise:
                chunk = self.read(4096)
                self._noise += chunk
                if not chunk or len(self._noise) > _MOST_NOISE_BYTES:
                    raise EOFError
            self._noise, self._listened = b"", True
            self.reached.set()
            wire.write_all(self, payload.program())
            hello = self._read_mapping()
            self._greeted = True
            return hello

    def exchange(
        self, command: Mapping[str, Any], buffers: Sequence[Any] = (), request: Mapping[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The supervisor's closing words, and the child's answer if it gave one."""
        packed = None if request is None else packing.pack(request)
        with self._guarded():
            wire.write_frame(self, command, buffers)
            if packed is not None:
                wire.write_frame(self, *packed)
            closing = self._read_mapping()
            if not closing.get("relayed"):
                return closing, None
            answer = self._read_relayed()
            closing = self._read_mapping()
            if not closing.get("answered"):
                return closing, None
            if isinstance(answer, wire.BadFrame):
                raise answer
            return closing, _mapping(packing.unpack(*answer))

    def _read_relayed(self) -> tuple[Any, list[Any]] | wire.BadFrame:
        """A frame whose sender may have died half-way, in which case the rest of it is padding."""
        header_size, payload_size = wire.read_prefix(self)
        text = b"".join(wire.chunks(self, header_size))
        try:
            body, sizes = wire.parse_header(text, payload_size)
        except wire.BadFrame as error:
            for _ in wire.chunks(self, payload_size):
                pass
            return error
        # np.empty touches no page, so a size that is claimed and never sent costs no memory.
        return body, [wire.fill(self, np.empty(size, np.uint8)) for size in sizes]

    def _read_mapping(self) -> dict[str, Any]:
        body, sizes = wire.read_header(self)
        if sizes:
            raise wire.BadFrame("a supervisor's frame has buffers")
        return _mapping(body)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever interrupts an exchange leaves the pipes out of step, so it ends the link."""
        alarm = threading.Timer(min(max(self._clock.left, 0) + 0.01, threading.TIMEOUT_MAX), self.close)
        alarm.daemon = True
        try:
            self._clock.check()
            if math.isfinite(self._clock.left):
                alarm.start()
            yield
        except (EOFError, OSError, ValueError, wire.BadFrame, MemoryError) as error:
            was_closed = self._closed
            self.close()
            raise self._explain(error, was_closed) from None
        except BaseException:
            self.close()
            raise
        finally:
            alarm.cancel()

    def _explain(self, error: Exception, was_closed: bool) -> Exception:
        name = self._place.name
        if self._clock.left <= 0:
            return OutOfTime() if self._listened or self._place.is_local else failures.silent(self._place)
        if was_closed:
            return TargetError(f"The connection to the worker on {name} is closed.")
        if isinstance(error, MemoryError):
            return TargetError("The target's answer does not fit in this machine's memory. Use smaller inputs.")
        if isinstance(error, wire.BadFrame):
            return TargetError(
                f"The data from {name} is not what a worker sends: {failures.printable(str(error))}. "
                "Check that nothing there prints in the background, and that the link passes bytes unchanged."
            )
        self._listener.join(1)
        said = (self._noise[-_KEPT_STDERR_BYTES:] + b"\n" + self._stderr).decode(errors="replace")
        return (failures.lost if self._greeted else failures.not_started)(self._place, self._process.poll(), said)

    def _keep_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(4096):
                self._stderr = (self._stderr + chunk)[-_KEPT_STDERR_BYTES:]

    def close(self) -> None:
        """The end of its input tells the supervisor to kill its child and remove its folder."""
        with self._closing:
            self._closed = True
            self.reached.set()
            if not self._spawned:
                return
            self._in.close()
            self._out.close()
            patience = 5.0 if self._greeted else 0.5
            for insist in (self._process.terminate, self._process.kill):
                try:
                    self._process.wait(patience)
                    return
                except subprocess.TimeoutExpired:
                    insist()
            self._process.wait()


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wire.BadFrame("a reply is not a mapping")
    return value
