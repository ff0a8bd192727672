"""Activations, normalisations and compound arithmetic, spelled out in float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opblame.formats.tflite.ops.use import CLAMPS
from opblame.formats.tflite.rewrites.rewrite import FLOAT, Rewrite, rewrites
from opblame.formats.tflite.rewrites.shapes import reduced_axes
from opblame.remedies.rule import Declined, Rank


def _with(r: Rewrite, op: str, x: str, number: float) -> str:
    return r.op(op, x, r.number(number))


def _clamp(r: Rewrite, x: str, low: float, high: float | None) -> str:
    x = _with(r, "MAXIMUM", x, low)
    return x if high is None else _with(r, "MINIMUM", x, high)


def _leaky(r: Rewrite, x: str, slope: str) -> str:
    return r.op("ADD", _with(r, "MAXIMUM", x, 0), r.op("MUL", _with(r, "MINIMUM", x, 0), slope))


def _square(r: Rewrite, x: str) -> str:
    return r.op("MUL", x, x)


def _over_last(r: Rewrite, op: str, x: str) -> str:
    return r.op(op, x, [len(r.shape(x)) - 1], keep_dims=True)


def _shifted(r: Rewrite, x: str) -> str:
    return r.op("SUB", x, _over_last(r, "REDUCE_MAX", x))


def _softmax(r: Rewrite, x: str) -> str:
    raised = r.op("EXP", _shifted(r, _with(r, "MUL", x, r.options["beta"])))
    return r.op("DIV", raised, _over_last(r, "SUM", raised))


def _log_softmax(r: Rewrite, x: str) -> str:
    shifted = _shifted(r, x)
    return r.op("SUB", shifted, r.op("LOG", _over_last(r, "SUM", r.op("EXP", shifted))))


def _logistic(r: Rewrite, x: str) -> str:
    return r.op("DIV", r.number(1), _with(r, "ADD", r.op("EXP", _with(r, "MINIMUM", r.op("NEG", x), 87)), 1))


def _gelu(r: Rewrite, x: str) -> str:
    if not r.options.get("approximate"):
        raise Declined("TFLite has no error function")
    inner = r.op("MUL", x, _with(r, "ADD", _with(r, "MUL", _square(r, x), 0.044715), 1))
    return r.op("MUL", x, r.op("LOGISTIC", _with(r, "MUL", inner, 2 * math.sqrt(2 / math.pi))))


_FORMULAS: dict[str, Callable[..., str]] = {
    **{name: lambda r, x: _clamp(r, x, *CLAMPS[r.kind]) for name in CLAMPS},
    "ABS": lambda r, x: r.op("MAXIMUM", x, r.op("NEG", x)),
    "ADD": lambda r, a, b: r.op("SUB", a, r.op("NEG", b)),
    "ADD_N": lambda r, *terms: reduce(lambda a, b: r.op("ADD", a, b), terms),
    "CEIL": lambda r, x: r.op("NEG", r.op("FLOOR", r.op("NEG", x))),
    "DIV": lambda r, a, b: r.op("MUL", a, _with(r, "POW", b, -1)),
    "ELU": lambda r, x: r.op("ADD", r.op("RELU", x), _with(r, "SUB", r.op("EXP", _with(r, "MINIMUM", x, 0)), 1)),
    "FLOOR_DIV": lambda r, a, b: r.op("FLOOR", r.op("DIV", a, b)),
    "FLOOR_MOD": lambda r, a, b: r.op("SUB", a, r.op("MUL", r.op("FLOOR", r.op("DIV", a, b)), b)),
    "GELU": _gelu,
    "HARD_SWISH": lambda r, x: r.op("MUL", x, _clamp(r, _with(r, "ADD", _with(r, "MUL", x, 1 / 6), 0.5), 0, 1)),
    "L2_NORMALIZATION": lambda r, x: r.op(
        "DIV", x, _with(r, "MAXIMUM", r.op("SQRT", _over_last(r, "SUM", _square(r, x))), 1e-6)
    ),
    "LEAKY_RELU": lambda r, x: _leaky(r, x, r.number(r.options["alpha"])),
    "LOGISTIC": _logistic,
    "LOG_SOFTMAX": _log_softmax,
    "MAXIMUM": lambda r, a, b: r.op("NEG", r.op("MINIMUM", r.op("NEG", a), r.op("NEG", b))),
    "MINIMUM": lambda r, a, b: r.op("NEG", r.op("MAXIMUM", r.op("NEG", a), r.op("NEG", b))),
    "NEG": lambda r, x: _with(r, "MUL", x, -1),
    "PRELU": _leaky,
    "RSQRT": lambda r, x: r.op("DIV", r.number(1), r.op("SQRT", x)),
    "SOFTMAX": _softmax,
    "SQRT": lambda r, x: _with(r, "POW", x, 0.5),
    "SQUARE": _square,
    "SQUARED_DIFFERENCE": lambda r, a, b: _square(r, r.op("SUB", a, b)),
    "SUB": lambda r, a, b: r.op("ADD", a, r.op("NEG", b)),
    "TANH": lambda r, x: _with(r, "SUB", _with(r, "MUL", _logistic(r, _with(r, "MUL", x, 2)), 2), 1),
}


@rewrites("formula", Rank.LOWER, "spell it out in simpler ops", *_FORMULAS)
def formula(r: Rewrite) -> str:
    return r.activated(_FORMULAS[r.kind](r, *r.floats(*r.inputs)))


@rewrites("sum-and-scale", Rank.LOWER, "trade the mean for a sum, or the reverse", "MEAN", "SUM")
def sum_and_scale(r: Rewrite) -> str:
    axes = reduced_axes(r)
    count = math.prod(r.fixed(r.x, axes)[axis] for axis in axes)
    other, factor = ("SUM", 1 / count) if r.kind == "MEAN" else ("MEAN", count)
    return _with(r, "MUL", r.op(other, *r.floats(r.x), axes, **r.options), factor)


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
