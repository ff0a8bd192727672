"""The adapter. It first tries a one-node model, to learn whether this machine can build, and whether it can run."""

from __future__ import absolute_import, division

import hashlib
import json
import os
import re
import tempfile

import numpy as np

from ....worker.adapter import Adapter, BadUsage, Built, Refused, Session, Unavailable, describe
from ....worker.hints import Any  # noqa: F401
from ...onnx_probe import RELU
from . import settings as known
from .building import write_file
from .cuda import Cuda
from .drivers import ByTrtexec, find_driver

_KEPT_ENGINES = 4
_UNTESTED = (
    "opblame's code for executing TensorRT engines has not been run on hardware by its authors. "
    "Confirm any wrong value with your own application."
)
# Inputs and outputs in types that numpy lacks travel as float32, under these endings, and are cast in the model.
_CARRIED = ("_as_float32", "_to_float32")
_NO_SUCH_CAST = (
    "opblame cannot pass float8 or 4-bit inputs and outputs to TensorRT. "
    "Give a model that takes and returns floats, and quantises inside."
)
_CALIBRATED = "int8 scales from a calibration cache are not in the model, so single ops have no true value"


class Runtime(Adapter):
    loads_for_shapes = True

    def __init__(self, device):
        # type: (str) -> None
        if device.lower() not in ("gpu", "cuda"):
            raise BadUsage(
                "TensorRT has no device '%s'. Leave it out; for a DLA add --set DLA_core=0, and for another GPU "
                "--env CUDA_VISIBLE_DEVICES=1." % device
            )
        self.device, self.driver = "gpu", find_driver()
        self.version, self.prints = self.driver.version, isinstance(self.driver, ByTrtexec)
        if not self.prints and not self.driver.library.is_rtx and int(self.version.split(".")[0]) < 7:
            raise Unavailable("TensorRT %s is too old to drive. `opblame check` has its rules." % self.version)
        self.folder = tempfile.mkdtemp(prefix="tensorrt-")
        self.plans = []  # type: list[str]
        self.cannot_run = self._probe()
        self.has_tf32 = not self.cannot_run and self._has_tf32()

    def _has_tf32(self):
        # type: () -> bool
        try:
            return bool((Cuda() if self.prints else self.driver.cuda).has_tf32)
        except Unavailable:  # trtexec reaches a GPU that this process cannot, as through a container.
            return True

    def _probe(self):
        # type: () -> str
        path = os.path.join(self.folder, "probe.onnx")
        write_file(path, RELU)
        shapes, feeds = {"x": [1]}, {"x": np.full(1, 1.5, "f4")}
        try:
            self.driver.build(path, shapes, feeds, {}, path + ".plan")
        except Exception as error:
            raise Unavailable(
                "TensorRT %s cannot build even a one-node model here: %s. Check the GPU and its driver."
                % (self.version, describe(error).rstrip("."))
            )
        try:
            engine = self.driver.open(path + ".plan", shapes, {}, {})
            outputs = engine.execute(feeds)
            engine.close()
        except Unavailable as error:
            return describe(error)
        except Refused as error:
            return "even a one-node engine fails (%s)" % error
        right = outputs and all(array.size and (array == 1.5).all() for array in outputs.values())
        return "" if right else "even a one-node engine gives wrong values"

    def fingerprint(self):
        # type: () -> dict[str, str]
        way = "trtexec" if self.prints else "TensorRT-RTX bindings" if self.driver.library.is_rtx else "Python bindings"
        return {"runtime_build": way, "executes": "no" if self.cannot_run else "yes"}

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        return known.checked(self.driver, settings)

    def do_switches(self, folder, settings):
        # type: (str, dict[str, Any]) -> dict[str, Any]
        sources = [] if self.prints else self.driver.library.tactic_sources()
        return {"keys": known.known_keys(self.driver), "tactic_sources": sources, "has_tf32": self.has_tf32}

    def do_parse(self, folder, settings, entry):
        # type: (str, dict[str, Any], str) -> str
        """The parser's complaint, if it has one. Nothing is built."""
        if self.prints:
            raise BadUsage("trtexec cannot parse without building. Use the Python bindings.")
        try:
            self.driver.library.parse(os.path.join(folder, entry), settings)
        except Refused as error:
            return describe(error)
        return ""

    def do_ends(self, folder, settings, entry):
        # type: (str, dict[str, Any], str) -> None
        raise BadUsage(
            "An engine runs only where it was built. Give the ONNX model that it was built from as --original."
        )

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        details = {"notes": [_UNTESTED]}  # type: dict[str, Any]
        declared, types, plan = model.arguments["shapes"], model.arguments.get("types", {}), model.path
        shapes = {name: declared.get(name, []) for name in model.feeds}
        if model.format != "engine":
            given, settings = settings, known.in_effect(settings, model.arguments["quantized"])
            details["misfit"] = known.misfit(given, settings, model.feeds)
            details["outputs_only"] = _CALIBRATED if "calibration_cache" in settings else ""
            plan = self._plan(model, shapes, settings, details)
        if self.cannot_run:
            raise Built(self.cannot_run + ".", details)
        loaded = Loaded(self.driver.open(plan, shapes, settings, types), model.outputs, types, options.get("marker"))
        loaded.details, loaded.precision = details, self._precision(settings)
        return loaded

    def _plan(self, model, shapes, settings, details):
        # type: (Any, dict[str, Any], dict[str, Any], dict[str, Any]) -> str
        """A build may take minutes, and the search often runs one model again with other values."""
        plan = os.path.join(self.folder, _digest(model, settings))
        details["engine_reused"] = plan in self.plans
        if plan not in self.plans:
            settings = dict({"timing_cache": os.path.join(tempfile.gettempdir(), "timings")}, **settings)
            try:
                self.driver.build(model.path, shapes, model.feeds, settings, plan)
            except Refused as error:
                carried = any(name.endswith(_CARRIED) for name in list(model.feeds) + model.outputs)
                if carried and re.search("but is not (produced|consumed) by", describe(error)):
                    details["misfit"] = _NO_SUCH_CAST
                raise Refused(describe(error), details)
        self.plans = [each for each in self.plans if each != plan] + [plan]
        while len(self.plans) > _KEPT_ENGINES:
            os.remove(self.plans.pop(0))
        return plan

    def _precision(self, settings):
        # type: (dict[str, Any]) -> dict[str, str]
        precision = {"all": "six printed digits"} if self.prints else {}
        for key, name in (("fp16", "float16"), ("bf16", "bfloat16")):
            if settings.get(key):
                precision["all"] = name
        if self.has_tf32 and settings.get("tf32", True) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            precision["contraction"] = "tf32"
        return precision


