"""A quantised model in float32 but for chosen roundings, to measure what each costs. It is not one to deploy."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.parts import Operator, Quantization, Tensor
from opblame.formats.tflite.quantization import parameters
from opblame.formats.tflite.schema import options_from, options_kind, options_table
from opblame.model.graph import Node
from opblame.model.mixing import Grid, Plan, Rounding, Types
from opblame.model.values import Array

# The original's weight is taken for a quantised one's if it is this near.
_SAME_WEIGHT = 0.5


class Mixer:
    makes_fixes = False
    remarks = ()

    def __init__(self, graph: TfliteGraph, types: Types, original: TfliteGraph | None) -> None:
        self._graph, self._floats = graph, dict[tuple[str, Grid | None], Tensor]()
        self._theirs = [x for x in original.constants.values() if x.dtype == np.float32] if original else []
        is_plain = not any(each.intermediates or each.subgraphs or each.custom_code for each in graph.main.operators)
        found = (each for node in graph.nodes if is_plain for each in self._of(node))
        self._named = {each.tensor: each for each in found}
        self.roundings = list(self._named.values())

    def _of(self, node: Node) -> Iterator[Rounding]:
        tensors = self._graph.tensors
        for tensor in (tensors[name] for name in node.inputs if name):
            is_weight = tensor.is_quantized and tensor.data is not None and tensor.dtype.itemsize == 1
            if is_weight and (true := self._true(tensor)) is not None:
                axis = {"CONV_2D": 0, "FULLY_CONNECTED": 0, "DEPTHWISE_CONV_2D": 3}.get(node.op)
                yield Rounding("weight", tensor.name, node, _grid(tensor, true.ndim), weight=true, axis=axis)
        for tensor in (tensors[name] for name in node.outputs if tensors[name].is_quantized):
            is_input, joins = any(name in self._graph.main.inputs for name in node.inputs), node.op == "CONCATENATION"
            is_input, probe = is_input and node.op == "QUANTIZE", f"{tensor.name}/real"
            yield Rounding("activation", tensor.name, node, _grid(tensor, 0), probe, is_input=is_input, joins=joins)

    def _true(self, tensor: Tensor) -> Array | None:
        real = _real(tensor)
        alike = (each for each in self._theirs if each.shape == real.shape)
        nearest = min(alike, key=lambda each: float(np.linalg.norm(each - real)), default=None)
        is_near = nearest is not None and np.linalg.norm(nearest - real) < _SAME_WEIGHT * np.linalg.norm(nearest)
        return nearest if is_near else None

    def changed(self, plan: Plan) -> TfliteGraph:
        return self.only(self.roundings, plan)

    def only(self, roundings: Collection[Rounding], plan: Plan) -> TfliteGraph:
        now = {each.tensor: plan.get(each, each.grid) for each in roundings}
        grids = {name: grid for name, grid in now.items() if isinstance(grid, Grid)}
        main = self._graph.main
        made = _Writing(dict(main.tensors))
        for name in main.used():
            if (tensor := main.tensors[name]).is_quantized and tensor.data is not None:
                made.tensors[f"{name}/real"] = self._constant(tensor, grids.get(name))
            elif tensor.is_quantized and name in main.inputs:
                made.add("DEQUANTIZE", [name], _in_floats(tensor, f"{name}/real"))
        for operator in main.operators:
            made.take(operator, grids)
        for name in (name for name in main.outputs if main.tensors[name].is_quantized and name not in main.inputs):
            made.as_levels(main.tensors[name])
        return TfliteGraph(
            self._graph.document.with_main(replace(main, tensors=made.tensors, operators=made.operators))
        )

    def _constant(self, tensor: Tensor, grid: Grid | None) -> Tensor:
        if (tensor.name, grid) not in self._floats:
            true = self._named[tensor.name].weight if tensor.name in self._named else None
            array = _real(tensor) if true is None else grid.rounded(true) if grid else true
            self._floats[tensor.name, grid] = Tensor.holding(f"{tensor.name}/real", array.astype(np.float32))
        return self._floats[tensor.name, grid]

    def in_float32(self, plan: Plan) -> Sequence[Node]:
        return [each.node for each, change in plan.items() if change is None]

    def rescaled(self, peaks: Mapping[str, float]) -> None:
        return None

    @staticmethod
    def keeping(nodes: Sequence[Node]) -> list[str]:
        return []

    def recipe(self, plan: Plan) -> tuple[list[str], dict[str, Any]]:
        return [], {}


class _Writing:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors, self.operators = tensors, list[Operator]()

    def add(self, op: str, inputs: Sequence[str], result: Tensor) -> str:
        kind = options_kind(op)
        options = options_from(options_table(kind, {})) if kind else {}
        self.tensors[result.name] = result
        self.operators.append(Operator(result.name, op, tuple(inputs), (result.name,), options, kind))
        return result.name

    def _number(self, name: str, value: Array | float) -> str:
        self.tensors[name] = Tensor.holding(name, np.array(value, np.float32).reshape(1))
        return name

    def take(self, operator: Operator, grids: Mapping[str, Grid]) -> None:
        def real(name: str, suffix: str = "real") -> str:
            return f"{name}/{suffix}" if name and self.tensors[name].is_quantized else name

        inputs = tuple(map(real, operator.inputs))
        outputs = tuple(real(name, "unrounded" if name in grids else "real") for name in operator.outputs)
        for name, result in zip(operator.outputs, outputs, strict=True):
            self.tensors[result] = self.tensors[name] if name == result else _in_floats(self.tensors[name], result)
        if operator.op in ("QUANTIZE", "DEQUANTIZE") and (inputs, outputs) != (operator.inputs, operator.outputs):
            self.add("MUL", [inputs[0], self._number("one/real", 1.0)], self.tensors[outputs[0]])
        else:
            self.operators.append(replace(operator, key=outputs[0], inputs=inputs, outputs=outputs, version=1))
        for name in (name for name in operator.outputs if name in grids):
            tensor, levels = self.tensors[name], Quantization.of(grids[name].scale, grids[name].zero)
            stored = replace(tensor, name=f"{name}/levels", label=None, quantization=levels)
            self.add(
                "DEQUANTIZE", [self.add("QUANTIZE", [f"{name}/unrounded"], stored)], _in_floats(tensor, real(name))
            )

    def as_levels(self, tensor: Tensor) -> None:
        """An output is read in levels, which need not be whole here."""
        name, grid = tensor.name, _grid(tensor, 0)
        steps = self.add(
            "MUL", [f"{name}/real", self._number(f"{name}/a", 1 / grid.scale)], _in_floats(tensor, f"{name}/s")
        )
        self.add("ADD", [steps, self._number(f"{name}/b", grid.zero)], _in_floats(tensor, name))


def _in_floats(tensor: Tensor, name: str) -> Tensor:
    return replace(tensor, name=name, label=None, type="FLOAT32", quantization=None)


def _grid(tensor: Tensor, rank: int) -> Grid:
    scale, zero = (each.astype(np.float32) for each in parameters(tensor, rank or 1))
    if scale.size == 1:
        scale, zero = scale.reshape(()), zero.reshape(())
    ends = np.iinfo(tensor.dtype)
    return Grid(scale, zero, int(ends.min), int(ends.max))


def _real(tensor: Tensor) -> Array:
    scale, zero = parameters(tensor, tensor.array.ndim)
    return np.asarray((tensor.array - zero) * scale, np.float32)
