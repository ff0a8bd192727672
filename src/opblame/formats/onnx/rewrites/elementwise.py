"""Activations and comparisons in terms of other elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opblame.formats.activations import FORMULAS, elu, leaky_relu, sigmoid, tanh_gelu
from opblame.formats.onnx.rewrites.explicit import common_dims
from opblame.formats.onnx.rewrites.quantized import half_to_even
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, concat, product, total
from opblame.remedies.rule import Rank

Formula = Callable[[Tensor, Op], Tensor]


def _softplus(x: Tensor) -> Tensor:
    return x.Max(0) + ((-x.Abs()).Exp() + 1).Log()


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    """Grouped otherwise than exporters do, which optimisers would fuse again."""
    if approximate:
        return tanh_gelu(x)
    half = x * 0.5
    return half + half * (x * math.sqrt(0.5)).Erf()


def _biased(x: Tensor, op: Op) -> Tensor:
    return x + op[1].cast(x.dtype) if op.optional(1) else x


def sign(x: Tensor) -> Tensor:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


_OF_FLOATS: dict[str, Formula] = {
    **dict.fromkeys(FORMULAS, lambda x, op: FORMULAS[op.type](x)),
    "BiasGelu": lambda x, op: _gelu(_biased(x, op), False),
    "Celu": lambda x, op: (x < 0).where(elu(x / op.get("alpha"), op.get("alpha")), x),
    "Elu": lambda x, op: elu(x, op.get("alpha")),
    "FastGelu": lambda x, op: _gelu(_biased(x, op), True),
    "Gelu": lambda x, op: _gelu(x, op.get("approximate") == "tanh"),
    "HardSigmoid": lambda x, op: (x * op.get("alpha") + op.get("beta")).Max(0).Min(1),
    "IsInf": lambda x, op: (
        x * sign(x).Max(-op.get("detect_negative")).Min(op.get("detect_positive")) > np.finfo(x.dtype).max
    ),
    "IsNaN": lambda x, op: ~x.Equal(x),
    "LeakyRelu": lambda x, op: leaky_relu(x, op.get("alpha")),
    "Mish": lambda x, op: x * _mish_gate(x.Min(20).Exp()),
    "QuickGelu": lambda x, op: x * sigmoid(x * op.get("alpha", 1.702)),
    "Round": lambda x, op: half_to_even(x),
    "Selu": lambda x, op: elu(x, op.get("alpha")) * op.get("gamma"),
    "Shrink": lambda x, op: (x.Abs() > op.get("lambd")).where(x - sign(x) * op.get("bias"), 0),
    "Softplus": lambda x, op: _softplus(x),
    "Sqrt": lambda x, op: x.Pow(x.like(0.5)),
    "Swish": lambda x, op: x * sigmoid(x * op.get("alpha")),
    "ThresholdedRelu": lambda x, op: (x > op.get("alpha")).where(x, 0),
}


def _mish_gate(power: Tensor) -> Tensor:
    both = power * (power + 2)
    return both / (both + 2)


@rewrite("spell-activation", Rank.LOWER, " ".join(_OF_FLOATS), "compute the {op} from other elementwise ops")
def spell_activation(op: Op) -> Result:
    if not op.x.is_float:
        return None
    y = _OF_FLOATS[op.type](op.x.at_least_single(), op)
    return y.cast(op.x.dtype) if y.is_float else y


# A minimax fit of atanh(erf(x)) / x in x squared, on 0 to 4. Its Tanh is within 1e-7 of erf, relatively.
_ERF = (1.12837927, 0.102769055, -0.000191827188, -0.000619789355, 8.763979e-05, -5.66901579e-06, 1.41893048e-07)


@rewrite("erf-by-tanh", Rank.LOWER, "Erf", "compute the {op} as the Tanh of a polynomial")
def erf_by_tanh(op: Op) -> Result:
    if not op.x.is_float:
        return None
    x = op.x.at_least_single().Max(-4).Min(4)
    square = x * x
    series = reduce(lambda higher, factor: (higher + factor) * square, _ERF[-2:0:-1], square * _ERF[-1])
    return ((series + _ERF[0]) * x).Tanh().cast(op.x.dtype)


@rewrite("prelu-by-extremes", Rank.LOWER - 1, "PRelu", "compute the {op} with Max and Min")
def prelu_by_extremes(op: Op) -> Result:
    """The slope is given the input's rank, as converters take a vector for one slope a channel."""
    slope = op[1].reshape([1] * (op.x.rank - op[1].rank) + op[1].dims) if op[1].rank else op[1]
    slope = slope if op[1].value is None else op[1].like(op[1].constant.reshape(slope.sizes))
    return op.x.Max(0) + op.x.Min(0) * slope


