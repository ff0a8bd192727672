"""What an op's meaning is handed, and the table in which it is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.formats.tflite.parts import Operator, Tensor
from opblame.formats.tflite.quantization import real
from opblame.model.registry import Registry
from opblame.model.values import Calculator, InvalidOperands, NotReplayable, Value

CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


@dataclass
class Use:
    """One use of an op. `use[i]` is an input's real value, and `use.raw(i)` is the input as it is stored."""

    operator: Operator
    tensors: Mapping[str, Tensor]
    values: Sequence[Value | None]
    c: Calculator
    is_steered_by_a_tie: bool = False

    @property
    def op(self) -> str:
        return self.operator.op

    @property
    def output(self) -> Tensor:
        return self.tensors[self.operator.outputs[0]]

    def get(self, option: str, default: Any = 0) -> Any:
        return self.operator.options.get(option, default)

    def has(self, index: int) -> bool:
        return index < len(self.values) and self.values[index] is not None

    def tensor(self, index: int) -> Tensor:
        return self.tensors[self.operator.inputs[index]]

    def raw(self, index: int) -> Value:
        if index >= len(self.values) or (value := self.values[index]) is None:
            raise InvalidOperands(f"{self.op} needs input {index}")
        return value

    def __getitem__(self, index: int) -> Value:
        return real(self.raw(index), self.tensor(index))

    def copied(self, index: int) -> Value:
        """An input whose elements reach the output unchanged."""
        if not self.tensor(index).is_scaled_like(self.output):
            raise NotReplayable("its input and output are quantised differently, which the specification forbids")
        return self.raw(index)

    def integers(self, index: int) -> list[int]:
        """An input that says where elements go, such as a shape or axes."""
        self.is_steered_by_a_tie |= self.raw(index).radius is not None
        return [int(item) for item in np.ravel(self.raw(index).array)]

    def pairs(self, index: int) -> list[tuple[int, int]]:
        flat = self.integers(index)
        return list(zip(flat[::2], flat[1::2], strict=True))

    def activated(self, value: Value, activation: str | None = None) -> Value:
        """With the op's fused activation, unless another is named."""
        activation = activation or self.get("fused_activation_function", "NONE")
        if activation in CLAMPS:
            bounds = (None if bound is None else np.asarray(bound).astype(value.dtype) for bound in CLAMPS[activation])
            return self.c.op("Clip", value, *bounds)
        if activation == "SIGN_BIT":
            raise NotReplayable("its activation is SIGN_BIT")
        return self.c.op("Tanh", value) if activation == "TANH" else value


MEANINGS = Registry[Callable[[Use], Value | Sequence[Value]]]()
means = MEANINGS.under
