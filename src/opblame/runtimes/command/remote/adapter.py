"""The user's own program. This runs on the host, so it may use today's Python."""

from __future__ import absolute_import, division

import io
import sys

import numpy as np

from ....worker.adapter import Adapter, BadUsage, Crashed, Refused, Session, signal_name, unknown
from ....worker.conversion import files_in
from ....worker.ends import Ends
from ....worker.hints import Any  # noqa: F401
from .board import Board
from .lines import PLACES, filled, words

# A shell's statuses for a program that it could not start, and for those that a signal killed.
_NOT_STARTED, _KILLED = (126, 127), range(129, 160)


class Runtime(Adapter):
    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        for key in set(settings) - {"run"}:
            raise unknown("The target has no setting", key, PLACES)
        words("run", settings["run"])
        return settings

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        line, board = words("run", settings.get("run")), Board(options["board"])
        _lay_out(board, "job", model.folder)
        paths = {"model": "job/" + model.path[len(model.folder) + 1 :], "inputs": "job/in", "outputs": "outputs"}
        env = {"MALLOC_PERTURB_": str(options["marker"] ^ 0xFF)} if options.get("marker") else {}
        return Loaded(board, filled(line, **{key: board.path(path) for key, path in paths.items()}), Ends(model), env)

    def do_shell(self, folder, settings, entry, board):
        # type: (str, dict[str, Any], str, dict[str, Any]) -> dict[str, Any]
        device = Board(board)
        _lay_out(device, "job", folder)
        status, printed, _ = device.run(["sh", device.path("job/" + entry)], [])
        return {"exit": status, "output": printed}


def _lay_out(board, name, folder):
    # type: (Board, str, str) -> None
    board.remove(name)
    for path, data in files_in(folder).items():
        board.put(name + "/" + path, data)


class Loaded(Session):
    def __init__(self, board, line, ends, env):
        # type: (Board, list[str], Ends, dict[str, str]) -> None
        self.board, self.line, self.ends, self.env = board, line, ends, env
        self._sent = {}  # type: dict[str, Any]

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        for place, name in enumerate(self.ends.inputs):
            if self._sent.get(name) is not feeds[name]:
                self._send(place, feeds[name])
                self._sent[name] = feeds[name]
        wanted = ["%d.%s" % (place, suffix) for place in range(len(self.ends.outputs)) for suffix in ("npy", "bin")]
        status, printed, files = self.board.run(self.line, wanted, self.env)
        sys.stderr.write(printed)
        said = " | ".join(line.strip()[:400] for line in printed.strip().splitlines()[-2:])
        said = said.replace(self.board.folder + "/", "")
        if status in _NOT_STARTED:
            raise BadUsage(
                "'%s' cannot be run on %s (%s). Check the run command." % (self.line[0], self.board.name, said)
            )
        if status in _KILLED:
            raise Crashed("killed by " + signal_name(status - 128), signal_name(status - 128))
        if status:
            raise Refused("The program exited with status %d: %s" % (status, said or "it printed nothing"))
        return [_read(files, place, *each) for place, each in enumerate(self.ends.expected(feeds))]

    def _send(self, place, value):
        # type: (int, Any) -> None
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            raise Refused("A program is given only tensors of numbers.")
        file = io.BytesIO()
        np.save(file, np.array(value, order="C"))
        split = len(file.getbuffer()) - value.nbytes
        self.board.put_twice("job/in/%d" % place, bytes(file.getbuffer()[:split]), file.getbuffer()[split:])


def _read(files, place, dtype, shape):
    # type: (dict[str, bytes], int, Any, Any) -> Any
    npy, raw = "%d.npy" % place, "%d.bin" % place
    if npy in files:
        try:
            array = np.load(io.BytesIO(files[npy]))
        except (ValueError, EOFError, MemoryError) as error:
            raise Refused("The program's output file %s is no whole .npy file: %s" % (npy, error))
        is_flat = array.ndim == 1 and shape is not None and None not in shape and array.size == np.prod(shape)
        return array.reshape(shape) if is_flat else array
    if raw not in files:
        raise Refused("The program exited with 0, and its output file is missing: neither %s nor %s." % (npy, raw))
    if dtype is None or shape is None or shape.count(None) > 1:
        raise BadUsage("The shape of output %d is not known beforehand. Have the program write %s." % (place, npy))
    try:
        return np.frombuffer(files[raw], dtype).reshape([-1 if size is None else size for size in shape])
    except ValueError:
        wanted = "%s%s" % (dtype, shape)
        raise Refused("The program's output file %s is misshapen: %d bytes are no %s." % (raw, len(files[raw]), wanted))
