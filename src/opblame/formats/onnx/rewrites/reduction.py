"""Reductions and running sums in other ways."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opblame.formats.onnx.rewrites.families import REDUCTIONS
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, concat, product
from opblame.formats.onnx.rewrites.windows import bordered
from opblame.remedies.rule import Rank

_JOINS = {"Sum": "Add", "Prod": "Mul", "Max": "Max", "Min": "Min"}
_LONGEST_TRIANGLE = 2048


def reduced_axes(op: Op) -> list[int]:
    if axes := op.get("axes"):
        return sorted({axis % op.x.rank for axis in axes})
    return [] if op.get("noop_with_empty_axes") else list(range(op.x.rank))


def _finished(op: Op, y: Tensor) -> Tensor:
    return (y if op.get("keepdims") else y.squeeze(*reduced_axes(op))).cast(op.x.dtype)


def _by_halves(x: Tensor, kind: str, axes: list[int]) -> Tensor:
    for axis in axes:
        while (size := x.size(axis)) > 1:
            half = size // 2
            joined = getattr(x.part(axis, 0, half), _JOINS[kind])(x.part(axis, half, 2 * half))
            x = concat([joined, x.part(axis, 2 * half)], axis) if size % 2 else joined
    return x


def _by_matmul(x: Tensor, kind: str, axes: list[int]) -> Tensor:
    if kind != "Sum":
        return x.reduce(kind, axes)
    for axis in axes:
        x = x.move(axis, -1).MatMul(x.builder.full([x.dim(axis), 1], x.like(1))).move(-1, axis)
    return x


def _composed(op: Op, basic: Callable[[Tensor, str, list[int]], Tensor]) -> Tensor:
    """Any reduction from sums, products, maxima and minima."""
    kind, axes, x = op.type.removeprefix("Reduce"), reduced_axes(op), op.x.at_least_single()
    if x.dtype.itemsize < 4:
        x = x.cast(np.int32)
    if kind in _JOINS:
        return _finished(op, basic(x, kind, axes))
    if kind == "LogSumExp":
        x = x if x.is_float else x.cast(np.float64)
        top = basic(x, "Max", axes)
        top = (top.Abs() < np.inf).where(top, 0)
        return _finished(op, basic((x - top).Exp(), "Sum", axes).Log() + top)
    y = basic(x.Abs() if kind == "L1" else x * x if kind in ("L2", "SumSquare") else x, "Sum", axes)
    if kind == "Mean":
        count = op.builder.vector([product(x.dim(axis) for axis in axes)]).reshape([]).cast(y.dtype)
        y = y / count if y.is_float else (y.Abs() - y.Abs().Mod(count)) / count * y.Sign()
    elif kind in ("L2", "LogSum"):
        y = y if y.is_float else y.cast(np.float64)
        y = y.Sqrt() if kind == "L2" else y.Log()
    return _finished(op, y)


@rewrite("reduce-rows", Rank.REARRANGE, REDUCTIONS, "run the {op} along the rows of a matrix")
def reduce_rows(op: Op) -> Result:
    x, axes = op.x, reduced_axes(op)
    if not axes or (x.rank == 2 and axes == [1]):
        return None
    kept, dims = [axis for axis in range(x.rank) if axis not in axes], x.dims
    rows = x.transpose([*kept, *axes]).reshape([-1, product(x.size(axis) for axis in axes)])
    (y,) = op.again(rows, axes=[1], keepdims=1)
    return _finished(op, y.reshape([1 if axis in axes else dim for axis, dim in enumerate(dims)]))


@rewrite(
    "reduce-axis-by-axis",
    Rank.REARRANGE,
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum",
    "reduce one axis at a time",
)
def reduce_axis_by_axis(op: Op) -> Result:
    if len(axes := reduced_axes(op)) < 2 or (op.type == "ReduceMean" and not op.x.is_float):
        return None
    x = op.x.at_least_single()
    for axis in reversed(axes):
        (x,) = op.again(x, axes=[axis], keepdims=1)
    return _finished(op, x)


@rewrite("spell-reduction", Rank.LOWER, REDUCTIONS, "spell the {op} out")
def spell_reduction(op: Op) -> Result:
    if op.type.removeprefix("Reduce") in _JOINS and reduced_axes(op):
        return None
    return _composed(op, Tensor.reduce)


@rewrite("reduce-by-halves", Rank.LOWER, REDUCTIONS, "compute the {op} by joining halves")
def reduce_by_halves(op: Op) -> Result:
    return None if 0 in (op.x.shape or ()) else _composed(op, _by_halves)


@rewrite("reduce-by-matmul", Rank.LOWER, REDUCTIONS, "compute the {op} as a MatMul with ones")
def reduce_by_matmul(op: Op) -> Result:
    if op.type in ("ReduceMax", "ReduceMin", "ReduceProd") or 0 in (op.x.shape or ()):
        return None
    return _composed(op, _by_matmul)


@rewrite("channels-by-conv", Rank.LOWER, "ReduceMean ReduceSum", "compute the {op} as a 1x1 Conv")
def channels_by_conv(op: Op) -> Result:
    if not op.x.is_float or op.x.rank < 3 or reduced_axes(op) != [1]:
        return None
    x, channels = op.x.at_least_single(), op.x.size(1)
    weights = np.full([1, channels] + [1] * (x.rank - 2), 1 / channels if op.type == "ReduceMean" else 1.0)
    return _finished(op, x.Conv(x.like(weights), kernel_shape=[1] * (x.rank - 2)))


def _shifted(x: Tensor, steps: int) -> Tensor:
    """Along the last axis, with zeros coming in."""
    return bordered(x, [steps], [-steps], x.like(0))


@rewrite("plain-cumsum", Rank.REARRANGE, "CumSum", "run the {op} forward and inclusive, on a flipped or shifted input")
def plain_cumsum(op: Op) -> Result:
    if not op.get("reverse") and not op.get("exclusive"):
        return None
    x = op.x.move(op.axis, -1)
    x = x.flip(-1) if op.get("reverse") else x
    y = (_shifted(x, 1) if op.get("exclusive") else x).CumSum(x.rank - 1)
    return (y.flip(-1) if op.get("reverse") else y).move(-1, op.axis)


@rewrite("cumsum-by-doubling", Rank.LOWER, "CumSum", "compute the {op} by adding shifted copies")
def cumsum_by_doubling(op: Op) -> Result:
    x, size, way = op.x.at_least_single().move(op.axis, -1), op.x.size(op.axis), -1 if op.get("reverse") else 1
    x = _shifted(x, way) if op.get("exclusive") else x
    for power in range(max(size - 1, 0).bit_length()):
        x = x + _shifted(x, way * 2**power)
    return x.move(-1, op.axis).cast(op.x.dtype)


@rewrite("cumsum-by-matmul", Rank.LOWER + 1, "CumSum", "compute the {op} as a MatMul with a triangle of ones")
def cumsum_by_matmul(op: Op) -> Result:
    if not op.x.is_float or op.x.size(op.axis) > _LONGEST_TRIANGLE:
        return None
    x, size = op.x.at_least_single().move(op.axis, -1), op.x.size(op.axis)
    triangle = np.triu(np.ones((size, size)), op.get("exclusive"))
    return x.MatMul(x.like(triangle.T if op.get("reverse") else triangle)).move(-1, op.axis).cast(op.x.dtype)
