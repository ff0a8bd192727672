"""ExecuTorch's switches: each kind of op that XNNPACK can be kept from taking."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target


def switches(target: Target) -> Iterator[Switch]:
    if target.device == "cpu":
        return
    kept = target.settings.get("portable_ops", [])
    for op in (op for op in target.call("delegated_ops") if op not in kept):
        yield Switch("pass", f"{op} kept out of the delegate", {"portable_ops": [*kept, op]})
    yield Switch("level", "a delegate for each op", {"per_op_mode": True})
