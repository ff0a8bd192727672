"""OpenVINO, from the 2022 API on, reading ONNX."""

from __future__ import absolute_import, division

import importlib
import os
import sys
import tempfile

from ....worker import markers
from ....worker.adapter import Adapter, BadUsage, Refused, Session, Unavailable, describe, refusals, unknown
from ...onnx_probe import RELU

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_PRECISIONS = {"f16": "float16", "bf16": "bfloat16"}


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        # OpenVINO falls back to a stub when this import fails.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        self.openvino = importlib.import_module("openvino")  # type: Any
        if not hasattr(self.openvino, "Core"):
            self.openvino = importlib.import_module("openvino.runtime")
        self.build = self.openvino.get_version()
        self.version = self.build.split("-")[0]
        self.core = self.openvino.Core()
        self.device, self.plugin = device.lower(), device.upper()
        if self.plugin != "CPU":
            try:
                self._probe({})
            except RuntimeError:
                raise Unavailable(
                    "OpenVINO cannot use the device %s here; it finds %s. Choose one of those, or install the driver."
                    % (self.plugin, ", ".join(self.core.available_devices))
                )

    def fingerprint(self):
        # type: () -> dict[str, str]
        facts = {"runtime_build": self.build}
        if self.plugin.startswith(("GPU", "NPU")):
            facts["gpu"] = self.core.get_property(self.plugin, "FULL_DEVICE_NAME")
        return facts

    def _probe(self, settings):
        # type: (dict[str, Any]) -> None
        path = os.path.join(tempfile.gettempdir(), "probe.onnx")
        with open(path, "wb") as file:
            file.write(RELU)
        self.core.compile_model(self.core.read_model(path), self.plugin, _config(settings))

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        """By trying each: the plugins take more properties than they list."""
        spelling = {"true": "YES", "false": "NO"}
        typed = {key: spelling.get(str(value).lower(), value) for key, value in settings.items()}
        for key, value in typed.items():
            try:
                self._probe({key: value})
            except Exception as error:
                listed = dict(self.core.get_property(self.plugin, "SUPPORTED_PROPERTIES"))
                if key not in listed:
                    writable = [name for name, access in listed.items() if "W" in str(access)]
                    raise unknown("OpenVINO %s has no property" % self.version, key, writable)
                raise BadUsage("OpenVINO does not take %s=%s: %s" % (key, value, describe(error).splitlines()[-1]))
        return typed

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        config = _config(settings)
        with refusals():
            network = self.core.read_model(model.path)
        inputs = [_feed_name(port, model) for port in network.inputs]
        outputs = _output_positions(network, model.outputs)
        with refusals():
            compiled = self.core.compile_model(network, self.plugin, config)
            request = compiled.create_infer_request()
            for position, output in zip(outputs, options.get("outputs", ())):
                if output and compiled.outputs[position].get_partial_shape().is_static:
                    request.get_output_tensor(position).data[...] = markers.marked(output, options["marker"])
        return Loaded(compiled, request, inputs, outputs)


def _config(settings):
    # type: (dict[str, Any]) -> dict[str, str]
    return {key: str(value) for key, value in settings.items()}


def _feed_name(port, model):
    # type: (Any, Any) -> str
    """The feed for one of OpenVINO's inputs. It drops unused ones, so positions say nothing."""
    spellings = [port.get_node().get_friendly_name()] + sorted(port.get_names())
    # An input that passes through ops that do nothing, such as Dropout, takes the name of their output.
    for name in spellings + [model.arguments["aliases"].get(name) for name in spellings]:
        if name in model.feeds:
            return str(name)
    raise KeyError("no feed matches OpenVINO's input %s" % port)


def _output_positions(network, outputs):
    # type: (Any, list[str]) -> list[int]
    """Results keep the graph's order even when the tensors behind them are merged and lose their names."""
    names = [port.get_names() for port in network.outputs]
    positions = []
    for position, output in enumerate(outputs):
        named = [index for index, known in enumerate(names) if output in known]
        if len(names) == len(outputs) and (position in named or not named):
            named = [position]
        if not named:
            raise KeyError("OpenVINO's model has no output %s" % output)
        positions.append(named[0])
    return positions


class Loaded(Session):
    def __init__(self, compiled, request, inputs, outputs):
        # type: (Any, Any, list[str], list[int]) -> None
        self.compiled, self.request, self.inputs, self.outputs = compiled, request, inputs, outputs
        try:
            hint = compiled.get_property("INFERENCE_PRECISION_HINT")
        except (RuntimeError, TypeError):  # Not every plugin has it.
            return
        name = hint.get_type_name() if hasattr(hint, "get_type_name") else str(hint)
        self.precision = {"all": _PRECISIONS[name]} if name in _PRECISIONS else {}

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        values = dict(enumerate(feeds[name] for name in self.inputs))
        if any(isinstance(value, list) for value in values.values()):
            raise Refused("OpenVINO takes no sequence as an input.")
        for position, value in values.items():
            if value.dtype.kind == "O":
                values[position] = value.astype(str)
        with refusals():
            # Not infer(), which copies every output and merges those that share a tensor.
            self.request.start_async(values)
            self.request.wait()
            tensors = [self.request.get_output_tensor(position) for position in self.outputs]
        return [_array(tensor) for tensor in tensors]


def _array(tensor):
    # type: (Any) -> Any
    kind = tensor.element_type.get_type_name()
    if kind == "bf16":  # Its `data` has the right bits under the wrong type.
        return (tensor.data.view("uint16").astype("uint32") << 16).view("float32")
    return tensor.str_data.astype(object) if kind == "string" else tensor.data
