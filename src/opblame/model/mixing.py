"""The places where a reduced-precision model rounds, and the same model with some of them changed."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np

from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named
from opblame.model.values import Array

Types = Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]


@dataclass(frozen=True, eq=False)
class Grid:
    """The levels `lowest` to `highest`, each worth `(level - zero) * scale`. Both broadcast against the tensor."""

    scale: Array
    zero: Array
    lowest: int
    highest: int

    @property
    def span(self) -> tuple[float, float]:
        low, high = ((level - self.zero) * self.scale for level in (self.lowest, self.highest))
        return float(low.min()), float(high.max())

    @property
    def step(self) -> float:
        return float(self.scale.max())

    def levels(self, real: Array) -> Array:
        return np.asarray(self._steps(real) + self.zero)

    def rounded(self, real: Array) -> Array:
        steps = self._steps(real)
        steps *= self.scale
        return steps

    def _steps(self, real: Array) -> Array:
        steps = np.asarray(real / self.scale)
        np.clip(np.rint(steps, out=steps), self.lowest - self.zero, self.highest - self.zero, out=steps)
        return steps

    def over(self, low: float, high: float) -> Grid:
        """The same levels over another range. One that is symmetric about zero stays so."""
        low, high = min(low, 0.0), max(high, 0.0)
        if low == high:
            return self
        if self.lowest < 0 and not self.zero.any():
            return replace(self, scale=np.array(max(-low, high) / self.highest, np.float32))
        scale = (high - low) / (self.highest - self.lowest)
        zero = np.array(round(self.lowest - low / scale), np.float32)
        return replace(self, scale=np.array(scale, np.float32), zero=zero)


@dataclass(frozen=True, eq=False)
class Centred(Grid):
    """A weight's grid, with the node's bias moved to cancel its mean error on inputs with these channel `means`."""

    means: Array


@dataclass(frozen=True, eq=False)
class Rounding:
    """One place where precision is lost: a quantised activation or weight, or a `node` that is narrow as a whole.

    `node` is the one to name. `probe` has an activation's values in the model with nothing rounded.
    """

    kind: Literal["activation", "weight", "node"]
    tensor: str
    node: Node
    grid: Grid | None = None
    probe: str = ""
    is_input: bool = False
    is_output: bool = False
    # The ends of an activation function that the quantiser stands in for.
    bounds: tuple[float, float] = (-np.inf, np.inf)
    # Beyond these, a value makes no difference to what reads it, such as a sigmoid.
    felt: tuple[float, float] = (-np.inf, np.inf)
    # Whether it joins tensors. Where nothing computes with the whole, `parts` are the probes of what is cut from it.
    joins: bool = False
    parts: tuple[str, ...] | None = None
    # A weight's true values where they are known, and the axis along which it may have a scale for each channel.
    weight: Array | None = field(default=None, repr=False)
    axis: int | None = None
    is_product: bool = False
    # For the weight of a node with a bias: the probe of what it multiplies, whose channels are on axis 1.
    meets: str = ""
    # How many bits `Wider` gives it, if any.
    wider: int | None = None


@dataclass(frozen=True, eq=False)
class Wider:
    """Twice the bits. An activation gets them over the range of `grid`."""

    grid: Grid | None = None


@dataclass(frozen=True, eq=False)
class Apart:
    """No scale for the joined tensor, and one of its own for each part, by its probe."""

    grids: Mapping[str, Grid]


# What becomes of each rounding that changes. None is float32.
Plan = Mapping[Rounding, Grid | Wider | Apart | None]


class Mixer(Protocol):
    # False if its models are only good for measuring.
    makes_fixes: bool

    @staticmethod
    def keeping(nodes: Sequence[Node]) -> list[str]:
        """The lines that make the usual converter to float16 leave these nodes alone."""

    @property
    def roundings(self) -> Sequence[Rounding]:
        """In the graph's order."""

    @property
    def remarks(self) -> Sequence[str]:
        """What the user should know of every changed model."""

    def changed(self, plan: Plan) -> Graph:
        """The model to deploy. What is in float32 has the original's weights, where there is an original."""

    def only(self, roundings: Collection[Rounding], plan: Plan) -> Graph:
        """The model in float32 but for these roundings, as the plan has them. It is for measuring."""

    def in_float32(self, plan: Plan) -> Sequence[Node]:
        """The nodes that the plan takes out of their narrow type. No integer kernel reads or writes floats."""

    def rescaled(self, peaks: Mapping[str, float]) -> tuple[Graph, Sequence[Node]] | None:
        """With these float16 tensors scaled into range and back, and the nodes between. None if an op forbids it."""

    def recipe(self, plan: Plan) -> tuple[list[str], dict[str, Any]]:
        """The plan as arguments of the usual converters, and the contents of the `ranges.json` that they read."""


def mixer_for(graph: Graph, types: Types, original: Graph | None) -> Mixer | None:
    if (declared := format_named(graph.format).mixer) is None:
        return None
    mixer: Mixer = declared.get()(graph, types, original)
    return mixer if mixer.roundings else None
