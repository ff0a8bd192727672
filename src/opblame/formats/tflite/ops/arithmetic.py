"""Elementwise ops, changes of type, and reductions."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

import numpy as np

from opblame.formats.tflite.ops.products import weights
from opblame.formats.tflite.ops.use import CLAMPS, Use, means
from opblame.formats.tflite.quantization import parameters
from opblame.model.values import NotReplayable, Value, is_float

_PLAIN = {
    "ABS": "Abs",
    "ADD": "Add",
    "BITWISE_XOR": "BitwiseXor",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "FLOOR_MOD": "Mod",
    "HARD_SWISH": "HardSwish",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "QUANTIZE": "Identity",
    "RANGE": "Range",
    "ROUND": "Round",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_COMPARISONS = {
    "EQUAL": "Equal",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "NOT_EQUAL": "Equal",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
# 16-bit kernels interpolate these in a table of 512 intervals.
_TABULATED = {"ELU", "EXP", "GELU", "LOG", "RSQRT"}


def _operand(use: Use, index: int) -> Value:
    value = use[index]
    if value.dtype.kind == "c":
        raise NotReplayable("its operands are complex")
    if use.op in _TABULATED and use.tensor(index).type == "INT16" and use.tensor(index).is_quantized:
        return use.c.loosen(value, 8 * parameters(use.tensor(index), 0)[0])
    return value


@means(*_PLAIN)
def plain(use: Use) -> Value:
    return use.activated(use.c.op(_PLAIN[use.op], *(_operand(use, index) for index in range(len(use.values)))))


@means("ADD_N")
def add_all(use: Use) -> Value:
    return reduce(lambda a, b: use.c.op("Add", a, b), (use[index] for index in range(len(use.values))))


@means("MAXIMUM", "MINIMUM")
def extreme(use: Use) -> Value:
    return use.c.op("Max" if use.op == "MAXIMUM" else "Min", use.copied(0), use.copied(1))


@means(*_COMPARISONS)
def compare(use: Use) -> Value:
    a, b = use.raw(0), use.raw(1)
    if not use.tensor(0).is_scaled_like(use.tensor(1)):  # Both are rescaled, with 8 more bits.
        a, b = (use.c.loosen(use[index], 2.0**-9) for index in (0, 1))
    result = use.c.op(_COMPARISONS[use.op], a, b)
    return use.c.op("Not", result) if use.op == "NOT_EQUAL" else result


@means(*CLAMPS)
def clamp(use: Use) -> Value:
    return use.activated(use[0], use.op)


@means("LEAKY_RELU")
def leaky_relu(use: Use) -> Value:
    return use.c.op("LeakyRelu", use[0], alpha=use.get("alpha"))


@means("GELU")
def gelu(use: Use) -> Value:
    return use.c.op("Gelu", _operand(use, 0), approximate="tanh" if use.get("approximate") else "none")


@means("RSQRT")
def reciprocal_root(use: Use) -> Value:
    root = use.c.op("Sqrt", _operand(use, 0))
    return use.c.op("Reciprocal", root)


@means("SQUARE", "SQUARED_DIFFERENCE")
def square(use: Use) -> Value:
    x = use[0] if use.op == "SQUARE" else use.c.op("Sub", use[0], use[1])
    return use.c.op("Mul", x, x)


@means("FLOOR_DIV")
def floor_divide(use: Use) -> Value:
    op, a, b = use.c.op, use[0], use[1]
    return op("Floor", op("Div", a, b)) if is_float(a.dtype) else op("Div", op("Sub", a, op("Mod", a, b)), b)


@means("ATAN2")
def angle(use: Use) -> list[Value]:
    return use.c.opaque(lambda y, x: [np.arctan2(y, x)], use.values)


@means("RIGHT_SHIFT")
def shift(use: Use) -> list[Value]:
    return use.c.opaque(lambda x, by: [x >> np.clip(by, 0, 8 * x.itemsize - 1).astype(x.dtype)], use.values)


@means("CAST")
def cast(use: Use) -> Value:
    if "c" in (use.raw(0).dtype.kind, use.output.dtype.kind):
        raise NotReplayable("it casts complex numbers")
    return use.c.op("CastLike", use.raw(0), np.zeros((), use.output.dtype))


@means("DEQUANTIZE")
def dequantize(use: Use) -> Value:
    if not use.tensor(0).is_quantized:
        return Value(use.raw(0).wide, use.output.dtype, use.raw(0).radius)
    scale, zero = parameters(use.tensor(0), use.raw(0).array.ndim)
    value = use[0]
    # Some kernels compute x * scale - zero * scale.
    return use.c.loosen(value, 2.0**-23 * (np.abs(value.array) + np.abs(zero * scale)))


@means("EMBEDDING_LOOKUP")
def embedding(use: Use) -> Value:
    if not (is_float(use.output.dtype) and use.tensor(1).is_quantized):
        return use.c.op("Gather", use.copied(1), use.raw(0))
    rows = use.c.op("Gather", weights(use, 1, True), use.raw(0))
    return use.c.loosen(rows, 2.0**-23 * np.abs(rows.array))


@means("FAKE_QUANT")
def fake_quantize(use: Use) -> Value:
    op, first, last = use.c.op, int(use.get("narrow_range")), 2 ** use.get("num_bits") - 1
    scale = np.float32(use.get("max") - use.get("min")) / np.float32(last - first)
    zero = min(max(np.floor(first - np.float32(use.get("min")) / scale + 0.5), first), last)
    low, high = np.float32((first - zero) * scale), np.float32((last - zero) * scale)
    steps = op("Floor", op("Add", op("Div", op("Sub", op("Clip", use[0], low, high), low), scale), np.float32(0.5)))
    return op("Add", op("Mul", steps, scale), low)


@means(*_REDUCTIONS)
def reduction(use: Use) -> Value:
    op = _REDUCTIONS[use.op]
    x = use.copied(0) if op in ("ReduceMax", "ReduceMin") else use[0]
    if not x.shape:
        return x
    axes = np.array(use.integers(1), np.int64)
    if use.op == "REDUCE_PROD" and use.tensor(0).is_quantized:
        raise NotReplayable("a quantised product is rounded again after every factor")
    return use.c.op(op, x, axes, keepdims=int(use.get("keep_dims")), noop_with_empty_axes=1)


@means("ARG_MAX", "ARG_MIN")
def arg_extreme(use: Use) -> Value:
    # Until TensorFlow 1.13 the axis was kept, and files of that time say so in their output's shape.
    kept = int(len(use.output.shape) == len(use.raw(0).shape) > 0)
    return use.c.op("ArgMax" if use.op == "ARG_MAX" else "ArgMin", use.raw(0), axis=use.integers(1)[0], keepdims=kept)


@means("TOPK_V2")
def top_k(use: Use) -> list[Value]:
    return use.c.apply("TopK", [use.copied(0), Value.exact(np.array(use.integers(1)))], {}, outputs=2)


@means("CUMSUM")
def running_total(use: Use) -> Value:
    options = {option: int(use.get(option)) for option in ("exclusive", "reverse")}
    return use.c.op("CumSum", use[0], use.integers(1)[0], **options)


@means("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM", "UNSORTED_SEGMENT_PROD", "UNSORTED_SEGMENT_MAX", "UNSORTED_SEGMENT_MIN")
def segments(use: Use) -> Value:
    data, ids, kind = use[0], np.array(use.integers(1)), use.op.rpartition("_")[2]
    limits = np.finfo(data.dtype) if is_float(data.dtype) else np.iinfo(data.dtype)
    start = {"SUM": 0, "PROD": 1, "MAX": limits.min, "MIN": limits.max}[kind]
    rest = data.shape[use.raw(1).array.ndim :]
    empty = np.full((use.integers(2)[0] if use.has(2) else ids.max() + 1, *rest), start, data.dtype)
    rows = use.c.op("Gather", use.c.op("Reshape", data, [-1, *rest]), np.flatnonzero(ids >= 0))
    reducer = {"SUM": "add", "PROD": "mul"}.get(kind, kind.lower())
    return use.c.op("ScatterND", empty, ids[ids >= 0][:, None], rows, reduction=reducer)


@means("BUCKETIZE")
def bucketize(use: Use) -> Value:
    x = replace(use[0], array=use[0].array.astype(np.float64), dtype=np.dtype("float32"))
    passed = (use.c.op("GreaterOrEqual", x, np.float32(bound)) for bound in use.get("boundaries") or ())
    counts = (use.c.op("Cast", each, to="INT32") for each in passed)
    return reduce(lambda a, b: use.c.op("Add", a, b), counts, Value.exact(np.zeros(x.shape, np.int32)))
