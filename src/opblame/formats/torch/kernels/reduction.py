"""Sums, extremes and orderings along axes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opblame.formats.torch.kernels.elementwise import maximum, minimum
from opblame.formats.torch.kernels.table import KERNELS, TorchCall, decline, each, kernel
from opblame.model.values import Value, is_float

_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "amax": "Max", "amin": "Min", "logsumexp": "LogSumExp"}


def _axes(input: Value, dim: Any) -> Any:
    decline(not input.shape, "a scalar")
    return np.array(([] if dim is None else each(dim, 1)) or range(input.array.ndim), np.int64)


def reduce(op: str, c: TorchCall, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return c.op(f"Reduce{op}", c.operand(input), _axes(input, dim), keepdims=int(keepdim))


KERNELS.update({name: partial(reduce, op) for name, op in _REDUCTIONS.items()})


@kernel("var")
def variance(
    c: TorchCall, input: Value, dim: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Value:
    decline(isinstance(dim, bool), "the overload without axes")
    count = np.prod([input.shape[axis] for axis in _axes(input, dim)]) - (
        unbiased if correction is None else correction
    )
    offsets = c.op("Sub", input, reduce("Mean", c, input, dim, True))
    return c.op("Div", reduce("SumSquare", c, offsets, dim, keepdim), c.operand(float(count)))


@kernel("std")
def deviation(c: TorchCall, *args: Any, **kwargs: Any) -> Value:
    return c.op("Sqrt", variance(c, *args, **kwargs))


@kernel("torch.norm", "Tensor.norm")
def norm(c: TorchCall, input: Value, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Value:
    decline(p not in (1, 2, "fro"), "another norm")
    return reduce("L1" if p == 1 else "L2", c, input, dim, keepdim)


@kernel("normalize")
def normalize(c: TorchCall, input: Value, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Value:
    return c.op("Div", input, c.op("Max", norm(c, input, p, dim, True), c.operand(eps)))


@kernel("cumsum")
def cumsum(c: TorchCall, input: Value, dim: int, dtype: Any = None) -> Value:
    return c.op("CumSum", c.operand(input), dim)


def _tied(c: TorchCall, input: Value) -> Value:
    """Among equal values PyTorch promises no order."""
    return c.calculator.loosen(input, 1e-300)


def _position(op: str, c: TorchCall, input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    decline(not input.shape or (dim is None and keepdim), "a scalar's position")
    values = c.op("Reshape", input, [-1]) if dim is None else input
    # The first of equal extremes is promised from 1.7 on.
    return c.op(f"Arg{op}", values if c.release >= (1, 7) else _tied(c, values), axis=dim or 0, keepdims=int(keepdim))


def _extreme(op: str, c: TorchCall, input: Value, dim: Any = None, keepdim: bool = False) -> Value | list[Value]:
    if isinstance(dim, Value):
        return (maximum if op == "Max" else minimum)(c, input, dim)
    values = reduce(op, c, input, dim, keepdim)
    return values if dim is None else [values, _position(op, c, input, dim, keepdim)]


KERNELS.update({op.lower(): partial(_extreme, op) for op in ("Max", "Min")})
KERNELS.update({f"arg{op.lower()}": partial(_position, op) for op in ("Max", "Min")})


@kernel("topk")
def top_k(c: TorchCall, input: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    attributes = {"axis": dim, "largest": int(largest), "sorted": int(sorted)}
    count = Value.exact(np.array(each(k, 1)))
    values = c.calculator.apply("TopK", [input, count], attributes, outputs=2)[0]
    return [values, c.calculator.apply("TopK", [_tied(c, input), count], attributes, outputs=2)[1]]


@kernel("sort")
def sort(c: TorchCall, input: Value, dim: int = -1, descending: bool = False, *, stable: bool = False) -> list[Value]:
    if not stable:
        return top_k(c, input, input.shape[dim], dim, descending)
    count = Value.exact(np.array([input.shape[dim]]))
    return c.calculator.apply("TopK", [input, count], {"axis": dim, "largest": int(descending)}, outputs=2)


@kernel("argsort")
def argsort(c: TorchCall, *args: Any, **kwargs: Any) -> Value:
    return sort(c, *args, **kwargs)[1]


def _softmax(op: str, c: TorchCall, input: Value, dim: int | None = None, *args: Any, **kwargs: Any) -> Value:
    decline(not input.shape or not is_float(c.dtype), "a scalar")
    implicit = 0 if input.array.ndim in (1, 3) else 1
    return c.op(op, c.operand(input), axis=implicit if dim is None else dim)


KERNELS.update({name: partial(_softmax, "Softmax") for name in ("softmax", "_softmax")})
KERNELS.update({name: partial(_softmax, "LogSoftmax") for name in ("log_softmax", "_log_softmax")})
