"""A piece's tensors and attributes as plain data, and the places in them that hold a size."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from opblame.model.editing import Editor, editor_of
from opblame.model.graph import Node
from opblame.model.trial import Piece
from opblame.model.values import Array


@dataclass(frozen=True)
class Slot:
    """A tensor's axis, an element of a shape tensor, or an element of a node's attribute."""

    kind: Literal["axis", "element", "attribute"]
    name: str
    index: int
    node: Node | None = None


@dataclass(frozen=True, eq=False)
class Miniature:
    """A piece with other `tensors`: its feeds, which stay feeds, and the constants that the format can replace."""

    original: Piece
    editor: Editor
    tensors: Mapping[str, Array]
    attributes: Mapping[Node, Mapping[str, Any]] = field(default_factory=dict)

    @staticmethod
    def of(piece: Piece) -> Miniature:
        graph, editor = piece.graph, editor_of(piece.graph)
        read = (name for node in graph.nodes for name in node.inputs if editor.edits_weights)
        constants = {name: graph.constants[name] for name in read if name in graph.constants}
        arrays = {name: array for name, array in piece.feeds.items() if isinstance(array, np.ndarray)}
        return Miniature(piece, editor, {**arrays, **constants, **arrays})

    @cached_property
    def piece(self) -> Piece:
        feeds = {name: self.tensors.get(name, array) for name, array in self.original.feeds.items()}
        constants = {name: array for name, array in self.tensors.items() if name not in feeds}
        return Piece(self.editor.rebuilt(self.original.graph, feeds, constants, self.attributes), feeds)

    @cached_property
    def data(self) -> dict[str, Array]:
        """The tensors that hold activations or weights."""
        parameters = self.editor.parameters(self.original.graph)
        return {name: array for name, array in self.tensors.items() if name not in parameters}

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in self.tensors.values())

    @cached_property
    def key(self) -> str:
        digest = hashlib.sha256(repr(self.attributes).encode())
        for array in self.tensors.values():
            digest.update(
                repr(array.shape).encode()
                + (repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
            )
        return digest.hexdigest()

    @cached_property
    def slots(self) -> dict[Slot, int]:
        graph = self.original.graph
        slots = {
            Slot("axis", name, at): size for name, array in self.data.items() for at, size in enumerate(array.shape)
        }
        for name in (name for name in self.tensors if name in self.editor.sizes(graph)):
            slots |= {Slot("element", name, at): int(size) for at, size in enumerate(self.tensors[name].flat)}
        for node in graph.nodes:
            for name in self.editor.size_attributes(node):
                sizes = np.ravel(self._attribute(node, name))
                slots |= {Slot("attribute", name, at, node): int(size) for at, size in enumerate(sizes)}
        return slots

    def _attribute(self, node: Node, name: str) -> Any:
        return self.attributes.get(node, {}).get(name, node.attributes[name])

    def with_tensors(self, tensors: Mapping[str, Array]) -> Miniature:
        return replace(self, tensors={**self.tensors, **tensors})

    def scaled(self, slots: Collection[Slot], before: int, after: int, *, from_end: bool = False) -> Miniature | None:
        """Each slot times after/before, or None where that is not whole. Axes keep their first or last values."""
        tensors, attributes = dict(self.tensors), {node: dict(each) for node, each in self.attributes.items()}
        for slot in slots:
            size, rest = divmod(self.slots[slot] * after, before)
            if rest or not 0 < size < 2**31:
                return None
            if slot.kind == "axis":
                tensors[slot.name] = _resized(tensors[slot.name], slot.index, size, from_end)
            elif slot.node is None:
                tensors[slot.name] = _with_element(tensors[slot.name], slot.index, size)
            else:
                own = attributes.setdefault(slot.node, {})
                present = own.get(slot.name, slot.node.attributes[slot.name])
                own[slot.name] = _with_element(present, slot.index, size).tolist()
        return replace(self, tensors=tensors, attributes=attributes)

    def with_indices_below(self, size: int) -> Miniature | None:
        """For when an axis that is indexed has shrunk. None if no tensor could be such an index."""
        wide = {name: array for name, array in self.data.items() if array.dtype.name in ("int32", "int64")}
        beyond = {name: array for name, array in wide.items() if np.abs(array).max(initial=0) >= size}
        return self.with_tensors({name: np.asarray(np.fmod(a, size)) for name, a in beyond.items()}) if beyond else None


def _resized(array: Array, axis: int, size: int, from_end: bool) -> Array:
    """In the array's own memory order, which some faults need."""
    if size > array.shape[axis]:
        return np.take(array, range(size), axis, mode="wrap")
    kept = slice(-size, None) if from_end else slice(size)
    return array[(*[slice(None)] * axis, kept)].copy(order="K")


def _with_element(values: Any, index: int, value: int) -> Array:
    changed = np.array(values)
    changed.flat[index] = value
    return changed
