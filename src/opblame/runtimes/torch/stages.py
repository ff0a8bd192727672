"""torch.compile's switches: Inductor's passes one by one, and back ends that each stop a stage earlier."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target

_CONFIG = "_inductor.config."
_DISABLED = f"{_CONFIG}disabled_passes"
_FLAGS = (
    "freezing",
    "layout_optimization",
    "comprehensive_padding",
    "split_reductions",
    "loop_ordering_after_fusion",
    "epilogue_fusion",
    "inplace_buffers",
    "allow_buffer_reuse",
    "pattern_matcher",
)
# Each back end, and the stage that the one before it has and it lacks.
_LADDER = {
    "inductor": "",
    "aot_eager_decomp_partition": "Inductor's lowering or code generation",
    "aot_eager": "the decompositions or the partitioner",
    "eager": "AOTAutograd",
}


def compiler_switches(target: Target) -> Iterator[Switch]:
    facts = target.call("compiler", keys=[_DISABLED, *(_CONFIG + flag for flag in _FLAGS)])
    backends = facts["backends"]
    if not backends:
        return
    if "inductor" in backends:
        yield from _passes(facts["passes"], facts["settings"])
    if all(backend in _LADDER for backend in backends):
        first = min(map(list(_LADDER).index, backends))
        lower = dict(list(_LADDER.items())[first + 1 :])
    else:
        lower = {"eager": f"the back end {' or '.join(backends)}"}
    for backend, stage in lower.items():
        yield Switch("level", f"the back end {backend}", {"compile": backend}, rewrites=True, stage=stage)
    yield Switch("level", "torch.compile off", {"compile": False}, rewrites=True, stage="Dynamo's tracing")


def _passes(names: list[str], present: dict[str, object]) -> Iterator[Switch]:
    disabled = present[_DISABLED]
    for name in names if isinstance(disabled, str) else ():
        value = f"{disabled},{name.upper()}" if disabled else name.upper()
        yield Switch("pass", f"{name} off", {_DISABLED: value}, rewrites=True, stage=f"Inductor's pass {name}")
    for flag in (flag for flag in _FLAGS if present[_CONFIG + flag] is True):
        yield Switch("pass", f"{flag} off", {_CONFIG + flag: False}, rewrites=True, stage=f"Inductor's {flag}")
