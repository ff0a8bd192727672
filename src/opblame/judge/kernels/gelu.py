"""GELU's lookalike, which float16's budget cannot tell from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.judge.kernels.elementwise import tanh_gate
from opblame.model.values import Calculator, Value


class TanhGelu:
    """A calculator that takes every GELU, and the Erf inside a spelled-out one, by the tanh approximation."""

    name = "the tanh approximation of GELU"

    @staticmethod
    def can_pass_for(op: str, dtype: np.dtype[Any]) -> bool:
        """Whether its result lies within that op's budget."""
        return bool(dtype == np.float16) and "gelu" in op.lower()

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
        return [replace(results[0], array=tanh_gate(inputs[0].wide * math.sqrt(2)))]