def _extreme(a: Tensor, b: Tensor, larger: bool) -> Tensor:
    keep = a > b if larger else a < b
    return (keep | a.IsNaN() if a.is_float else keep).where(a, b)


def _bounds(clip: Op) -> list[Tensor | float | None]:
    return [clip.optional(place) if clip.opset >= 11 else clip.get(name) for place, name in ((1, "min"), (2, "max"))]


def _clipped(x: Tensor, op: Op) -> Tensor:
    low, high = _bounds(op)
    x = x if low is None else (x < low).where(low, x)
    return x if high is None else (x > high).where(high, x)


def _truth(x: Tensor) -> Tensor:
    return x.cast(np.int32)


_OF_ANY_TYPE: dict[str, Formula] = {
    "Abs": lambda x, op: (x < 0).where(0 - x, x),
    "And": lambda x, op: _truth(x) + _truth(op[1]) > 1,
    "Clip": _clipped,
    "Equal": lambda x, op: ~(x.Xor(op[1])) if x.dtype == np.bool_ else x.LessOrEqual(op[1]) & x.GreaterOrEqual(op[1]),
    "GreaterOrEqual": lambda x, op: (x > op[1]) | x.Equal(op[1]),
    "LessOrEqual": lambda x, op: (x < op[1]) | x.Equal(op[1]),
    "Max": lambda x, op: reduce(lambda a, b: _extreme(a, b, True), op.given),
    "Mean": lambda x, op: (total(each.at_least_single() for each in op.given) / len(op.given)).cast(x.dtype),
    "Min": lambda x, op: reduce(lambda a, b: _extreme(a, b, False), op.given),
    "Neg": lambda x, op: x * -1,
    "Not": lambda x, op: _truth(x) < 1,
    "Or": lambda x, op: _truth(x) + _truth(op[1]) > 0,
    "PRelu": lambda x, op: (x < 0).where(x * op[1], x),
    "Relu": lambda x, op: (x < 0).where(0, x),
    "Sign": lambda x, op: sign(x),
    "Sum": lambda x, op: total(each.at_least_single() for each in op.given).cast(x.dtype),
    "Xor": lambda x, op: (_truth(x) + _truth(op[1])).Equal(1),
}


@rewrite("spell-comparison", Rank.LOWER, " ".join(_OF_ANY_TYPE), "compute the {op} from other elementwise ops")
def spell_comparison(op: Op) -> Result:
    return _OF_ANY_TYPE[op.type](op.x, op)


@rewrite("clip-by-extremes", Rank.LOWER - 1, "Clip Relu", "compute the {op} with Max and Min")
def clip_by_extremes(op: Op) -> Result:
    if op.type == "Relu":
        return op.x.Max(0)
    low, high = _bounds(op)
    x = op.x if low is None else op.x.Max(low)
    return x if high is None else x.Min(high)


@rewrite("where-by-gather", Rank.LOWER, "Where", "compute the {op} as a Gather from both branches")
def where_by_gather(op: Op) -> Result:
    dims = common_dims(op.given)
    condition, chosen, otherwise = (each.expand(dims).reshape([-1]) for each in op.given)
    size = product(dims)
    places = op.builder.count_to(size) + condition.cast(np.int64) * size
    return concat([otherwise, chosen], 0).Gather(places, axis=0).reshape(dims)


@rewrite("drop-dropout", Rank.LOWER, "Dropout", "leave the {op} out, as it does nothing in inference")
def drop_dropout(op: Op) -> Result:
    return None if op.node.random else op.x


@rewrite(
    "by-symmetry", Rank.REARRANGE, "Asin Asinh Atan Atanh Erf Sin Sinh Tan Tanh", "run the {op} on absolute values"
)
def by_symmetry(op: Op) -> Result:
    """These are odd functions, and the usual formulas for some cancel on the negative side."""
    return op.again(op.x.Abs())[0] * op.x.Sign()
