"""OpenVINO, from the 2022 API on, reading ONNX or its own IR."""

from __future__ import absolute_import, division

import os
import tempfile

from ....worker import markers
from ....worker.adapter import Adapter, BadUsage, Unavailable, describe, refusals, unknown
from ....worker.hints import Any  # noqa: F401
from ...onnx_probe import RELU
from .loading import Loading

_HINT = "INFERENCE_PRECISION_HINT"
_PRECISIONS = {"f16": "float16", "bf16": "bfloat16"}


class Runtime(Loading, Adapter):
    def __init__(self, device):
        # type: (str) -> None
        Loading.__init__(self, device)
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
        self._compiled(self.core.read_model(path), settings)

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

    def do_ends(self, folder, settings, entry):
        # type: (str, dict[str, Any], str) -> dict[str, Any]
        with refusals():
            network = self.core.read_model(os.path.join(folder, entry))
        if not all(port.get_names() for port in network.outputs):
            raise BadUsage("The IR's outputs have no names. Give the model that it was made from as --original.")
        inputs = [
            [
                port.get_any_name(),
                port.get_element_type().to_dtype().name,
                [size.get_length() if size.is_static else None for size in port.get_partial_shape()],
            ]
            for port in network.inputs
        ]
        return {"inputs": inputs, "outputs": [port.get_any_name() for port in network.outputs]}

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        loaded = Loading.load(self, model, settings, options)
        with refusals():
            for position, output in zip(loaded.outputs, options.get("outputs", ())):
                if output and loaded.compiled.outputs[position].get_partial_shape().is_static:
                    loaded.request.get_output_tensor(position).data[...] = markers.marked(output, options["marker"])
        names = [hint.get_type_name() if hasattr(hint, "get_type_name") else str(hint) for hint in _hints(loaded)]
        lowered = sorted(_PRECISIONS[name] for name in names if name in _PRECISIONS)
        loaded.precision = {"all": lowered[0]} if lowered else {}  # bfloat16, the coarser, sorts first.
        return loaded


def _hints(loaded):
    # type: (Any) -> list[Any]
    """The precision of each device. AUTO and HETERO have none of their own, and not every plugin has one."""
    try:
        return [loaded.compiled.get_property(_HINT)]
    except (RuntimeError, TypeError):
        pass
    try:
        return [each.get(_HINT) for each in loaded.compiled.get_property("DEVICE_PROPERTIES").values()]
    except (RuntimeError, TypeError, AttributeError):
        return []
