"""Elementwise ops in terms of others, and on other shapes."""

from __future__ import annotations

import numpy as np

from opblame.formats.activations import FORMULAS, Named, elu, leaky_relu
from opblame.formats.graphdef.rewrites.builder import Builder, Rewrite, Unneeded, rewrite
from opblame.model.values import is_float
from opblame.remedies.rule import Rank

_BOOL = np.dtype(bool)
_OWN_NAMES = {"Div": "RealDiv", "Max": "Maximum", "Min": "Minimum", "Where": "Select"}
_BINARY = (
    "Add AddV2 Atan2 Div DivNoNan Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul "
    "MulNoNan NotEqual Pow RealDiv SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"
)


def _broadcast(b: Builder) -> list[str]:
    """The operands at their common shape. Adding zeros does it on every release."""
    zeros = b.total([b("ZerosLike", each) for each in b.inputs])
    return [b("Add", each, zeros) for each in b.inputs]


def _x(b: Builder) -> Named:
    return Named(b.inputs[0], lambda op, *operands: b(_OWN_NAMES.get(op, op), *operands))


def _choose(b: Builder, comparison: str) -> str:
    x, y = _broadcast(b)
    return b("Select", b(comparison, x, y), x, y)


def _zero_where_zero(b: Builder, guard: int, op: str, inner: str = "Identity") -> str:
    operands = _broadcast(b)
    result = b(op, operands[0], b(inner, operands[1]))
    return b("Select", b("Equal", operands[guard], 0.0), b("ZerosLike", result), result)


def _truncated(b: Builder) -> str:
    x, y = b.inputs
    return b("Mul", b("FloorDiv", b("Abs", x), b("Abs", y)), b("Mul", b("Sign", x), b("Sign", y)))


def _floored(b: Builder) -> str:
    x, y = b.inputs
    return b("Floor", b("RealDiv", x, y)) if is_float(b.dtype) else b("Div", b("Sub", x, b("FloorMod", x, y)), y)


def _softplus(b: Builder) -> str:
    x = b.inputs[0]
    return b("Add", b("Maximum", x, 0.0), b("Log1p", b("Exp", b("Neg", b("Abs", x)))))


def _select(b: Builder) -> str:
    """A Select wants all three at one shape."""
    flags = b.cast(b.inputs[0], _BOOL, b.dtype)
    zeros = b.total([b("ZerosLike", each) for each in (flags, *b.inputs[1:])])
    flags, x, y = (b("Add", each, zeros) for each in (flags, *b.inputs[1:]))
    return b("Select", b.cast(flags, b.dtype, _BOOL), x, y)


def _bias_add(b: Builder) -> str:
    trailing = b.rank() - 2 if b.get("data_format", "NHWC").startswith("NC") else 0
    return b("Add", b.inputs[0], b("Reshape", b.inputs[1], [-1, *[1] * trailing]))


def _sign(b: Builder) -> str:
    return b("Sub", *(b.cast(b(op, b.inputs[0], 0.0), _BOOL, b.dtype) for op in ("Greater", "Less")))


_SPELLED: dict[str, Rewrite] = {
    **dict.fromkeys(FORMULAS, lambda b: FORMULAS[b.node.op](_x(b)).name),
    "Abs": lambda b: b("Maximum", b.inputs[0], b("Neg", b.inputs[0])),
    "Add": lambda b: b("Sub", b.inputs[0], b("Neg", b.inputs[1])),
    "AddN": lambda b: b("Identity", b.total(b.inputs)),
    "AddV2": lambda b: b("Add", *b.inputs),
    "BiasAdd": _bias_add,
    "ClipByValue": lambda b: b("Maximum", b("Minimum", b.inputs[0], b.inputs[2]), b.inputs[1]),
    "DivNoNan": lambda b: _zero_where_zero(b, 1, "RealDiv"),
    "Elu": lambda b: elu(_x(b)).name,
    "Erf": lambda b: b("Sub", 1.0, b("Erfc", b.inputs[0])),
    "Erfc": lambda b: b("Sub", 1.0, b("Erf", b.inputs[0])),
    "FloorDiv": _floored,
    "FloorMod": lambda b: b("Sub", b.inputs[0], b("Mul", b("FloorDiv", *b.inputs), b.inputs[1])),
    "Greater": lambda b: b("Less", *b.inputs[::-1]),
    "GreaterEqual": lambda b: b("LessEqual", *b.inputs[::-1]),
    "LeakyRelu": lambda b: leaky_relu(_x(b), b.get("alpha", 0.2)).name,
    "Less": lambda b: b("Greater", *b.inputs[::-1]),
    "LessEqual": lambda b: b("GreaterEqual", *b.inputs[::-1]),
    "Maximum": lambda b: _choose(b, "Greater"),
    "Minimum": lambda b: _choose(b, "Less"),
    "Mod": lambda b: b("Sub", b.inputs[0], b("Mul", _truncated(b), b.inputs[1])),
    "MulNoNan": lambda b: _zero_where_zero(b, 1, "Mul"),
    "Neg": lambda b: b("Mul", b.inputs[0], -1.0),
    "RealDiv": lambda b: b("Mul", b.inputs[0], b("Reciprocal", b.inputs[1])),
    "Relu": lambda b: b("Maximum", b.inputs[0], 0.0),
    "Relu6": lambda b: b("Minimum", b("Maximum", b.inputs[0], 0.0), 6.0),
    "Rint": lambda b: b("Round", b.inputs[0]),
    "Round": lambda b: b("Rint" if is_float(b.dtype) else "Identity", b.inputs[0]),
    "Rsqrt": lambda b: b("RealDiv", 1.0, b("Sqrt", b.inputs[0])),
    "SelectV2": _select,
    "Selu": lambda b: (elu(_x(b), 1.6732632423543772) * 1.0507009873554805).name,
    "Sign": _sign,
    "Sinh": lambda b: ((_x(b).Exp() - (-_x(b)).Exp()) * 0.5).name,
    "Softplus": _softplus,
    "Sqrt": lambda b: b("Pow", b.inputs[0], 0.5),
    "Square": lambda b: b("Mul", b.inputs[0], b.inputs[0]),
    "SquaredDifference": lambda b: b("Mul", *[b("Sub", *b.inputs)] * 2),
    "Sub": lambda b: b("Add", b.inputs[0], b("Neg", b.inputs[1])),
    "TruncateDiv": _truncated,
    "TruncateMod": lambda b: b("Sub", b.inputs[0], b("Mul", _truncated(b), b.inputs[1])),
    "Xdivy": lambda b: _zero_where_zero(b, 0, "RealDiv"),
    "Xlog1py": lambda b: _zero_where_zero(b, 0, "Mul", "Log1p"),
    "Xlogy": lambda b: _zero_where_zero(b, 0, "Mul", "Log"),
}


@rewrite("spell-elementwise", Rank.LOWER, " ".join(_SPELLED), "compute {op} with other ops")
def spell(b: Builder) -> str:
    return _SPELLED[b.node.op](b)


@rewrite("explicit-broadcast", Rank.REARRANGE, _BINARY, "broadcast the operands of {op} first, and run it on vectors")
def on_vectors(b: Builder) -> str:
    if b.dtype.kind in "bO":
        raise Unneeded
    x, y = _broadcast(b)
    result = b.like(b("Reshape", x, [-1]), b("Reshape", y, [-1]))
    compares = b.node.op.startswith(("Equal", "Greater", "Less", "NotEqual"))
    return b("Reshape", result, b("Shape", x), T=_BOOL if compares else b.dtype)
