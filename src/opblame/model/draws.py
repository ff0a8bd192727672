"""What a format supplies so that a target can be swept with no model: drawn models, and the traits of any node."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from opblame.model.graph import Graph
from opblame.model.trial import Piece
from opblame.model.values import Tensors

Trait = bool | int | float | str
Traits = Mapping[str, Trait]
# The beginnings of the names of traits that tell of a tensor's size, of its values, and of a node's neighbours.
SIZE, VALUES, CONTEXT = "size:", "values:", "context:"


class Use(NamedTuple):
    """A node with no name and no weights. By their places: the nodes that it `reads`, and those that share an input."""

    op: str
    reads: Sequence[int]
    beside: Sequence[int]
    traits: Traits


# A graph's nodes, in running order.
Outline = Sequence[Use]


class Recipe(NamedTuple):
    """All that a draw is made from. `changes` overrule some of the seed's choices, by their places."""

    family: str
    seed: int
    version: int
    changes: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True, eq=False)
class Draw:
    """A small valid model. Every name in it begins with `tag`. `others` are the choices that it could have made.

    `kinds` are the things in it that a runtime may refuse, each with a first guess at the chance of that.
    """

    recipe: Recipe
    piece: Piece
    outline: Outline
    tag: str
    version: int
    others: Sequence[tuple[int, int]]
    kinds: Mapping[str, float]
    size: int


class Drawer(Protocol):
    """A format's draws. A version is the format's own, such as an opset."""

    # The most used first.
    versions: Sequence[int]

    def plan(self, ops: Collection[str]) -> Iterator[Recipe]:
        """The whole sweep, or that of these ops. What deployed models use most comes first. Raises UsageError."""

    def like(self, graph: Graph, feeds: Tensors) -> None:
        """From now on, the plan is of this model's ops and shapes."""

    def draw(self, recipe: Recipe) -> Draw | None:
        """None if the result breaks the format's rules, or the replay cannot compute it."""

    def blank(self, version: int) -> Piece:
        """A model that does next to nothing."""

    def together(self, draws: Sequence[Draw]) -> Piece:
        """Draws of one version, side by side in one model."""

    def outline(self, graph: Graph, feeds: Tensors) -> Outline:
        """A node that the replay does not reach has only the traits that the file states."""

    def evaluated(self, piece: Piece) -> tuple[str, Tensors] | None:
        """The name of the format's own reference implementation and its outputs, if it can run this."""
