"""Sums of products: convolutions and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opblame.judge.kernels.call import Call, kernel, radius_of, spread
from opblame.judge.kernels.windows import Windows
from opblame.judge.thresholds import SINGLE
from opblame.model.values import Array, InvalidOperands, Value, is_float

Bilinear = Callable[[Array, Array], Array]

# Winograd and FFT convolutions spread each element's rounding over its neighbours.
_TRANSFORM_ERROR = 32 * SINGLE
_MOST_GATHERED = 2**20


def contract(call: Call, product: Bilinear, x: Value, w: Value, terms: int, bias: Value | None = None) -> Value:
    """`product(x, w) + bias`. The terms' errors are independent, so they add in quadrature."""
    result = product(x.array if call.name == "Conv" else x.wide, w.wide)  # a convolution widens what it gathers
    if not call.bounded and bias is not None and call.name == "Conv":
        return call.rounded(np.add(result, bias.wide, out=result), x.dtype)
    total = result if bias is None else result + bias.wide
    if not call.bounded or (not is_float(x.dtype) and x.radius is None and w.radius is None):
        return call.rounded(total, x.dtype)
    arithmetic, per_term, of_result = call.arithmetic, 0.0, 0.0
    if is_float(x.dtype):
        operands = arithmetic.operands(x.dtype)
        per_term, of_result = arithmetic.summation(terms) + 0.3 * operands, arithmetic.drift(terms)
        if operands > arithmetic.storage(x.dtype):
            # A kernel that narrows both operands errs by 0.3 epsilons a term on average, and the worst of millions of
            # results by five times that. It may also truncate them, which shrinks every term alike.
            per_term, of_result = per_term + 0.3 * operands, of_result + operands
    variance = product(np.square(spread(x, per_term)), np.square(w.array, dtype=np.float64))
    if w.radius is not None:
        variance += product(np.square(spread(x, 1.0)), np.square(w.radius))
    size = np.abs(result)
    radius = np.sqrt(variance) + of_result * size
    if call.name.startswith("Conv") and size.size and is_float(x.dtype):
        radius += _TRANSFORM_ERROR * size.mean(axis=tuple(range(2, size.ndim)), keepdims=True)
    if bias is not None:
        radius = radius + spread(bias, per_term)
    if x.step and w.step and not (bias and bias.step):
        radius = radius + x.step * w.step / 4  # an integer kernel rounds a float bias to a unit of its sums
    return call.rounded(total, x.dtype, radius)


def convolve(windows: Windows, groups: int, x: Array, w: Array) -> Array:
    """The taps are gathered for a band of rows at a time, as they take that many times the input's memory."""
    channels, (rows, *rest) = x.shape[1], windows.shape
    if w.shape[1] * groups != channels:
        raise InvalidOperands(f"the weights take {w.shape[1] * groups} channels, and the input has {channels}")
    filters, row = w.reshape(groups, w.shape[0] // groups, -1), math.prod(rest)
    result = np.empty((x.shape[0], groups, filters.shape[1], rows * row))
    band = max(1, _MOST_GATHERED // max(channels * windows.taps * row, 1))
    columns = np.empty(channels * windows.taps * min(band, rows) * row)
    for image, out in zip(x, result, strict=True):
        views = list(windows.views(image))
        for start in range(0, rows, band):
            taps = [view[:, start : start + band] for view in views]
            gathered = columns[: taps[0].size * len(taps)].reshape(channels, len(taps), *taps[0].shape[1:])
            gathered = (
                taps[0] if len(taps) == 1 and x.dtype == np.float64 else np.stack(taps, 1, gathered, casting="unsafe")
            )
            part = out[..., start * row : (start + band) * row]
            np.matmul(filters, gathered.reshape(groups, -1, part.shape[-1]), out=part)
    return result.reshape(x.shape[0], w.shape[0], *windows.shape)


def per_channel(value: Value, rank: int) -> Value:
    shape = (-1,) + (1,) * (rank - 2)
    return Value(value.array.reshape(shape), value.dtype, None if value.radius is None else value.radius.reshape(shape))


@kernel("Conv")
def conv(call: Call) -> Value:
    x, w, bias = call[0], call[1], call.optional(2)
    product = partial(convolve, Windows.of(call, x.shape[2:], w.shape[2:]), call.get("group", 1))
    return contract(call, product, x, w, math.prod(w.shape[1:]), bias and per_channel(bias, x.array.ndim))


def matrix_product(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2 and a.size:  # one large product is much faster than numpy's loop of small ones
        return np.asarray(a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def _rows_against(x: Value, w: Value) -> Value:
    """Runtimes round each row to 255 levels of its own, to multiply them by quantised weights as integers."""
    if not w.step or not x.array.size:
        return x
    half_step = np.nan_to_num(np.abs(x.wide), posinf=0).max(axis=-1, keepdims=True) / 254
    return replace(x, radius=radius_of(x) + half_step)


@kernel("MatMul")
def matmul(call: Call) -> Value:
    return contract(call, matrix_product, _rows_against(call[0], call[1]), call[1], call[0].shape[-1])


@kernel("Gemm")
def gemm(call: Call) -> Value:
    op = call.calculator.op
    axes = list(range(call[0].array.ndim))
    a = op("Transpose", call[0], perm=axes[:-2] + axes[-2:][::-1]) if call.get("transA") else call[0]
    b = op("Transpose", call[1]) if call.get("transB") else call[1]
    a, b = _rows_against(replace(a, step=call[0].step), call[1]), replace(b, step=call[1].step)
    bias, alpha, beta = call.optional(2), call.get("alpha", 1.0), call.get("beta", 1.0)
    if bias is not None and beta != 1:
        bias = op("Mul", bias, beta) if beta else None
    if alpha == 1:
        return contract(call, matrix_product, a, b, a.shape[-1], bias)
    scaled = op("Mul", contract(call, matrix_product, a, b, a.shape[-1]), alpha)
    if bias is None:
        return scaled
    # The sum may start from the bias, and then carries its size through every step.
    return op("Add", scaled, call.rounded(bias.wide, bias.dtype, spread(bias, call.arithmetic.summation(a.shape[-1]))))
