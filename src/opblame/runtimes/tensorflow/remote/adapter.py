"""Starting TensorFlow on a device, and loading a graph."""

from __future__ import absolute_import, division

import importlib
import os
import re

from ....worker.adapter import Adapter, BadUsage, Unavailable
from . import freezing
from . import settings as rewriter
from .marking import Marker
from .session import Loaded, refusals

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        found = re.match(r"(cpu|gpu|cuda)(?::(\d+))?$", device.lower())
        if not found:
            raise BadUsage("TensorFlow has no device '%s'. Choose cpu, gpu or gpu:N." % device)
        self.on_gpu, self.ordinal = found.group(1) != "cpu", found.group(2)
        self.device = device.lower().replace("cuda", "gpu")
        if not self.on_gpu:  # It would otherwise take the GPU's memory, and place ops there unasked.
            os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        self.tf = importlib.import_module("tensorflow")  # type: Any
        self.v1 = getattr(getattr(self.tf, "compat", None), "v1", self.tf)  # type: Any
        self.version = self.tf.__version__
        self.gpu = self._gpu() if self.on_gpu else ""

    def _config(self, settings):
        # type: (dict[str, Any]) -> Any
        config = self.v1.ConfigProto(allow_soft_placement=True)
        config.gpu_options.allow_growth = True
        if self.ordinal:
            config.gpu_options.visible_device_list = self.ordinal
        rewriter.apply(config, settings)
        return config

    def _gpu(self):
        # type: () -> str
        """TensorFlow's description of it. Without one, it would run everything on the CPU and say nothing."""
        devices = importlib.import_module("tensorflow.python.client.device_lib")
        try:
            listed = devices.list_local_devices(self._config({}))
        except TypeError:  # Early releases take no configuration.
            listed = devices.list_local_devices()
        for device in listed:
            if device.device_type == "GPU":
                return str(device.physical_device_desc)
        reason = "finds no GPU here" if self.tf.test.is_built_with_cuda() else "was built without GPU support"
        raise Unavailable(
            "TensorFlow %s %s. Use a build and driver that match the GPU, or choose tensorflow:cpu."
            % (self.version, reason)
        )

    def fingerprint(self):
        # type: () -> dict[str, str]
        facts = {"runtime_build": str(getattr(self.tf, "__git_version__", ""))}
        for key, pattern in (("gpu", r"name: ([^,]+)"), ("compute_capability", r"compute capability: ([\d.]+)")):
            facts[key] = "".join(re.findall(pattern, self.gpu)[:1])
        try:
            enabled = importlib.import_module("tensorflow.python.util._pywrap_util_port").IsMklEnabled()
            facts["onednn"] = "on" if enabled else "off"
        except (ImportError, AttributeError):
            pass
        return {key: value for key, value in facts.items() if value}

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        return rewriter.checked(self.v1.ConfigProto(), settings, self.version)

    def _precision(self, settings):
        # type: (dict[str, Any]) -> dict[str, str]
        switched_on = [key for key, value in settings.items() if value in ("ON", "AGGRESSIVE")]
        if "auto_mixed_precision_cpu" in switched_on or (self.on_gpu and "auto_mixed_precision" in switched_on):
            return {"all": "float16"}
        if "auto_mixed_precision_mkl" in switched_on or "auto_mixed_precision_onednn_bfloat16" in switched_on:
            return {"all": "bfloat16"}
        experimental = getattr(getattr(self.tf, "config", None), "experimental", None)
        allowed = getattr(experimental, "tensor_float_32_execution_enabled", bool)()
        capable = any(int(major) >= 8 for major in re.findall(r"compute capability: (\d+)", self.gpu))
        return {"contraction": "tf32"} if allowed and capable and os.getenv("NVIDIA_TF32_OVERRIDE") != "0" else {}

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Loaded
        config, graph, definition = self._config(settings), self.v1.Graph(), self.v1.GraphDef()
        with open(model.path, "rb") as file:
            data = file.read()
        with refusals(), graph.as_default():
            definition.ParseFromString(data)
            self.v1.import_graph_def(definition, name="")
        fetches = [_output(graph, name) for name in model.outputs]
        with refusals(), graph.as_default():
            for index, name in enumerate(model.outputs):
                if name in model.arguments.get("shielded", ()):
                    # Twice, as Grappler also leaves alone a graph of fewer than four nodes.
                    fetches[index] = self.v1.identity(self.v1.identity(fetches[index]))
            inputs = {node.name for node in definition.node}.intersection(model.feeds)
            placeholders = {name: _output(graph, name) for name in inputs}
            loaded = Loaded(self.v1, self.v1.Session(graph=graph, config=config), placeholders, fetches)
        loaded.precision = self._precision(settings)
        loaded.watch(self.on_gpu, options)
        if self.on_gpu and options.get("marker") is not None:
            loaded.marker = Marker(self.v1, config, options["marker"], options.get("outputs", []))
        return loaded

    def do_settings(self, folder, settings):
        # type: (str, dict[str, Any]) -> list[str]
        return sorted(rewriter.owners_in(self.v1.ConfigProto()))

    def do_unknown_attributes(self, folder, settings, pairs):
        # type: (str, dict[str, Any], list[list[str]]) -> list[list[str]]
        """Those of the (op, attribute) pairs whose op this release has, without that attribute."""
        registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
        find = getattr(registry, "get", None) or registry.get_registered_ops().get
        return [[op, name] for op, name in pairs if find(op) and name not in [each.name for each in find(op).attr]]

    def do_freeze(self, folder, settings, kind, name, outputs):
        # type: (str, dict[str, Any], str, str, list[str]) -> dict[str, Any]
        return freezing.freeze(self.tf, self.v1, self._config({}), kind, folder, name, outputs)


def _output(graph, name):
    # type: (Any, str) -> Any
    node, _, port = name.partition(":")
    outputs = graph.get_operation_by_name(node).outputs
    if int(port or 0) >= len(outputs):
        raise BadUsage("There is no tensor %s: that node has %d outputs. Check --outputs." % (name, len(outputs)))
    return outputs[int(port or 0)]
