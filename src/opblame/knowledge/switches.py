"""What can be switched on a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opblame.model.learnt import Kind, Switch
from opblame.model.plugins import runtime_named
from opblame.targets.target import Target

KINDS: tuple[Kind, ...] = ("pass", "precision", "threads", "level")


def switches(target: Target) -> list[Switch]:
    """Narrowest first, without those that would change nothing. A release may still reject one with UsageError."""
    declared = runtime_named(target.runtime).switches
    known: list[Switch] = list(declared.get()(target)) if declared else []
    useful = (each for each in known if not (_holds(target.settings, each.settings) and _holds(target.env, each.env)))
    return sorted(useful, key=lambda switch: KINDS.index(switch.kind))


def combined(several: Sequence[Switch]) -> Switch:
    """All of them at once. Lists under one key are joined, also the passes' that are written with commas."""
    settings: dict[str, Any] = {}
    for is_pass, key, value in ((each.kind == "pass", *item) for each in several for item in each.settings.items()):
        if is_pass and isinstance(value, str) and isinstance(settings.get(key), str):
            value = ",".join(dict.fromkeys(f"{settings[key]},{value}".split(",")))
        settings[key] = list(dict.fromkeys([*settings.get(key, ()), *value])) if isinstance(value, list) else value
    env = {key: value for switch in several for key, value in switch.env.items()}
    kind = max((switch.kind for switch in several), key=KINDS.index)
    return Switch(kind, " and ".join(switch.name for switch in several), settings, env)


def _holds(present: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(key in present and str(present[key]) == str(value) for key, value in wanted.items())
