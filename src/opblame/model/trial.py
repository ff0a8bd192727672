"""A trial: one piece run once, somewhere, and its outcome."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from opblame.model.graph import Graph, Node, Sealed
from opblame.model.values import Array, Tensors


@dataclass(frozen=True, eq=False)
class Piece:
    """A graph with everything needed to run it: one load, a call with each of `earlier`, and the call that counts."""

    graph: Graph
    feeds: Tensors
    earlier: Sequence[Tensors] = ()

    @property
    def steps(self) -> list[Tensors]:
        return [*self.earlier, self.feeds]

    def with_graph(self, graph: Graph) -> Piece:
        return replace(self, graph=graph)


@dataclass(frozen=True)
class Carry:
    """How a trial's steps hand their state on. `inputs` has, by output, the input that it becomes.

    An output with no elements leaves its input as it was. Of a later step's value for such an input, only the type and
    shape count. The first `sketched` steps give these outputs as sketches only.
    """

    inputs: Mapping[str, str]
    sketched: int = 0

    def handed_on(self, feeds: Tensors, outputs: Tensors) -> dict[str, Array]:
        return {
            fed: outputs[name] if getattr(outputs[name], "size", 1) else feeds[fed] for name, fed in self.inputs.items()
        }


@dataclass(frozen=True)
class Placement:
    """Where a trial's nodes ran, on a target that may leave some of them to the CPU.

    A node that the runtime folded or fused away has no place of its own, and counts with the device, if that ran any.
    """

    device: str
    on_cpu: Collection[str] = ()
    took_none: bool = False
    # Where those ran, for a device with another one between it and the CPU.
    instead: str = "cpu"

    def fell_back(self, node: Node) -> bool:
        return self.took_none or node.own_name in self.on_cpu


Status = Literal["ran", "refused", "crashed", "hung", "built"]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What a trial gave. `built` means that the target accepted the model and cannot execute it.

    `tensors` is the first run's result, by the graph's names. When later runs differ from it, `unlike_first` counts
    them and `variants` holds up to three whole results, the furthest from the first among them.
    `precision` is what the runtime says it has float32 in, by family ("weights", "contraction" or "all"): "tf32",
    "float16" or "bfloat16". `seconds` is the fastest run, without loading. `details` is the adapter's own JSON.
    All of that is of the last step. `earlier` has the other steps' outcomes, where they were asked for.
    """

    status: Status
    tensors: Tensors = field(default_factory=dict)
    variants: Sequence[Tensors] = ()
    runs: int = 0
    unlike_first: int = 0
    sketches: Tensors = field(default_factory=dict)
    low_bits: Tensors = field(default_factory=dict)
    message: str = ""
    signal: str = ""
    log: str = ""
    seconds: float = 0.0
    precision: Mapping[str, str] = field(default_factory=dict)
    placement: Placement | None = None
    # Whether a refusal came while converting, loading or running, and what a converter warned of.
    stage: Literal["convert", "load", "run"] | None = None
    warnings: Sequence[str] = ()
    # The outputs that changed between runs, and the shapes of those that came as sketches.
    unstable: Collection[str] = ()
    sketched_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # Why the user's settings do not fit this model, and why only its outputs can be judged.
    misfit: str = ""
    outputs_only: str = ""
    notes: Sequence[str] = ()
    # How a process that had run other trials died of this one, which a fresh process then ran.
    crashed_before: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    earlier: Sequence[Outcome] = ()


class Runner(Protocol):
    """A runtime with its settings, in some place."""

    @property
    def label(self) -> str:
        """Such as "onnxruntime 1.20.1 (cpu)"."""

    @property
    def runtime(self) -> str: ...

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def env(self) -> Mapping[str, str]: ...

    @property
    def fingerprint(self) -> Mapping[str, str]: ...

    def run(
        self,
        graph: Graph | Sealed,
        feeds: Mapping[str, Array],
        *,
        earlier: Sequence[Tensors] = (),
        every_step: bool = False,
        carry: Carry | None = None,
        runs: int = 1,
        spare_seconds: float = 0.0,
        sketch: Collection[str] = (),
        hold: Collection[str] = (),
        held: Collection[str] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Outcome:
        """Loads the graph once and runs it `runs` times, and on for up to `spare_seconds` (200 runs at most).

        The same session is first called with each of `earlier`: once, or with `every_step` as `feeds` is.
        With `carry`, each step takes its state from the one before.
        Outputs in `sketch` come back as sketches only, and with their `low_bits` if they are 8-bit integers.
        The worker keeps the outputs and held feeds named in `hold` until the next trial, where `held` names the feeds
        to take from there, which are not sent.
        `options` is JSON for the runtime's adapter. Raises OutOfTime, TargetError or UsageError.
        """

    def changed(self, settings: Mapping[str, Any], env: Mapping[str, str] | None = None) -> Runner:
        """The same place and connection, with these laid over its settings and environment."""

    def set_up_with(self, settings: Mapping[str, Any], env: Mapping[str, str]) -> Runner:
        """The same place and connection, with these instead of its own settings."""
