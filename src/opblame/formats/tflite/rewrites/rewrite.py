"""Replacing one operator with others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.formats.tflite.building import Builder, data_input
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.ops.use import CLAMPS
from opblame.formats.tflite.parts import Operator, Tensor
from opblame.formats.tflite.quantization import parameters, real
from opblame.judge.calculator import Float64Calculator
from opblame.model.values import Array, NotReplayable, Value
from opblame.remedies.rule import Candidate, Declined, Rule, Site

FLOAT = Tensor("", "FLOAT32", ())
Pairs = Sequence[Sequence[int]]


class Rewrite(Builder):
    """An operator being replaced. `x` is its data and `y` its first output. Methods add operators and return a name."""

    def __init__(self, site: Site, graph: TfliteGraph, operator: Operator) -> None:
        super().__init__(Float64Calculator(bounded=False), graph.tensors, f"{operator.key}/fixed/", self._seen)
        self.site, self.original, self.operator = site, graph, operator
        self.kind, self.inputs, self.options = operator.op, operator.inputs, operator.options
        self.x, self.y = operator.inputs[data_input(operator.op)], operator.outputs[0]
        self._examples: dict[str, Array] = {}

    def _seen(self, tensor: Tensor) -> Array:
        """Only integers can steer an op, so the others need no true values."""
        if tensor.name not in self._examples:
            steers = tensor.type in ("INT32", "INT64") and tensor.name in self.site.seen
            known = self.site.value(tensor.name) if steers else None
            shape = self.site.seen[tensor.name][1] if tensor.name in self.site.seen else tensor.shape
            self._examples[tensor.name] = np.ones(shape, tensor.dtype) if known is None else known
        return self._examples[tensor.name]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and bool(self.inputs[index])

    def is_quantized(self, name: str) -> bool:
        return self.tensors[name].is_quantized

    def is_dynamic(self, name: str, axis: int = 0) -> bool:
        return (signature := self.tensors[name].signature) is not None and len(signature) > 0 and signature[axis] < 0

    def fixed(self, name: str, axes: Collection[int] | None = None) -> tuple[int, ...]:
        """The shape, of which those axes (all but the first, by default) must not be dynamic."""
        shape = self.shape(name)
        if any(self.is_dynamic(name, axis) for axis in (range(1, len(shape)) if axes is None else axes)):
            raise Declined("it depends on a dimension that is dynamic")
        return shape

    def stored(self, name: str) -> Tensor | None:
        """As a constant, also where it is unpacked from one, as float16 weights are."""
        tensor = self.tensors[name]
        source = next((each for each in self.original.main.operators if name in each.outputs), None)
        if source is not None and source.op in ("DEQUANTIZE", "DENSIFY") and (packed := self.stored(source.inputs[0])):
            return tensor.filled(packed.array if source.op == "DENSIFY" else real_values(packed))
        return tensor if tensor.data is not None else None

    def weight(self, index: int) -> Tensor:
        tensor = self.stored(self.inputs[index])
        if tensor is None:
            raise Declined(f"its input {index} is not constant")
        return tensor

    def integers(self, index: int) -> list[int]:
        return [int(item) for item in self.weight(index).array.flat]

    def changed(self, tensor: Tensor, array: Array, **quantization: Any) -> str:
        """A constant like this one, with other values."""
        given = tensor.quantization and replace(tensor.quantization, **quantization)
        if given is not None and given.details[0]:
            raise Declined("its weights are quantised in blocks")
        return self.add(replace(tensor.filled(array), name="weight", quantization=given))

    def again(self, *inputs: Any, like: Tensor | None = None, **changes: Any) -> str:
        """The same op on these leading inputs, with the rest as they were."""
        inputs = (*inputs, *self.inputs[len(inputs) :])
        models = like or [self.tensors[name] for name in self.operator.outputs]
        return self.op(self.kind, *inputs, like=models, version=self.operator.version, **{**self.options, **changes})

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.op("RESHAPE", x, np.array(shape, np.int32), new_shape=[int(size) for size in shape])

    def reshape_like(self, x: str, model: str) -> str:
        shape = self.fixed(model)
        return self.reshape(x, [-1, *shape[1:]] if shape else [])

    def pad(self, x: str, pairs: Pairs, fill: float | None = None) -> str:
        """With the real value zero, or else `fill` as stored. A negative amount crops."""
        widths = np.array(pairs, np.int32)
        if (widths > 0).any():
            tensor = self.tensors[x]
            filler = [] if fill is None else [self.constant(np.array(fill, tensor.dtype), tensor.quantization)]
            x = self.op("PADV2" if filler else "PAD", x, np.maximum(widths, 0), *filler)
        crops = [slice(-before if before < 0 else None, after if after < 0 else None) for before, after in widths]
        return self.slice(x, crops)

    def slice(self, x: str, slices: Sequence[slice]) -> str:
        slices = [*slices, *[slice(None)] * (len(self.shape(x)) - len(slices))]
        if all(not each.start and each.stop is None and each.step in (None, 1) for each in slices):
            return x
        bounds = zip(*((each.start or 0, each.stop or 0, each.step or 1) for each in slices), strict=True)
        open_ends = sum(1 << axis for axis, each in enumerate(slices) if each.stop is None)
        return self.op("STRIDED_SLICE", x, *bounds, end_mask=open_ends)

    def to_front(self, x: str, axis: int) -> str:
        """Swaps that axis with the first. Doing it again undoes it."""
        order = list(range(len(self.shape(x))))
        order[0], order[axis] = order[axis], order[0]
        return self.op("TRANSPOSE", x, order) if axis else x

    def take(self, x: str, indices: Array, axis: int) -> str:
        """Old releases gather along the first axis only."""
        return self.to_front(self.op("GATHER", self.to_front(x, axis), indices.astype(np.int32)), axis)

    def number(self, value: Any) -> str:
        return self.constant(np.asarray(value, np.float32))

    def real(self, name: str) -> str:
        """In float32 if it is quantised."""
        if not name or not self.is_quantized(name):
            return name
        if tensor := self.stored(name):
            return self.constant(real_values(tensor))
        return self.op("DEQUANTIZE", name, like=FLOAT)

    def floats(self, *names: str) -> list[str]:
        """For formulas that hold for real numbers only."""
        if any(self.tensors[name].type != "FLOAT32" and not self.is_quantized(name) for name in names):
            raise Declined("its operands are not float32 or quantised")
        return [self.real(name) for name in names]

    def activated(self, x: str) -> str:
        activation = self.options.get("fused_activation_function", "NONE")
        tensor = self.tensors[x]
        if activation not in CLAMPS or tensor.type == "FLOAT32":
            return x if activation == "NONE" else self.op(activation, x)
        # The activations have no kernels for some integer types.
        scale, zero = parameters(tensor, 0) if tensor.is_quantized else (np.ones(()), np.zeros(()))
        limits = np.iinfo(tensor.dtype)
        for op, bound in zip(("MAXIMUM", "MINIMUM"), CLAMPS[activation], strict=True):
            if bound is not None:
                level = np.clip(np.rint(bound / scale) + zero, limits.min, limits.max)
                x = self.op(op, x, self.constant(np.array(level, tensor.dtype), tensor.quantization))
        return x

    def quantized(self, x: str, like: Tensor) -> str:
        """Releases of the uint8 era have no QUANTIZE."""
        assert like.quantization is not None
        if like.type != "UINT8" and self.kind != "QUANTIZE":
            return self.op("QUANTIZE", x, like=like)
        (scale, zero), limits = like.quantization.along(0), np.iinfo(like.dtype)
        level = self.op("FLOOR", self.op("ADD", self.op("MUL", x, self.number(1 / scale)), self.number(zero + 0.5)))
        level = self.op("MINIMUM", self.op("MAXIMUM", level, self.number(limits.min)), self.number(limits.max))
        return self.op("CAST", level, like=like)

    def finish(self, results: Sequence[str]) -> TfliteGraph:
        """The graph with the new operators in place of the old one, and their results under its outputs' names."""
        names = {}
        for result, output in zip(results, self.operator.outputs, strict=True):
            if self.is_quantized(output) and self.tensors[result].type == "FLOAT32":
                result = self.quantized(result, self.tensors[output])
            if result in names or not any(result in each.outputs for each in self.operators):
                result = self.reshape_like(result, output)
            names[result] = output

        def renamed(old: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in old)

        added = [
            replace(each, key=names.get(each.key, each.key), inputs=renamed(each.inputs), outputs=renamed(each.outputs))
            for each in self.operators
        ]
        main = self.original.main
        operators = [new for each in main.operators for new in (added if each is self.operator else [each])]
        kept = _without_orphans(operators, main.operators, main.outputs)
        return TfliteGraph(self.original.document.with_main(replace(main, tensors=self.tensors, operators=kept)))


