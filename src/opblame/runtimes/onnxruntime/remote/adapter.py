"""ONNX Runtime, from 1.2 on, with any execution provider."""

from __future__ import absolute_import, division

import importlib
import inspect
import os
import re

from ....worker import machine, markers
from ....worker.adapter import (
    Adapter,
    BadUsage,
    Session,
    Unavailable,
    as_bool,
    as_int,
    as_names,
    describe,
    refusals,
    unknown,
)
from ...onnx_probe import RELU
from .binary import Binary

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_SUFFIX = "ExecutionProvider"
_CPU, _CUDA, _TENSORRT = "CPU" + _SUFFIX, "CUDA" + _SUFFIX, "Tensorrt" + _SUFFIX
_ALIASES = {"gpu": "cuda", "trt": "tensorrt", "directml": "dml"}
# Parts of optimisers' names that are put together at run time, and so are not in the binary.
_COMPOSED = re.compile(r"^Level\d_|_\w+ExecutionProvider$|(?<=Fusion)L\d$")


class Runtime(Adapter):
    def __init__(self, device):
        # type: (str) -> None
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.ort = importlib.import_module("onnxruntime")  # type: Any
        if hasattr(self.ort, "disable_telemetry_events"):
            self.ort.disable_telemetry_events()
        self.version = self.ort.__version__
        self.binary = Binary(os.path.dirname(str(self.ort.__file__)))
        self.provider = self._provider(device)
        self.device = self.provider[: -len(_SUFFIX)].lower()
        self.has_tf32 = False
        self.disables_optimizers = bool(self.ort.InferenceSession.__init__.__code__.co_flags & inspect.CO_VARKEYWORDS)
        self.has_entries = hasattr(self.ort.SessionOptions, "add_session_config_entry")
        # Left to itself, a session that meets an error in its provider tries again on the CPU.
        never = property(lambda session: False, lambda session, value: None)
        self.session_type = type("Session", (self.ort.InferenceSession,), {"_enable_fallback": never})
        if self.provider in (_CUDA, _TENSORRT):
            self.has_tf32 = float(machine.gpu().get("compute_capability", 0)) >= 8
        if self.provider != _CPU:
            try:
                session = self._session(RELU, {})
            except Exception as error:
                raise Unavailable("%s does not start: %s" % (self.provider, describe(error)))
            self._require_provider(session)

    def _provider(self, device):
        # type: (str) -> str
        available = self.ort.get_available_providers()
        known = {name[: -len(_SUFFIX)].lower(): name for name in self.ort.get_all_providers() + available}
        short = device.lower().replace(_SUFFIX.lower(), "")
        provider = known.get(_ALIASES.get(short, short))  # type: str | None
        if provider is None:
            raise unknown("ONNX Runtime has no execution provider", device, known)
        if provider not in available:
            package = "onnxruntime-gpu" if provider in (_CUDA, _TENSORRT) else "a build that has it"
            raise Unavailable(
                "This build of ONNX Runtime %s has no %s, only %s. Install %s, or choose one of those."
                % (self.version, provider, ", ".join(available), package)
            )
        return provider

    def _require_provider(self, session):
        # type: (Any) -> None
        if self.provider not in session.get_providers():
            raise Unavailable(
                "ONNX Runtime could not start %s and fell back to %s, which is not the target. Check the driver, and "
                "that the libraries this release needs are on the library path (--env LD_LIBRARY_PATH=...)."
                % (self.provider, session.get_providers()[0])
            )

    def check(self, settings):
        # type: (dict[str, Any]) -> dict[str, Any]
        typed = {key: self._typed(key, value) for key, value in settings.items()}
        for key, value in typed.items():
            try:
                self._options({key: value})
            except Exception as error:
                raise BadUsage("ONNX Runtime does not take %s=%s: %s" % (key, value, describe(error)))
        return typed

    def _typed(self, key, value):
        # type: (str, Any) -> Any
        if (key == "disabled_optimizers" and not self.disables_optimizers) or ("." in key and not self.has_entries):
            raise BadUsage(
                "ONNX Runtime %s is too old for the setting %s. Set graph_optimization_level, or use a later release."
                % (self.version, key)
            )
        if key == "disabled_optimizers":
            names = as_names(key, value)
            for name in names:
                self._require_in_binary("optimiser", name, _COMPOSED.sub("", name), b"[A-Z][A-Za-z_]{8,60}")
            return names
        if "." in key:
            if not key.startswith("ep."):  # Providers compose their own keys.
                self._require_in_binary("config entry", key, key, b"(?:session|optimization|mlas)\\.[a-z_.0-9]{4,80}")
            return int(as_bool(key, value)) if str(value).lower() in ("true", "false") else value
        options = self.ort.SessionOptions
        attributes = [name for name in dir(options) if isinstance(getattr(options, name), property)]
        if key not in attributes:
            raise unknown("ONNX Runtime has no setting", key, attributes + ["disabled_optimizers"])
        default = getattr(options(), key)
        if hasattr(default, "__members__"):
            for name, member in default.__members__.items():
                if str(value).upper() in (name, str(int(member))):
                    return name
            raise unknown("The setting %s has no value" % key, value, list(default.__members__))
        if isinstance(default, bool):
            return as_bool(key, value)
        return as_int(key, value) if isinstance(default, int) else str(value)

    def _require_in_binary(self, kind, name, spelling, candidates):
        # type: (str, str, str, bytes) -> None
        holder = None if self.binary.spells(spelling) else self.binary.holder()
        if holder is not None:
            known = {str(word.decode("ascii")) for word in re.findall(b"\0(" + candidates + b")(?=\0)", holder)}
            advice = "Check its spelling, and that this release has it."
            raise unknown("ONNX Runtime %s has no %s" % (self.version, kind), name, known, advice)

    def do_switches(self, folder, settings, entries):
        # type: (str, dict[str, Any], list[str]) -> dict[str, list[str]]
        """This build's optimisers, and those of the config entries that it has."""
        return {
            "optimizers": self.binary.optimizers() if self.disables_optimizers else [],
            "entries": [key for key in entries if self.has_entries and self.binary.spells(key)],
        }

    def _options(self, settings):
        # type: (dict[str, Any]) -> Any
        options = self.ort.SessionOptions()
        for key, value in settings.items():
            if "." in key:
                options.add_session_config_entry(key, str(value))
            elif key != "disabled_optimizers":
                members = getattr(getattr(options, key), "__members__", None)
                setattr(options, key, members[value] if members else value)
        return options

    def _session(self, model, settings):
        # type: (Any, dict[str, Any]) -> Any
        options, disabled = self._options(settings), settings.get("disabled_optimizers")
        providers = [self.provider] + [_CUDA] * (self.provider == _TENSORRT) + [_CPU] * (self.provider != _CPU)
        extra = {"disabled_optimizers": set(disabled)} if disabled else {}
        with refusals():
            return self.session_type(model, options, providers=providers, **extra)

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Session
        marker, outputs = options.get("marker"), options.get("outputs")
        if marker is not None:  # The arena would hand out blocks that the heap has not marked.
            settings = dict(settings, enable_cpu_mem_arena=False, enable_mem_pattern=False)
        session = self._session(model.path, settings)
        self._require_provider(session)
        loaded = Loaded(session, model.outputs)
        if marker is not None and outputs and all(outputs) and hasattr(self.ort, "OrtValue"):
            place = "cuda" if self.provider in (_CUDA, _TENSORRT) else "cpu"
            wrap = self.ort.OrtValue.ortvalue_from_numpy
            loaded = Marked(
                session, model.outputs, lambda: [wrap(markers.marked(each, marker), place, 0) for each in outputs]
            )
        if self.has_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            chosen = session.get_provider_options() if hasattr(session, "get_provider_options") else {}
            cuda_uses_it = chosen.get(_CUDA, {}).get("use_tf32", "1") != "0"
            loaded.precision = {"contraction": "tf32"} if cuda_uses_it or self.provider == _TENSORRT else {}
        return loaded


