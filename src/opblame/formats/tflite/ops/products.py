"""Convolutions and matrix products: float, quantised, and hybrid (float activations with integer weights)."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.tensor_ops import moved
from opblame.formats.tflite.ops.use import Use, means
from opblame.formats.tflite.quantization import parameters, real
from opblame.model.values import Array, InvalidOperands, NotReplayable, Value, is_float

Linear = Callable[[Value, Value | None], Value]

# The filter's axis of output channels, where that is not the first.
_OUTPUT_AXES = {"DEPTHWISE_CONV_2D": 3, "CONV_3D": 4, "CONV_3D_TRANSPOSE": 3}


def weights(use: Use, index: int, is_hybrid: bool) -> Value:
    value, tensor = use.raw(index), use.tensor(index)
    if is_hybrid and tensor.type == "UINT8" and tensor.is_quantized and not parameters(tensor, 1)[1].any():
        value = Value.exact(value.array.view(np.int8))  # The first converters had no int8 type to write.
    return real(value, tensor)


def _bias(use: Use, index: int, data: int) -> Value | None:
    """An integer bias is added to the integer sums, whatever scale the file gives it."""
    if not use.has(index):
        return None
    bias = moved(np.ravel, use.raw(index))
    if bias.shape != (use.raw(1).shape[_OUTPUT_AXES.get(use.op, 0)],):
        raise InvalidOperands("its bias does not have one element for each output channel")
    if is_float(bias.dtype) or not (use.tensor(data).is_quantized and use.tensor(1).is_quantized):
        return bias
    scale = parameters(use.tensor(data), 1)[0] * parameters(use.tensor(1), 1)[0]
    return Value(bias.array * scale, np.dtype("float32"), None if bias.radius is None else bias.radius * scale)


def _is_hybrid(use: Use, data: int = 0) -> bool:
    return is_float(use.raw(data).dtype) and use.tensor(1).is_quantized


def _product(use: Use, linear: Linear, x: Value, bias: Value | None, row_axes: int, data: int = 0) -> Value:
    """A hybrid kernel first rounds each row, the last `row_axes` axes, to 255 levels."""
    if not _is_hybrid(use, data) or not x.array.size:
        return use.activated(linear(x, bias))
    largest = np.abs(x.wide).max(axis=tuple(range(-row_axes, 0)), keepdims=True)
    half_step = np.broadcast_to(largest / 254, x.shape) * (x.array != 0)
    blurred = use.c.loosen(x, 0.8 * half_step)
    result = linear(blurred, bias)
    if blurred.radius is not None:  # Equal inputs are rounded alike, so their errors do not average out.
        alike = linear(replace(x, array=half_step, radius=None), None)
        result = use.c.loosen(result, np.abs(alike.array) / 3)
    return use.activated(result)


def _window(use: Use, axes: str) -> tuple[list[int], list[int], str]:
    strides = [use.get(f"stride_{axis}") for axis in axes]
    return strides, [use.get(f"dilation_{axis}_factor", 1) for axis in axes], use.get("padding", "SAME")


_FILTER_ORDER = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}


@means(*_FILTER_ORDER)
def conv(use: Use) -> Value:
    w = moved(lambda array: array.transpose(_FILTER_ORDER[use.op]), weights(use, 1, _is_hybrid(use)))
    window = _window(use, "dhw" if use.op == "CONV_3D" else "hw")
    return _product(use, lambda x, bias: tensor_ops.conv(use.c, x, w, bias, *window), use[0], _bias(use, 2, 0), 3)


@means("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_conv(use: Use) -> Value:
    order, axes = ((3, 0, 1, 2), "hw") if use.op == "TRANSPOSE_CONV" else ((4, 3, 0, 1, 2), "dhw")
    w = moved(lambda array: array.transpose(order), weights(use, 1, _is_hybrid(use, 2)))
    batch, *sizes, channels = use.integers(0)
    strides, dilations, padding = _window(use, axes)
    spans = [1 if padding == "SAME" else (k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations, strict=True)]
    strided = [(size - span) // stride + 1 for size, span, stride in zip(sizes, spans, strides, strict=True)]
    if (batch, *strided, channels) != (*use.raw(2).shape[:-1], w.shape[1]):
        raise InvalidOperands(f"an output of {use.integers(0)} does not go with its input and filter")

    def linear(x: Value, bias: Value | None) -> Value:
        return tensor_ops.conv_transpose(use.c, x, w, bias, sizes, strides, dilations, padding)

    return _product(use, linear, use[2], _bias(use, 3, 2), 3, data=2)


@means("Convolution2DTransposeBias")
def mediapipe_transposed_conv(use: Use) -> Value:
    """MediaPipe's custom op. Its options are a C struct: the padding (1 is SAME), then the strides, width first."""
    options = use.operator.custom_options
    if len(options) < 12 or any(options[12:]):
        raise NotReplayable("its options are not a padding and two strides")
    padding, *strides = struct.unpack_from("<3i", options)
    x, w, strides = use[0], moved(lambda array: array.transpose(3, 0, 1, 2), use[1]), strides[::-1]
    sizes = [
        (size - 1) * stride + (min(taps, (size - 1) % stride + 1) if padding == 1 else taps)
        for size, stride, taps in zip(x.shape[1:3], strides, w.shape[2:], strict=True)
    ]
    declared = list(use.output.shape[1:3])
    if declared and declared != sizes and use.c.disputed("whether the file gives Convolution2DTransposeBias its size"):
        sizes = declared  # XNNPACK's reading
    return tensor_ops.conv_transpose(use.c, x, w, use[2], sizes, strides, [1, 1], "SAME" if padding == 1 else "VALID")


@means("FULLY_CONNECTED")
def fully_connected(use: Use) -> Value:
    if use.get("weights_format"):
        raise NotReplayable("its weights are shuffled")
    w = weights(use, 1, _is_hybrid(use))
    rows = moved(lambda array: array.reshape(-1, w.shape[-1]), use[0])
    result = _product(use, lambda x, bias: use.c.op("Gemm", x, w, bias, transB=1), rows, _bias(use, 2, 0), 1)
    shape = (*use.raw(0).shape[:-1], w.shape[0])
    return moved(lambda array: array.reshape(shape), result) if use.get("keep_num_dims") else result


@means("BATCH_MATMUL")
def batch_matmul(use: Use) -> Value:
    def turned(array: Array) -> Array:
        return array.swapaxes(-1, -2)

    a, b = (moved(turned, use[i]) if use.get(option) else use[i] for i, option in enumerate(("adj_x", "adj_y")))
    return _product(use, lambda x, _: use.c.op("MatMul", x, b), a, None, 1)
