"""ExecuTorch. A model is built, traced and judged as PyTorch's adapter does it. Only its trials differ."""

from __future__ import absolute_import, division

import importlib
import re

from ....worker.adapter import BadUsage, as_bool, as_names, unknown
from ....worker.hints import Any  # noqa: F401
from ...torch.remote.adapter import Runtime as Torch

_DEVICES = {"cpu": "cpu", "portable": "cpu", "xnnpack": "xnnpack"}


class Runtime(Torch):
    def __init__(self, device):
        # type: (str) -> None
        if device.lower() not in _DEVICES:
            raise BadUsage("executorch has no device '%s' here. Choose cpu, for portable kernels, or xnnpack." % device)
        version = importlib.import_module("executorch.version").__version__
        Torch.__init__(self, "cpu")
        for needed in ("runtime", "exir"):  # a package that they lack is no model's fault
            importlib.import_module("executorch." + needed)
        self._torch_version, self.version, self.device = self.version, version, _DEVICES[device.lower()]
        if self.device == "xnnpack":
            self.do_delegated_ops("", {})

    def fingerprint(self):
        # type: () -> dict[str, str]
        return {"torch": self._torch_version}

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        parsers, typed = {"portable_ops": as_names, "per_op_mode": as_bool}, {}  # type: dict[str, Any], dict[str, Any]
        for key, value in settings.items():
            if key not in parsers:
                raise unknown("executorch has no setting", key, list(parsers))
            if self.device != "xnnpack":
                raise BadUsage("The setting %s is XNNPACK's. Choose --target executorch:xnnpack." % key)
            typed[key] = parsers[key](key, value)
        for op in typed.get("portable_ops", ()):
            if op not in self.do_delegated_ops("", {}):
                raise unknown("XNNPACK's partitioner has no op", op, self.do_delegated_ops("", {}))
        return typed

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        plan, session = model.arguments, importlib.import_module(__name__.rpartition(".")[0] + ".session")
        if options.get("twin"):
            return Torch.load(self, model, {}, options)
        live = self._live(model.folder, plan["source"], plan.get("patch"))
        kind = session.ProgramSession if model.format == "pte" else session.LoweredSession
        return kind(live, model, self.device, settings, options)

    def do_delegated_ops(self, folder, settings):
        # type: (str, dict[str, Any]) -> list[str]
        configs = importlib.import_module("executorch.backends.xnnpack.partition.config").ALL_PARTITIONER_CONFIGS
        return [each.target_name for each in configs]

    def do_describe(self, folder, settings, source, digests):
        # type: (str, dict[str, Any], dict[str, Any], bool) -> dict[str, Any]
        found = Torch.do_describe(self, folder, {}, source, digests)
        if isinstance(self._live(folder, source).model, self._torch.jit.ScriptModule):
            raise BadUsage("ExecuTorch takes no TorchScript. Give the model as file.py:function, or as a .pt2 file.")
        release = [int(part) for part in re.findall(r"\d+", self._torch_version)[:2]]
        return dict(found, release=release, compiled={}, is_lowered=True)