class Loaded(Session):
    def __init__(self, session, outputs):
        # type: (Any, list[str]) -> None
        self.session, self.outputs = session, outputs
        self.inputs = {value.name for value in session.get_inputs() + session.get_overridable_initializers()}
        self.required = {value.name for value in session.get_inputs() if not value.type.startswith("optional")}
        absent = set(outputs) - {value.name for value in session.get_outputs()}
        if absent:
            raise KeyError("the model has no outputs named %s" % sorted(absent))

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        if self.required - set(feeds):
            raise KeyError("no feeds for %s" % sorted(self.required - set(feeds)))
        feeds = {name: value for name, value in feeds.items() if name in self.inputs and value is not None}
        distinct = sorted(set(self.outputs), key=self.outputs.index)
        with refusals():
            values = self.session.run(distinct, feeds)
        by_name = dict(zip(distinct, values))
        return [by_name[name] for name in self.outputs]


class Marked(Loaded):
    """Writes into buffers that hold a marker."""

    def __init__(self, session, outputs, buffers):
        # type: (Any, list[str], Any) -> None
        Loaded.__init__(self, session, outputs)
        self.buffers = buffers

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        binding, buffers = self.session.io_binding(), self.buffers()
        with refusals():
            for name in self.inputs.intersection(feeds):
                binding.bind_cpu_input(name, feeds[name])
            for name, buffer in zip(self.outputs, buffers):
                binding.bind_ortvalue_output(name, buffer)
            self.session.run_with_iobinding(binding)
            return list(binding.copy_outputs_to_cpu())
