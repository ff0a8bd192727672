"""A subgraph's stored weights."""

from __future__ import annotations

from opblame.formats.tflite.parts import Operator, Subgraph
from opblame.model.stored import Arrays
from opblame.model.values import Array


class Constants(Arrays):
    """Weights and variables by name, decoded when asked for.

    A float16 or sparse weight is an op on a constant. Delegates take that op as part of the weight and never write its
    output, so it is no node here either: it is among the `unpackers`, by its output, and travels with its readers.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        written = {*subgraph.inputs, *(name for operator in subgraph.operators for name in operator.outputs)}
        self._tensors = subgraph.tensors
        self._sources = {name: subgraph.tensors[name] for name in subgraph.used() if name not in written}
        super().__init__(self._sources)
        self.unpackers: dict[str, Operator] = {}
        for operator in subgraph.operators:
            if self._unpacks(operator) and operator.outputs[0] not in subgraph.outputs:
                self._sources[operator.outputs[0]] = self._sources[operator.inputs[0]]
                self.unpackers[operator.outputs[0]] = operator
        self._decoded: dict[str, Array] = {}

    def _unpacks(self, operator: Operator) -> bool:
        if operator.op not in ("DENSIFY", "DEQUANTIZE") or operator.inputs[0] not in self._sources:
            return False
        return operator.op == "DENSIFY" or self._tensors[operator.inputs[0]].type == "FLOAT16"

    def behind(self, name: str) -> list[Operator]:
        """The unpackers that lead to this constant."""
        return [*self.behind(self.unpackers[name].inputs[0]), self.unpackers[name]] if name in self.unpackers else []

    def __getitem__(self, name: str) -> Array:
        if name not in self._decoded:
            self._decoded[name] = self._sources[name].array.astype(self._tensors[name].dtype, copy=False)
        return self._decoded[name]
