"""TensorFlow, from 1.8 on."""

from __future__ import absolute_import, division

import importlib
import os
import re

from ....worker.adapter import Adapter, BadUsage
from ....worker.hints import Any  # noqa: F401
from . import freezing
from . import settings as rewriter
from .loading import Loading
from .placement import Traced


class Runtime(Loading, Adapter):
    def __init__(self, device):
        # type: (str) -> None
        if not re.match(r"(cpu|gpu|cuda)(:\d+)?$", device.lower()):
            raise BadUsage("TensorFlow has no device '%s'. Choose cpu, gpu or gpu:N." % device)
        Loading.__init__(self, device.lower().replace("cuda", "gpu"))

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
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        loaded = Loading.load(self, model, settings, options)
        # The graph that really ran comes with a copy of its weights, so it is asked for only when wanted.
        if self.on_gpu or options.get("trace"):
            loaded = Traced(self.v1, loaded, self.on_gpu)
        loaded.precision = self._precision(settings)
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
