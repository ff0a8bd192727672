"""Ops that map elements to elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.graphdef.ops.use import MEANINGS, Use, meaning, number
from opblame.model.values import Array, NotReplayable, Value, is_float

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Elu Erf Exp Expm1 Floor Greater IsInf Less Log Log1p "
    "Mul Neg Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh"
)
_RENAMED = {name: name for name in _SAME_NAME.split()} | {
    "AddN": "Sum",
    "AddV2": "Add",
    "AccumulateNV2": "Sum",
    "GreaterEqual": "GreaterOrEqual",
    "Inv": "Reciprocal",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "RealDiv": "Div",
    "Rint": "Round",
    "SelectV2": "Where",
}
_UNCHANGED = (
    "CheckNumerics CheckNumericsV2 DebugGradientIdentity DeepCopy EnsureShape GuaranteeConst Identity "
    "PlaceholderWithDefault PreventGradient Print RefIdentity Snapshot StopGradient"
)


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return np.vectorize(function, otypes=[np.float64])


def _lgamma(x: float) -> float:
    return math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x)


def _digamma(x: Array) -> Array:
    """Ten steps of the recurrence, then the asymptotic series. Negative numbers are reflected."""
    positive = np.where(x <= 0, 1 - x, x)
    far = positive + 10
    series = np.log(far) - 0.5 / far - np.polyval([-1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], 1 / (far * far))
    result = series - sum(1 / (positive + step) for step in range(10))
    return np.where(x > 0, result, np.where(x % 1 == 0, np.nan, result - np.pi / np.tan(np.pi * x)))


def _shift(function: np.ufunc, x: Array, bits: Array) -> Any:
    return function(x, np.clip(bits, 0, 8 * x.itemsize - 1))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Digamma": _digamma,
    "Erfc": _each(math.erfc),
    "Invert": np.invert,
    "LeftShift": partial(_shift, np.left_shift),
    "Lgamma": _each(_lgamma),
    "RightShift": partial(_shift, np.right_shift),
}


def _renamed(name: str, use: Use) -> Value:
    if any(value.dtype.kind == "O" for value in use.inputs) and name != "Where":
        raise NotReplayable(f"{use.name} of text")
    return use.op(name, *use.inputs)


def _by_function(function: Callable[..., Any], use: Use) -> list[Value]:
    return use.calculator.opaque(lambda *arrays: [np.asarray(function(*arrays))], use.inputs)


MEANINGS.update({ours: partial(_renamed, theirs) for ours, theirs in _RENAMED.items()})
MEANINGS.update({name: partial(_by_function, function) for name, function in _FUNCTIONS.items()})
MEANINGS.update(dict.fromkeys(_UNCHANGED.split(), lambda use: use[0]))
MEANINGS.update(
    {
        "ApproximateEqual": lambda use: use.op(
            "Less", use.op("Abs", use.op("Sub", *use.inputs)), use.get("tolerance", 1e-5)
        ),
        "ClipByValue": lambda use: use.op("Max", use.op("Min", use[0], use[2]), use[1]),
        "Const": lambda use: Value.exact(use.attributes["value"]),
        "IdentityN": lambda use: use.inputs,
        "IsFinite": lambda use: use.op("Not", use.op("Or", use.op("IsNaN", use[0]), use.op("IsInf", use[0]))),
        "LeakyRelu": lambda use: use.op("LeakyRelu", use[0], alpha=use.get("alpha", 0.2)),
        "Relu6": lambda use: use.op("Min", use.op("Relu", use[0]), number(6, use[0])),
        "Rsqrt": lambda use: use.op("Reciprocal", use.op("Sqrt", use[0])),
        "Square": lambda use: use.op("Mul", use[0], use[0]),
    }
)


@meaning("SquaredDifference")
def squared_difference(use: Use) -> Value:
    difference = use.op("Sub", *use.inputs)
    return use.op("Mul", difference, difference)


@meaning("Equal", "NotEqual")
def equal(use: Use) -> Value:
    if not use.get("incompatible_shape_error", True):
        sizes = zip(use[0].shape[::-1], use[1].shape[::-1], strict=False)
        if any(a != b and 1 not in (a, b) for a, b in sizes):
            return Value.exact(use.name == "NotEqual")
    same = use.op("Equal", *use.inputs)
    return same if use.name == "Equal" else use.op("Not", same)


@meaning("FloorDiv", "TruncateDiv")
def whole_quotient(use: Use) -> Value:
    a, b = use.inputs
    quotient = use.op("Div", a, b)
    if not is_float(a.dtype):
        if use.name == "TruncateDiv":
            return quotient
        return replace(quotient, array=np.asarray(a.array // b.array))
    if a.radius is None and b.radius is None and quotient.radius is not None:  # a whole quotient is hit exactly
        quotient = replace(quotient, radius=np.where(quotient.array % 1 == 0, 0.0, quotient.radius))
    if use.name == "FloorDiv":
        return use.op("Floor", quotient)
    return use.op("Mul", use.op("Floor", use.op("Abs", quotient)), use.op("Sign", quotient))


@meaning("FloorMod", "Mod", "TruncateMod")
def remainder(use: Use) -> Value:
    return use.op("Mod", *use.inputs, fmod=int(use.name != "FloorMod"))


@meaning("DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py")
def zero_at_zero(use: Use) -> Value:
    """These give 0 where one operand is 0, whatever the other is."""
    x, y = use.inputs
    factor = {"Xlogy": "Log", "Xlog1py": "Log1p"}.get(use.name)
    result = use.op("Div" if "div" in use.name.lower() else "Mul", x, use.op(factor, y) if factor else y)
    zero = number(0, x)
    return use.op("Where", use.op("Equal", y if use.name.endswith("NoNan") else x, zero), zero, result)


@meaning("Select")
def select(use: Use) -> Value:
    """A vector of conditions chooses whole rows."""
    condition, a, b = use.inputs
    if a.shape != b.shape:
        raise ValueError(f"the two sides have the shapes {a.shape} and {b.shape}")
    return use.op(
        "Where", use.reshape(condition, [*condition.shape, *[1] * (len(a.shape) - len(condition.shape))]), a, b
    )


@meaning("BiasAdd", "BiasAddV1")
def bias_add(use: Use) -> Value:
    x, bias = use.inputs
    trailing = len(x.shape) - 2 if use.get("data_format", "NHWC").startswith("NC") else 0
    if bias.shape != (x.shape[-1 - trailing],):
        raise ValueError(f"a bias of {bias.shape} does not fit {x.shape}")
    return use.op("Add", x, use.reshape(bias, [*bias.shape, *[1] * trailing]))


@meaning("Cast")
def cast(use: Use) -> Value:
    dtype = use.attributes["DstT"]
    if dtype is None or "c" in (dtype.kind, use[0].dtype.kind):
        raise NotReplayable("Cast to that type")
    result = use.cast(use[0], dtype)
    # TensorFlow 1 always truncates to bfloat16.
    if is_float(dtype) and (use.get("Truncate") or dtype.name == "bfloat16"):
        return use.calculator.loosen(result, np.nan_to_num(np.abs(result.wide)) * float(ml_dtypes.finfo(dtype).eps) / 2)
    return result


@meaning("Bitcast")
def bitcast(use: Use) -> Value:
    x, dtype = use[0].stored(), use.attributes["type"]
    if use[0].radius is not None:
        raise NotReplayable("the bits of a rounded value")
    shape = x.shape[:-1] if dtype.itemsize > x.itemsize else x.shape
    pieces = [x.itemsize // dtype.itemsize] if dtype.itemsize < x.itemsize else []
    return Value.exact(np.frombuffer(x.tobytes(), dtype).reshape(*shape, *pieces))


@meaning("Bucketize")
def bucketize(use: Use) -> list[Value]:
    boundaries = use.attributes["boundaries"]
    return use.calculator.opaque(lambda x: [np.asarray(np.searchsorted(boundaries, x, "right"), np.int32)], use.inputs)
