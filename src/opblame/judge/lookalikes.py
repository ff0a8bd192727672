"""Functions so like the true one that a coarse type's budget holds both. A fit over many values tells them apart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opblame.judge.compare import Comparison
from opblame.judge.kernels.gelu import TanhGelu
from opblame.model.graph import Graph, Node
from opblame.model.values import Array, Calculator, NotReplayable, Value

__all__ = ["TanhGelu", "sharpened"]

# A fit of 1 is the lookalike, and 0 the true function. It must be this near to 1, and this sure.
_NEAR, _SURE = 0.2, 0.04
_FEWEST_VALUES = 64


def sharpened(
    comparison: Comparison, graph: Graph, node: Node, inputs: Sequence[Value | None], calculator: Calculator
) -> Comparison:
    """A result that passed its budget fails after all if its error is a lookalike's."""
    expected = comparison.expected
    if comparison.fails or comparison.wrong is None or len(node.outputs) > 1:
        return comparison
    if not TanhGelu.can_pass_for(node.op, expected.dtype):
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
        telling = np.abs(gap) > 4 * np.abs(np.spacing(true.astype(expected.dtype)))
        wrong = np.asarray(telling & (np.abs(error) > np.abs(gap) / 2))
    return replace(
        comparison,
        expected=replace(expected, radius=np.where(telling, np.abs(gap) / 3, np.inf)),
        deviation=replace(comparison.deviation, budgets=2 * score, wrong_elements=int(wrong.sum())),
        wrong=wrong,
        lookalike=TanhGelu.name,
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
