"""What a kernel is handed, and the table in which it is found."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opblame.judge.arithmetic import Arithmetic
from opblame.judge.thresholds import SINGLE
from opblame.model.registry import Registry
from opblame.model.values import Array, Calculator, InvalidOperands, Value, is_float

_MOST_SIZES = 8


@dataclass(frozen=True)
class Call:
    """One use of an op. Radii are wanted only if `bounded`; without it no input has one.

    `disputed(question)` is for points on which sound runtimes disagree: it says whether to take the second reading.
    """

    name: str
    domain: str
    opset: int
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    outputs: int
    bounded: bool
    arithmetic: Arithmetic
    calculator: Calculator
    disputed: Callable[[str], bool]

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise InvalidOperands(f"{self.name} needs input {index}")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def given(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def integers(self, index: int, attribute: str) -> list[int] | None:
        """A list that later opsets take as an input and earlier ones as an attribute."""
        value = self.optional(index)
        found = self.get(attribute) if value is None else value.array
        return None if found is None else [int(item) for item in np.ravel(found)]

    def slack(self, dtype: np.dtype[Any], single: float, low: float) -> float:
        """A relative error: `single` epsilons of float32, and `low` of the tensor's own where that is coarser."""
        storage = self.arithmetic.storage(dtype)
        return single * SINGLE + (low * storage if storage > SINGLE else 0.0)

    def rounded(self, array: Any, dtype: np.dtype[Any], radius: Array | float | None = None) -> Value:
        """A computed result: its radius gains the rounding of storing it."""
        array = np.asarray(array)
        if not is_float(dtype):
            return bounded_by(array.astype(dtype, copy=False), dtype, radius if self.bounded else None)
        if not self.bounded or not array.size:
            return Value(array, dtype)
        size = np.abs(array, dtype=np.float64)
        total = size * (self.arithmetic.storage(dtype) / 2) + np.minimum(size, self.arithmetic.underflow(dtype))
        total = np.asarray(total if radius is None else total + radius)
        if not np.isfinite(total).all():
            total = np.where(np.isinf(array), 0.0, np.nan_to_num(total, nan=np.inf, posinf=np.inf))
        return Value(array, dtype, total)

    def is_unrounded(self, result: Array, dtype: np.dtype[Any]) -> bool:
        """Whether IEEE arithmetic gives this few-element result exactly, as it does for sizes worked out in floats."""
        if result.size > _MOST_SIZES or "all" in self.arithmetic.lowered:
            return False
        normal = (result == 0) | (np.abs(result) >= 2.0**-14)
        return all(value.radius is None for value in self.given) and bool(
            (normal & (result.astype(dtype) == result)).all()
        )


KERNELS = Registry[Callable[[Call], Value | Sequence[Value]]]()
kernel = KERNELS.under  # Outside the default domain a name is spelled `domain::Op`.


def bounded_by(array: Array, dtype: np.dtype[Any], radius: Array | float | None) -> Value:
    """A result that is not rounded. It stays exact where its radius is zero throughout."""
    if radius is None or not np.any(radius):
        return Value(array, dtype)
    return Value(array, dtype, np.broadcast_to(np.nan_to_num(radius, nan=np.inf, posinf=np.inf), array.shape))


def anything(value: Value) -> Value:
    """A result that an earlier tie has left open."""
    return replace(value, radius=np.broadcast_to(np.inf, value.shape))


def radius_of(value: Value) -> Array:
    return np.broadcast_to(0.0, value.shape) if value.radius is None else value.radius


def spread(value: Value, relative: float) -> Array:
    """The value's radius, plus a share of its size."""
    share: Array = np.abs(value.array, dtype=np.float64) * relative
    return share if value.radius is None else share + value.radius
