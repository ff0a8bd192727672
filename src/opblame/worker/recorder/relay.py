"""The far end of `record --ssh` and `--via`: one link carries the application's streams, signals and recording."""

from __future__ import absolute_import, division

import io
import json
import os
import signal
import struct
import subprocess
import sys
import threading
import time

from ..hints import Any  # noqa: F401
from . import drafts, folder, launch

# A frame is one of these, a size, and that many bytes. An empty STDIN is the end of the input.
JOB, STDIN, SIGNAL = b"J", b"I", b"S"
WANTED, STDOUT, STDERR, FILE, DATA, WHOLE, FAILED, EXIT = b"W", b"O", b"E", b"F", b"D", b"H", b"N", b"X"
FULL = b"U"
HEADER = struct.Struct("!cI")
CHUNK = 1 << 16


class Channel(object):
    def __init__(self, source, sink):
        # type: (int, int) -> None
        self._source, self._sink, self._sending = source, sink, threading.Lock()

    def send(self, kind, data=b""):
        # type: (bytes, bytes) -> None
        with self._sending:
            write_all(self._sink, HEADER.pack(kind, len(data)) + data)

    def receive(self):
        # type: () -> tuple[bytes, bytes]
        kind, size = HEADER.unpack(self._read(HEADER.size))
        if size > 64 * CHUNK:
            raise ValueError("a frame is too long")
        return kind, self._read(size)

    def _read(self, size):
        # type: (int) -> bytes
        data = b""
        while len(data) < size:
            piece = os.read(self._source, size - len(data))
            if not piece:
                raise EOFError
            data += piece
        return data


def write_all(descriptor, data):
    # type: (int, bytes) -> None
    while data:
        data = data[os.write(descriptor, data) :]


def in_background(function, *arguments):
    # type: (Any, *Any) -> threading.Thread
    def quietly():
        # type: () -> None
        try:
            function(*arguments)
        except EnvironmentError:  # The link is gone, which the main thread finds out by itself.
            pass

    thread = threading.Thread(target=quietly)
    thread.daemon = True
    thread.start()
    return thread


def main(home):
    # type: (str) -> int
    channel, out = Channel(0, 1), os.path.join(home, "out")
    channel.send(JOB)
    job = json.loads(channel.receive()[1].decode("ascii"))
    command = [word.encode("utf-8") if sys.version_info[0] == 2 else word for word in job["command"]]
    os.mkdir(out)
    folder.mark_room(out)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        process = launch.start(home, out, job["calls"], command, {}, preexec_fn=_detach, close_fds=True, **pipes)
    except launch.NotStarted as error:
        channel.send(FAILED, json.dumps([str(error), error.status]).encode("ascii"))
        return 0
    launch.catch_signals(lambda number, frame: None)  # The host passes them on, once.
    try:
        _attend(channel, process, out)
    except EnvironmentError:
        _hang_up(process)
    return 0


def _detach():
    # type: () -> None
    os.setsid()
    for name in launch.PASSED_ON + ("SIGPIPE",):
        signal.signal(getattr(signal, name), signal.SIG_DFL)


def _attend(channel, process, out):
    # type: (Channel, Any, str) -> None
    in_background(_obey, channel, process)
    streams = ((STDOUT, process.stdout), (STDERR, process.stderr))
    pumps = [in_background(_pump, channel, kind, stream) for kind, stream in streams]
    channel.send(WANTED)
    sent = {}  # type: dict[str, Any]
    while process.poll() is None:  # Files leave as they appear, since the board itself may go down.
        _send_files(channel, out, sent)
        time.sleep(0.2)
    for pump in pumps:
        pump.join()
    _send_files(channel, out, sent)
    if not folder.take_room(out):
        channel.send(FULL, folder.as_bytes(drafts.disk_of(os.path.dirname(os.path.dirname(out)))))
    channel.send(EXIT, str(process.returncode).encode("ascii"))


def _pump(channel, kind, stream):
    # type: (Channel, bytes, Any) -> None
    for data in iter(lambda: os.read(stream.fileno(), CHUNK), b""):
        channel.send(kind, data)


def _obey(channel, process):
    # type: (Channel, Any) -> None
    try:
        while True:
            kind, data = channel.receive()
            if kind == SIGNAL:
                os.killpg(process.pid, getattr(signal, data.decode("ascii")))
            elif data:  # An application that does not read must still hear signals.
                in_background(_feed, channel, process, data)
            else:
                process.stdin.close()
    except EOFError:
        _hang_up(process)


def _feed(channel, process, data):
    # type: (Channel, Any, bytes) -> None
    write_all(process.stdin.fileno(), data)
    channel.send(WANTED)


def _hang_up(process):
    # type: (Any) -> None
    for number in (signal.SIGHUP, signal.SIGKILL):
        try:
            if process.returncode is None:
                os.killpg(process.pid, number)
                time.sleep(1)
        except OSError:
            return


def _send_files(channel, out, sent):
    # type: (Channel, str, dict[str, Any]) -> None
    """A manifest is read before the files beside it are listed, and sent after them: it never names a missing one."""
    manifests = []
    for model in folder.models_in(out):
        with io.open(os.path.join(model, folder.MANIFEST), "rb") as file:
            manifests.append((os.path.join(os.path.basename(model), folder.MANIFEST), file.read()))
    for root, _, names in sorted(os.walk(out), key=lambda entry: (len(entry[0]), entry[0])):
        for path in (os.path.join(root, name) for name in names if name[0] != "." and name != folder.MANIFEST):
            state, name = os.stat(path), os.path.relpath(path, out)
            if sent.get(name) != (state.st_ino, state.st_size, state.st_mtime):
                sent[name] = (state.st_ino, state.st_size, state.st_mtime)
                with io.open(path, "rb") as file:
                    _send_file(channel, name, file)
    for name, text in manifests:
        if sent.get(name) != text:
            sent[name] = text
            _send_file(channel, name, io.BytesIO(text))


def _send_file(channel, name, file):
    # type: (Channel, str, Any) -> None
    channel.send(FILE, json.dumps(name).encode("ascii"))
    for data in iter(lambda: file.read(CHUNK), b""):
        channel.send(DATA, data)
    channel.send(WHOLE)
