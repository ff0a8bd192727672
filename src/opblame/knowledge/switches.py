"""What can be switched on a runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opblame.model.plugins import runtime_named
from opblame.targets.target import Target

Kind = Literal["pass", "precision", "threads", "level"]
KINDS: tuple[Kind, ...] = ("pass", "precision", "threads", "level")


@dataclass(frozen=True)
class Switch:
    """One change to lay over the target with `target.changed(settings, env)`.

    A `pass` turns one optimisation off, and any number of them can be combined. A `level` turns many off, or picks
    other kernels. `precision` asks for more exact arithmetic, and `threads` for one thread. `name` reads after "with":
    "ConvBNFusion off", "one thread". A list among the settings already holds what the target's own list does.
    """

    kind: Kind
    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # Set for a pass that swaps ops for others: where it is the cure, even one node's own kernel is innocent.
    rewrites: bool = False

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, "set": dict(self.settings), "env": dict(self.env)}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> Switch:
        return Switch(stored["kind"], stored["name"], stored["set"], stored["env"])


def switches(target: Target) -> list[Switch]:
    """Narrowest first, without those that would change nothing. A release may still reject one with UsageError."""
    declared = runtime_named(target.runtime).switches
    known: list[Switch] = list(declared.get()(target)) if declared else []
    useful = (each for each in known if not (_holds(target.settings, each.settings) and _holds(target.env, each.env)))
    return sorted(useful, key=lambda switch: KINDS.index(switch.kind))


def combined(several: Sequence[Switch]) -> Switch:
    """All of them at once. Lists under one key are joined."""
    settings: dict[str, Any] = {}
    for key, value in (item for switch in several for item in switch.settings.items()):
        settings[key] = list(dict.fromkeys([*settings.get(key, ()), *value])) if isinstance(value, list) else value
    env = {key: value for switch in several for key, value in switch.env.items()}
    kind = max((switch.kind for switch in several), key=KINDS.index)
    return Switch(kind, " and ".join(switch.name for switch in several), settings, env)


def _holds(present: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    return all(key in present and str(present[key]) == str(value) for key, value in wanted.items())
