"""What holds of a graph's tensors in every run. A rewrite that relies on nothing else keeps dynamic dimensions."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.types import as_input
from opblame.judge.calculator import Float64Calculator
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.model.values import Array, NotReplayable, Value
from opblame.remedies.rule import Site

Shape = tuple[int | None, ...]

_SIZED_BY_EVERY_INPUT = {"Compress", "ConstantOfShape", "If", "Loop", "NonMaxSuppression", "NonZero", "Range", "Unique"}
_SIZED_BY_LATER_INPUTS = {"AffineGrid", "CenterCropPad", "Col2Im", "DFT", "Expand", "MaxUnpool", "OneHot", "Pad"}
_SIZED_BY_LATER_INPUTS |= {"Reshape", "Resize", "STFT", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"}
_SIZED_BY_LATER_INPUTS |= {"SplitToSequence", "Upsample"}


class Facts:
    def __init__(self, site: Site) -> None:
        assert isinstance(site.graph, OnnxGraph)
        self.graph, self.site = site.graph, site
        self.topology = Topology(site.graph)
        self._values: dict[str, Array | None] = {}

    def dtype(self, name: str) -> np.dtype[Any] | None:
        if name in self.graph.constants:
            return self.graph.constants[name].dtype
        stated = self._stated(name)[0]
        return self.site.seen[name][0] if stated is None and name in self.site.seen else stated

    def shape(self, name: str) -> Shape | None:
        """None for each size that may change between runs."""
        if name in self.graph.constants:
            return self.graph.constants[name].shape
        stated = self._stated(name)[1]
        if name not in self.site.seen:
            return stated
        seen = self.site.seen[name][1]
        if name in self._settled[0]:
            return seen
        if stated is None or len(stated) != len(seen):
            return (None,) * len(seen)
        return tuple(size if size == other else None for size, other in zip(stated, seen, strict=True))

    def is_constant(self, name: str) -> bool:
        return name in self.graph.constants or name in self._settled[1]

    def value(self, name: str) -> Array | None:
        """The tensor's value, if no input can change it."""
        if name in self.graph.constants:
            return self.graph.constants[name]
        if not self.is_constant(name):
            return None
        if name not in self._values:
            until = {each for each in self.topology.producers if each in self._values or not self._is_computed(each)}
            for node in self.topology.ancestors([name], until) if self._is_computed(name) else ():
                self._compute(node)
            self._values.setdefault(name, self._hollow(name) if self._is_empty(name) else None)
        return self._values[name]

    def _is_computed(self, name: str) -> bool:
        return self.is_constant(name) and name in self.topology.producers and not self._is_empty(name)

    def _compute(self, node: Node) -> None:
        read = self._hollow if node.reads_only_shapes else self.value
        arrays = {name: read(name) for name in node.inputs if name}
        results: list[Any] = [None] * len(node.outputs)
        if all(array is not None for array in arrays.values()):
            inputs = [Value.exact(arrays[name]) if name else None for name in node.inputs]
            try:
                results = [each.stored() for each in self.graph.meaning(node, inputs, Float64Calculator(bounded=False))]
            except NotReplayable:
                results = [self.site.value(name) for name in node.outputs]
        for name, result in zip(node.outputs, results, strict=False):
            self._values[name] = np.asarray(result) if isinstance(result, np.ndarray | np.generic) else None

    def _hollow(self, name: str) -> Array | None:
        shape, dtype = self.shape(name), self.dtype(name)
        if shape is None or None in shape or dtype is None:
            return None
        return np.broadcast_to(np.zeros((), dtype), [size or 0 for size in shape])

    def _is_empty(self, name: str) -> bool:
        shape = self.shape(name)
        return shape is not None and 0 in shape and None not in shape

    def _stated(self, name: str) -> tuple[np.dtype[Any] | None, Shape | None]:
        if name not in self.graph.types:
            return None, None
        stated = as_input(ValueInfoProto(type=self.graph.types[name]))
        return stated.dtype, stated.sizes

    @cached_property
    def _settled(self) -> tuple[set[str], set[str]]:
        """The tensors whose shapes no input can change, and those whose values none can."""
        shapes, values = {"", *self.graph.constants}, {"", *self.graph.constants}

        def note(name: str, settled: bool) -> None:
            stated = self._stated(name)[1]
            if settled or (stated is not None and None not in stated):
                shapes.add(name)
                if 0 in (self.site.seen[name][1] if name in self.site.seen else stated or ()):
                    values.add(name)

        for each in self.graph.inputs:
            if each.shape is not None and all(isinstance(size, int) for size in each.shape):
                note(each.name, True)
        for node in self.graph.nodes:
            later = node.op in _SIZED_BY_LATER_INPUTS or node.op.startswith("Reduce")
            sizing = node.inputs if node.op in _SIZED_BY_EVERY_INPUT else node.inputs[1:] if later else ()
            settled = shapes.issuperset(node.inputs) and values.issuperset(sizing)
            if not node.random and ((node.reads_only_shapes and settled) or values.issuperset(node.inputs)):
                values.update(node.outputs)
            for name in node.outputs:
                note(name, settled)
        return shapes, values
