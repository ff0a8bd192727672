"""Writing new operators. Their outputs' shapes come from replaying them on example values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.meaning import meaning
from opblame.formats.tflite.parts import Document, Operator, Quantization, Subgraph, Tensor, type_of
from opblame.formats.tflite.schema import options_from, options_kind, options_table
from opblame.model.values import Array, Calculator, Value

# Runtimes only check that they know an op's version, so the first is the one that most of them load.
_FIRST_VERSIONS = {"BROADCAST_TO": 2}
# The input that an op's output takes its type from, where that is not the first.
_DATA_INPUTS = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def data_input(op: str) -> int:
    return _DATA_INPUTS.get(op, 0)


class Builder:
    """A maker of operators, whose names begin with `prefix`. `example` gives values for `tensors` that have none."""

    def __init__(
        self,
        calculator: Calculator,
        tensors: Mapping[str, Tensor] | None = None,
        prefix: str = "",
        example: Callable[[Tensor], Array] = lambda tensor: np.zeros(tensor.shape, tensor.dtype),
    ) -> None:
        self.calculator, self.prefix, self._example = calculator, prefix, example
        self.tensors = dict(tensors or {})
        self.operators: list[Operator] = []
        self.feeds: dict[str, Array] = {}
        self._made: dict[str, Array] = {}

    def value(self, name: str) -> Array:
        tensor = self.tensors[name]
        known = self.feeds.get(name, self._made.get(name))
        return known if known is not None else tensor.array if tensor.data is not None else self._example(tensor)

    def shape(self, name: str) -> tuple[int, ...]:
        return self.value(name).shape

    def add(self, tensor: Tensor) -> str:
        """Under a name that is still free."""
        name = stem = self.prefix + tensor.name
        count = 1
        while name in self.tensors:
            name = f"{stem}_{(count := count + 1)}"
        self.tensors[name] = replace(tensor, name=name, label=None)
        return name

    def input(self, array: Array, quantization: Quantization | None = None) -> str:
        name = self.add(Tensor("x", type_of(array.dtype), array.shape, quantization))
        self.feeds[name] = array
        return name

    def constant(self, array: Array, quantization: Quantization | None = None) -> str:
        return self.add(Tensor.holding("constant", np.asarray(array), quantization))

    def op(self, op: str, /, *inputs: Any, **keywords: Any) -> str:
        return self.several(op, *inputs, **keywords)[0]

    def several(
        self,
        op: str,
        /,
        *inputs: Any,
        like: Sequence[Tensor] | Tensor | None = None,
        version: int | None = None,
        **options: Any,
    ) -> list[str]:
        """An input is a name, "" if omitted, an array, or integers for an int32 constant.

        There is an output for each of `like`, with its type and quantisation. The default is the op's data.
        """
        names = tuple(
            each if isinstance(each, str) else self.constant(np.asarray(each, getattr(each, "dtype", np.int32)))
            for each in inputs
        )
        like = like or self.tensors[names[data_input(op)]]
        models = [like] if isinstance(like, Tensor) else like
        outputs = tuple(self.add(Tensor(op.lower(), each.type, (), each.quantization)) for each in models)
        kind = options_kind(op)
        options = options_from(options_table(kind, options)) if kind else {}
        self.append(Operator(outputs[0], op, names, outputs, options, kind, version or _FIRST_VERSIONS.get(op, 1)))
        return list(outputs)

    def append(self, operator: Operator) -> None:
        given = [Value.exact(self.value(name)) if name else None for name in operator.inputs]
        subgraph = Subgraph(self.tensors, [operator], [], [])
        results = meaning(Document([subgraph]), subgraph, operator, given, self.calculator)
        for name, result in zip(operator.outputs, results, strict=True):
            self._made[name] = result.stored()
            self.tensors[name] = self.tensors[name].resized(result.shape)
        self.operators.append(operator)

    def graph(self, outputs: Sequence[str]) -> TfliteGraph:
        """What has been built, as a model of its own."""
        read = {name for operator in self.operators for name in operator.inputs}
        self.feeds = {name: array for name, array in self.feeds.items() if name in read}
        return TfliteGraph(Document([Subgraph(self.tensors, self.operators, list(self.feeds), list(outputs))]))
