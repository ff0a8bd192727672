"""Division, powers and casts with their rounding and their signs spelled out."""

from __future__ import annotations

from functools import reduce

import numpy as np

from opblame.formats.onnx.rewrites.elementwise import sign
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor
from opblame.remedies.rule import Rank

_LARGEST_POWER = 64


def _signed(x: Tensor) -> Tensor:
    return x.cast(np.int32) if x.dtype.itemsize < 4 else x.cast(np.int64) if x.dtype == np.uint32 else x


def _truncated(x: Tensor) -> Tensor:
    return (x < 0).where(x.Ceil(), x.Floor())


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """Toward zero, also on a runtime whose integer division rounds down or to the nearest."""
    size, step = a.Abs(), b.Abs()
    guess = size / step
    return (guess - (guess * step > size).cast(a.dtype)) * sign(a) * sign(b)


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
        rest = rest + b * (sign(rest) * sign(b) < 0).cast(b.dtype)
    return rest.cast(op.x.dtype)


@rewrite("wrap-around", Rank.LOWER, "Add Cast Mul Neg Sub", "compute the {op} in int32, and wrap the result explicitly")
def wrap_around(op: Op) -> Result:
    """Some runtimes saturate small integers."""
    dtype = op.y.dtype
    if dtype.kind not in "iu" or dtype.itemsize > 2 or op.x.dtype.kind not in "iu":
        return None
    wide = op.x if op.type == "Cast" else op.again(*(each.cast(np.int32) for each in op.given))[0]
    low, span = np.iinfo(dtype).min, 256**dtype.itemsize
    return _signed(wide).Sub(low).Mod(span).Add(span).Mod(span).Add(low).cast(dtype)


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
        if bit == "1":
            factors.append(square)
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


@rewrite("power-of-magnitude", Rank.LOWER, "Pow", "run the {op} on absolute values of one type, and restore the sign")
def power_of_magnitude(op: Op) -> Result:
    if not op.x.is_float:
        return None
    x = op.x.at_least_single()
    exponent = op[1].cast(x.dtype)
    rest, size = exponent - (exponent * 0.5).Floor() * 2, x.Abs().Pow(exponent)
    factor = rest.Equal(0).where(x.like(1), rest.Equal(1).where(x.like(-1), np.nan))
    return (x < 0).where(size * factor, size).cast(op.x.dtype)
