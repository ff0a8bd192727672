"""Activations in simpler ops, for the rewrites of every format. Ops go by ONNX's names.

TensorFlow 1 and TFLite choose only between tensors of one shape, so neither side of a `where` is a plain number.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar


class Term:
    """A tensor of a graph under construction. `x.Exp()` and `x + 1` add nodes."""

    def apply(self, op: str, /, *operands: Any, **parameters: Any) -> Self:
        raise NotImplementedError

    def __getattr__(self, op: str) -> Callable[..., Self]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self.apply, op, self)

    def where(self, chosen: Any, otherwise: Any) -> Self:
        return self.Where(chosen, otherwise)

    def __add__(self, other: Any) -> Self:
        return self.Add(other)

    def __sub__(self, other: Any) -> Self:
        return self.Sub(other)

    def __rsub__(self, other: Any) -> Self:
        return self.apply("Sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self.Mul(other)

    def __truediv__(self, other: Any) -> Self:
        return self.Div(other)

    def __rtruediv__(self, other: Any) -> Self:
        return self.apply("Div", other, self)

    def __neg__(self) -> Self:
        return self.Neg()

    def __lt__(self, other: Any) -> Self:
        return self.Less(other)

    def __gt__(self, other: Any) -> Self:
        return self.Greater(other)

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Named(Term):
    """A term of a format whose builder deals in names. `emit(op, *operands)` takes names and floats."""

    name: str
    emit: Callable[..., str]

    def apply(self, op: str, /, *operands: Any, **parameters: Any) -> Named:
        given = (each.name if isinstance(each, Named) else float(each) for each in operands)
        return Named(self.emit(op, *given, **parameters), self.emit)


T = TypeVar("T", bound=Term)


def sigmoid(x: T) -> T:
    return x.Min(0).Exp() / ((-x.Abs()).Exp() + 1)


def tanh(x: T) -> T:
    """The exponentials cancel near zero, so a series stands in there."""
    small, square = (x.Abs() * -2).Exp(), x * x
    series = x * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315 - square * (62 / 2835)))))
    size = (1 - small) / (1 + small)
    return (square < 0.06).where(series, (x < 0).where(-size, size))


def elu(x: T, alpha: float = 1.0) -> T:
    """Through tanh, exp(x) - 1 does not cancel near zero."""
    half = (x.Min(0) * 0.5).Tanh()
    return (x < 0).where(half * (2 * alpha) / (1 - half), x)


def leaky_relu(x: T, slope: T | float) -> T:
    return x.Max(0) + x.Min(0) * slope


def tanh_gelu(x: T) -> T:
    """Grouped otherwise than exporters do, which optimisers would fuse again."""
    return x * ((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi)).Sigmoid()


# The ops that need no parameter.
FORMULAS: dict[str, Callable[[Any], Any]] = {
    "Ceil": lambda x: -(-x).Floor(),
    "Cosh": lambda x: (x.Exp() + (-x).Exp()) * 0.5,
    "Floor": lambda x: -(-x).Ceil(),
    "HardSwish": lambda x: x * (x * (1 / 6) + 0.5).Max(0).Min(1),
    "Reciprocal": lambda x: 1 / x,
    "Sigmoid": sigmoid,
    "Softsign": lambda x: x / (x.Abs() + 1),
    "Tan": lambda x: x.Sin() / x.Cos(),
    "Tanh": tanh,
}
