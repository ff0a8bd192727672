"""ncnn, on the CPU or Vulkan. Its calls return a status, and print the reason."""

from __future__ import absolute_import, division

import importlib
import os
import tempfile

import numpy as np

from ....worker.adapter import (
    Adapter,
    BadUsage,
    Refused,
    Session,
    Unavailable,
    as_bool,
    as_int,
    executed,
    placed,
    refusals,
    unknown,
)
from ....worker.ends import Ends, in_32_bits, stored_precision
from ....worker.hints import Any  # noqa: F401

_RELU = "7767517\n2 2\nInput in0 0 1 in0\nReLU relu 1 1 in0 out0\n"
_MOST_AXES = 4


def lines(settings):
    # type: (dict[str, Any]) -> Any
    for key, value in sorted(settings.items()):
        if key.startswith("pnnx."):
            yield "# Convert with: pnnx model.onnx %s=%s" % (key[len("pnnx.") :], value)
        else:
            yield "net.opt.%s = %r  # before load_param" % (key, value)


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        self.ncnn = importlib.import_module("ncnn")  # type: Any
        self.device, self.version = device.lower(), self.ncnn.__version__
        if self.device not in ("cpu", "vulkan"):
            raise unknown("ncnn has no device", device, ["cpu", "vulkan"])
        if self.device == "vulkan" and not getattr(self.ncnn, "get_gpu_count", int)():
            raise Unavailable("ncnn finds no Vulkan device here. Install the GPU's driver and libvulkan.")

    def fingerprint(self):
        # type: () -> dict[str, str]
        if self.device == "cpu":
            return {}
        return {"gpu": self.ncnn.get_gpu_info(self.ncnn.get_default_gpu_index()).device_name()}

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        options, typed = self.ncnn.Option(), {}
        known = [key for key in dir(options) if isinstance(getattr(options, key), int)]
        for key, value in settings.items():
            if key not in known:
                raise unknown("ncnn %s has no option" % self.version, key, known)
            typed[key] = (as_bool if isinstance(getattr(options, key), bool) else as_int)(key, value)
        if typed.get("use_vulkan_compute", self.device == "vulkan") != (self.device == "vulkan"):
            raise BadUsage("The device is chosen by the target: write --target ncnn or --target ncnn:vulkan.")
        return typed

    def _net(self, param, weights, settings):
        # type: (str, str, dict[str, Any]) -> Any
        net = self.ncnn.Net()
        executed(lines(dict(settings, use_vulkan_compute=True) if self.device == "vulkan" else settings), net=net)
        with refusals():
            if net.load_param(param) or net.load_model(weights):
                raise Refused("ncnn does not load the converted model:", {"see_log": True})
        return net

    def do_ends(self, folder, settings, entry):
        # type: (str, dict[str, Any], str) -> dict[str, Any]
        net = self._net(os.path.join(folder, entry), os.path.join(folder, "model.bin"), {})
        return {"inputs": [[name, "float32", None] for name in net.input_names()], "outputs": net.output_names()}

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        net = self._net(model.path, os.path.splitext(model.path)[0] + ".bin", settings)
        loaded = Loaded(self.ncnn, net, model)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(_RELU)
            file.flush()
            relu = self._net(file.name, os.devnull, settings)
        loaded.precision = stored_precision(lambda x: _extracted(self.ncnn, relu, {"in0": x}, ["out0"])[0])
        if self.device == "vulkan":
            loaded.details = _placement(net)
        return loaded


def _placement(net):
    # type: (Any) -> dict[str, Any]
    """The converter has lost the nodes' names, so a split can be told only by ncnn's kinds of layer."""
    layers = [layer for layer in net.layers() if layer.type not in ("Input", "MemoryData", "Split", "Noop")]
    on_cpu = [layer.type for layer in layers if not layer.support_vulkan]
    if 0 < len(on_cpu) < len(layers):
        counts = len(on_cpu), len(layers), ", ".join(sorted(set(on_cpu)))
        return {"notes": ["ncnn ran %d of its %d layers on the CPU: %s. Whose nodes they are is not known." % counts]}
    return placed("vulkan", [], bool(on_cpu))


def _extracted(ncnn, net, inputs, outputs):
    # type: (Any, Any, dict[str, Any], list[str]) -> list[Any]
    if any(value.ndim > _MOST_AXES for value in inputs.values()):
        raise Refused("ncnn takes no tensor of more than %d axes." % _MOST_AXES)
    extractor, found = net.create_extractor(), []
    with refusals():
        for name, value in inputs.items():
            plain = in_32_bits(np.atleast_1d(value))
            extractor.input(str(name), ncnn.Mat(plain).clone())
        for name in outputs:
            status, value = extractor.extract(str(name))
            if status or value.empty():
                raise Refused("ncnn computes no result (status %d)." % status, {"see_log": True})
            found.append(np.array(value))
    return found


def _blobs(names, present, prefix):
    # type: (list[str], list[str], str) -> list[str]
    """pnnx numbers them, and the converters before it kept their names."""
    return names if set(names) <= set(present) else ["%s%d" % (prefix, place) for place in range(len(names))]


class Loaded(Session):
    def __init__(self, ncnn, net, model):
        # type: (Any, Any, Any) -> None
        self.ncnn, self.net, self.ends = ncnn, net, Ends(model)
        self.blobs = [blob.name for blob in net.blobs()]
        self.axes = model.arguments.get("batch_axes")
        self.inputs = _blobs(self.ends.inputs, [] if self.axes else self.blobs, "in")
        self.outputs = _blobs(self.ends.outputs, [] if self.axes else self.blobs, "out")

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        """A batch is run one item at a time, as an application does."""
        given = {blob: feeds[name] for blob, name in zip(self.inputs, self.ends.inputs) if blob in self.blobs}
        axes = self.axes or {blob: 0 if x.ndim > 1 and len(x) == 1 else None for blob, x in given.items()}
        batched = {blob: axes[blob] for blob in given if axes.get(blob) is not None}
        count = max([given[blob].shape[axis] for blob, axis in batched.items()] or [1])
        results = []
        for index in range(count):
            items = {blob: np.take(given[blob], index, axis, mode="wrap") for blob, axis in batched.items()}
            results.append(_extracted(self.ncnn, self.net, dict(given, **items), self.outputs))
        outputs = [
            items[0] if axes.get(blob) is None else np.stack(items, min(axes[blob], items[0].ndim))
            for blob, items in zip(self.outputs, zip(*results))
        ]
        return self.ends.restored(outputs, feeds, keeps_ranks_from=99)
