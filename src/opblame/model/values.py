"""Tensors as the replay sees them, and the calculator through which a format says what its ops mean."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]

# The opset whose spelling `Calculator.op` uses.
CANONICAL_OPSET = 21
# The largest tensor that a model may make.
MOST_ELEMENTS = 2**32
# The longest loop that is replayed.
MOST_ITERATIONS = 100_000


def is_float(dtype: np.dtype[Any]) -> bool:
    """True for numpy's floats and for ml_dtypes' (bfloat16, float8...), which have no kind of their own."""
    return dtype.kind == "f" or "float" in dtype.name


def is_finite(tensor: object) -> bool:
    return not isinstance(tensor, np.ndarray) or tensor.dtype.kind != "f" or bool(np.isfinite(tensor).all())


def spell(array: Array) -> str:
    return f"{array.dtype.name}[{','.join(map(str, array.shape))}]"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor's true value, and how far rounding may have moved a right answer from it.

    `dtype` is the model's type for the tensor; `array` may be wider. `radius` has the shape of `array`, is None for
    an exact value, and is infinite where any answer is right. A sequence or an optional holds its tensors in `items`.
    `any_shape` is set where rounding decides the shape too, as after a tie in NonZero. `step` is the largest scale of a
    tensor that was just dequantised, and so may still be integers in a fused kernel.
    """

    array: Array
    dtype: np.dtype[Any]
    radius: Array | None = None
    items: tuple[Value, ...] | None = None
    any_shape: bool = False
    step: float = 0.0

    @staticmethod
    def exact(array: Any) -> Value:
        if isinstance(array, list | tuple) and all(isinstance(item, np.ndarray) for item in array) and array:
            return Value.sequence([Value.exact(item) for item in array])
        array = np.asarray(array)
        return Value(array, array.dtype)

    @staticmethod
    def sequence(items: Sequence[Value]) -> Value:
        return Value(np.empty(0), items[0].dtype if items else np.dtype("float32"), items=tuple(items))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def wide(self) -> Array:
        """Floats in float64, anything else as it is."""
        return self.array.astype(np.float64, copy=False) if is_float(self.dtype) else self.array

    def derived(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """What a kernel works out from this value and from `key` alone. A weight that every step reads keeps it."""
        return make()

    def stored(self) -> Any:
        """The value as a runtime would hold it: rounded to the model's type."""
        if self.items is not None:
            return [item.stored() for item in self.items]
        with np.errstate(over="ignore", invalid="ignore"):
            return self.array.astype(self.dtype, copy=False)


def open_if(tied: bool, results: Sequence[Value]) -> list[Value]:
    """Where a tie chose the branch or the number of iterations, any result is right."""
    return [replace(value, any_shape=True) if tied else value for value in results]


class NotReplayable(Exception):
    """The replay does not know this op, or this use of it."""


class InvalidOperands(NotReplayable):
    """The replay knows this op, and it has no result for these operands."""


class Calculator(Protocol):
    """Float64 kernels with rounding budgets, spelled as ONNX ops. Every format's ops are written in terms of these."""

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Value:
        """The first output of an op. An input is a Value, None if omitted, or anything that makes an exact array."""

    def apply(
        self,
        name: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Any],
        *,
        outputs: int = 1,
        opset: int = CANONICAL_OPSET,
        domain: str = "",
    ) -> list[Value]:
        """All outputs of an op."""

    def opaque(self, function: Callable[..., Sequence[Array]], inputs: Sequence[Value | None]) -> list[Value]:
        """An op given as a function of float64 arrays. Its budget is measured by disturbing the inputs."""

    def loosen(self, value: Value, radius: Array | float) -> Value:
        """The same value where the specification leaves this much more room, such as fixed-point requantisation."""

    def disputed(self, question: str) -> bool:
        """Whether to take the second reading of a point on which sound runtimes disagree."""
