"""Functions so like the true one that a coarse type's budget holds both. A fit over many values tells them apart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.judge.compare import Comparison
from opblame.model.graph import Graph, Node
from opblame.model.values import Array, Calculator, NotReplayable, Value

# A fit of 1 is the lookalike, and 0 the true function. It must be this near to 1, and this sure.
_NEAR, _SURE = 0.2, 0.04
_FEWEST_VALUES = 64


class TanhGelu:
    """A calculator that takes every GELU, and the Erf inside a spelled-out one, by the tanh approximation."""

    def __init__(self, calculator: Calculator) -> None:
        self._calculator = calculator
        self.opaque, self.loosen, self.disputed = calculator.opaque, calculator.loosen, calculator.disputed

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Value:
        values = [value if value is None or isinstance(value, Value) else Value.exact(value) for value in inputs]
        return self.apply(name, values, attributes)[0]

    def apply(
        self, name: str, inputs: Sequence[Value | None], attributes: Mapping[str, Any], **how: Any
    ) -> list[Value]:
        if name in ("Gelu", "BiasGelu"):
            if how.get("domain"):
                return self._calculator.apply("FastGelu", inputs, attributes, **how)
            return self._calculator.apply(name, inputs, {**attributes, "approximate": "tanh"}, **how)
        results = self._calculator.apply(name, inputs, attributes, **how)
        if name != "Erf" or inputs[0] is None:
            return results
        x = inputs[0].wide * math.sqrt(2)
        return [replace(results[0], array=np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))]


def sharpened(
    comparison: Comparison, graph: Graph, node: Node, inputs: Sequence[Value | None], calculator: Calculator
) -> Comparison:
    """A float16 GELU that passed its budget fails after all if its error is the tanh approximation's."""
    expected = comparison.expected
    if comparison.fails or comparison.wrong is None or len(node.outputs) > 1:
        return comparison
    if expected.dtype != np.float16 or "gelu" not in node.op.lower():
        return comparison
    true = expected.wide
    try:
        lookalike = graph.meaning(node, inputs, TanhGelu(calculator))[0].wide
    except NotReplayable:
        return comparison
    with np.errstate(all="ignore"):
        gap, error = lookalike - true, np.asarray(comparison.actual).astype(np.float64) - true
        score, doubt = fit(true, gap, error)
        if abs(score - 1) > _NEAR or doubt > _SURE:
            return comparison
        telling = np.abs(gap) > 4 * np.abs(np.spacing(true.astype(np.float16)))
        wrong = np.asarray(telling & (np.abs(error) > np.abs(gap) / 2))
    return replace(
        comparison,
        expected=replace(expected, radius=np.where(telling, np.abs(gap) / 3, np.inf)),
        deviation=replace(comparison.deviation, budgets=2 * score, wrong_elements=int(wrong.sum())),
        wrong=wrong,
        lookalike="the tanh approximation of GELU",
    )


def fit(true: Array, gap: Array, error: Array) -> tuple[float, float]:
    """How many gaps the error amounts to, and the standard error of that. Equal values round alike, so count once."""
    true, first = np.unique(true, return_index=True)
    # Rounding grows with the value, so small values tell the most.
    gap, error = (np.ravel(array)[first] / (np.abs(true) + 0.05) for array in (gap, error))
    usable = np.isfinite(gap) & np.isfinite(error) & (gap != 0)
    gap, error = gap[usable], error[usable]
    if gap.size < _FEWEST_VALUES or not (energy := float(gap @ gap)):
        return 0.0, math.inf
    score = float(gap @ error) / energy
    # A few large gaps would fit anything, so they must be spread as well.
    spread = energy**2 / float(np.sum(gap**4))
    return score, math.sqrt(float(np.sum((gap * (error - score * gap)) ** 2))) / energy if spread > 8 else math.inf
