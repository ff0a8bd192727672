"""The truth of each op, and the walk that carries it through a graph."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from opblame.clock import Clock
from opblame.judge.alterations import Alteration, as_asked, in_float32, is_index
from opblame.judge.arithmetic import Arithmetic, flushable, narrowed
from opblame.judge.calculator import Float64Calculator
from opblame.judge.compare import Comparison, compare, norm
from opblame.judge.lookalikes import sharpened
from opblame.judge.sizes import TooLarge
from opblame.judge.thresholds import SINGLE
from opblame.model.graph import Graph, Node
from opblame.model.trial import Runner
from opblame.model.values import InvalidOperands, NotReplayable, Tensors, Value, is_float

Lender = Literal["reference", "stand-in", "target", "nobody"]


class NoValue(Exception):
    """Nobody can compute this node."""


@dataclass(frozen=True)
class Loan:
    """Who supplied a node's value in place of the replay, and why. A loan from the target judges nothing."""

    node: Node
    lender: Lender
    label: str
    reason: str
    invalid: bool = False
    too_large: bool = False


@dataclass(frozen=True)
class Noise:
    """What a sound fast `method` was shown to give a node: the relative L2 error, and the largest in typical values."""

    method: str
    error: float
    largest: float

    def on(self, value: Value) -> Value:
        size = np.nan_to_num(np.abs(value.wide), posinf=0)
        spread = max(2 * self.error, self.largest / 2) * norm(size) / math.sqrt(max(size.size, 1))
        return replace(value, radius=np.full(size.shape, spread) + (0.0 if value.radius is None else value.radius))


@dataclass(frozen=True)
class Replayed:
    """One node's turn in a sweep: its `values`, if it could be computed, and how its observed outputs compare."""

    node: Node
    values: Mapping[str, Value]
    comparisons: Sequence[Comparison] = ()


