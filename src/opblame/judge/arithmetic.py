"""The precision that a target computes in, which a tensor's dtype alone does not give."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from opblame.judge.thresholds import FORGIVEN, SINGLE
from opblame.model.values import Value, is_float

EPSILONS = {"tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7, "six printed digits": 1e-5}


def is_rounded(dtype: np.dtype[Any]) -> bool:
    """Floats and complex numbers. A radius on any other type stands for a tie."""
    return is_float(dtype) or dtype.kind == "c"


def real_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of a complex number's parts, and any other type as it is."""
    return np.empty(0, dtype).real.dtype


@dataclass(frozen=True)
class Limits:
    epsilon: float
    largest: float
    underflow: float


@cache
def limits(dtype: np.dtype[Any]) -> Limits:
    """Doubles get float32's epsilon: runtimes narrow them freely, and nobody's network depends on the difference."""
    info = ml_dtypes.finfo(dtype)
    # Hardware flushes float32 and bfloat16 subnormals to zero, and keeps float16's.
    underflow = max(float(info.smallest_subnormal), float(np.finfo(np.float32).smallest_normal))
    return Limits(max(float(info.eps), SINGLE), float(info.max), underflow)


def flushable(value: Value) -> Value:
    """Hardware may read a subnormal float32 as zero."""
    if value.items is not None or value.array.dtype != np.float32:
        return value
    size = np.abs(value.array)
    is_subnormal = (size > 0) & (size < np.finfo(np.float32).smallest_normal)
    return replace(value, radius=np.where(is_subnormal, size, 0.0).astype(np.float64)) if is_subnormal.any() else value


def narrowed(weight: Value, precision: str) -> Value:
    """As a converter stores it, which may truncate, and take what is subnormal there for zero."""
    if not is_float(weight.dtype):
        return weight
    size = np.nan_to_num(np.abs(weight.wide), posinf=0)
    lost = size < ml_dtypes.finfo(np.dtype(precision)).smallest_normal
    return replace(weight, radius=np.where(lost, size, size * EPSILONS[precision]))


@dataclass(frozen=True)
class Arithmetic:
    """What a target computes in. `lowered` maps "all", "weights", "contraction" or "accumulation" to a format."""

    lowered: Mapping[str, str] = field(default_factory=dict)
    # Whether its quantisers do round near ties either way, which any target's are allowed to. No float is the worse.
    requantizes_coarsely: bool = False

    def lowering(self, families: Mapping[str, str]) -> Arithmetic:
        floats = {family: name for family, name in families.items() if family != "requantization"}
        return Arithmetic({**self.lowered, **floats}, self.requantizes_coarsely or len(floats) < len(families))

    def coarser_of(self, other: Arithmetic) -> Arithmetic:
        """Family by family."""
        return self.lowering(
            {family: name for family, name in other.lowered.items() if other._epsilon(family) > self._epsilon(family)}
        )

    def storage(self, dtype: np.dtype[Any]) -> float:
        """The epsilon of a tensor between two ops."""
        return max(limits(dtype).epsilon, self._epsilon("all"))

    def operands(self, dtype: np.dtype[Any]) -> float:
        """The epsilon that a convolution or matrix product reads its operands at."""
        return max(self.storage(dtype), self._epsilon("contraction"))

    def coarsest(self, dtype: np.dtype[Any]) -> float:
        """The epsilon of the coarsest step by which a tensor may have been computed."""
        return max([limits(dtype).epsilon, *map(self._epsilon, self.lowered)])

    def stored_as(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type whose range a float tensor has on the target."""
        return np.dtype("float16") if self.lowered.get("all") == "float16" and dtype.itemsize > 2 else dtype

    def underflow(self, dtype: np.dtype[Any]) -> float:
        return limits(self.stored_as(dtype)).underflow

    def summation(self, terms: int) -> float:
        """Relative error of a sum whose roundings fall either way."""
        return SINGLE * (2 + math.sqrt(terms) / 2) + self._epsilon("accumulation") * math.sqrt(terms) / 4

    def drift(self, terms: int) -> float:
        """Relative error of a sum of like terms, whose roundings all fall the same way."""
        return self.summation(terms) + min(terms * SINGLE / 8, FORGIVEN)

    def _epsilon(self, family: str) -> float:
        return EPSILONS.get(self.lowered.get(family, ""), 0.0)
