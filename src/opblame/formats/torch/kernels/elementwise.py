"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from opblame.formats.torch.kernels.table import KERNELS, TorchCall, decline, kernel
from opblame.model.values import Value, is_float

_UNARY = "Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Neg Reciprocal Sigmoid Sign Sin Sinh Sqrt Tanh"
_ACTIVATIONS = {"relu": "Relu", "selu": "Selu", "mish": "Mish", "silu": "Swish", "hardswish": "HardSwish"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}


def _unary(op: str, c: TorchCall, input: Value) -> Value:
    return c.op(op, c.operand(input))


def _activation(op: str, c: TorchCall, input: Value, inplace: bool = False) -> Value:
    return c.op(op, input)


def _compared(op: str, c: TorchCall, input: Value, other: Any) -> Value:
    if isinstance(other, Value):
        decline(other.dtype != input.dtype, "operands of two types")
    else:  # the number is rounded to the tensor's type first
        decline(not is_float(input.dtype) and other != np.asarray(other).astype(input.dtype), "a number out of range")
        other = Value.exact(np.asarray(other).astype(input.dtype))
    return c.op(op, input, other)


def _logical(op: str, c: TorchCall, *operands: Value) -> Value:
    decline(any(value.dtype != np.bool_ for value in operands), "bits of integers")
    return c.op(op, *operands)


KERNELS.update({op.lower(): partial(_unary, op) for op in _UNARY.split()})
KERNELS.update({"__neg__": KERNELS["neg"], "__abs__": KERNELS["abs"], "softsign": partial(_unary, "Softsign")})
KERNELS.update({name: partial(_activation, op) for name, op in _ACTIVATIONS.items()})
KERNELS.update({form % name: partial(_compared, op) for name, op in _COMPARISONS.items() for form in ("%s", "__%s__")})
KERNELS.update({f"__{name}__": partial(_logical, name.title()) for name in ("and", "or", "xor")})
KERNELS["__invert__"] = partial(_logical, "Not")


@kernel("ne", "__ne__")
def unequal(c: TorchCall, input: Value, other: Any) -> Value:
    return c.op("Not", _compared("Equal", c, input, other))


def _binary(op: str, c: TorchCall, input: Any, other: Any) -> Value:
    decline(c.dtype == np.bool_ or (op in ("Div", "Pow") and not is_float(c.dtype)), "releases round integers apart")
    return c.op(op, c.operand(input), c.operand(other))


def _reversed(op: str, c: TorchCall, input: Any, other: Any) -> Value:
    return _binary(op, c, other, input)


mul = kernel("mul", "__mul__", "__rmul__", "__imul__")(partial(_binary, "Mul"))
div = kernel("div", "true_divide", "__div__", "__idiv__", "__truediv__", "__itruediv__")(partial(_binary, "Div"))
maximum = kernel("maximum")(partial(_binary, "Max"))
minimum = kernel("minimum")(partial(_binary, "Min"))
kernel("remainder", "__mod__")(partial(_binary, "Mod"))
kernel("rsub", "__rsub__")(partial(_reversed, "Sub"))
kernel("__rdiv__", "__rtruediv__")(partial(_reversed, "Div"))


