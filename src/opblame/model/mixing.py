"""Keeping some nodes of a reduced-precision model in float32."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named

Types = Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]


class Mixer(Protocol):
    @property
    def reduced(self) -> Sequence[Node]:
        """The nodes that compute in float16, bfloat16 or integers, and could be lifted."""

    def lifted(self, nodes: Collection[Node]) -> Graph:
        """The model with those in float32, with the original's weights where there is an original."""

    def in_float32(self, nodes: Collection[Node]) -> Collection[Node]:
        """Those nodes, and the others that lifting them takes along."""

    def step(self, node: Node) -> float | None:
        """The quantisation step of the node's output, if it has a single one."""


def mixer_for(graph: Graph, types: Types, original: Graph | None) -> Mixer | None:
    if (declared := format_named(graph.format).mixer) is None:
        return None
    mixer: Mixer = declared.get()(graph, types, original)
    return mixer if mixer.reduced else None