def _digest(model, settings):
    # type: (Any, dict[str, Any]) -> str
    """Of all that a build depends on. A few whole numbers may be a shape, which goes into the profile."""
    feeds = {
        name: [np.shape(feed), feed.tolist() if feed.dtype.kind == "i" and feed.ndim <= 1 and feed.size <= 64 else None]
        for name, feed in model.feeds.items()
        if isinstance(feed, np.ndarray)
    }
    digest = hashlib.sha256(json.dumps([settings, feeds], sort_keys=True).encode("ascii"))
    for name in sorted(os.listdir(model.folder)):
        with open(os.path.join(model.folder, name), "rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
    return digest.hexdigest()


class Loaded(Session):
    def __init__(self, engine, outputs, types, marker):
        # type: (Any, list[str], dict[str, str], int | None) -> None
        self.engine, self.outputs, self.types, self.marker = engine, outputs, types, marker

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        results = self.engine.execute(feeds, self.marker)
        for name in self.outputs:
            if name not in results:
                raise Refused("The engine has no output '%s', only %s." % (name, ", ".join(sorted(results))))
        # TensorRT narrows float64, and before release 10 int64 too.
        return [results[name].astype(self.types.get(name, results[name].dtype), copy=False) for name in self.outputs]

    def close(self):
        # type: () -> None
        self.engine.close()
