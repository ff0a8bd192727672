"""How TFLite loads a model: for the adapter, for reproducers, and as the lines of a fix."""

from __future__ import absolute_import, division

import importlib
import inspect
import os
import pkgutil
import sys
import types
import warnings

import numpy as np

from ....worker.adapter import BadUsage, Session, describe, executed, placed, refusals
from ....worker.hints import Any  # noqa: F401

RESOLVER = "experimental_op_resolver_type"
DELEGATES = "experimental_delegates"


def lines(settings):
    # type: (dict[str, Any]) -> Any
    keywords = ["model_path=model"]
    for key, value in settings.items():
        spelled = "OpResolverType." + value if key == RESOLVER else repr(value)
        if key == DELEGATES:
            spelled = "[%s]" % ", ".join("load_delegate(%(library)r, %(options)r)" % each for each in value)
        keywords.append("%s=%s" % (key, spelled))
    yield "interpreter = Interpreter(%s)" % ", ".join(keywords)


def _is_installed(name):
    # type: (str) -> bool
    if sys.version_info[0] == 2:
        return pkgutil.find_loader(name) is not None
    return importlib.import_module("importlib.util").find_spec(name) is not None


def _find_interpreter():
    # type: () -> tuple[Any, Any]
    """The package and its Interpreter class."""
    for name in ("ai_edge_litert", "tflite_runtime"):
        if _is_installed(name):
            return importlib.import_module(name), importlib.import_module(name + ".interpreter").Interpreter
    if not _is_installed("tensorflow"):
        raise ImportError("No module named ai_edge_litert")
    tensorflow = importlib.import_module("tensorflow")
    if hasattr(tensorflow, "lite"):
        return tensorflow, tensorflow.lite.Interpreter
    # Importing contrib itself would load every one of its libraries, which takes seconds.
    contrib = sys.modules.setdefault("tensorflow.contrib", types.ModuleType("tensorflow.contrib"))
    contrib.__path__ = [os.path.join(os.path.dirname(str(tensorflow.__file__)), "contrib")]
    return tensorflow, importlib.import_module("tensorflow.contrib.lite.python.interpreter").Interpreter


def _keywords(function):
    # type: (Any) -> dict[str, Any]
    """With their defaults."""
    found = (getattr(inspect, "getfullargspec", None) or inspect.getargspec)(function)  # type: ignore[attr-defined]
    defaults = zip(reversed(found.args), reversed(found.defaults or ()))
    return {name: value for name, value in defaults if name not in ("model_path", "model_content")}


class Loading(object):
    loads_for_shapes = True

    def __init__(self, device):
        # type: (str) -> None
        warnings.filterwarnings("ignore", r"(?s).*(Interpreter is deprecated|experimental_preserve_all_tensors)")
        self.package, self.interpreter = _find_interpreter()
        self.module = sys.modules[self.interpreter.__module__]  # type: Any
        self.version = getattr(self.package, "__version__", "unknown")
        self.keywords = _keywords(self.interpreter.__init__)

    def takes(self, key, value):
        # type: (str, Any) -> bool
        return key in self.keywords and (key != RESOLVER or value in self.module.OpResolverType.__members__)

    def _load_delegate(self, library, options):
        # type: (str, dict[str, Any]) -> Any
        try:
            return self.module.load_delegate(library, options)
        except (ValueError, OSError, AttributeError) as error:
            raise BadUsage(
                "TFLite cannot load the delegate %s: %s. Give the path of an external delegate's library on the "
                "target." % (library, " ".join(describe(error).split()))
            )

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        scope = {"Interpreter": self.interpreter, "OpResolverType": getattr(self.module, "OpResolverType", None)}
        scope.update(model=model.path, load_delegate=self._load_delegate)
        delegates = " and ".join(os.path.basename(each["library"]) for each in settings.get(DELEGATES, ()))
        details = {}  # type: dict[str, Any]

        def start():
            # type: () -> Any
            with refusals():
                interpreter = executed(lines(settings), **scope)["interpreter"]
                # XNNPACK's nodes look like any delegate's, and come only with the tensors.
                ops = _ops(interpreter) if delegates else None
                for name, index, shape in model.arguments["inputs"]:
                    if list(model.feeds[name].shape) != list(shape):
                        interpreter.resize_tensor_input(index, np.array(model.feeds[name].shape, np.int32))
                interpreter.allocate_tensors()
            if ops is not None:
                details.update(_placement(interpreter, ops, delegates, model.arguments["unpacked"]))
            return interpreter

        loaded = Loaded(start, model.arguments, options.get("keep_variables", False))
        loaded.details = details
        return loaded


def _ops(interpreter):
    # type: (Any) -> list[tuple[str, list[int], list[int]]] | None
    """The model's ops, and then one for each part that a delegate took. None if this release does not list them."""
    try:
        return [(op["op_name"], list(op["inputs"]), list(op["outputs"])) for op in interpreter._get_ops_details()]
    except (AttributeError, ValueError):
        return None


def _placement(interpreter, ops, device, unpacked):
    # type: (Any, list[tuple[str, list[int], list[int]]], str, list[int]) -> dict[str, Any]
    """A delegate's part holds the ops that lie between its inputs and its outputs."""
    parts = [op for op in ops if op[0] == "DELEGATE"]
    own = [op for op in ops if op[0] != "DELEGATE" and op[2]]
    final = _ops(interpreter) or []
    if not all(part in final for part in parts):  # A resize has made the delegates choose again.
        return {}
    taken = set(unpacked)
    for _, inputs, outputs in parts:
        needed = set(outputs)
        for _, reads, writes in reversed(own):
            if needed.intersection(writes):
                taken.add(writes[0])
                needed.update(set(reads).difference(inputs))
    names = {tensor["index"]: tensor["name"] for tensor in interpreter.get_tensor_details()}
    return placed(device, [names.get(op[2][0], "") for op in own if op[2][0] not in taken], not parts)


class Loaded(Session):
    def __init__(self, start, arguments, keeps_variables):
        # type: (Any, dict[str, Any], bool) -> None
        self.resets = arguments["stateful"] and not keeps_variables
        self.start, self.arguments = start, arguments
        self.interpreter = start()
        self.is_fresh = True

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        if self.resets and not self.is_fresh:
            self.interpreter = self.start()
        self.is_fresh = False
        arrays = [(index, _fed(feeds[name])) for name, index, _ in self.arguments["inputs"]]
        with refusals():
            for index, array in arrays:
                if array.size:
                    self.interpreter.set_tensor(index, array)
            self.interpreter.invoke()
            return [self._output(index) for index in self.arguments["outputs"]]

    def _output(self, index):
        # type: (int) -> Any
        try:
            array = np.asarray(self.interpreter.get_tensor(index))
        except ValueError:  # Many releases cannot hand out a tensor that has no elements.
            details = next(each for each in self.interpreter.get_output_details() if each["index"] == index)
            if np.prod(details["shape"]):
                raise
            return np.empty(details["shape"], details["dtype"])
        if array.dtype.kind in "OS":
            return np.array([item.decode("utf-8", "replace") for item in array.flat], object).reshape(array.shape)
        return array


def _fed(array):
    # type: (Any) -> Any
    if array.dtype.kind not in "OU":
        return array
    items = [item if isinstance(item, bytes) else item.encode("utf-8") for item in array.flat]
    return np.array(items, "S").reshape(array.shape)
