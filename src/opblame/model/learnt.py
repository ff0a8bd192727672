"""What the stages after the search find out about a fault, for the stages after them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["pass", "precision", "threads", "level"]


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
    # The stage of a compiler that is at fault if this cures, and no switch before it does.
    stage: str = ""

    def as_json(self) -> dict[str, Any]:
        return {"name": self.name, "kind": self.kind, "set": dict(self.settings), "env": dict(self.env)}


@dataclass
class Tried:
    """The sizes of one axis that were run, with the tensor's other axes as in `shape`."""

    tensor: str
    axis: int
    shape: tuple[int, ...]
    right: set[int] = field(default_factory=set)
    wrong: set[int] = field(default_factory=set)


@dataclass
class Learnt:
    # It leaves memory unwritten, or reads such memory, so its trials need marked memory.
    unwritten: bool = False
    cure: Switch | None = None
    # What the target computes instead, and another runtime that gets it right, in words.
    equals: str = ""
    right_on: str = ""
    # The axes that have a size below which it goes, the highest such size first.
    limits: Sequence[Tried] = ()
