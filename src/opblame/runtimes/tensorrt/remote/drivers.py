"""The two ways to TensorRT behind one face: `build` writes a plan file, and `open` gives something that executes it."""

from __future__ import absolute_import, division

import json
import os
import struct

from ....worker.adapter import Unavailable
from ....worker.hints import Any  # noqa: F401
from .building import Library, import_bindings, read_file, write_file
from .cuda import Cuda
from .execution import Engine
from .trtexec import Trtexec, find_trtexec


def find_driver():
    # type: () -> Any
    program = os.environ.get("OPBLAME_TRTEXEC")
    if program and not os.access(program, os.X_OK):
        raise Unavailable("OPBLAME_TRTEXEC is %s, which is no program on the target. Correct or unset it." % program)
    trt = None if program else import_bindings()
    if trt is not None:
        return ByBindings(trt)
    program = program or find_trtexec()
    if program is None:
        raise ImportError("No module named 'tensorrt'")
    return ByTrtexec(program)


class ByBindings(object):
    def __init__(self, trt):
        # type: (Any) -> None
        self.library = Library(trt)
        self.version, self.cuda = self.library.version, None  # type: str, Any

    def build(self, path, declared, feeds, settings, plan):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, Any], str) -> None
        write_file(plan, self.library.build(path, feeds, settings))

    def open(self, plan, declared, settings, types):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, str]) -> Any
        self.cuda = self.cuda or Cuda()
        return Engine(self.library, self.cuda, without_label(read_file(plan)), settings)


class ByTrtexec(Trtexec):
    def open(self, plan, declared, settings, types):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, str]) -> Any
        data = read_file(plan)
        if len(without_label(data)) < len(data):
            plan += ".bare"
            write_file(plan, without_label(data))
        return _PlanFile(self, plan, declared, settings, types)


class _PlanFile(object):
    def __init__(self, program, plan, declared, settings, types):
        # type: (Trtexec, str, dict[str, Any], dict[str, Any], dict[str, str]) -> None
        self.execute = lambda feeds, marker=None: program.execute(plan, declared, feeds, settings, types)
        self.close = lambda: None


def without_label(plan):
    # type: (bytes) -> bytes
    """Ultralytics puts a length and that much JSON before its engines."""
    if plan[4:5] != b"{":
        return plan
    end = 4 + struct.unpack("<I", plan[:4])[0]
    try:
        json.loads(plan[4:end].decode("utf-8"))
    except ValueError:
        return plan
    return plan[end:]
