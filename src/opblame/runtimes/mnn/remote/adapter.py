"""MNN 3, through its Module interface."""

from __future__ import absolute_import, division

import importlib
import os
import re
import tempfile

import numpy as np

from ....worker.adapter import Adapter, Refused, Session, Unavailable, as_int, executed, refusals, unknown
from ....worker.ends import Ends, in_32_bits, stored_precision
from ....worker.hints import Any  # noqa: F401

_BACKENDS = {"cpu": 0, "metal": 1, "cuda": 2, "opencl": 3, "vulkan": 7}
_LEVELS = {"normal": 0, "high": 1, "low": 2}
_KEYS = ("backend", "memory", "numThread", "power", "precision")


def lines(settings):
    # type: (dict[str, Any]) -> Any
    config = {str(key): value for key, value in settings.items() if key in _KEYS}
    yield "manager = MNN.nn.create_runtime_manager((%r,))" % dict({"backend": 0}, **config)
    for key, value in sorted(settings.items()):
        if key.startswith("hint."):
            yield "manager.set_hint(%s, %d)" % (key[len("hint.") :], value)
        elif key.startswith("convert."):
            yield "# Convert with: --%s=%s" % (key[len("convert.") :], value)


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        self.mnn = importlib.import_module("MNN")  # type: Any
        self.device, self.version = device.lower(), self.mnn.version()
        if self.device not in _BACKENDS:
            raise unknown("MNN has no device", device, _BACKENDS)
        self._require(_BACKENDS[self.device])

    def _require(self, backend):
        # type: (int) -> None
        """MNN would run on the CPU instead."""
        if backend and not self.mnn.Interpreter.createRuntime(({"backend": backend},))[1][0]:
            raise Unavailable("This build of MNN cannot use backend %d here. Use one that can, or the CPU." % backend)

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        typed = {}
        for key, value in settings.items():
            if key not in _KEYS and not re.match(r"hint\.\d+$", key):
                raise unknown("MNN has no setting", key, _KEYS, "Choose from %s, or hint.N." % ", ".join(_KEYS))
            names = _BACKENDS if key == "backend" else _LEVELS
            typed[key] = as_int(key, names.get(str(value).lower(), value))
        self._require(typed.get("backend", 0))
        return typed

    def _module(self, path, inputs, outputs, settings):
        # type: (str, list[str], list[str], dict[str, Any]) -> Any
        """With its manager, which must outlive it."""
        manager = executed(lines(dict({"backend": _BACKENDS[self.device]}, **settings)), MNN=self.mnn)["manager"]
        names = [[str(name) for name in each] for each in (inputs, outputs)]
        try:
            return self.mnn.nn.load_module_from_file(path, *names, runtime_manager=manager), manager
        except (RuntimeError, SystemError, TypeError):
            raise Refused("MNN does not load the converted model:", {"see_log": True})

    def do_ends(self, folder, settings, entry):
        # type: (str, dict[str, Any], str) -> dict[str, Any]
        module, _ = self._module(os.path.join(folder, entry), [], [], {})
        told, floats = module.get_info(), self.mnn.expr.float
        inputs = [
            [name, "float32" if each.dtype == floats else "int32", [n if n > 0 else None for n in each.shape]]
            for name, each in zip(told["inputNames"], told["inputs"])
        ]
        return {"inputs": inputs, "outputs": told["outputNames"]}

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        ends, expr = Ends(model), self.mnn.expr
        loaded = Loaded(expr, self._module(model.path, ends.inputs, ends.outputs, settings), ends)
        x = expr.placeholder([32], expr.NCHW, expr.float)
        y = expr.relu(x)
        x.name, y.name = "x", "y"
        with tempfile.NamedTemporaryFile(suffix=".mnn") as file:
            expr.save([y], file.name)
            relu = self._module(file.name, ["x"], ["y"], settings)
        loaded.precision = stored_precision(lambda values: _forwarded(expr, relu[0], [values], 1)[0])
        loaded.details = {"outputs_only": model.arguments.get("outputs_only", "")}
        return loaded


def _forwarded(expr, module, inputs, count):
    # type: (Any, Any, list[Any], int) -> list[Any]
    bytewise = {"uint8": expr.uint8, "int8": expr.int8}
    arrays = [np.array(x, order="C") if x.dtype.name in bytewise else in_32_bits(x) for x in inputs]
    types = dict(bytewise, float32=expr.float, int32=expr.int)
    with refusals():
        outputs = module.forward([expr.const(x, list(x.shape), expr.NCHW, types[x.dtype.name]) for x in arrays])
        if len(outputs) != count:
            raise Refused("MNN computes no result.", {"see_log": True})
        plain = [expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y for y in outputs]
        return [np.array(y.read()) if y.size else np.zeros(y.shape, np.float32) for y in plain]


class Loaded(Session):
    def __init__(self, expr, module, ends):
        # type: (Any, Any, Ends) -> None
        self.expr, self.module, self.ends = expr, module, ends

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        inputs = [feeds[name] for name in self.ends.inputs]
        outputs = _forwarded(self.expr, self.module[0], inputs, len(self.ends.outputs))
        return self.ends.restored(outputs, feeds, keeps_ranks_from=1)
