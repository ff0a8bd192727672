"""The read-only graph that the judge and the search see, whatever the format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from opblame.model.package import Package
from opblame.model.values import Calculator, Tensors, Value


@dataclass(frozen=True)
class Node:
    """One op. `key` is unique in the model and survives cutting; `name` is what the user calls it.

    `inputs` has "" for an omitted one, and ends with whatever its subgraphs read from outside.
    `bodies` labels the subgraphs that its format can open. A function call has one, with an empty label.
    In a body, `name` begins with the body's `path`.
    """

    key: str
    name: str = field(compare=False)
    op: str = field(compare=False)
    inputs: tuple[str, ...] = field(compare=False)
    outputs: tuple[str, ...] = field(compare=False)
    attributes: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    random: bool = field(default=False, compare=False)
    reads_only_shapes: bool = field(default=False, compare=False)
    bodies: tuple[str, ...] = field(default=(), compare=False)
    path: str = field(default="", compare=False)

    @property
    def own_name(self) -> str:
        """What the file, and so the runtime, calls it."""
        return self.name.removeprefix(self.path)


@dataclass(frozen=True)
class Input:
    """A declared input. A dimension is a size, a symbol's name, or None. `shape` or `dtype` is None if not stated."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...] | None

    @property
    def sizes(self) -> tuple[int | None, ...] | None:
        """The shape, with None for each size that is free."""
        return None if self.shape is None else tuple(size if isinstance(size, int) else None for size in self.shape)

    def takes(self, shape: Sequence[int]) -> bool:
        if (sizes := self.sizes) is None:
            return True
        return len(sizes) == len(shape) and all(size in (None, given) for size, given in zip(sizes, shape, strict=True))


@dataclass(frozen=True)
class Sealed:
    """A model that can be run, and never read or cut. It has the names of the `source` that it was built from."""

    contents: Package
    inputs: Sequence[Input] = ()
    source: Graph | None = None

    @property
    def outputs(self) -> Sequence[str]:
        return self.contents.outputs

    def package(self) -> Package:
        return self.contents


class Graph(Protocol):
    @property
    def format(self) -> str: ...

    @property
    def nodes(self) -> Sequence[Node]:
        """In an order in which they can run. Stored weights are not nodes."""

    @property
    def inputs(self) -> Sequence[Input]: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def constants(self) -> Tensors: ...

    def meaning(self, node: Node, inputs: Sequence[Value | None], calculator: Calculator) -> Sequence[Value]:
        """The node's outputs by its specification. Raises NotReplayable."""

    def can_expose(self, tensor: str) -> bool:
        """Whether a cut may end or begin at this tensor."""

    def cut(self, nodes: Collection[Node], feeds: Tensors, outputs: Sequence[str], constants: Tensors) -> Graph:
        """Those nodes as a model of their own, changed as little as possible.

        What they read from outside is in `feeds` (it becomes an input of that type), in `constants` (it becomes a
        stored constant), or is one of this graph's constants. Only the feeds' types and shapes are used.
        """

    def blank(self) -> tuple[Graph, Tensors] | None:
        """A model that does nothing, with this one's versions, and its feeds: a control for refusals."""

    def package(self) -> Package:
        """What a worker needs to run this graph."""

    def save(self, stem: Path) -> Path:
        """Writes the model in its own format, adding the suffix, and returns the file."""
