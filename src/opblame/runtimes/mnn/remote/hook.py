"""MNN's modules that were loaded from a file: `forward` and `onForward`."""

from __future__ import absolute_import, division

import ctypes
import gc

import numpy as np

from ....worker.hints import Any  # noqa: F401
from ....worker.recorder import journal
from ....worker.recorder.tap import Attached, Tap, note

_tap, _known = Tap(), Attached()


class _Opened(object):
    """A type of C's, which takes new methods only through its own dictionary."""

    def __init__(self, kind):
        # type: (Any) -> None
        vars(self).update(kind=kind, __name__=kind.__name__)

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(self.kind, name)

    def __setattr__(self, name, method):
        # type: (str, Any) -> None
        gc.get_referents(vars(self.kind))[0][name] = method
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(self.kind))


def install(module):
    # type: (Any) -> None
    _tap.wrap(module.nn, "load_module_from_file", _loaded)
    for name in ("forward", "onForward"):
        _tap.wrap(_Opened(module.nn.Module.__base__), name, lambda net, given: _forwarded(module.expr, net, given))
    unrecorded = "MNN's sessions are not recorded. Load the model with MNN.nn.load_module_from_file."
    _tap.wrap(_Opened(module.Interpreter), "createSession", lambda *_, **__: note(unrecorded))


def _loaded(file_name, input_names, output_names, **_):
    # type: (Any, list[str], list[str], **Any) -> Any
    model = journal.file_model("mnn", str(file_name), ".mnn", device="cpu")

    def loaded(net):
        # type: (Any) -> None
        told = {} if input_names and output_names else net.get_info()
        inputs, outputs = input_names or told["inputNames"], output_names or told["outputNames"]
        _known.of(net).update(model=model, inputs=inputs, outputs=outputs)

    return model and loaded


def _tensors(expr, names, values):
    # type: (Any, list[str], Any) -> list[dict[str, Any]]
    listed = values if isinstance(values, (list, tuple)) else [values]
    plain = [expr.convert(each, expr.NCHW) if each.data_format == expr.NC4HW4 else each for each in listed]
    return [journal.tensor(name, np.array(each.read())) for name, each in zip(names, plain)]


def _forwarded(expr, net, given):
    # type: (Any, Any, Any) -> Any
    if not (_known.has(net) and _known.of(net)["model"].wants_more):
        return None
    known = _known.of(net)
    end = known["model"].begin(_tensors(expr, known["inputs"], given))
    return end and (lambda made: end(_tensors(expr, known["outputs"], made)))
