"""Activations and arithmetic in terms of other elementwise ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opblame.remedies.onnx.explicit import common_dims
from opblame.remedies.onnx.quantized import half_to_even
from opblame.remedies.onnx.rewrite import Op, Result, rewrite
from opblame.remedies.onnx.tensor import Tensor, concat, product, total
from opblame.remedies.rule import Rank

Formula = Callable[[Tensor, Op], Tensor]

_LARGEST_POWER = 64


def _softplus(x: Tensor) -> Tensor:
    return x.Max(0) + ((-x.Abs()).Exp() + 1).Log()


def _sigmoid(x: Tensor) -> Tensor:
    small = (-x.Abs()).Exp()
    return (x < 0).where(small, 1) / (small + 1)


def _exp_minus_one(x: Tensor) -> Tensor:
    """For x <= 0. Through tanh it does not cancel near zero."""
    half = (x * 0.5).Tanh()
    return half * 2 / (1 - half)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return (x < 0).where(_exp_minus_one(x.Min(0)) * alpha, x)


def _tanh(x: Tensor) -> Tensor:
    small, square = (x.Abs() * -2).Exp(), x * x
    series = x * (1 - square * (1 / 3 - square * (2 / 15 - square * (17 / 315 - square * (62 / 2835)))))
    return (square < 0.06).where(series, x.Sign() * (1 - small) / (1 + small))


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    """Grouped otherwise than exporters do, which optimisers would fuse again."""
    half = x * 0.5
    if approximate:
        return half + half * ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).Tanh()
    return half + half * (x * math.sqrt(0.5)).Erf()


def _biased(x: Tensor, op: Op) -> Tensor:
    return x + op[1].cast(x.dtype) if op.optional(1) else x


def _sign(x: Tensor) -> Tensor:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


_OF_FLOATS: dict[str, Formula] = {
    "BiasGelu": lambda x, op: _gelu(_biased(x, op), False),
    "Ceil": lambda x, op: -(-x).Floor(),
    "Celu": lambda x, op: (x < 0).where(_elu(x / op.get("alpha"), op.get("alpha")), x),
    "Cosh": lambda x, op: (x.Exp() + (-x).Exp()) * 0.5,
    "Elu": lambda x, op: _elu(x, op.get("alpha")),
    "FastGelu": lambda x, op: _gelu(_biased(x, op), True),
    "Floor": lambda x, op: -(-x).Ceil(),
    "Gelu": lambda x, op: _gelu(x, op.get("approximate") == "tanh"),
    "HardSigmoid": lambda x, op: (x * op.get("alpha") + op.get("beta")).Max(0).Min(1),
    "HardSwish": lambda x, op: x * (x * (1 / 6) + 0.5).Max(0).Min(1),
    "IsInf": lambda x, op: (
        x * _sign(x).Max(-op.get("detect_negative")).Min(op.get("detect_positive")) > np.finfo(x.dtype).max
    ),
    "IsNaN": lambda x, op: ~x.Equal(x),
    "LeakyRelu": lambda x, op: x.Max(0) + x.Min(0) * op.get("alpha"),
    "Mish": lambda x, op: x * _mish_gate(x.Min(20).Exp()),
    "QuickGelu": lambda x, op: x * _sigmoid(x * op.get("alpha", 1.702)),
    "Reciprocal": lambda x, op: 1 / x,
    "Round": lambda x, op: half_to_even(x),
    "Selu": lambda x, op: _elu(x, op.get("alpha")) * op.get("gamma"),
    "Shrink": lambda x, op: (x.Abs() > op.get("lambd")).where(x - _sign(x) * op.get("bias"), 0),
    "Sigmoid": lambda x, op: _sigmoid(x),
    "Softplus": lambda x, op: _softplus(x),
    "Softsign": lambda x, op: x / (x.Abs() + 1),
    "Sqrt": lambda x, op: x.Pow(x.like(0.5)),
    "Swish": lambda x, op: x * _sigmoid(x * op.get("alpha")),
    "Tan": lambda x, op: x.Sin() / x.Cos(),
    "Tanh": lambda x, op: _tanh(x),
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


def _extreme(a: Tensor, b: Tensor, larger: bool) -> Tensor:
    keep = a > b if larger else a < b
    return (keep | a.IsNaN() if a.is_float else keep).where(a, b)


def _clipped(x: Tensor, op: Op) -> Tensor:
    low, high = (op.optional(place) if op.opset >= 11 else op.get(name) for place, name in ((1, "min"), (2, "max")))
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
    "Sign": lambda x, op: _sign(x),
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
    low, high = (op.optional(place) if op.opset >= 11 else op.get(name) for place, name in ((1, "min"), (2, "max")))
    x = op.x if low is None else op.x.Max(low)
    return x if high is None else x.Min(high)


def _signed(x: Tensor) -> Tensor:
    return x.cast(np.int32) if x.dtype.itemsize < 4 else x.cast(np.int64) if x.dtype == np.uint32 else x


def _truncated(x: Tensor) -> Tensor:
    return (x < 0).where(x.Ceil(), x.Floor())


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Toward zero, also on a runtime whose integer division rounds down or to the nearest."""
    size, step = a.Abs(), b.Abs()
    guess = size / step
    return (guess - (guess * step > size).cast(a.dtype)) * _sign(a) * _sign(b)


