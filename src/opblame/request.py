"""What the user asked `diagnose` to do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Stage = Literal["locate", "explain", "shrink", "fix"]
STAGES: tuple[Stage, ...] = ("locate", "explain", "shrink", "fix")
Progress = Callable[[str], None]
# The relative error that the outputs may have, unless the user says otherwise.
ALLOW = 0.01


@dataclass(frozen=True, kw_only=True)
class Side:
    """A runtime and its place, as typed. `spec` is `RUNTIME[==VERSION][:DEVICE]` or a name from `opblame.toml`."""

    spec: str
    python: str | None = None
    ssh: str | None = None
    via: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `diagnose`. An input is a path or arrays by name. With no `out`, nothing is written."""

    model: str
    target: Side
    inputs: Sequence[str | Path | Mapping[str, Any]] = ()
    outputs: Sequence[str] = ()
    original: str | None = None
    reference: Side | None = None
    out: Path | None = None
    runs: int | None = None
    until: Stage = "fix"
    budget_seconds: float = 600.0
    allow: float = ALLOW
    progress: Progress = lambda doing: None
    metric: str = "l2"
    steps: int | None = None
    # By output, the input that it becomes in the next step.
    carry: Mapping[str, str] = field(default_factory=dict)
    prompt: str | None = None

    def reaches(self, stage: Stage) -> bool:
        return STAGES.index(self.until) >= STAGES.index(stage)
