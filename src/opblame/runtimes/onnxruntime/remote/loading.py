"""How ONNX Runtime loads a model: for the adapter, for reproducers, and as the lines of a fix."""

from __future__ import absolute_import, division

import importlib
import inspect
import os

from ....worker.adapter import Session, executed, refusals
from ....worker.hints import Any  # noqa: F401

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_FALLBACKS = {CPU: [], TENSORRT: [CUDA, CPU]}
_ENUMS = {
    "graph_optimization_level": "GraphOptimizationLevel",
    "execution_mode": "ExecutionMode",
    "execution_order": "ExecutionOrder",
}


def option_lines(settings):
    # type: (dict[str, Any]) -> Any
    yield "options = onnxruntime.SessionOptions()"
    for key, value in settings.items():
        if "." in key:
            yield "options.add_session_config_entry(%r, %r)" % (key, str(value))
        elif key in _ENUMS:
            yield "options.%s = onnxruntime.%s.%s" % (key, _ENUMS[key], value)
        elif key != "disabled_optimizers":
            yield "options.%s = %r" % (key, value)


def lines(settings):
    # type: (dict[str, Any]) -> list[str]
    names = ", ".join(map(repr, settings.get("disabled_optimizers", ())))
    disabled = ", disabled_optimizers={%s}" % names if names else ""
    last = "session = onnxruntime.InferenceSession(model, options, providers=providers%s)" % disabled
    return list(option_lines(settings)) + [last]


class Loading(object):
    def __init__(self, device):
        # type: (str) -> None
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.ort = importlib.import_module("onnxruntime")  # type: Any
        if hasattr(self.ort, "disable_telemetry_events"):
            self.ort.disable_telemetry_events()
        self.version = self.ort.__version__
        self.provider = self._provider(device)
        self.disables_optimizers = bool(self.ort.InferenceSession.__init__.__code__.co_flags & inspect.CO_VARKEYWORDS)
        # Left to itself, a session that meets an error in its provider tries again on the CPU.
        self.ort.InferenceSession._enable_fallback = property(lambda session: False, lambda session, value: None)

    def _provider(self, device):
        # type: (str) -> str
        return str({name.lower(): name for name in self.ort.get_available_providers()}[device + "executionprovider"])

    def takes(self, key, value):
        # type: (str, Any) -> bool
        try:
            executed(option_lines({key: value}), onnxruntime=self.ort)
        except AttributeError:
            return False
        return key != "disabled_optimizers" or self.disables_optimizers

    def _session(self, model, settings):
        # type: (Any, dict[str, Any]) -> Any
        providers = [self.provider] + _FALLBACKS.get(self.provider, [CPU])
        with refusals():
            return executed(lines(settings), onnxruntime=self.ort, model=model, providers=providers)["session"]

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        if options.get("marker") is not None:  # The arena would hand out blocks that the heap has not marked.
            settings = dict(settings, enable_cpu_mem_arena=False, enable_mem_pattern=False)
        return Loaded(self._session(model.path, settings), model.outputs)


class Loaded(Session):
    def __init__(self, session, outputs):
        # type: (Any, list[str]) -> None
        self.session, self.outputs = session, outputs
        self.inputs = {value.name for value in session.get_inputs() + session.get_overridable_initializers()}
        self.required = {value.name for value in session.get_inputs() if not value.type.startswith("optional")}
        absent = set(outputs) - {value.name for value in session.get_outputs()}
        if absent:
            raise KeyError("the model has no outputs named %s" % sorted(absent))

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        if self.required - set(feeds):
            raise KeyError("no feeds for %s" % sorted(self.required - set(feeds)))
        feeds = {name: value for name, value in feeds.items() if name in self.inputs and value is not None}
        distinct = sorted(set(self.outputs), key=self.outputs.index)
        with refusals():
            values = self.session.run(distinct, feeds)
        by_name = dict(zip(distinct, values))
        return [by_name[name] for name in self.outputs]
