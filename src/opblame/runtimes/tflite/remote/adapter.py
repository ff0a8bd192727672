"""TFLite's interpreter: from LiteRT, tflite_runtime, tf.lite or tf.contrib.lite, whichever is found first."""

from __future__ import absolute_import, division

import importlib
import inspect
import os
import pkgutil
import sys
import types
import warnings

import numpy as np

from ....worker.adapter import Adapter, BadUsage, Session, as_bool, as_int, as_names, describe, refusals, unknown

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

RESOLVER = "experimental_op_resolver_type"
DELEGATES = "experimental_delegates"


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


class Runtime(Adapter):
    loads_for_shapes = True

    def __init__(self, device):
        # type: (str) -> None
        if device.lower() != "cpu":
            raise BadUsage(
                "TFLite has no device '%s'. Name a delegate's library with --set %s=PATH." % (device, DELEGATES)
            )
        self.device = "cpu"
        warnings.filterwarnings("ignore", r"(?s).*(Interpreter is deprecated|experimental_preserve_all_tensors)")
        self.package, self.interpreter = _find_interpreter()
        self.module = sys.modules[self.interpreter.__module__]  # type: Any
        self.version = getattr(self.package, "__version__", "unknown")
        self.keywords = _keywords(self.interpreter.__init__)

    def fingerprint(self):
        # type: () -> dict[str, str]
        return {"runtime_build": self.package.__name__}

    def do_keywords(self, folder, settings):
        # type: (str, dict[str, Any]) -> list[str]
        return sorted(self.keywords)

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        return {key: self._typed(key, value) for key, value in settings.items()}

    def _typed(self, key, value):
        # type: (str, Any) -> Any
        if key not in self.keywords:
            advice = "" if self.keywords else "This release takes no settings."
            raise unknown("TFLite %s has no Interpreter keyword" % self.version, key, self.keywords, advice)
        if key == RESOLVER:
            known = self.module.OpResolverType.__members__
            name = str(value).split(".")[-1]
            if name not in known:
                raise unknown("TFLite %s has no op resolver" % self.version, name, known)
            return name
        if key == DELEGATES:
            delegates = _as_delegates(value)
            self._load_delegates(delegates)
            return delegates
        if key == "num_threads":
            if as_int(key, value) < 1:
                raise BadUsage("The setting num_threads takes a number from 1 up, not '%s'." % value)
            return as_int(key, value)
        return as_bool(key, value) if isinstance(self.keywords[key], bool) else value

    def _load_delegates(self, delegates):
        # type: (list[dict[str, Any]]) -> list[Any]
        loaded = []
        for each in delegates:
            try:
                loaded.append(self.module.load_delegate(each["library"], each["options"]))
            except (ValueError, OSError, AttributeError) as error:
                raise BadUsage(
                    "TFLite cannot load the delegate %s: %s. Give the path of an external delegate's library on the "
                    "target." % (each["library"], " ".join(describe(error).split()))
                )
        return loaded

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        def start():
            # type: () -> Any
            keywords = dict(settings)
            if RESOLVER in keywords:
                keywords[RESOLVER] = self.module.OpResolverType[keywords[RESOLVER]]
            if DELEGATES in keywords:
                keywords[DELEGATES] = self._load_delegates(keywords[DELEGATES])
            with refusals():
                interpreter = self.interpreter(model_path=model.path, **keywords)
                for name, index, shape in model.arguments["inputs"]:
                    if list(model.feeds[name].shape) != list(shape):
                        interpreter.resize_tensor_input(index, np.array(model.feeds[name].shape, np.int32))
                interpreter.allocate_tensors()
            return interpreter

        return Loaded(start, model.arguments)


def _as_delegates(value):
    # type: (Any) -> list[dict[str, Any]]
    """Each is a library's path, or {"library": path, "options": {...}}."""
    given = [value] if isinstance(value, dict) else value if isinstance(value, list) else as_names(DELEGATES, value)
    delegates = [each if isinstance(each, dict) else {"library": each} for each in given]
    if not all("library" in each and set(each) <= {"library", "options"} for each in delegates):
        raise BadUsage('The setting %s takes paths, or {"library": PATH, "options": {...}}.' % DELEGATES)
    return [{"library": str(each["library"]), "options": each.get("options") or {}} for each in delegates]


class Loaded(Session):
    def __init__(self, start, arguments):
        # type: (Any, dict[str, Any]) -> None
        self.start, self.arguments = start, arguments
        self.interpreter = start()
        self.is_fresh = True

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        if self.arguments["stateful"] and not self.is_fresh:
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
