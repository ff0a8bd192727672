"""The near end of `record --ssh` and `--via`. worker/recorder/relay.py is the far one."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

from opblame.boundary.carried import script
from opblame.errors import TargetError
from opblame.targets import failures, payload
from opblame.targets.transport import Place
from opblame.worker.recorder import drafts, folder, launch, relay
from opblame.worker.recorder.take import Take

_MOST_NOISE_BYTES = 1 << 20


def record_there(place: Place, out: Path, calls: int, command: Sequence[str], env: Mapping[str, str]) -> Take:
    """The recording arrives while it runs."""
    if re.fullmatch(r".*/python[\d.]*", command[0]):  # The place may have no other Python.
        place = replace(place, python=command[0])
    index: dict[str, Any] = {"command": command, "exit": None, "ssh": place.ssh, "via": place.via}
    with _opened(place, env) as (channel, lost), Take(str(out), index) as take:
        try:
            channel.send(relay.JOB, json.dumps({"command": command, "calls": calls}).encode())
            take.end(_attend(channel, take, place))
        except (EOFError, ConnectionError):
            take.end(None)
            raise TargetError(" ".join([lost(), *take.words])) from None
        except ValueError as error:
            raise TargetError(
                f"The data from {place.name} is not what the recorder sends: {error}. "
                "Check that nothing there prints in the background, and that the link passes bytes unchanged."
            ) from None
    return take


@contextlib.contextmanager
def _opened(place: Place, env: Mapping[str, str]) -> Iterator[tuple[relay.Channel, Any]]:
    start = place.launch(env, ())
    with tempfile.TemporaryFile() as said:
        try:
            # Ctrl-C is for the application. Were it to end ssh, the rest of the output would be lost.
            process = subprocess.Popen(
                start.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=said,
                preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) if os.name == "posix" else None,
            )
        except OSError as error:
            raise failures.not_launched(place, start.command[0], error) from None
        assert process.stdin and process.stdout
        channel, noise = relay.Channel(process.stdout.fileno(), process.stdin.fileno()), b""
        try:
            try:
                with contextlib.suppress(BrokenPipeError):
                    relay.write_all(process.stdin.fileno(), start.script)
                while payload.READY not in noise:
                    noise += (chunk := process.stdout.read(4096))
                    if not chunk or len(noise) > _MOST_NOISE_BYTES:
                        raise EOFError
                program = script("relay").encode()
                relay.write_all(process.stdin.fileno(), b"%d\n%s" % (len(program), program))
                channel.receive()
            except (EOFError, OSError, ValueError):
                raise failures.not_started(place, *_last_words(process, said, noise)) from None
            yield channel, lambda: failures.lost(place, *_last_words(process, said, b""))
        finally:
            _end(process)


def _last_words(process: subprocess.Popen[bytes], said: IO[bytes], noise: bytes) -> tuple[int | None, str]:
    _end(process)
    said.seek(0)
    return process.returncode, (noise + b"\n" + said.read())[-(1 << 14) :].decode(errors="replace")


def _end(process: subprocess.Popen[bytes]) -> None:
    for stream in filter(None, (process.stdin, process.stdout)):
        stream.close()
    try:
        process.wait(4)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _attend(channel: relay.Channel, take: Take, place: Place) -> int:
    """The application's exit status, negative for a signal."""

    def pass_on(name: str) -> None:  # Never from the handler itself, which may have interrupted a send.
        relay.in_background(channel.send, relay.SIGNAL, name.encode())

    wanted = threading.Semaphore(0)
    relay.in_background(_forward_input, channel, wanted)
    earlier = launch.catch_signals(lambda number, frame: pass_on(signal.Signals(number).name))
    try:
        with contextlib.closing(_Inbox(Path(take.path))) as inbox:
            while True:
                kind, data = channel.receive()
                if kind == relay.EXIT:
                    return int(data)
                if kind == relay.FAILED:
                    message, status = json.loads(data)
                    raise launch.NotStarted(str(message), int(status))
                if kind == relay.WANTED:
                    wanted.release()
                elif kind in (relay.STDOUT, relay.STDERR):
                    try:
                        relay.write_all(1 if kind == relay.STDOUT else 2, data)
                    except BrokenPipeError:
                        return -signal.SIGPIPE
                elif kind == relay.FULL:
                    take.full = f"{data.decode(errors='replace')} on {place.name}"
                elif not take.full:
                    try:
                        inbox.take(kind, data)
                    except OSError as error:  # The application goes on, as it would here.
                        if not drafts.is_full(error):
                            raise
                        take.full = drafts.disk_of(take.out)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _forward_input(channel: relay.Channel, wanted: threading.Semaphore) -> None:
    """One piece at a time, so that input which the application does not read piles up nowhere."""
    data = b"start"
    while data:
        wanted.acquire()
        try:
            data = os.read(0, relay.CHUNK)
        except OSError:
            data = b""
        channel.send(relay.STDIN, data)


class _Inbox:
    """Writes the files that arrive, and only where a recording has files."""

    def __init__(self, out: Path) -> None:
        self._out, self._path = out, out
        self._file: IO[bytes] | None = None
        self._folders: dict[str, Path] = {}

    def take(self, kind: bytes, data: bytes) -> None:
        if kind == relay.FILE and self._file is None:
            self._path = self._place_of(str(json.loads(data)))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = Path(folder.draft_of(str(self._path))).open("wb")  # noqa: SIM115
        elif kind == relay.DATA and self._file:
            self._file.write(data)
        elif kind == relay.WHOLE and self._file:
            self._file.close()
            self._file = None
            os.replace(folder.draft_of(str(self._path)), self._path)
        else:
            raise ValueError("a frame is of no known kind")

    def _place_of(self, name: str) -> Path:
        if name == folder.NOTES:
            return self._out / name
        model, *rest = PurePosixPath(name).parts or [""]
        if not (rest and re.match(folder.MODEL_FOLDER, model)) or ".." in rest or re.search(r"[\\:\0]", name):
            raise ValueError(f"{name!r} is no file of a recording")
        if model not in self._folders:
            self._folders[model] = Path(folder.new_model(str(self._out)))
        return self._folders[model].joinpath(*rest)

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # What it holds back may not fit.
                self._file.close()
            os.remove(folder.draft_of(str(self._path)))
