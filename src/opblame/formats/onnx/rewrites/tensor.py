"""A tensor of a graph under construction. `x.Relu()` and `x + 1` add nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np
from onnx import helper

from opblame.formats.activations import Term
from opblame.formats.onnx.rewrites.facts import Facts, Shape
from opblame.model.values import Array, is_float
from opblame.remedies.rule import Declined

END = 2**31 - 1  # "to the end" in a Slice; some runtimes overflow on the largest int64


class Emitter(Protocol):
    """The part of the builder that a tensor needs."""

    facts: Facts
    opset: int

    def emit(self, op: str, inputs: Sequence[Any], parameters: Mapping[str, Any]) -> list[Tensor]: ...

    def constant(self, value: Any, dtype: Any = None) -> Tensor: ...

    def value_of(self, name: str) -> Array | None: ...

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        if not op[0].isupper():
            raise AttributeError(op)
        return lambda *inputs, **parameters: self.emit(op, inputs, parameters)[0]

    def vector(self, dims: Sequence[Dim]) -> Tensor:
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(dims, np.int64)
        return concat([dim if isinstance(dim, Tensor) else self.constant([dim], np.int64) for dim in dims], 0)

    def count_to(self, size: Dim, dtype: Any = np.int64) -> Tensor:
        if isinstance(size, int):
            return self.constant(np.arange(size), dtype)
        return self.Range(0, size.reshape([]), 1).cast(dtype)

    def full(self, dims: Sequence[Dim], value: Tensor) -> Tensor:
        if self.opset < 8 and all(isinstance(dim, int) for dim in dims):
            return value.like(np.full(np.array(dims), value.constant))
        return value.expand(dims)


@dataclass(frozen=True, eq=False)
class Tensor(Term):
    builder: Emitter
    name: str
    known_dtype: np.dtype[Any] | None
    shape: Shape | None

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def apply(self, op: str, /, *operands: Any, **parameters: Any) -> Tensor:
        return self.builder.emit(op, operands, parameters)[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.known_dtype is None:
            raise Declined("the type of one of its tensors is not known")
        return self.known_dtype

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Declined("the rank of one of its tensors is not known")
        return len(self.shape)

    def size(self, axis: int) -> int:
        if (size := self.shape[axis] if self.shape else None) is None:
            raise Declined("it would freeze a dynamic dimension")
        return size

    @property
    def sizes(self) -> list[int]:
        return [self.size(axis) for axis in range(self.rank)]

    def dim(self, axis: int) -> Dim:
        if self.shape and (size := self.shape[axis]) is not None:
            return size
        return self.Shape().Gather([axis % self.rank])

    @property
    def dims(self) -> list[Dim]:
        return [self.dim(axis) for axis in range(self.rank)]

    @property
    def value(self) -> Array | None:
        return self.builder.value_of(self.name)

    @property
    def constant(self) -> Array:
        if (value := self.value) is None:
            raise Declined("one of its parameters is not constant")
        return value

    def like(self, value: Any) -> Tensor:
        return self.builder.constant(value, self.dtype)

    def cast(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.Cast(to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def at_least_single(self) -> Tensor:
        return self.cast(np.float32) if self.is_float and self.dtype.itemsize < 4 else self

    def reshape(self, dims: Sequence[Dim]) -> Tensor:
        if any(dim == 0 for dim in dims):
            raise Declined("one of its tensors is empty")
        if not dims:  # OpenVINO takes an empty constant for a scalar
            return self.squeeze(*range(self.rank))
        may_be_zero = self.builder.opset >= 14 and -1 not in dims and any(isinstance(dim, Tensor) for dim in dims)
        result = self.Reshape(self.builder.vector(dims), allowzero=1 if may_be_zero else None)
        if result.shape is not None and None not in result.shape:
            return result
        return replace(result, shape=tuple(dim if isinstance(dim, int) and dim > 0 else None for dim in dims))

    def expand(self, dims: Sequence[Dim]) -> Tensor:
        """`dims` is the whole shape of the result."""
        if (shape := tuple(dim if isinstance(dim, int) else None for dim in dims)) == self.shape and None not in shape:
            return self
        return replace(self.Expand(self.builder.vector(dims)), shape=shape)

    def transpose(self, order: Iterable[int]) -> Tensor:
        order = list(order)
        return self if order == sorted(order) else self.Transpose(perm=order)

    def move(self, axis: int, to: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(to % self.rank, order.pop(axis))
        return self.transpose(order)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.Unsqueeze(axes=sorted(axis % (self.rank + len(axes)) for axis in axes)) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self.Squeeze(axes=sorted(axis % self.rank for axis in axes)) if axes else self

    def along(self, axis: int, rank: int) -> Tensor:
        """A vector or a scalar, shaped to broadcast along that axis."""
        return self.reshape([-1] + [1] * (rank - 1 - axis % rank)) if self.rank else self

    def part(self, axis: int, start: int, end: int = END, step: int = 1) -> Tensor:
        axis %= self.rank
        if step != 1 and self.builder.opset < 10:
            return self.Gather(np.arange(self.size(axis))[start:end:step], axis=axis)
        return self.Slice(starts=[start], ends=[end], axes=[axis], steps=None if step == 1 else [step])

    def flip(self, axis: int) -> Tensor:
        return self.part(axis, -1, -END, -1)

    def reduce(self, kind: str, axes: Iterable[int], keep: bool = True) -> Tensor:
        axes = sorted(axis % self.rank for axis in axes)
        return getattr(self, f"Reduce{kind}")(axes=axes, keepdims=int(keep)) if axes else self

    def __and__(self, other: Any) -> Tensor:
        return self.And(other)

    def __or__(self, other: Any) -> Tensor:
        return self.Or(other)

    def __invert__(self) -> Tensor:
        return self.Not()

    def __floordiv__(self, other: Any) -> Tensor:
        """For sizes, which are never negative."""
        return self.Div(other)


# A size: a number where the graph fixes it, and otherwise a tensor of one int64.
Dim = int | Tensor


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in sorted(dims, key=lambda dim: isinstance(dim, Tensor)):
        result = dim if result == 1 else dim * result
    return result


def total(terms: Iterable[Tensor]) -> Tensor:
    return reduce(Tensor.__add__, terms)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0].Concat(*parts[1:], axis=axis % parts[0].rank) if len(parts) > 1 else parts[0]


def lowest(dtype: np.dtype[Any]) -> float:
    return -np.inf if is_float(dtype) else np.iinfo(dtype).min


def highest(dtype: np.dtype[Any]) -> float:
    return np.inf if is_float(dtype) else np.iinfo(dtype).max
