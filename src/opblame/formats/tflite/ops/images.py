"""Pools, resizing and normalisation."""

from __future__ import annotations

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.tflite.ops.use import Use, means
from opblame.formats.tflite.quantization import parameters
from opblame.model.values import Value

# The floor that kernels put under a norm.
_SMALLEST_NORM = np.float32(1e-6)


def _in_one_scale(use: Use) -> Value:
    use.copied(0)
    return use[0]


@means("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(use: Use) -> Value:
    x, op = _in_one_scale(use), "MaxPool" if use.op == "MAX_POOL_2D" else "AveragePool"
    window, strides = [use.get("filter_height"), use.get("filter_width")], [use.get("stride_h"), use.get("stride_w")]
    if use.op == "L2_POOL_2D":
        x = use.c.op("Mul", x, x)
    pooled = tensor_ops.pool(use.c, op, x, window, strides, use.get("padding", "SAME"))
    return use.activated(use.c.op("Sqrt", pooled) if use.op == "L2_POOL_2D" else pooled)


@means("RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR")
def resize(use: Use) -> Value:
    sizes, flags = use.integers(1), (bool(use.get("align_corners")), bool(use.get("half_pixel_centers")))
    if use.op == "RESIZE_NEAREST_NEIGHBOR":
        return tensor_ops.resize(use.c, use.copied(0), sizes, "nearest", *flags)
    x = _in_one_scale(use)
    result = tensor_ops.resize(use.c, x, sizes, "linear", *flags)
    if not use.output.is_quantized or use.output.type == "UINT8":
        return result
    # Signed kernels step through the input by a ratio of 10 fractional bits, whose error grows along each axis.
    slip = np.zeros(result.shape)
    for axis, size in zip((1, 2), sizes, strict=True):
        before, after = (x.shape[axis] - 1, size - 1) if flags[0] and size > 1 else (x.shape[axis], size)
        error = abs(round(before / after * 1024) / 1024 - before / after)
        slope = np.abs(np.diff(x.wide, axis=axis)).max(axis=(1, 2), keepdims=True, initial=0)
        slip += ((np.arange(size) + 1) * error + 2.0**-11 * bool(error)).reshape(-1, *[1] * (3 - axis)) * slope
    return use.c.loosen(result, slip / 4)


@means("SOFTMAX")
def softmax(use: Use) -> Value:
    beta = np.float32(use.get("beta"))
    result = use.c.op("Softmax", use[0] if beta == 1 else use.c.op("Mul", use[0], beta), axis=-1)
    if use.tensor(0).type == "INT16":  # Its table of exponentials ends at -10, and each entry is rounded.
        return use.c.loosen(result, result.array * result.shape[-1] * 2.0**-16)
    if use.tensor(0).is_quantized and use.output.type == "INT16":
        return use.c.loosen(result, parameters(use.output, 0)[0])
    return result


@means("L2_NORMALIZATION")
def l2_normalization(use: Use) -> Value:
    op = use.c.op
    return use.activated(op("Div", use[0], op("Max", op("ReduceL2", use[0], [-1]), _SMALLEST_NORM)))


@means("LOCAL_RESPONSE_NORMALIZATION")
def local_response(use: Use) -> Value:
    size = 2 * use.get("radius") + 1
    options = {"size": size, "alpha": use.get("alpha") * size, "beta": use.get("beta"), "bias": use.get("bias")}
    return tensor_ops.channels_last(use.c.op("LRN", tensor_ops.channels_first(use[0]), **options))
