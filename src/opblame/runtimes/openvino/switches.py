"""OpenVINO's switches. Release builds cannot turn single transformations off."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.errors import UsageError
from opblame.model.learnt import Switch
from opblame.targets.target import Target

_ANY_DEVICE = (
    Switch("pass", "low-precision transformations off", {"LP_TRANSFORMS_MODE": "NO"}),
    Switch("precision", "dynamic quantisation off", {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}),
    Switch("precision", "float32 inference", {"INFERENCE_PRECISION_HINT": "f32"}),
    Switch("precision", "the execution mode ACCURACY", {"EXECUTION_MODE_HINT": "ACCURACY"}),
)
_CPU = (
    Switch("pass", "Snippets off", {"SNIPPETS_MODE": "DISABLE"}),
    Switch("threads", "one thread", {"INFERENCE_NUM_THREADS": 1}),
)
_INSTRUCTIONS = ("AVX512_CORE", "AVX2", "SSE41")


def switches(target: Target) -> Iterator[Switch]:
    on_cpu = target.device == "cpu"
    yield from (switch for switch in (_CPU + _ANY_DEVICE if on_cpu else _ANY_DEVICE) if _is_taken(target, switch))
    if on_cpu and not target.fingerprint.get("architecture", "").lower().startswith(("arm", "aarch")):
        limit = target.env.get("ONEDNN_MAX_CPU_ISA", "").upper()
        for name in _INSTRUCTIONS[_INSTRUCTIONS.index(limit) + 1 if limit in _INSTRUCTIONS else 0 :]:
            yield Switch("level", f"instructions limited to {name}", env={"ONEDNN_MAX_CPU_ISA": name})


def _is_taken(target: Target, switch: Switch) -> bool:
    try:
        return bool(target.changed(switch.settings).settings)
    except UsageError:
        return False