@kernel("add", "__add__", "__radd__", "__iadd__")
def add(c: TorchCall, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return _binary("Add", c, input, other if alpha == 1 else mul(c, other, alpha))


@kernel("sub", "__sub__", "__isub__")
def sub(c: TorchCall, input: Any, other: Any, *, alpha: Any = 1) -> Value:
    return _binary("Sub", c, input, other if alpha == 1 else mul(c, other, alpha))


@kernel("pow", "__pow__", "__ipow__")
def power(c: TorchCall, input: Any, exponent: Any) -> Value:
    decline(not is_float(c.dtype), "powers of integers")
    # A whole exponent must stay exact, or a negative base has no result.
    exact = exponent if isinstance(exponent, Value) else Value(np.asarray(float(np.float32(exponent))), c.dtype)
    return c.op("Pow", c.operand(input), exact)


@kernel("square")
def square(c: TorchCall, input: Value) -> Value:
    return mul(c, input, input)


@kernel("rsqrt")
def rsqrt(c: TorchCall, input: Value) -> Value:
    return c.op("Reciprocal", c.op("Sqrt", c.operand(input)))


@kernel("clamp", "clip", "clamp_min")
def clamp(c: TorchCall, input: Value, min: Any = None, max: Any = None) -> Value:
    raised = c.operand(input) if min is None else _binary("Max", c, input, min)
    return raised if max is None else _binary("Min", c, raised, max)


@kernel("hardtanh")
def hardtanh(c: TorchCall, input: Value, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Value:
    return clamp(c, input, min_val, max_val)


@kernel("relu6")
def relu6(c: TorchCall, input: Value, inplace: bool = False) -> Value:
    return clamp(c, input, 0, 6)


@kernel("threshold")
def threshold(c: TorchCall, input: Value, threshold: float, value: float, inplace: bool = False) -> Value:
    if threshold == value:
        return clamp(c, input, value)
    return c.op("Where", _compared("LessOrEqual", c, input, threshold), c.operand(value), input)


@kernel("leaky_relu")
def leaky_relu(c: TorchCall, input: Value, negative_slope: float = 0.01, inplace: bool = False) -> Value:
    return c.op("LeakyRelu", input, alpha=negative_slope)


@kernel("elu")
def elu(c: TorchCall, input: Value, alpha: float = 1.0, inplace: bool = False) -> Value:
    decline(not isinstance(inplace, bool), "aten's scale")
    return c.op("Elu", input, alpha=alpha)


@kernel("celu")
def celu(c: TorchCall, input: Value, alpha: float = 1.0, inplace: bool = False) -> Value:
    return c.op("Celu", input, alpha=alpha)


@kernel("gelu")
def gelu(c: TorchCall, input: Value, approximate: str = "none") -> Value:
    return c.op("Gelu", input, approximate=approximate)


@kernel("hardsigmoid")
def hardsigmoid(c: TorchCall, input: Value, inplace: bool = False) -> Value:
    return c.op("HardSigmoid", input, alpha=1 / 6, beta=0.5)


@kernel("prelu")
def prelu(c: TorchCall, input: Value, weight: Value) -> Value:
    shape = [-1] + [1] * (input.array.ndim - 2) if weight.array.size > 1 else []
    return c.op("PRelu", input, c.op("Reshape", weight, np.array(shape, np.int64)))


@kernel("softplus")
def softplus(c: TorchCall, input: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    decline(threshold < 16, "a threshold that shows")
    return div(c, c.op("Softplus", mul(c, input, beta)), beta)


@kernel("torch.where")
def where(c: TorchCall, condition: Value, input: Any, other: Any) -> Value:
    return c.op("Where", c.operand(condition, np.dtype(bool)), c.operand(input), c.operand(other))


@kernel("masked_fill")
def masked_fill(c: TorchCall, input: Value, mask: Value, value: Any) -> Value:
    return where(c, mask, value, input)


@kernel("quantized.add")
def quantized_add(c: TorchCall, a: Value, b: Value, scale: float, zero_point: int) -> Value:
    return add(c, a, b)


@kernel("quantized.add_relu")
def quantized_add_relu(c: TorchCall, a: Value, b: Value, scale: float, zero_point: int) -> Value:
    return c.op("Relu", add(c, a, b))


@kernel("quantized.mul")
def quantized_mul(c: TorchCall, a: Value, b: Value, scale: float, zero_point: int) -> Value:
    return mul(c, a, b)


@kernel("fmod")
def truncated_remainder(c: TorchCall, input: Any, other: Any) -> Value:
    return c.op("Mod", c.operand(input), c.operand(other), fmod=1)


@kernel("logsigmoid", "log_sigmoid")
def log_sigmoid(c: TorchCall, input: Value) -> Value:
    return c.op("Neg", c.op("Softplus", c.op("Neg", input)))


@kernel("glu")
def gated(c: TorchCall, input: Value, dim: int = -1) -> Value:
    value, gate = c.calculator.apply("Split", [input], {"axis": dim}, outputs=2)
    return c.op("Mul", value, c.op("Sigmoid", gate))