@rewrite("spell-division", Rank.LOWER, "Div Mod", "compute the {op} from other arithmetic")
def spell_division(op: Op) -> Result:
    if op.x.is_float:
        if op.type == "Div":
            return (op.x.at_least_single() * op[1].at_least_single().Reciprocal()).cast(op.x.dtype)
        a, b = op.x.cast(np.float64), op[1].cast(np.float64)  # wide enough for the product to be exact
        return (a - _truncated(a / b) * b).cast(op.x.dtype)
    a, b = _signed(op.x), _signed(op[1])
    if op.type == "Div":
        return _quotient(a, b).cast(op.x.dtype)
    rest = a - _quotient(a, b) * b
    if not op.get("fmod") and a.dtype.kind == "i":
        rest = rest + b * (_sign(rest) * _sign(b) < 0).cast(b.dtype)
    return rest.cast(op.x.dtype)


@rewrite("wrap-around", Rank.LOWER, "Add Cast Mul Neg Sub", "compute the {op} in int32, and wrap the result explicitly")
def wrap_around(op: Op) -> Result:
    """Some runtimes saturate small integers."""
    dtype = op.y.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 2 or op.x.dtype.kind not in "iu":
        return None
    wide = op.x if op.type == "Cast" else op.again(*(each.cast(np.int32) for each in op.given))[0]
    low, span = np.iinfo(dtype).min, 256**dtype.itemsize
    return (((_signed(wide) - low).Mod(span) + span).Mod(span) + low).cast(dtype)


@rewrite("spell-power", Rank.LOWER, "Pow", "compute the {op} by multiplying")
def spell_power(op: Op) -> Result:
    exponent, x = op[1].constant, op.x.at_least_single()
    if exponent.size != 1 or exponent.ndim > x.rank:
        return None
    power = float(exponent.item())
    if abs(power) > _LARGEST_POWER or (power * 2) % 1 or (not x.is_float and (power < 0 or power % 1)):
        return None
    factors, square = [x.Sqrt()] if power % 1 else [], x
    for bit in reversed(f"{int(abs(power)):b}"):
        factors += [square] * int(bit)
        square = square * square
    y = reduce(Tensor.__mul__, factors) if factors else x.like(1).expand(x.dims)
    return (y.Reciprocal() if power < 0 else y).cast(op.x.dtype)


@rewrite("spell-cast", Rank.LOWER, "Cast CastLike", "round explicitly before the {op}")
def spell_cast(op: Op) -> Result:
    x, wanted = op.x, op.y.dtype
    if x.dtype == wanted or x.dtype.kind not in "fiub" or wanted.kind not in "fiub":
        return x.cast(wanted) if op.type == "CastLike" else None
    if wanted == np.bool_:
        return ~(x.at_least_single() if x.is_float else _signed(x)).Equal(0)
    if x.dtype == np.bool_:
        return x.where(op.y.like(1), op.y.like(0))
    return _truncated(x.at_least_single()).cast(wanted) if x.is_float and wanted.kind != "f" else None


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
