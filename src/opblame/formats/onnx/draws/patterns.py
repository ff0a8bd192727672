"""The runs of nodes that runtimes fuse, fold or convert as one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from opblame.formats.onnx.draws.dice import Stored, floats, ints
from opblame.formats.onnx.draws.layers import convolve, view, window
from opblame.formats.onnx.draws.network import Network

Pattern = Callable[[Network], object]
# By name: how to draw it, how many draws it gets in a round, and the ops that it is about.
PATTERNS: dict[str, tuple[Pattern, int, list[str]]] = {}


def pattern(ops: str, draws: int) -> Callable[[Pattern], Pattern]:
    def register(function: Pattern) -> Pattern:
        PATTERNS[function.__name__] = function, draws, ops.split()
        return function

    return register


def _activated(d: Network, x: str) -> str:
    op = d.pick("Relu", "", "Clip", "LeakyRelu", "Sigmoid", "swish")
    if op == "swish":
        return d.op("Mul", x, d.op("Sigmoid", x))
    return d.op(op, x, *([d.number(0), d.number(6)] if op == "Clip" else [])) if op else x


def _same_size(d: Network, x: Any, reads: int, makes: int) -> str:
    size = d.pick(3, 1)
    return convolve(d, x, reads, makes, kernel_shape=[size] * 2, pads=[size // 2] * 4)


@pattern("Conv BatchNormalization Add Mul Relu Clip", 4)
def scaled_convolution(d: Network) -> None:
    shape, op = d.image(), d.pick("BatchNormalization", "Add", "Mul")
    x = _same_size(d, d.tensor(*shape), shape[1], 8)
    statistics = [Stored(np.abs(d.normal(8)) + 0.5) for _ in range(4)]
    operand = Stored(d.normal(*d.pick([8, 1, 1], [1, 8, 1, 1], [], shape[-1:])))
    _activated(d, d.op(op, x, *(statistics if op == "BatchNormalization" else [operand])))


@pattern("Conv Add Relu", 6)
def residual(d: Network) -> None:
    """The shortcut, or the branch, may be read again afterwards."""
    shape = d.image()
    shortcut = _same_size(d, x := d.tensor(*shape), shape[1], 8)
    source, channels = d.pick((shortcut, 8), (x, shape[1]))
    branch = _same_size(d, source, channels, 8)
    total = d.op("Add", *d.pick((branch, shortcut), (shortcut, branch)))
    total = _activated(d, total) if d.flag() else total
    if again := d.pick(None, shortcut, shortcut, branch):
        d.op(d.pick("Mul", "Add"), total, again)


@pattern("GlobalAveragePool Flatten Gemm MatMul Add Softmax", 3)
def classifier(d: Network) -> None:
    shape = d.image()
    x = d.op("Flatten", d.op("GlobalAveragePool", d.tensor(*shape)))
    weight, bias = d.normal(shape[1], 10, scale=shape[1] ** -0.5), Stored(d.normal(10))
    if d.flag():
        x = d.op("Gemm", x, Stored(weight.T), bias, transB=1)
    else:
        x = d.op("Add", d.op("MatMul", x, Stored(weight)), bias)
    d.op("Softmax", x, axis=1) if d.flag() else _activated(d, x)


@pattern("Pad AveragePool MaxPool Conv", 5)
def padded_window(d: Network) -> None:
    shape, before, op = d.image(), d.between(0, 1), d.pick("AveragePool", "MaxPool", "Conv")
    value, mode = d.mostly(None, d.number(0), d.number(1.5)), d.mostly("constant", "reflect", "edge")
    x = d.op("Pad", d.tensor(*shape), ints([0, 0, before, before, 0, 0, 1, 1]), value, mode=mode)
    options = {"kernel_shape": [d.pick(3, 2)] * 2, "strides": [d.pick(1, 2)] * 2, **d.mostly({}, {"pads": [1] * 4})}
    counting = d.pick({}, {"count_include_pad": 1})
    if op == "Conv":
        convolve(d, x, shape[1], 8, **options)
    else:
        d.op(op, x, **options, **(counting if op == "AveragePool" else {}))


@pattern("ReduceMean Sub Pow Sqrt Div LayerNormalization", 5)
def spelled_normalization(d: Network) -> None:
    shape = d.pick([d.mostly(1, 2), d.between(2, 12), d.pick(16, 64)], d.image())
    x, axes = d.tensor(*shape), d.pick([-1], [1], [len(shape) - 1], [-2, -1])
    if d.pick(True, True, False):
        x = d.op("Sub", x, d.along("ReduceMean", x, axes))
    square = d.op("Pow", x, d.number(2)) if d.mostly(True, False) else d.op("Mul", x, x)
    spread = d.op("Sqrt", d.op("Add", d.along("ReduceMean", square, axes), d.number(d.pick(1e-5, 1e-2))))
    each = d.mostly(shape[-1:], [shape[1], *[1] * (len(shape) - 2)])
    d.op("Add", d.op("Mul", d.op("Div", x, spread), Stored(d.normal(*each))), Stored(d.normal(*each)))


@pattern("Erf Gelu HardSwish Clip", 2)
def spelled_activation(d: Network) -> None:
    x = d.tensor(*d.activation())
    if d.flag():
        gate = d.op("Add", d.op("Erf", d.op("Div", x, d.number(d.mostly(2**0.5, 2)))), d.number(1))
        d.op("Mul", d.op("Mul", x, gate), d.number(d.mostly(0.5, 0.7)))
    else:
        gate = d.op("Clip", d.op("Add", x, d.number(d.mostly(3, 2))), d.number(0), d.number(6))
        d.op("Div", d.op("Mul", x, gate), d.number(d.mostly(6, 5)))


@pattern("MatMul Softmax Transpose Attention", 2)
def attention(d: Network) -> None:
    tokens, width = d.between(2, 20), d.pick(8, 64)
    query, key, value = (d.normal(1, 4, tokens, width) for _ in range(3))
    scores = d.op("MatMul", query, d.op("Transpose", key, perm=[0, 1, 3, 2]))
    scores = d.op(*d.pick(("Div", scores, d.number(width**0.5)), ("Mul", scores, d.number(0.2))))
    if d.flag():
        scores = d.op("Add", scores, d.weight(np.triu(np.full((tokens, tokens), -1e4, d.dtype), 1)))
    d.op("MatMul", d.op("Softmax", scores, axis=d.mostly(-1, 2)), value)


@pattern("Transpose Reshape", 2)
def shuffle(d: Network) -> None:
    shape = d.activation()
    x = d.tensor(*shape)
    for op in d.pick(["Reshape", "Transpose", "Reshape"], ["Transpose", "Transpose"], ["Transpose", "Slice"]):
        x = view(d, op, x, shape)
        shape = d.shape_of(x)


@pattern("Shape Cast Gather Concat ConstantOfShape ReduceProd", 3)
def computed_from_shape(d: Network) -> None:
    x, ends = d.tensor(*d.image()), d.maybe(start=d.pick(1, 2), end=d.pick(3, 4, -1))
    sizes, use = d.op("Shape", x, **(ends if d.opset >= 15 else {})), d.pick("scale", "reshape", "scale", "fill")
    if use == "reshape":
        d.op("Reshape", x, d.op("Concat", d.op("Gather", sizes, ints([0])), ints([-1]), axis=0))
    elif use == "fill":
        d.op("Add", x, d.op("ConstantOfShape", d.op("Shape", x) if ends and d.opset >= 15 else sizes))
    else:
        count = d.op("Cast", sizes, to=helper.np_dtype_to_tensor_dtype(d.dtype))
        d.op("Div", x, d.along("ReduceProd", count, [0]))


def _rounded(d: Network, x: Any, scale: float, zero: Any) -> str:
    grid = floats(scale), Stored(zero)
    return d.op("DequantizeLinear", d.op("QuantizeLinear", x, *grid), *grid)


@pattern("QuantizeLinear DequantizeLinear", 8)
def quantized_chain(d: Network) -> None:
    d.dtype, zero = np.dtype("float32"), d.pick(np.uint8(128), np.int8(0))
    op = d.pick("Conv", "Gemm", "Gemm", "MatMul", "Add", "", "", d.pick("Relu", "Sigmoid", "MaxPool", "AveragePool"))
    shape = [6, 16] if op in ("Gemm", "MatMul") or (not op and d.flag()) else [1, 8, 7, 7]
    x = _rounded(d, d.normal(*shape), 0.03, zero)
    inputs, options = [], window(d, dilates=False, sizes=(3, 2)) if op.endswith(("Conv", "Pool")) else {}
    if op in ("Conv", "Gemm", "MatMul"):
        levels = d.random.integers(-63, 64, [4, 8, *options["kernel_shape"]] if op == "Conv" else [16, 4], np.int8)
        inputs.append(d.op("DequantizeLinear", Stored(levels), floats(0.004), Stored(np.int8(0))))
        if op != "MatMul" and d.pick(True, True, False):
            bias = Stored(d.random.integers(-9000, 9000, 4, np.int32))
            inputs.append(d.op("DequantizeLinear", bias, floats(0.03 * 0.004), Stored(np.int32(0))))
        options |= d.pick({}, {"alpha": 2.0}, {"alpha": 0.5}, {"beta": 0.5}) if op == "Gemm" else {}
    elif op == "Add":
        inputs.append(_rounded(d, d.normal(*shape), 0.02, zero))
    _rounded(d, d.op(op, x, *inputs, **options) if op else x, d.pick(0.03, 0.05, 0.011, 0.2, 0.004), zero)