def real_values(tensor: Tensor) -> Array:
    return real(Value.exact(tensor.array), tensor).array.astype(np.float32)


def _without_orphans(
    operators: Sequence[Operator], before: Sequence[Operator], outputs: Sequence[str]
) -> list[Operator]:
    """Drops those whose only readers have gone. Ops that nothing read before may have effects, and stay."""
    was_read = {name for operator in before for name in operator.inputs}
    kept, needed = [], set(outputs)
    for operator in reversed(operators):
        if needed.intersection(operator.outputs) or was_read.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    return kept[::-1]


Replacement = Callable[[Rewrite], str | Sequence[str] | None]


def rewrites(name: str, rank: int, summary: str, *ops: str) -> Callable[[Replacement], Rule]:
    """A rule that replaces each of the site's nodes of those ops (of any builtin, if none is named).

    The function returns the new outputs, or None if the operator is not of its kind.
    """

    def as_rule(replacement: Replacement) -> Rule:
        def propose(site: Site) -> Iterator[Candidate]:
            graph = site.graph
            assert isinstance(graph, TfliteGraph)
            for node in site.nodes:
                operator = graph.operators.get(node)
                if operator is None or not (operator.op in ops if ops else _is_plain(operator)):
                    continue
                rewrite = Rewrite(site, graph, operator)
                try:
                    if (results := replacement(rewrite)) is not None:
                        graph = rewrite.finish([results] if isinstance(results, str) else results)
                except NotReplayable as error:
                    raise Declined(f"the result could not be checked: {error}") from error
            if graph is not site.graph:
                yield Candidate(summary, graph)

        return Rule(name, rank, propose)

    return as_rule


def _is_plain(operator: Operator) -> bool:
    return bool(operator.inputs and operator.outputs) and operator.op != "CUSTOM" and not operator.subgraphs
