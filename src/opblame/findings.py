"""The result of every verb. `report.json`, the terminal and the page are views of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from numpy.typing import NDArray

Verdict = Literal["agrees", "differs", "refused", "crashed", "inconclusive"]
Cause = Literal[
    "kernel",
    "optimizer",
    "unwritten",
    "nondeterministic",
    "overflow",
    "precision",
    "quantization",
    "calibration",
    "state",
    "conversion",
    "unsupported",
    "crash",
    "unknown",
    "input-scale",
    "input-normalization",
    "channel-order",
    "layout",
    "resize",
    "binding-order",
    "weights",
    "train-mode",
    "export",
]

# Begins each piece of advice that repeats an entry of `details["known_issues"]`.
KNOWN_ISSUE = "If it is the known issue: "


@dataclass(frozen=True, kw_only=True)
class Op:
    """A node as a reader wants to see it. Tensors are spelled like `float32[1,8,12,12]`."""

    name: str
    type: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Deviation:
    """How far a tensor is from the truth. `budgets` above 1 is more than rounding explains."""

    budgets: float
    relative_l2: float
    largest: float
    wrong_elements: int
    elements: int


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    """The tensors behind a finding, for the page to draw. They are not stored in `report.json`."""

    tensor: str
    expected: NDArray[Any]
    actual: NDArray[Any]
    wrong: NDArray[Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault. `nodes` is empty where no part of the model shows it."""

    nodes: tuple[str, ...]
    cause: Cause
    summary: str
    ops: tuple[Op, ...] = ()
    deviation: Deviation | None = None
    evidence: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    reproducer: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    exhibit: Exhibit | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Fix:
    """What to deploy instead. Paths are relative to the report's folder. `converted` are a runtime's own files."""

    model: str | None = None
    patch: str | None = None
    set: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    verified: bool = False
    summary: str = ""
    evidence: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    latency_ms_before: float | None = None
    latency_ms_after: float | None = None
    output_error: float | None = None
    converted: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Cost:
    target_runs: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class OpError:
    """One op's error in rounding budgets, or None where it was not judged."""

    name: str
    type: str
    budgets: float | None


@dataclass(frozen=True, kw_only=True)
class Chart:
    """A table, drawn as the line of its column `y` against its column `x`. `marked` is the row that matters.

    The terminal prints a table that is short. A cell is a number or text, and a number's unit is in its column's name.
    """

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[float | str | None, ...], ...]
    x: int = 0
    y: int = 1
    marked: int | None = None
    logarithmic: bool = False


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of a verb.

    `environments` maps a side ("target", "reference") to its fingerprint; `differences` are between them.
    `output_error` is the relative L2 distance of the untouched outputs from the truth, on the worst sample and output.
    `samples` is how many samples the model ran on. `placement` counts its nodes by where they ran.
    """

    verb: str
    verdict: Verdict
    summary: str
    model: str = ""
    target: str = ""
    findings: tuple[Finding, ...] = ()
    fix: Fix | None = None
    notes: tuple[str, ...] = ()
    next_step: str = ""
    environments: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    differences: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    profile: tuple[OpError, ...] = field(default=(), repr=False)
    cost: Cost = Cost()
    details: Mapping[str, Any] = field(default_factory=dict)
    output_error: float | None = None
    samples: int | None = None
    placement: Mapping[str, int] | None = None
    first_bad_step: int | None = None
    charts: tuple[Chart, ...] = field(default=(), repr=False)
