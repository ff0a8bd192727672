"""What a kernel is handed, and how it is found."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from opblame.model.registry import Registry
from opblame.model.values import Calculator, NotReplayable, Value, is_float

Kernel = Callable[..., Any]

KERNELS = Registry[Kernel]()
# A name serves torch.NAME, Tensor.NAME, F.NAME and aten::NAME, in place or not. `F.NAME` overrides it there.
kernel = KERNELS.under


@dataclass(frozen=True)
class TorchCall:
    """One use of a function.

    `dtype` is the first result's, as traced. `release` is torch's major and minor version. `lengths` are those of the
    sequences, where the step reads or makes a nested tensor.
    """

    calculator: Calculator
    dtype: np.dtype[Any]
    release: tuple[int, ...]
    outputs: int
    lengths: tuple[int, ...] | None = None

    def op(self, name: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.calculator.op(name, *inputs, **attributes)

    def is_as_before(self, release: tuple[int, int], what: str) -> bool:
        """Whether to compute as PyTorch was documented to before that release. A report then says so."""
        question = f"{what}, which changed in PyTorch {release[0]}.{release[1]}"
        return self.release < release and self.calculator.disputed(question)

    def operand(self, given: Any, dtype: np.dtype[Any] | None = None) -> Value:
        """A tensor or a Python number in the type that the op computes in."""
        dtype = self.dtype if dtype is None else dtype
        if isinstance(given, Value):
            return cast(self.calculator, given, dtype)
        decline(isinstance(given, float) and dtype.kind in "iu", "a fraction in integer arithmetic")
        return cast(self.calculator, Value.exact(given), dtype)


def kernel_for(path: str) -> Kernel | None:
    *spaces, name = path.removesuffix(".__get__").split(".")
    if spaces[:1] == ["ops"]:
        space, name = [*spaces, name][1:3]
        spaces = [] if space == "aten" else [space]
    name = name if name.endswith("__") else name.removesuffix("_")
    prefix = {"nn.functional": "F", "": "torch"}.get(".".join(spaces), ".".join(spaces))
    return KERNELS.get(f"{prefix}.{name}") or (KERNELS.get(name) if prefix in ("F", "torch", "Tensor") else None)


def decline(condition: Any, why: str) -> None:
    if condition:
        raise NotReplayable(why)


def cast(calculator: Calculator, value: Value, dtype: np.dtype[Any]) -> Value:
    if value.dtype == dtype:
        return value
    if is_float(value.dtype) and is_float(dtype) and value.dtype.itemsize < dtype.itemsize:
        return replace(value, array=value.wide, dtype=dtype)
    return calculator.op("Cast", value, to=np_dtype_to_tensor_dtype(dtype))


def each(value: Any, count: int) -> list[Any]:
    """One number an axis, from one for all."""
    values = list(value) if isinstance(value, Sequence) else [value]
    decline(any(isinstance(item, Value) for item in values), "a size given as a tensor")
    return values * count if len(values) == 1 else values


def listed(values: Sequence[Any]) -> list[int]:
    """From `f(2, 3)` or `f((2, 3))`."""
    return each(values[0] if len(values) == 1 and isinstance(values[0], Sequence) else values, 1)
