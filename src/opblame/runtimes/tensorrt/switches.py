"""TensorRT's switches. It cannot turn single fusions off, and each switch tried is an engine build."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target


def switches(target: Target) -> Iterator[Switch]:
    offered, settings = target.call("switches"), target.settings
    off = settings.get("disabled_tactic_sources", [])
    for source in offered["tactic_sources"]:
        if source not in off:
            yield Switch("pass", f"the tactic source {source} off", {"disabled_tactic_sources": [*off, source]})
    on_dla = settings.get("DLA_core", -1) >= 0
    for key in ("fp16", "bf16"):
        if settings.get(key) and not on_dla:
            yield Switch("precision", f"{key} off", {key: False})
    if offered["has_tf32"] and "tf32" in offered["keys"]:
        yield Switch("precision", "TF32 off", {"tf32": False})
    if on_dla:
        yield Switch("level", "the GPU for layers that the DLA lacks", {"gpu_fallback": True})
        yield Switch("level", "the GPU in place of the DLA", {"DLA_core": -1})
    if "builder_optimization_level" in offered["keys"]:
        for level in (2, 0):
            if level < settings.get("builder_optimization_level", 3):
                yield Switch("level", f"optimisation level {level}", {"builder_optimization_level": level})