@dataclass
class Replay:
    """What is true in one diagnosis. It learns as the diagnosis goes: the target's precision, and its readings.

    `deferred` are the nodes on which the named reference departs from the replay, and so overrules it.
    `arithmetic` is the target's. The reference's own widens only the budgets of the values that it lends.
    `hearsay` are the nodes whose truth is another program's, by its name. That can clear a node, and not convict it.
    `roundings` are the nodes that do nothing but round to a narrower type, which the model thus asks for.
    `owners` has the node around each one in a body, whose readings it shares.
    """

    target: Runner
    reference: Runner | None = None
    stand_in: Callable[[Graph], Runner | None] = lambda graph: None
    clock: Clock = field(default_factory=Clock)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    reference_arithmetic: Arithmetic = field(default_factory=Arithmetic)
    readings: dict[Node, frozenset[str]] = field(default_factory=dict)
    readings_are_open: bool = True
    deferred: set[Node] = field(default_factory=set)
    loans: dict[Node, Loan] = field(default_factory=dict)
    hearsay: dict[Node, str] = field(default_factory=dict)
    roundings: set[Node] = field(default_factory=set)
    noise: dict[Node, Noise] = field(default_factory=dict)
    alter: Alteration | None = None
    owners: dict[Node, Node] = field(default_factory=dict)

    def evaluate(
        self, graph: Graph, node: Node, inputs: Sequence[Value | None], *, bounded: bool = True
    ) -> list[Value]:
        return self._evaluate(graph, node, inputs, self.calculator(node, bounded))

    def sweep(
        self,
        graph: Graph,
        feeds: Tensors,
        observed: Tensors | None = None,
        *,
        bounded: bool = True,
        nodes: Sequence[Node] | None = None,
    ) -> Iterator[Replayed]:
        """Replays in order. An observed tensor is compared with the truth, and then takes its place.

        So with everything observed each op is judged on the inputs that the target gave it, and with only the
        outputs observed the whole graph is judged against what rounding in the written order allows.
        """
        observed, nodes = observed or {}, graph.nodes if nodes is None else nodes
        readers = Counter(name for node in nodes for name in node.inputs)
        dtypes = {each.name: each.dtype for each in graph.inputs}
        live = {name: self._given(array, dtypes.get(name), bounded) for name, array in feeds.items() if readers[name]}
        made = {name for node in nodes for name in node.outputs}
        for name in (name for name in observed if readers[name] and name not in made and name not in live):
            live[name] = self._exposed(observed[name], Value.exact(observed[name]))
        counted: set[str] = set()

        def is_index_arithmetic(name: str, value: Value) -> bool:
            return name in counted or is_index(value) or (name in graph.constants and value.array.size == 1)

        for node in nodes:
            self.clock.check()
            step = Replayed(node, {})
            if all(not name or name in live or name in graph.constants for name in node.inputs):
                inputs = [
                    (live.get(name) or self._weight(graph, name, bounded)) if name else None for name in node.inputs
                ]
                one_op = all(
                    not name or name in observed or name in feeds or name in graph.constants for name in node.inputs
                )
                step = self._step(graph, node, inputs, observed, bounded, one_op)
                if step.values and all(map(is_index_arithmetic, filter(None, node.inputs), filter(None, inputs))):
                    step = replace(step, values={name: in_float32(value) for name, value in step.values.items()})
                    counted.update(step.values)
            for name, value in step.values.items():
                if readers[name]:
                    live[name] = self._exposed(observed[name], value) if name in observed else value
            for name in node.inputs:
                readers[name] -= 1
                if not readers[name]:
                    live.pop(name, None)
            yield step

    def worst(
        self, graph: Graph, feeds: Tensors, observed: Tensors, nodes: Sequence[Node] | None = None
    ) -> Comparison | None:
        """The observed tensor that is furthest out of its budget, if any is."""
        steps = self.sweep(graph, feeds, observed, nodes=nodes)
        failing = (comparison for step in steps for comparison in step.comparisons if comparison.fails)
        return max(failing, key=lambda comparison: comparison.deviation.budgets, default=None)

    def _step(
        self, graph: Graph, node: Node, inputs: Sequence[Value | None], observed: Tensors, bounded: bool, one_op: bool
    ) -> Replayed:
        def attempt(calculator: Float64Calculator) -> Replayed:
            results = self._evaluate(graph, node, inputs, calculator)
            if (rounded := as_asked(inputs, results)) is not None:
                results = [rounded]
                self.roundings.add(node)
            if bounded and node in self.noise:
                results = list(map(self.noise[node].on, results))
            if self.alter is not None:
                results = [self.alter(node, inputs, value) for value in results]
            values = {name: value for name, value in zip(node.outputs, results, strict=False) if name}
            if not self.judges(node):
                return Replayed(node, values)
            seen = (name for name in values if name in observed)
            found = [compare(name, observed[name], self._as_stored(values[name]), one_op=one_op) for name in seen]
            return Replayed(node, values, [sharpened(each, graph, node, inputs, calculator) for each in found])

        calculator = self.calculator(node, bounded)
        try:
            step = attempt(calculator)
        except NoValue:
            return Replayed(node, {name: Value.exact(observed[name]) for name in node.outputs if name in observed})
        if self.readings_are_open and any(comparison.fails for comparison in step.comparisons):
            asked = sorted(calculator.disputes)
            for questions in dict.fromkeys(frozenset(each) for each in (*zip(asked), asked) if each):
                readings = calculator.second_readings ^ questions
                other = attempt(replace(calculator, second_readings=readings, disputes=set()))
                if other.comparisons and not any(comparison.fails for comparison in other.comparisons):
                    self.readings[node] = readings
                    return other
        return step

    def judges(self, node: Node) -> bool:
        return node not in self.loans or self.loans[node].lender in ("reference", "stand-in")

    def calculator(self, node: Node, bounded: bool) -> Float64Calculator:
        while node not in self.readings and node in self.owners:
            node = self.owners[node]
        return Float64Calculator(self.arithmetic, bounded, self.readings.get(node, frozenset()))

    def _weight(self, graph: Graph, name: str, bounded: bool) -> Value:
        array, stored_in = graph.constants[name], self.arithmetic.lowered.get("weights")
        if bounded and stored_in is not None and np.ndim(array) > 1:  # scales and bounds become attributes
            return narrowed(Value.exact(array), stored_in)
        return self._given(array, None, bounded)

    def _given(self, array: Any, dtype: np.dtype[Any] | None, bounded: bool) -> Value:
        """Exact, unless the target narrows everything that it is given."""
        value = Value.exact(array)
        if dtype is not None and is_float(dtype) and is_float(value.dtype):
            value = replace(value, dtype=dtype)  # bfloat16 travels as float32
        if bounded and "all" in self.arithmetic.lowered:
            return self._blurred(value)
        return flushable(value) if bounded and dtype is not None else value

    def _exposed(self, array: Any, true: Value) -> Value:
        """An exposed tensor may be a rounded copy of what the next op read."""
        value = Value.exact(array)
        return value if value.items is not None else self._blurred(replace(value, dtype=true.dtype))

    def _as_stored(self, value: Value) -> Value:
        return replace(value, dtype=self.arithmetic.stored_as(value.dtype)) if is_float(value.dtype) else value

    def _blurred(self, value: Value) -> Value:
        if value.items is not None or not is_float(value.dtype):
            return value
        if self.arithmetic.storage(value.dtype) <= SINGLE:
            return flushable(value)
        size = np.nan_to_num(np.abs(value.wide), posinf=0)
        underflow = np.minimum(size, self.arithmetic.underflow(value.dtype))
        return replace(value, radius=np.asarray(size * (0.3 * self.arithmetic.storage(value.dtype)) + underflow))

    def _evaluate(
        self, graph: Graph, node: Node, inputs: Sequence[Value | None], calculator: Float64Calculator
    ) -> list[Value]:
        reason, invalid = "the reference departs from the specification here", False
        if node.random:
            reason = "it is random"
        elif node not in self.deferred:
            try:
                results = list(graph.meaning(node, inputs, calculator))
                self.loans.pop(node, None)
                if calculator.consulted:
                    self.hearsay[node] = min(calculator.consulted)
                return results
            except TooLarge as error:
                self.loans[node] = Loan(node, "nobody", "", str(error), too_large=True)
                raise NoValue from error
            except NotReplayable as error:
                reason, invalid = str(error), isinstance(error, InvalidOperands)
        for lender, runner in self._lenders(graph, node):
            lenders_own = self.reference_arithmetic if lender == "reference" else Arithmetic()
            borrower = replace(calculator, arithmetic=calculator.arithmetic.coarser_of(lenders_own))
            try:
                results = borrower.borrowed(lambda *arrays, on=runner: _run_alone(on, graph, node, arrays), inputs)
            except NoValue:
                continue
            self.loans[node] = Loan(node, lender, runner.label, reason, invalid)
            if lender == "stand-in":
                self.hearsay[node] = runner.label
            return results
        self.loans[node] = Loan(node, "nobody", "", reason, invalid)
        raise NoValue

    def _lenders(self, graph: Graph, node: Node) -> Iterator[tuple[Lender, Runner]]:
        if not node.random:
            if self.reference is not None:
                yield "reference", self.reference
            if (stand_in := self.stand_in(graph)) is not None:
                yield "stand-in", stand_in
        yield "target", self.target


def _run_alone(runner: Runner, graph: Graph, node: Node, arrays: Sequence[Any]) -> list[Any]:
    feeds = {
        name: array for name, array in zip(node.inputs, arrays, strict=True) if name and name not in graph.constants
    }
    outputs = [name for name in node.outputs if name]
    if not all(graph.can_expose(name) for name in (*feeds, *outputs)):
        raise NoValue
    outcome = runner.run(graph.cut([node], feeds, outputs, {}), feeds)
    if outcome.status != "ran":
        raise NoValue
    return [outcome.tensors.get(name, np.empty(0)) for name in node.outputs]
