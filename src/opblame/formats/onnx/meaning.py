"""What a node means. Plain ops go to the calculator; control flow and local functions are walked here."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, helper, numpy_helper

from opblame.formats.onnx.nodes import Functions, attribute_value, called, constant_value, domain_of
from opblame.model.values import MOST_ITERATIONS, Calculator, NotReplayable, Value, open_if

Scope = Mapping[str, Value | None]


def versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


@dataclass(frozen=True)
class Interpreter:
    """A walker of nodes and bodies. `arguments` are the attributes of the function call that is being walked.

    `entering` is told the label and the own inputs of each pass through the outermost node's bodies.
    """

    calculator: Calculator
    opsets: Mapping[str, int]
    functions: Functions
    arguments: Mapping[str, Any] = field(default_factory=dict)
    entering: Callable[[str, Scope], None] | None = None

    def node(self, node: NodeProto, attributes: Mapping[str, Any], scope: Scope) -> list[Value]:
        inputs = [scope[name] if name else None for name in node.input]
        domain = domain_of(node.domain)
        if function := called(node, self.functions):
            return self._call(function, inputs, attributes)
        if not domain and node.op_type == "Constant":
            return [Value.exact(constant_value(attributes))]
        walks = {"If": self._if, "Loop": self._loop, "Scan": self._scan, "SequenceMap": self._map}
        if not domain and node.op_type in walks:
            return walks[node.op_type](inputs, attributes, scope)
        outputs = max((index + 1 for index, name in enumerate(node.output) if name), default=1)
        opset = self.opsets.get(domain, 1)
        results = self.calculator.apply(node.op_type, inputs, attributes, outputs=outputs, opset=opset, domain=domain)
        if node.op_type == "DequantizeLinear" and (scale := inputs[1]) and results[0].radius is not None:
            return [replace(results[0], step=float(np.abs(scale.wide).max(initial=0)))]
        return results

    def _block(self, nodes: Iterable[NodeProto], outputs: Iterable[str], scope: Scope) -> list[Value]:
        made: dict[str, Value | None] = {}
        inner, walker = ChainMap(made, dict(scope)), replace(self, entering=None)
        for node in nodes:
            attributes = {
                each.name: self.arguments[each.ref_attr_name] if each.ref_attr_name else attribute_value(each)
                for each in node.attribute
                if not each.ref_attr_name or each.ref_attr_name in self.arguments
            }
            made.update(zip(node.output, walker.node(node, attributes, inner), strict=False))
        results = [inner.get(name) for name in outputs]
        if None in results:
            raise NotReplayable("its body leaves an output unset")
        return [result for result in results if result is not None]

    def _call(self, function: FunctionProto, inputs: Sequence[Value | None], given: Mapping[str, Any]) -> list[Value]:
        if self.entering:
            self.entering("", {})
        defaults = {each.name: attribute_value(each) for each in function.attribute_proto}
        inside = replace(
            self, opsets={**self.opsets, **versions(function.opset_import)}, arguments={**defaults, **given}
        )
        return inside._block(function.node, function.output, dict(itertools.zip_longest(function.input, inputs)))

    def _graph(
        self, graph: GraphProto, inputs: Sequence[Value | None], scope: Scope, label: str = "body"
    ) -> list[Value]:
        weights = {each.name: Value.exact(numpy_helper.to_array(each)) for each in graph.initializer}
        given = dict(zip((each.name for each in graph.input), inputs, strict=False))
        if self.entering:
            self.entering(label, given)
        return self._block(graph.node, (each.name for each in graph.output), {**scope, **weights, **given})

    def _if(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], scope: Scope) -> list[Value]:
        taken = "then_branch" if _holds(inputs[0]) else "else_branch"
        results = self._graph(attributes[taken], [], scope, taken)
        return open_if(_is_tied(inputs[0]), results)

    def _loop(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], scope: Scope) -> list[Value]:
        body, (limit, given_condition, *state) = attributes["body"], inputs
        condition = given_condition or Value.exact(True)
        rows: list[list[Value]] = []
        tied = _is_tied(limit) or _is_tied(condition)
        while (limit is None or len(rows) < limit.array.item()) and _holds(condition):
            if len(rows) == MOST_ITERATIONS:
                raise NotReplayable(f"it loops more than {MOST_ITERATIONS:,} times")
            condition, *results = self._graph(body, [Value.exact(np.int64(len(rows))), condition, *state], scope)
            if given_condition is None and not _holds(condition):
                raise NotReplayable("runtimes disagree on a loop that has no condition yet asks to stop")
            tied = tied or _is_tied(condition)
            rows.append(results[len(state) :])
            state = list(results[: len(state)])
        scans = [
            self._stack([row[i] for row in rows], 0, body, i + 1 + len(state))
            for i in range(len(body.output) - 1 - len(state))
        ]
        return open_if(tied, [*(value for value in state if value is not None), *scans])

    def _scan(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], scope: Scope) -> list[Value]:
        if self.opsets[""] < 9:
            raise NotReplayable("Scan as it was before opset 9")
        body, count = attributes["body"], attributes["num_scan_inputs"]
        given = [value for value in inputs if value is not None]
        state, scanned = given[:-count], given[-count:]
        made = len(body.output) - len(state)
        axes, backward = (attributes.get(f"scan_input_{part}") or [0] * count for part in ("axes", "directions"))
        rows = []
        for step in range(scanned[0].shape[axes[0]]):
            slices = [
                self.calculator.op("Gather", value, -1 - step if reverse else step, axis=axis)
                for value, axis, reverse in zip(scanned, axes, backward, strict=True)
            ]
            results = self._graph(body, [*state, *slices], scope)
            rows.append(results[len(state) :])
            state = results[: len(state)]
        axes, backward = (attributes.get(f"scan_output_{part}") or [0] * made for part in ("axes", "directions"))
        columns = [[row[i] for row in (rows[::-1] if backward[i] else rows)] for i in range(made)]
        return [*state, *(self._stack(column, axes[i], body, len(state) + i) for i, column in enumerate(columns))]

    def _map(self, inputs: Sequence[Value | None], attributes: Mapping[str, Any], scope: Scope) -> list[Value]:
        body, given = attributes["body"], [value for value in inputs if value is not None]
        rows = [
            self._graph(body, [value if value.items is None else value.items[index] for value in given], scope)
            for index in range(len(given[0].items or ()))
        ]
        sequences = [Value.sequence([row[index] for row in rows]) for index in range(len(body.output))]
        return open_if(any(value.any_shape for value in given), sequences)

    def _stack(self, values: Sequence[Value], axis: int, body: GraphProto, output: int) -> Value:
        if not values:  # with no iteration to show it, the shape is the runtime's guess
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(body.output[output].type.tensor_type.elem_type or 1))
            return Value(np.empty(0, dtype), dtype, any_shape=True)
        op = self.calculator.op
        return op("Concat", *(op("Unsqueeze", value, [axis]) for value in values), axis=axis)


def _holds(condition: Value | None) -> bool:
    return condition is not None and bool(condition.array.item())


def _is_tied(value: Value | None) -> bool:
    return value is not None and value.radius is not None
