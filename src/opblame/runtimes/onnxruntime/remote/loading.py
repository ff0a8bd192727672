"""How ONNX Runtime loads a model: for the adapter, for reproducers, and as the lines of a fix."""

from __future__ import absolute_import, division

import importlib
import inspect
import os
import shutil
import tempfile

from ....worker.adapter import Session, executed, refusals
from ....worker.hints import Any  # noqa: F401
from .placement import ASSIGNMENTS, placement, short_name

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
QNN = "QNNExecutionProvider"
# Begins the key of an option of the execution provider.
PROVIDER = "provider."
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
        if key.startswith(PROVIDER):
            continue
        if "." in key:
            yield "options.add_session_config_entry(%r, %r)" % (key, str(value))
        elif key in _ENUMS:
            yield "options.%s = onnxruntime.%s.%s" % (key, _ENUMS[key], value)
        elif key != "disabled_optimizers":
            yield "options.%s = %r" % (key, value)


def provider_options(settings):
    # type: (dict[str, Any]) -> dict[str, str]
    return {str(key[len(PROVIDER) :]): str(value) for key, value in settings.items() if key.startswith(PROVIDER)}


def lines(settings):
    # type: (dict[str, Any]) -> list[str]
    names = ", ".join(map(repr, settings.get("disabled_optimizers", ())))
    disabled = ", disabled_optimizers={%s}" % names if names else ""
    last = "session = onnxruntime.InferenceSession(model, options, providers=providers%s)" % disabled
    chosen = provider_options(settings)
    return list(option_lines(settings)) + ["providers[0] = (providers[0], %r)" % chosen] * bool(chosen) + [last]


class Loading(object):
    def __init__(self, device):
        # type: (str) -> None
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.ort = importlib.import_module("onnxruntime")  # type: Any
        if hasattr(self.ort, "disable_telemetry_events"):
            self.ort.disable_telemetry_events()
        self.version = self.ort.__version__
        self.plug_in = self._register(short_name(device))
        self.provider = self._provider(device)
        if self.provider in (CUDA, TENSORRT) and hasattr(self.ort, "preload_dlls"):
            self.ort.preload_dlls()  # from NVIDIA's wheels, where they are installed
        self.disables_optimizers = bool(self.ort.InferenceSession.__init__.__code__.co_flags & inspect.CO_VARKEYWORDS)
        # Left to itself, a session that meets an error in its provider tries again on the CPU.
        self.ort.InferenceSession._enable_fallback = property(lambda session: False, lambda session, value: None)

    def _register(self, device):
        # type: (str) -> Any
        """The package of a provider that is installed beside the runtime, if that is where this one is."""
        if device not in map(short_name, self.ort.get_available_providers()):
            for name in ("onnxruntime_" + device, "onnxruntime_ep_" + device):
                try:
                    package = importlib.import_module(name)  # type: Any
                    self.ort.register_execution_provider_library(package.get_ep_name(), package.get_library_path())
                except (ImportError, AttributeError):
                    continue
                return package
        return None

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
        scope = {"onnxruntime": self.ort, "model": model}  # type: dict[str, Any]
        with refusals():
            if self.plug_in is None:
                providers = [self.provider] + _FALLBACKS.get(self.provider, [CPU])
                return executed(lines(settings), providers=providers, **scope)["session"]
            # Named among `providers`, a plug-in is passed over for the CPU.
            chosen = provider_options(settings)
            if self.provider == QNN and "backend_type" not in chosen:
                chosen.setdefault("backend_path", self.plug_in.get_qnn_htp_path())
            scope = executed(option_lines(settings), providers=None, **scope)
            devices = [each for each in self.ort.get_ep_devices() if each.ep_name == self.provider]
            scope["options"].add_provider_for_devices(devices[:1], chosen)
            return executed(lines(settings)[-1:], **scope)["session"]

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        if options.get("marker") is not None:  # The arena would hand out blocks that the heap has not marked.
            settings = dict(settings, enable_cpu_mem_arena=False, enable_mem_pattern=False)
        if self.provider == CPU:
            return Loaded(self._session(model.path, settings), model.outputs)
        folder = tempfile.mkdtemp()
        settings = dict(settings, enable_profiling=True, profile_file_prefix=os.path.join(folder, "profile"))
        if hasattr(self.ort.InferenceSession, "get_provider_graph_assignment_info"):
            settings[ASSIGNMENTS] = 1
        try:
            session = self._session(model.path, settings)
            profile = open(os.path.join(folder, os.listdir(folder)[0]), "rb")
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # now, so that a crash leaves nothing behind
        unnamed = model.arguments.get("unnamed", {})
        return Loaded(session, model.outputs, lambda: placement(session, self.provider, profile, unnamed))


class Loaded(Session):
    def __init__(self, session, outputs, placing=None):
        # type: (Any, list[str], Any) -> None
        self.session, self.outputs, self.placing = session, outputs, placing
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
        if self.placing and not self.details:
            self.details = self.placing()
        by_name = dict(zip(distinct, values))
        return [by_name[name] for name in self.outputs]
