"""OpenCV 4 and 5, reading ONNX."""

from __future__ import absolute_import, division

import importlib

import numpy as np

from ....worker.adapter import Adapter, BadUsage, Refused, Session, Unavailable, as_bool, executed, refusals, unknown
from ....worker.ends import Ends, in_32_bits
from ....worker.hints import Any  # noqa: F401

_BACKEND, _TARGET = "setPreferableBackend", "setPreferableTarget"
_PREFIXES = {"engine": "ENGINE_", _BACKEND: "DNN_BACKEND_", _TARGET: "DNN_TARGET_"}
_MOST_COLOURS = 512
_THREE_AXES = "This OpenCV's Python binding reads an array of three axes as a picture of two."
_DEVICES = {
    "cpu": {},
    "cuda": {_BACKEND: "DNN_BACKEND_CUDA", _TARGET: "DNN_TARGET_CUDA"},
    "opencl": {_TARGET: "DNN_TARGET_OPENCL"},
}  # type: dict[str, dict[str, str]]


def lines(settings):
    # type: (dict[str, Any]) -> Any
    engine = ", cv2.dnn.%s" % settings["engine"] if "engine" in settings else ""
    yield "net = cv2.dnn.readNetFromONNX(path%s)" % engine
    for method, value in sorted(settings.items()):
        if method != "engine":
            yield "net.%s(%s%s)" % (method, "cv2.dnn." if method in _PREFIXES else "", value)


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        self.cv2 = importlib.import_module("cv2")  # type: Any
        self.device, self.version = device.lower(), self.cv2.__version__.split("-")[0]
        self.is_old = int(self.version.split(".")[0]) < 5
        self.takes_axes_for_colours = [int(part) for part in self.version.split(".")[:2]] < [4, 11]
        if self.device not in _DEVICES:
            raise unknown("OpenCV has no device", device, _DEVICES)
        self._require(_DEVICES[self.device])

    def _require(self, settings):
        # type: (dict[str, Any]) -> None
        """OpenCV would run on the CPU without a word."""
        dnn = self.cv2.dnn
        backend, target = settings.get(_BACKEND, "DNN_BACKEND_OPENCV"), settings.get(_TARGET, "DNN_TARGET_CPU")
        if _BACKEND not in settings and target.startswith("DNN_TARGET_CPU"):
            return
        if getattr(dnn, target) not in list(dnn.getAvailableTargets(getattr(dnn, backend))):
            raise Unavailable("This build of OpenCV cannot use %s with %s here. Use one that can." % (target, backend))

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        dnn, typed = self.cv2.dnn, {}  # type: Any, dict[str, Any]
        known = [name for name in dir(self.cv2.dnn_Net) if name.startswith("enable")]
        known += [key for key, prefix in _PREFIXES.items() if any(name.startswith(prefix) for name in dir(dnn))]
        for key, value in settings.items():
            if key not in known:
                raise unknown("OpenCV %s has no setting" % self.version, key, known)
            typed[key] = self._constant(key, value) if key in _PREFIXES else as_bool(key, value)
        if typed.get("enableFusion") is False and not self.is_old:
            raise BadUsage("enableFusion=false empties the network in OpenCV 5. Leave it out.")
        self._require(dict(_DEVICES[self.device], **typed))
        return typed

    def _constant(self, key, value):
        # type: (str, Any) -> str
        names = [name for name in dir(self.cv2.dnn) if name.startswith(_PREFIXES[key])]
        for name in names:
            if str(value) in (name, str(getattr(self.cv2.dnn, name))):
                return name
        raise unknown("The setting %s has no value" % key, value, names)

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        with refusals():
            net = executed(lines(dict(_DEVICES[self.device], **settings)), cv2=self.cv2, path=model.path)["net"]
        return Loaded(net, Ends(model), self)


class Loaded(Session):
    def __init__(self, net, ends, runtime):
        # type: (Any, Ends, Runtime) -> None
        self.net, self.ends, self.runtime, self.is_old = net, ends, runtime, runtime.is_old

    def _as_blob(self, array):
        # type: (Any) -> Any
        if array.ndim != 3 or array.shape[-1] > _MOST_COLOURS or not self.runtime.takes_axes_for_colours:
            return array
        if not hasattr(self.runtime.cv2, "Mat"):
            raise Refused("%s Give the input four axes, or use 4.5.4 or later." % _THREE_AXES)
        self.details = {"notes": ["%s Feed it as opblame did: cv2.Mat(x, wrap_channels=False)." % _THREE_AXES]}
        return self.runtime.cv2.Mat(array, wrap_channels=False)

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        with refusals():
            for name in self.ends.inputs:
                value = feeds[name]
                is_taken = value.dtype == np.uint8 or (not self.is_old and value.dtype.kind != "f")
                array = np.array(value, order="C") if is_taken else in_32_bits(value)
                self.net.setInput(self._as_blob(array), str(name))
            outputs = self.net.forward([str(name) for name in self.ends.outputs])
        if len(outputs) != len(self.ends.outputs) or any(each is None for each in outputs):
            raise Refused("forward() gave no tensor for an output.")
        # Before 5.0 a tensor has two axes or more.
        return self.ends.restored(outputs, feeds, keeps_ranks_from=3 if self.is_old else 2)
