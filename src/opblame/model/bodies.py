"""What a format supplies so that the bodies of branches, loops and functions can be searched and rewritten."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opblame.model.editing import editor_of
from opblame.model.graph import Graph, Node
from opblame.model.values import Calculator, Tensors, Value


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of a node's body. `number` counts from 1, and is 0 for a body that the node's inputs do not reach."""

    label: str
    number: int
    feeds: Tensors


class Bodies(ABC):
    """The part of an editor that opens nodes. A `label` is one of the node's `bodies`."""

    @abstractmethod
    def follow(
        self,
        graph: Graph,
        node: Node,
        inputs: Sequence[Value | None],
        calculator: Calculator,
        seen: Callable[[Pass], None],
    ) -> None:
        """Replays the node as far as that can be done, and tells of each pass as it begins."""

    @abstractmethod
    def body(self, graph: Graph, node: Node, label: str, feeds: Tensors, *, exact: bool = False) -> Graph:
        """The body as a model of its own, with its nodes named by their path. Stored constants stay constants.

        It states what holds in every pass, and takes only types from `feeds`. With `exact` it has their shapes.
        """

    @abstractmethod
    def with_body(self, graph: Graph, node: Node, label: str, body: Graph) -> Graph:
        """The graph with a rewritten body put back. Raises ValueError, with a clause, for one that cannot be."""


def bodies_of(graph: Graph) -> Bodies:
    """For a graph with a node that has `bodies`."""
    editor = editor_of(graph)
    assert isinstance(editor, Bodies)
    return editor
