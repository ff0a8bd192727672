"""Einsum."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opblame.judge.kernels.call import Call, bounded_by, kernel, spread
from opblame.judge.kernels.contraction import contract
from opblame.model.values import Array, Value, is_float


@kernel("Einsum")
def einsum(call: Call) -> Value:
    equation, operands = call.get("equation").replace(" ", ""), call.given

    def evaluate(*arrays: Array) -> Array:
        return np.asarray(np.einsum(equation, *arrays, optimize=len(arrays) > 1))

    terms, dtype = _terms(equation, operands), operands[0].dtype
    if len(operands) == 2:
        return contract(call, evaluate, operands[0], operands[1], terms)
    result = evaluate(*(value.wide for value in operands))
    if not call.bounded:
        return call.rounded(result, dtype)
    if len(operands) == 1 and terms == 1:
        return bounded_by(result, dtype, None if operands[0].radius is None else evaluate(operands[0].radius))
    slack = call.arithmetic.drift(terms) + 0.3 * call.arithmetic.operands(dtype) if is_float(dtype) else 0.0
    sizes = [np.abs(value.array, dtype=np.float64) for value in operands]
    raised = [size + spread(value, slack) for size, value in zip(sizes, operands, strict=True)]
    return call.rounded(result, dtype, evaluate(*raised) - evaluate(*sizes))


def _terms(equation: str, operands: Sequence[Value]) -> int:
    """How many products are summed into one element."""
    left, arrow, kept = equation.partition("->")
    sizes: dict[str, int] = {}
    for labels, value in zip(left.split(","), operands, strict=True):
        leading, _, trailing = labels.partition("...")
        named = [*zip(leading, value.shape, strict=False), *zip(trailing[::-1], value.shape[::-1], strict=False)]
        sizes |= {label: max(size, sizes.get(label, 0)) for label, size in named}
    return math.prod(size for label, size in sizes.items() if (label not in kept if arrow else left.count(label) > 1))
