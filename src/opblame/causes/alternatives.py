"""Naming what the target computes instead, by replaying the nodes misread in one way at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.causes.experiments import Explanation
from opblame.clock import Clock
from opblame.judge.compare import Comparison, compare, relative_error
from opblame.judge.lookalikes import TanhGelu
from opblame.judge.unaided import MALFORMED, Meaning, replay_unaided
from opblame.model.editing import editor_of
from opblame.model.graph import Graph, Node
from opblame.model.values import Calculator, NotReplayable, Value
from opblame.search.recheck import Recheck

_MOST_NODES, _MOST_SECONDS = 16, 10.0
Inputs = Sequence[Value | None]


def explain(recheck: Recheck, clock: Clock) -> Explanation | None:
    fault, own_clock = recheck.fault, Clock(min(clock.left, _MOST_SECONDS))
    comparison, graph = fault.symptom.comparison, fault.piece.graph
    if comparison is None or fault.symptom.unstable or len(graph.nodes) > _MOST_NODES:
        return None
    if comparison.lookalike:
        return _named(recheck, comparison.lookalike)
    if fault.measure is not None:  # the nodes are within their budget as written, and so would fit many misreadings
        return None
    for node in graph.nodes:
        for words, meaning in _misreadings(graph, node):
            if own_clock.left <= 0:
                return None
            try:
                values = replay_unaided(fault.piece, recheck.bench.replay, bounded=True, misread={node: meaning})
                if _fits(comparison, values[comparison.tensor]):
                    return _named(recheck, words)
            except (NotReplayable, *MALFORMED):
                continue
    return None


def _named(recheck: Recheck, words: str) -> Explanation:
    recheck.fault.learnt.equals = words
    return Explanation((f"The target's result is that of {words}.",), details={"equals": words})


def _fits(comparison: Comparison, guess: Value) -> bool:
    """Within the guess's own budget, and far closer to it than to the truth. A constant would fit too many guesses."""
    actual = np.asarray(comparison.actual)
    if guess.items is not None or np.unique(actual).size < 2 or compare("", actual, guess).fails:
        return False
    return relative_error(actual, guess.wide) < min(comparison.deviation.relative_l2, 1) / 10


def _misreadings(graph: Graph, node: Node) -> Iterator[tuple[str, Meaning]]:
    def with_attributes(attributes: dict[str, Any]) -> Meaning:
        return lambda node, inputs, calculator: graph.meaning(replace(node, attributes=attributes), inputs, calculator)

    def without_input(place: int) -> Meaning:
        def meaning(node: Node, inputs: Inputs, calculator: Calculator) -> Sequence[Value]:
            return graph.meaning(node, [None if at == place else each for at, each in enumerate(inputs)], calculator)

        return meaning

    def with_tanh(node: Node, inputs: Inputs, calculator: Calculator) -> Sequence[Value]:
        return graph.meaning(node, inputs, TanhGelu(calculator))

    if "gelu" in node.op.lower() or node.op.lower() == "erf":
        yield "the tanh approximation of GELU", with_tanh
    for key in node.attributes:
        rest = {other: value for other, value in node.attributes.items() if other != key}
        yield f"{node.op} with its {key} ignored", with_attributes(rest)
    for key, values in editor_of(graph).choices(node).items():
        for value in values:
            yield f"{node.op} with {key}={value}", with_attributes({**node.attributes, key: value})
    for place in (place for place, name in enumerate(node.inputs) if place and name):
        yield f"{node.op} with its input {place} ignored", without_input(place)
    for place in (place for place, name in enumerate(node.inputs[:2]) if name and name not in graph.constants):
        words = f"these nodes with {node.op} left out" if len(graph.nodes) > 1 else f"copying its input {place}"
        yield words, _passing_on(place)
    if len(node.inputs) == 2:
        yield f"{node.op} with its inputs swapped", lambda node, inputs, by: graph.meaning(node, inputs[::-1], by)


def _passing_on(place: int) -> Meaning:
    return lambda node, inputs, calculator: [calculator.op("Identity", inputs[place])]
