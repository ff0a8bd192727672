"""Ops that map elements to elements. A radius is carried through by evaluating at both of its ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from opblame.judge.kernels.call import KERNELS, Call, bounded_by, kernel
from opblame.judge.thresholds import MARGIN
from opblame.model.values import Array, NotReplayable, Value, is_float

Function = Callable[..., Any]


def swing(function: Function, inputs: Sequence[Value], result: Array, *, jumps: bool = False) -> Array | None:
    """How far the result moves as the inputs cross their radii. A jump counts whole, however small its cause."""
    if all(value.radius is None for value in inputs):
        return None
    furthest = _moved_at(MARGIN, function, inputs, result)
    if jumps:
        return furthest
    if any(_is_coarse(value) for value in inputs):  # a function that saturates makes most of its move early
        return np.asarray(np.maximum(furthest / MARGIN, _moved_at(1.0, function, inputs, result)))
    return np.asarray(furthest / MARGIN)


def _is_coarse(value: Value) -> bool:
    """As behind a tie, where the whole radius is an error to expect."""
    return value.radius is not None and bool(value.radius.max(initial=0) > np.abs(value.wide).max(initial=0) / 200)


def _moved_at(radii: float, function: Function, inputs: Sequence[Value], result: Array) -> Array:
    arrays = [value.wide for value in inputs]
    reaches = {index: value.radius * radii for index, value in enumerate(inputs) if value.radius is not None}
    ends = {index: _ends(arrays[index], reach) for index, reach in reaches.items()}

    def moved(*indices: int) -> Array:
        corners = product(*(ends[index] if index in indices else [array] for index, array in enumerate(arrays)))
        return reduce(np.maximum, (_distance(function(*corner), result) for corner in corners))

    total = reduce(np.add, (np.where(np.isinf(reach), np.inf, moved(index)) for index, reach in reaches.items()))
    if len(reaches) == 2 and getattr(function, "func", function) not in (np.add, np.subtract):
        together = moved(*reaches)  # zero times zero moves only if both do
        total = np.where(together > total, together, total)
    return np.asarray(total)


def _ends(array: Array, reach: Array) -> list[Array]:
    return [array ^ (reach > 0)] if array.dtype == np.bool_ else [array - reach, array + reach]


def _distance(a: Array, b: Array) -> Array:
    return np.where(a == b, 0.0, np.abs(np.subtract(a, b, dtype=np.float64)))


@cache
def _erf_table() -> tuple[Array, Array]:
    knots = np.arange(6 * 256 + 1) / 256
    return np.array([math.erf(knot) for knot in knots]), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)


def erf(x: Array) -> Array:
    """A Taylor step from the nearest of 1,537 knots, good to 1e-14: numpy has no erf, and math.erf is slow."""
    values, slopes = _erf_table()
    size = np.fmin(np.abs(x), 6.0)
    index = np.rint(size * 256).astype(np.intp)
    knot = index / 256
    step = size - knot
    square = knot * knot
    series = step * (1 + step * (-knot + step * ((2 * square - 1) / 3 + step * knot * (3 - 2 * square) / 6)))
    return np.where(np.isnan(x), x, np.copysign(values[index] + slopes[index] * series, x))


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def tanh_gate(x: Array) -> Array:
    """What the tanh approximation of GELU has in place of erf(x / sqrt(2))."""
    return np.asarray(np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gelu(x: Array, approximate: str = "none") -> Array:
    inner = tanh_gate(x) if approximate == "tanh" else erf(x / math.sqrt(2))
    return np.asarray(0.5 * x * (1 + inner))


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return a / b
    return (a - np.fmod(a, b)) // b  # integers are truncated toward zero


def _power(a: Array, b: Array) -> Any:
    whole = a.dtype.kind != "f" and b.dtype.kind != "f" and bool(np.all(b >= 0))
    return np.power(a, b.astype(a.dtype)) if whole else np.power(a.astype(np.float64), b)


@dataclass(frozen=True)
class Formula:
    """A function and its budget in float32 epsilons: `relative` to the result, `absolute`, and `of_input`.

    Polynomial approximations of saturating functions are accurate absolutely, not relatively.
    """

    function: Function
    relative: float = 0.0
    absolute: float = 0.0
    of_input: float = 0.0
    exact: bool = False
    jumps: bool = False


def _picks(function: Function) -> Formula:
    return Formula(function, exact=True)


def _steps(function: Function) -> Formula:
    return Formula(function, exact=True, jumps=True)


def _saturates(function: Function) -> Formula:
    return Formula(function, relative=32, absolute=8)


def _gates(function: Function) -> Formula:
    return Formula(function, relative=32, absolute=8, of_input=8)


RULES: dict[str, Formula] = {
    "Abs": _picks(np.abs),
    "Acos": _saturates(np.arccos),
    "Acosh": _saturates(np.arccosh),
    "Add": Formula(np.add),
    "And": _steps(np.logical_and),
    "Asin": _saturates(np.arcsin),
    "Asinh": _saturates(np.arcsinh),
    "Atan": _saturates(np.arctan),
    "Atanh": _saturates(np.arctanh),
    "Ceil": _steps(np.ceil),
    "Celu": _saturates(lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha))),
    "Cos": _gates(np.cos),
    "Cosh": Formula(np.cosh, relative=64),
    "Div": Formula(_divide, relative=4),
    "Elu": _saturates(lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x))),
    "Equal": _steps(np.equal),
    "Erf": _saturates(erf),
    "Exp": Formula(np.exp, relative=64),
    "Expm1": Formula(np.expm1, relative=64),
    "Floor": _steps(np.floor),
    "Gelu": _gates(gelu),
    "Greater": _steps(np.greater),
    "GreaterOrEqual": _steps(np.greater_equal),
    "HardSigmoid": Formula(lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1), relative=2, absolute=2),
    "HardSwish": Formula(lambda x: x * np.clip(x / 6 + 0.5, 0, 1), relative=4, absolute=4),
    "LeakyRelu": Formula(lambda x, alpha=0.01: np.where(x < 0, alpha * x, x), relative=1),
    "Less": _steps(np.less),
    "LessOrEqual": _steps(np.less_equal),
    "Log": _saturates(np.log),
    "Log1p": Formula(np.log1p, relative=32),
    "Max": _picks(lambda *xs: reduce(np.maximum, xs)),
    "Min": _picks(lambda *xs: reduce(np.minimum, xs)),
    "Mish": _gates(lambda x: x * np.tanh(np.logaddexp(0, x))),
    "Mod": Formula(lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b), of_input=2, jumps=True),
    "Mul": Formula(np.multiply),
    "Neg": _picks(np.negative),
    "Not": _steps(np.logical_not),
    "Or": _steps(np.logical_or),
    "PRelu": Formula(lambda x, slope: np.where(x < 0, slope * x, x), relative=1),
    "Pow": Formula(_power, relative=64),
    "Reciprocal": Formula(np.reciprocal, relative=4),
    "Relu": _picks(lambda x: np.maximum(x, 0)),
    "Round": _steps(np.rint),
    "Selu": _saturates(lambda x, alpha=1.6732632, gamma=1.050701: gamma * np.where(x > 0, x, alpha * np.expm1(x))),
    "Shrink": Formula(lambda x, lambd=0.5, bias=0.0: np.where(abs(x) > lambd, x - np.sign(x) * bias, 0), jumps=True),
    "Sigmoid": _saturates(sigmoid),
    "Sign": _steps(np.sign),
    "Sin": _gates(np.sin),
    "Sinh": Formula(np.sinh, relative=64, absolute=8),
    "Softplus": Formula(lambda x: np.logaddexp(0, x), relative=32, absolute=8, of_input=1),
    "Softsign": Formula(lambda x: x / (1 + np.abs(x)), relative=8),
    "Sqrt": Formula(np.sqrt, relative=4),
    "Sub": Formula(np.subtract),
    "Swish": _gates(lambda x, alpha=1.0: x * sigmoid(alpha * x)),
    "Tan": _gates(np.tan),
    "Tanh": _saturates(np.tanh),
    "ThresholdedRelu": _steps(lambda x, alpha=1.0: np.where(x > alpha, x, 0)),
    "Xor": _steps(np.logical_xor),
}
_POLE_AT_ZERO = {"Div": 1, "Reciprocal": 0}


def by_rule(rule: Formula, call: Call) -> Value:
    if "broadcast" in call.attributes or (call.name == "PRelu" and call.opset < 7):
        raise NotReplayable("broadcasting as it was before opset 7")
    inputs = call.given
    attributes = {name: value for name, value in call.attributes.items() if name != "consumed_inputs"}
    function = partial(rule.function, **attributes)
    result = np.asarray(function(*(value.wide for value in inputs)))
    dtype = result.dtype if result.dtype == np.bool_ else inputs[0].dtype
    if not call.bounded:
        return call.rounded(result, dtype)
    radius = swing(function, inputs, result, jumps=rule.jumps or not is_float(dtype))
    if call.name == "Equal" and radius is not None:
        reach = MARGIN * sum(value.radius for value in inputs if value.radius is not None)
        radius = np.asarray(
            (np.abs(np.subtract(*(value.wide for value in inputs), dtype=np.float64)) <= reach) & (reach > 0),
            np.float64,
        )
    if (
        call.name in _POLE_AT_ZERO
        and (pole := inputs[_POLE_AT_ZERO[call.name]]).radius is not None
        and radius is not None
    ):
        radius = np.where((np.abs(pole.wide) <= MARGIN * pole.radius) & (pole.radius > 0), np.inf, radius)
    if not is_float(dtype):
        if call.name in ("Div", "Mod") and not inputs[1].array.all():
            radius = np.where(inputs[1].array == 0, np.inf, 0.0 if radius is None else radius)
        return call.rounded(result, dtype, radius)
    if rule.exact or (_is_one_rounding(call) and call.is_unrounded(result, dtype)):
        return bounded_by(result, dtype, radius)
    return call.rounded(result, dtype, _own_error(rule, call, result) + (0.0 if radius is None else radius))


def _is_one_rounding(call: Call) -> bool:
    if call.name == "Div":  # it may be done as a product with the reciprocal
        return call[1].array.size == 1 and abs(math.frexp(call[1].wide.item())[0]) == 0.5
    return call.name in ("Add", "Sub", "Mul")


def _own_error(rule: Formula, call: Call, result: Array) -> Array | float:
    error: Array | float = 0.0
    for epsilons, low, size in (
        (rule.relative, 1.5, lambda: np.abs(result)),
        (rule.absolute, 0.25, lambda: 1.0),
        (rule.of_input, 0.25, lambda: np.abs(call[0].wide)),
    ):
        if epsilons:
            error = error + call.slack(call[0].dtype, epsilons, low) * size()
    return error


KERNELS.update({name: partial(by_rule, rule) for name, rule in RULES.items()})


@kernel("Sum", "Mean")
def add_all(call: Call) -> Value:
    dtype = call[0].dtype
    total = sum(value.wide for value in call.given)
    count = len(call.given) if call.name == "Mean" else 1
    slack = call.slack(dtype, 1, 0.25) * math.sqrt(len(call.given))
    radius = sum(np.abs(value.wide) * slack + (0 if value.radius is None else value.radius) for value in call.given)
    return call.rounded(total if count == 1 else total / count, dtype, radius / count)


@kernel("Clip")
def clip(call: Call) -> Value:
    result = call[0]
    for index, bound, op in ((1, "min", "Max"), (2, "max", "Min")):
        limit = call.optional(index) if call.get(bound) is None else Value.exact(np.float32(call.get(bound)))
        if limit is not None:
            result = call.calculator.op(
                op,
                result,
                Value(limit.array.reshape(()), limit.dtype, None if limit.radius is None else limit.radius.reshape(())),
            )
    return result


@kernel("IsNaN", "IsInf")
def classify(call: Call) -> Value:
    x = call[0].wide
    negative, positive = bool(call.get("detect_negative", 1)), bool(call.get("detect_positive", 1))
    found = np.isnan(x) if call.name == "IsNaN" else (np.isneginf(x) & negative) | (np.isposinf(x) & positive)
    radius = call[0].radius
    return bounded_by(
        np.asarray(found), np.dtype(bool), None if radius is None else np.isinf(radius).astype(np.float64)
    )
