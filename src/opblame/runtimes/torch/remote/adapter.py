"""PyTorch. Its other modules import torch, so they are imported once that has worked."""

from __future__ import absolute_import, division

import importlib
import re

from ....worker.adapter import Adapter, BadUsage, Unavailable, describe, refusals
from ....worker.hints import Any  # noqa: F401


def _part(name):
    # type: (str) -> Any
    return importlib.import_module(__name__.rpartition(".")[0] + "." + name)


class Runtime(Adapter):
    """PyTorch. A model is built once a process, from the files and the function that its `source` names."""

    def __init__(self, device):
        # type: (str) -> None
        self._torch = torch = importlib.import_module("torch")
        self._settings = _part("settings")
        self.device = device = "cuda" if device.lower() == "gpu" else device.lower()
        self.version = str(torch.__version__)
        if device.partition(":")[0] not in ("cpu", "cuda") or not (device.partition(":")[2] or "0").isdigit():
            raise BadUsage("torch has no device '%s' here. Choose cpu, cuda or cuda:N." % device)
        self._device = torch.device(device)
        if self._device.type == "cuda":
            if (self._device.index or 0) >= torch.cuda.device_count():
                raise Unavailable(
                    "torch %s finds no GPU for %s. Choose torch:cpu, or with --python a build that has CUDA."
                    % (self.version, device)
                )
            torch.cuda.set_device(self._device.index or 0)
        self._built = {}  # type: dict[Any, Any]

    def fingerprint(self):
        # type: () -> dict[str, str]
        torch = self._torch
        if self._device.type != "cuda":
            return {}
        return {
            "gpu": torch.cuda.get_device_name(self._device.index or 0),
            "compute_capability": "%d.%d" % torch.cuda.get_device_capability(self._device.index or 0),
            "cuda": str(torch.version.cuda),
            "cudnn": str(torch.backends.cudnn.version()),
        }

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        typed = dict(self._settings.check({key: settings[key] for key in settings if key != "compile"}))
        if "compile" in settings:
            typed["compile"] = _part("compiled").checked_backend(settings["compile"])
        return typed

    def _live(self, folder, source, patch=None):
        # type: (str, dict[str, Any], str | None) -> Any
        key = (source["key"], patch)
        if key not in self._built:
            self._built = {other: live for other, live in self._built.items() if other == (source["key"], None)}
            with refusals():
                self._built[key] = _part("building").Live(source, folder, self._device, patch)
        return self._built[key]

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        plan = model.arguments
        live = self._live(model.folder, plan["source"], plan.get("patch"))
        missing = [name for name in plan["weights"] if name not in live.weights]
        if missing:
            raise BadUsage("The model has no %s here. Both sides must build the same model." % missing[0])
        if options.get("twin"):
            return _part("session").TwinSession(live, model)
        live.widened.clear()
        if (plan.get("compiled") or plan.get("forward")) and ("compile" in settings or live.compilers.keywords):
            return _part("compiled").CompiledSession(live, model, dict(live.flags, **settings), options)
        return _part("session").TorchSession(live, model, dict(live.flags, **settings), options)

    def do_compiler(self, folder, settings, keys):
        # type: (str, dict[str, Any], list[str]) -> Any
        return _part("passes").compiler_facts(next(iter(self._built.values()), None), settings, keys)

    def do_settings(self, folder, settings):
        # type: (str, dict[str, Any]) -> dict[str, Any]
        present = self._settings.current()
        for live in self._built.values():
            present.update(live.flags)
        return dict(present, **settings)

    def do_describe(self, folder, settings, source, digests):
        # type: (str, dict[str, Any], dict[str, Any], bool) -> dict[str, Any]
        live = self._live(folder, source)
        example = importlib.import_module("torch.utils._pytree").tree_leaves(live.example) if live.example else []
        return {
            "training": _part("tracing").in_training(live),
            "root_is_training": bool(getattr(live.model, "training", False)) and live.example is None,
            "digests": live.digests() if digests else {},
            "device": self._device.type,
            "release": [int(part) for part in re.findall(r"\d+", self.version)[:2]],
            "compiled": _part("compiled").portable_keywords(live.compilers),
            "flags": live.flags,
            "settings": dict(self._settings.current(), **live.flags),
            "example": [_part("tensors").layout_of(x, self._device) for x in example if self._torch.is_tensor(x)],
            "input_names": live.input_names,
            "declared": live.declared,
            "parameters": live.parameter_names,
            "required": live.required,
        }

    def do_trace(self, folder, settings, source, names, arrays, layouts, cautious):
        # type: (str, dict[str, Any], dict[str, Any], list[str], list[Any], list[Any], bool) -> Any
        live = self._live(folder, source)
        live.widened.clear()
        with self._settings.applied(dict(live.flags, **settings)), self._torch.no_grad():
            return _part("tracing").trace(live, names, arrays, layouts, cautious)

    def do_weights(self, folder, settings, source, names):
        # type: (str, dict[str, Any], dict[str, Any], list[str]) -> list[Any]
        live = self._live(folder, source)
        live.reset()
        return [_part("tensors").to_array(live.weights[name]) for name in names]

    def do_twin(self, folder, settings, source, step, arrays, layouts, precision):
        # type: (str, dict[str, Any], dict[str, Any], dict[str, Any], list[Any], dict[str, Any], str) -> dict[str, Any]
        module = None
        if "module" in step:
            live = self._live(folder, source)
            live.reset()
            module = live.modules[step["module"]]
        try:
            with self._torch.no_grad():
                return {"arrays": _part("twin").compute(step, module, arrays, layouts, precision)}
        except Exception as error:
            return {"failure": describe(error).splitlines()[0]}
