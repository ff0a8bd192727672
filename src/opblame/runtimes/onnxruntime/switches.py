"""ONNX Runtime's switches. Its passes are read from the installed binary, as they change with every release."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Kind, Switch
from opblame.targets.target import Target

_LEVELS = ("ORT_ENABLE_ALL", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_BASIC", "ORT_DISABLE_ALL")
# These prepare the ground for other passes, so turning them off hides faults that are not theirs. They come last.
_ENABLING = ("Constant", "CommonSubexpression", "Eliminate", "FreeDimension", "QDQPropagation", "QDQS8ToU8")
_ENTRIES: dict[str, tuple[Kind, int]] = {
    "session.disable_prepacking": ("pass", 1),
    "mlas.disable_kleidiai": ("pass", 1),
    "session.x64quantprecision": ("precision", 1),
    "mlas.qnbit.force_fp32": ("precision", 1),
    "session.qdq_matmulnbits_accuracy_level": ("precision", 1),
    "session.disable_quant_qdq": ("level", 1),
}
# These do harm only where the user has turned them on.
_OPTED_IN: dict[str, Kind] = {
    "optimization.enable_gelu_approximation": "pass",
    "optimization.enable_cast_chain_elimination": "pass",
    "session.enable_quant_qdq_cleanup": "pass",
    "session.set_denormal_as_zero": "precision",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "precision",
}
_OF_PROVIDERS: dict[str, tuple[str, Kind, int | str]] = {
    "provider.trt_fp16_enable": ("tensorrt", "precision", 0),
    "provider.cudnn_conv_algo_search": ("cuda", "level", "DEFAULT"),
}


def switches(target: Target) -> Iterator[Switch]:
    settings = target.settings
    present = target.call("switches", entries=list(_ENTRIES))
    level = settings.get("graph_optimization_level", _LEVELS[0])
    for key, kind in _OPTED_IN.items():
        if str(settings.get(key, 0)) != "0":
            yield Switch(kind, f"{key}=0", {key: 0})
    disabled = list(settings.get("disabled_optimizers", ()))
    passes = sorted(present["optimizers"], key=lambda name: name.startswith(_ENABLING))
    for name in passes if level != _LEVELS[-1] else ():
        if name not in disabled:
            yield Switch("pass", f"{name} off", {"disabled_optimizers": [*disabled, name]})
    for key in present["entries"]:
        kind, value = _ENTRIES[key]
        yield Switch(kind, f"{key}={value}", {key: value})
    if target.device in ("cuda", "tensorrt"):
        yield Switch("precision", "TF32 off", env={"NVIDIA_TF32_OVERRIDE": "0"})
    for key, (device, kind, safe) in _OF_PROVIDERS.items():
        if target.device == device and str(settings.get(key, 0)) != str(safe):
            yield Switch(kind, f"{key.partition('.')[2]}={safe}", {key: safe})
    one_thread = {"intra_op_num_threads": 1}
    parallel = settings.get("execution_mode") == "ORT_PARALLEL"
    yield Switch("threads", "one thread", {**one_thread, **({"execution_mode": "ORT_SEQUENTIAL"} if parallel else {})})
    yield Switch("level", "memory reuse off", {"enable_mem_reuse": False, "enable_mem_pattern": False})
    for lower in _LEVELS[max(2, _LEVELS.index(level) + 1 if level in _LEVELS else 0) :]:
        yield Switch("level", f"the optimisation level {lower}", {"graph_optimization_level": lower})
