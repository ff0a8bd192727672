"""Activations, normalisations and compound arithmetic, spelled out in float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opblame.formats.activations import FORMULAS, Named, elu, leaky_relu, tanh_gelu
from opblame.formats.tflite.ops.use import CLAMPS
from opblame.formats.tflite.parts import Tensor
from opblame.formats.tflite.rewrites.rewrite import FLOAT, Rewrite, rewrites
from opblame.formats.tflite.rewrites.shapes import reduced_axes
from opblame.remedies.rule import Declined, Rank

_OWN_NAMES = {"Max": "MAXIMUM", "Min": "MINIMUM", "Sigmoid": "LOGISTIC", "Where": "SELECT"}
_SHARED = {"CEIL": "Ceil", "HARD_SWISH": "HardSwish", "LOGISTIC": "Sigmoid", "TANH": "Tanh"}


def _emit(r: Rewrite, op: str, *operands: str | float) -> str:
    if op == "Abs":  # Old releases have no ABS.
        return r.op("MAXIMUM", operands[0], r.op("NEG", operands[0]))
    names = (each if isinstance(each, str) else r.number(each) for each in operands)
    return r.op(_OWN_NAMES.get(op, op.upper()), *names, like=Tensor("", "BOOL", ()) if op == "Less" else None)


def _clamp(x: Named, low: float, high: float | None) -> Named:
    return x.Max(low) if high is None else x.Max(low).Min(high)


def _over_last(r: Rewrite, op: str, x: Named) -> Named:
    return replace(x, name=r.op(op, x.name, [len(r.shape(x.name)) - 1], keep_dims=True))


def _softmax(r: Rewrite, x: Named) -> Named:
    x = x * float(r.options["beta"])
    raised = (x - _over_last(r, "REDUCE_MAX", x)).Exp()
    return raised / _over_last(r, "SUM", raised)


def _log_softmax(r: Rewrite, x: Named) -> Named:
    shifted = x - _over_last(r, "REDUCE_MAX", x)
    return shifted - _over_last(r, "SUM", shifted.Exp()).Log()


def _gelu(r: Rewrite, x: Named) -> Named:
    if not r.options.get("approximate"):
        raise Declined("TFLite has no error function")
    return tanh_gelu(x)


_FORMULAS: dict[str, Callable[..., Named]] = {
    **dict.fromkeys(CLAMPS, lambda r, x: _clamp(x, *CLAMPS[r.kind])),
    **dict.fromkeys(_SHARED, lambda r, x: FORMULAS[_SHARED[r.kind]](x)),
    "ABS": lambda r, x: x.Abs(),
    "ADD": lambda r, a, b: a - -b,
    "ADD_N": lambda r, first, *others: sum(others, first),
    "DIV": lambda r, a, b: a * b.Pow(-1),
    "ELU": lambda r, x: elu(x),
    "FLOOR_DIV": lambda r, a, b: (a / b).Floor(),
    "FLOOR_MOD": lambda r, a, b: a - (a / b).Floor() * b,
    "GELU": _gelu,
    "L2_NORMALIZATION": lambda r, x: x / _over_last(r, "SUM", x * x).Sqrt().Max(1e-6),
    "LEAKY_RELU": lambda r, x: leaky_relu(x, r.options["alpha"]),
    "LOG_SOFTMAX": _log_softmax,
    "MAXIMUM": lambda r, a, b: -(-a).Min(-b),
    "MINIMUM": lambda r, a, b: -(-a).Max(-b),
    "NEG": lambda r, x: x * -1,
    "PRELU": lambda r, x, slope: leaky_relu(x, slope),
    "RSQRT": lambda r, x: 1 / x.Sqrt(),
    "SOFTMAX": _softmax,
    "SQRT": lambda r, x: x.Pow(0.5),
    "SQUARE": lambda r, x: x * x,
    "SQUARED_DIFFERENCE": lambda r, a, b: (apart := a - b) * apart,
    "SUB": lambda r, a, b: a + -b,
}


@rewrites("formula", Rank.LOWER, "spell it out in simpler ops", *_FORMULAS)
def formula(r: Rewrite) -> str:
    operands = (Named(name, partial(_emit, r)) for name in r.floats(*r.inputs))
    return r.activated(_FORMULAS[r.kind](r, *operands).name)


@rewrites("sum-and-scale", Rank.LOWER, "trade the mean for a sum, or the reverse", "MEAN", "SUM")
def sum_and_scale(r: Rewrite) -> str:
    axes = reduced_axes(r)
    count = math.prod(r.fixed(r.x, axes)[axis] for axis in axes)
    other, factor = ("SUM", 1 / count) if r.kind == "MEAN" else ("MEAN", count)
    return r.op("MUL", r.op(other, *r.floats(r.x), axes, **r.options), r.number(factor))


@rewrites("spelled-quantization", Rank.LOWER, "convert by a cast and plain arithmetic", "DEQUANTIZE", "QUANTIZE")
def spelled_quantization(r: Rewrite) -> str:
    """Where the output is quantised, finishing the rewrite spells that half out."""
    tensor = r.tensors[r.x]
    if tensor.data is not None and (folded := r.stored(r.y)) is not None:
        return r.add(folded)
    if not tensor.is_quantized or tensor.quantization is None:
        return r.op("CAST", r.x, like=FLOAT) if r.kind == "DEQUANTIZE" else r.x
    scale, zero = map(np.float32, tensor.quantization.along(len(r.shape(r.x))))
    return r.op("MUL", r.op("SUB", r.op("CAST", r.x, like=FLOAT), r.number(zero)), r.number(scale))
