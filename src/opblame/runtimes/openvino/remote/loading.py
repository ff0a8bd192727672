"""How OpenVINO loads a model: for the adapter, for reproducers, and as the lines of a fix."""

from __future__ import absolute_import, division

import importlib
import re
import sys

import numpy as np

from ....worker.adapter import Refused, Session, executed, placed, refusals
from ....worker.hints import Any  # noqa: F401


def lines(settings):
    # type: (dict[str, Any]) -> Any
    yield "compiled = core.compile_model(model, device, %r)" % {key: str(value) for key, value in settings.items()}


class Loading(object):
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
        self.loads_for_shapes = "NPU" in self.plugin
        if self.plugin.startswith("AUTO"):
            try:  # Or the first runs, which are all that we make, are on the CPU while the device compiles.
                self.core.set_property("AUTO", {"ENABLE_STARTUP_FALLBACK": "NO"})
            except RuntimeError:
                pass

    def takes(self, key, value):
        # type: (str, Any) -> bool
        try:
            self.openvino.Core().set_property(self.plugin, {key: str(value)})
        except RuntimeError:
            return False
        return True

    def _compiled(self, network, settings):
        # type: (Any, dict[str, Any]) -> Any
        return executed(lines(settings), core=self.core, model=network, device=self.plugin)["compiled"]

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        with refusals():
            network = self.core.read_model(model.path)
        inputs = [_feed_name(port, model) for port in network.inputs]
        outputs = _output_positions(network, model)
        with refusals():
            if self.loads_for_shapes and any(port.get_partial_shape().is_dynamic for port in network.inputs):
                shapes = [self.openvino.PartialShape(list(np.shape(model.feeds[name]))) for name in inputs]
                network.reshape(dict(enumerate(shapes)))
            return Loaded(self._compiled(network, settings), inputs, outputs, self.plugin)


def _feed_name(port, model):
    # type: (Any, Any) -> str
    """The feed for one of OpenVINO's inputs. It drops unused ones, so positions say nothing."""
    spellings = [port.get_node().get_friendly_name()] + sorted(port.get_names())
    # An input that passes through ops that do nothing, such as Dropout, takes the name of their output.
    for name in spellings + [model.arguments["aliases"].get(name) for name in spellings]:
        if name in model.feeds:
            return str(name)
    raise (Refused if model.format == "ir" else KeyError)("no feed matches OpenVINO's input %s" % port)


def _output_positions(network, model):
    # type: (Any, Any) -> list[int]
    """Results keep the graph's order even when the tensors behind them are merged and lose their names."""
    names, outputs = [port.get_names() for port in network.outputs], model.outputs
    positions = []
    for position, output in enumerate(outputs):
        named = [index for index, known in enumerate(names) if output in known]
        if len(names) == len(outputs) and (position in named or not named):
            named = [position]
        if not named:
            raise (Refused if model.format == "ir" else KeyError)("OpenVINO's model has no output %s" % output)
        positions.append(named[0])
    return positions


class Loaded(Session):
    def __init__(self, compiled, inputs, outputs, plugin):
        # type: (Any, list[str], list[int], str) -> None
        self.compiled, self.request = compiled, compiled.create_infer_request()
        self.inputs, self.outputs, self.plugin = inputs, outputs, plugin

    def devices(self):
        # type: () -> list[str]
        """Those that execute it now: AUTO may change its mind after a failed run. Empty if the release does not say."""
        try:
            found = self.compiled.get_property("EXECUTION_DEVICES")
        except (RuntimeError, TypeError):
            return [] if ":" in self.plugin or self.plugin == "AUTO" else [self.plugin]
        return sorted(set(re.findall(r"[\w.]+", found if isinstance(found, str) else " ".join(found))))

    @property
    def details(self):  # type: ignore[override]
        # type: () -> dict[str, Any]
        if self.plugin == "CPU" or not self.devices():
            return {}
        ran, (mode, _, listed) = " and ".join(self.devices()).lower(), self.plugin.partition(":")
        wanted = [name for name in listed.lower().split(",") if name not in ("", "cpu")]
        if mode == "HETERO" and wanted and ran == "cpu":
            return placed(" and ".join(wanted), [], True)
        notes = ["OpenVINO's %s ran the model on %s." % (mode, ran)] if listed or mode == "AUTO" else []
        if "CPU" in self.devices() and ran != "cpu":
            return {"notes": ["OpenVINO shared the model among %s. Which nodes ran on the CPU is not known." % ran]}
        return dict(placed(ran, [], False), notes=notes)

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
