"""ONNX Runtime, from 1.2 on, with any execution provider."""

from __future__ import absolute_import, division

import os
import platform
import re

from ....worker import machine, markers
from ....worker.adapter import (
    Adapter,
    BadUsage,
    Unavailable,
    as_bool,
    as_int,
    as_names,
    describe,
    executed,
    refusals,
    unknown,
)
from ....worker.hints import Any  # noqa: F401
from ...onnx_probe import RELU
from .binary import Binary
from .loading import CPU, CUDA, PROVIDER, QNN, TENSORRT, Loaded, Loading, option_lines, provider_options

_SUFFIX = "ExecutionProvider"
_ALIASES = {"gpu": "cuda", "trt": "tensorrt", "directml": "dml"}
# Parts of optimisers' names that are put together at run time, and so are not in the binary.
_COMPOSED = re.compile(r"^Level\d_|_\w+ExecutionProvider$|(?<=Fusion)L\d$")


class Runtime(Loading, Adapter):
    def __init__(self, device):
        # type: (str) -> None
        Loading.__init__(self, device)
        self.binary = Binary(os.path.dirname(str(self.ort.__file__)), self.plug_in and self.plug_in.get_library_path())
        self.device = self.provider[: -len(_SUFFIX)].lower()
        self.has_entries = hasattr(self.ort.SessionOptions, "add_session_config_entry")
        self.is_nvidia = self.provider in (CUDA, TENSORRT)
        self.has_tf32 = self.is_nvidia and float(machine.gpu().get("compute_capability", 0)) >= 8
        if self.provider != CPU:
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
            package = "onnxruntime-gpu" if provider in (CUDA, TENSORRT) else "a build or plug-in that has it"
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
        typed = {self._in_full(key): self._typed(self._in_full(key), value) for key, value in settings.items()}
        for key, value in typed.items():
            try:
                executed(option_lines({key: value}), onnxruntime=self.ort)
            except Exception as error:
                raise BadUsage("ONNX Runtime does not take %s=%s: %s" % (key, value, describe(error)))
        chosen = {key: value for key, value in typed.items() if key.startswith(PROVIDER)}
        if chosen:
            try:
                self._require_provider(self._session(RELU, chosen))
            except Exception as error:
                said = ", ".join("%s=%s" % pair for pair in sorted(provider_options(chosen).items()))
                raise BadUsage("%s does not start with %s: %s" % (self.provider, said, describe(error)))
        return typed

    def _in_full(self, key):
        # type: (str) -> str
        """A bare name that is not the session's is the provider's."""
        name = key[len(PROVIDER) :] if key.startswith(PROVIDER) else key
        is_the_sessions = "." in name or name == "disabled_optimizers" or hasattr(self.ort.SessionOptions, key)
        if is_the_sessions or (self.provider == CPU and name == key):
            return key
        # WebGPU reads its options from the config entries alone.
        return "ep.webgpuexecutionprovider." + name if self.device == "webgpu" else PROVIDER + name

    def _typed(self, key, value):
        # type: (str, Any) -> Any
        if key.startswith(PROVIDER) and self.provider == CPU:
            raise BadUsage("The CPU takes no %s. Name the provider in the target, as in onnxruntime:cuda." % key)
        if key.startswith((PROVIDER, "ep.webgpuexecutionprovider.")):  # Some providers pass over what they do not know.
            name = key.rpartition(".")[2]
            self._require_in_binary("setting or provider option", name, name, b"[a-z][A-Za-z_0-9]{4,50}")
            return int(as_bool(key, value)) if str(value).lower() in ("true", "false") else value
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

    def load(self, model, settings, options):
        # type: (Any, dict[str, Any], dict[str, Any]) -> Any
        marker, outputs = options.get("marker"), options.get("outputs")
        loaded = Loading.load(self, model, settings, options)
        session = loaded.session
        self._require_provider(session)
        if marker is not None and outputs and all(outputs) and hasattr(self.ort, "OrtValue"):
            place = "cuda" if self.is_nvidia else "cpu"
            wrap = self.ort.OrtValue.ortvalue_from_numpy
            loaded = Marked(
                session, model.outputs, lambda: [wrap(markers.marked(each, marker), place, 0) for each in outputs]
            )
        if self.provider == QNN:
            in_float16 = _is_htp_in_float16(session.get_provider_options()[QNN])
            loaded.precision = dict({"all": "float16"} if in_float16 else {}, requantization="fixed point")
        if self.provider == TENSORRT and str(settings.get(PROVIDER + "trt_fp16_enable", 0)) != "0":
            loaded.precision = {"all": "float16"}
        elif self.has_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0":
            chosen = session.get_provider_options() if hasattr(session, "get_provider_options") else {}
            cuda_uses_it = chosen.get(CUDA, {}).get("use_tf32", "1") != "0"
            loaded.precision = {"contraction": "tf32"} if cuda_uses_it or self.provider == TENSORRT else {}
        return loaded


def _is_htp_in_float16(chosen):
    # type: (dict[str, str]) -> bool
    """The x86 build only emulates it, and computes in float32."""
    backend = chosen.get("backend_type") or os.path.basename(chosen.get("backend_path", "htp"))
    is_real = "htp" in backend.lower() and platform.machine() != "x86_64"
    return is_real and chosen.get("enable_htp_fp16_precision", "1") != "0"


class Marked(Loaded):
    """A session that writes into buffers that hold a marker."""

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
