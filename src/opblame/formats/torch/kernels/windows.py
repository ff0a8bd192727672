"""Convolutions, pools and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opblame.formats.tensor_ops import moved
from opblame.formats.torch.kernels.table import KERNELS, TorchCall, decline, each, kernel
from opblame.model.values import InvalidOperands, Value, is_float

Weight = Value | None

# NNPACK's and cuDNN's large Winograd and FFT tiles err by the sizes of the operands, whatever the result's. On a
# healthy 3x3 convolution NNPACK reaches 200 epsilons of those.
_TILE_ERROR = 128 * 2.0**-23


def _batched(rank: int, input: Value, function: Callable[[Value], Value]) -> Value:
    """These functions take one image as well as a batch."""
    if input.array.ndim == rank + 1:
        return moved(lambda array: array[0], function(moved(lambda array: array[None], input)))
    if input.array.ndim != rank + 2:
        raise InvalidOperands(f"an input of {input.array.ndim} axes has no {rank} spatial ones")
    return function(input)


def _check_channels(channels: int, groups: int, bias: Weight) -> None:
    if channels % groups or (bias is not None and bias.shape != (channels,)):
        raise InvalidOperands(f"the bias and the groups do not fit {channels} output channels")


@kernel("conv1d", "conv2d", "conv3d")
def conv(
    c: TorchCall,
    input: Value,
    weight: Value,
    bias: Weight = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    rank = weight.array.ndim - 2
    _check_channels(weight.shape[0], groups, bias)
    attributes = {"strides": each(stride, rank), "dilations": each(dilation, rank), "group": groups}
    if isinstance(padding, str):
        attributes["auto_pad"] = "SAME_UPPER" if padding == "same" else "VALID"
    else:
        attributes["pads"] = each(padding, rank) * 2
    result = _batched(rank, input, lambda x: c.op("Conv", x, weight, bias, **attributes))
    if math.prod(weight.shape[2:]) == 1 or max(each(stride, rank)) > 1 or not is_float(c.dtype) or not input.array.size:
        return result
    size = np.nan_to_num(np.abs(input.wide), posinf=0)
    filters = np.sqrt(np.square(weight.wide).reshape(weight.shape[0], -1).sum(axis=1)).reshape(-1, *[1] * rank)
    return c.calculator.loosen(result, _TILE_ERROR * (np.sqrt(np.square(size).mean()) + size.max() / 8) * filters)


@kernel("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    c: TorchCall,
    input: Value,
    weight: Value,
    bias: Weight = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    rank = weight.array.ndim - 2
    _check_channels(weight.shape[1] * groups, groups, bias)
    attributes = {"strides": each(stride, rank), "dilations": each(dilation, rank), "group": groups}
    attributes |= {"pads": each(padding, rank) * 2, "output_padding": each(output_padding, rank)}
    return _batched(rank, input, lambda x: c.op("ConvTranspose", x, weight, bias, **attributes))


@kernel("convolution", "_convolution")
def convolution(c: TorchCall, input: Value, weight: Value, bias: Weight, *rest: Any) -> Value:
    stride, padding, dilation, transposed, output_padding, groups = rest[:6]
    if transposed:
        return conv_transpose(c, input, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(c, input, weight, bias, stride, padding, dilation, groups)


def _pool(
    op: str, rank: int, c: TorchCall, input: Value, size: Any, stride: Any, padding: Any, **attributes: Any
) -> Value:
    attributes |= {"kernel_shape": each(size, rank), "strides": each(stride or size, rank)}
    attributes["pads"] = each(padding, rank) * 2
    return _batched(rank, input, lambda x: c.calculator.apply(op, [x], attributes, opset=22)[0])


def _max_pool(
    rank: int,
    c: TorchCall,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value:
    decline(return_indices, "indices")
    attributes = {"dilations": each(dilation, rank), "ceil_mode": int(ceil_mode)}
    return _pool("MaxPool", rank, c, input, kernel_size, stride, padding, **attributes)


def _average_pool(
    rank: int,
    c: TorchCall,
    input: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    decline(divisor_override is not None, "a divisor of its own")
    if count_include_pad and ceil_mode:  # the padding counts, and what hangs over it does not
        sizes, strides = each(kernel_size, rank), each(stride or kernel_size, rank)
        shape = _pool("MaxPool", rank, c, input, sizes, strides, padding, ceil_mode=1).shape
        widths = [(0, 0)] * (input.array.ndim - rank) + [(pad, pad) for pad in each(padding, rank)]
        whole = _pool("AveragePool", rank, c, moved(lambda x: np.pad(x, widths), input), sizes, strides, 0, ceil_mode=1)
        return moved(lambda array: array[tuple(map(slice, shape))], whole)
    attributes = {"ceil_mode": int(ceil_mode), "count_include_pad": int(count_include_pad)}
    return _pool("AveragePool", rank, c, input, kernel_size, stride, padding, **attributes)


def _adaptive(op: str, rank: int, c: TorchCall, input: Value, output_size: Any, return_indices: bool = False) -> Value:
    decline(return_indices or c.outputs > 1, "indices")
    counts = each(output_size, rank)
    if all(count == 1 for count in counts):
        return c.op(op, input, np.arange(-rank, 0))
    for axis, count in zip(range(-rank, 0), counts, strict=True):
        size = input.shape[axis]
        if count not in (None, size):
            spans = [([index * size // count], [-(-(index + 1) * size // count)]) for index in range(count)]
            input = c.op(
                "Concat", *(c.op(op, c.op("Slice", input, *span, [axis]), [axis]) for span in spans), axis=axis
            )
    return input


for _rank in (1, 2, 3):
    KERNELS[f"max_pool{_rank}d"] = partial(_max_pool, _rank)
    KERNELS[f"avg_pool{_rank}d"] = partial(_average_pool, _rank)
    KERNELS[f"adaptive_avg_pool{_rank}d"] = partial(_adaptive, "ReduceMean", _rank)
    KERNELS[f"adaptive_max_pool{_rank}d"] = partial(_adaptive, "ReduceMax", _rank)


@kernel("interpolate", "upsample")
def interpolate(
    c: TorchCall,
    input: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    lengths = input.shape[2:]
    factors = each(scale_factor, len(lengths)) if size is None else []
    stretched = [length * factor for length, factor in zip(lengths, factors, strict=False)]
    counts = [math.floor(length) for length in stretched] or each(size, len(lengths))
    if mode == "area":
        return _adaptive("ReduceMean", len(lengths), c, input, counts)
    by_factor = factors and stretched != counts and not (recompute_scale_factor or align_corners)
    by_factor = by_factor and not c.is_as_before((1, 6), "whether the scale factor or the sizes place the samples")
    decline(c.dtype.kind in "iu" or (antialias and align_corners), "fixed-point or antialiased corners")
    decline(by_factor and any(count == length for count, length in zip(counts, lengths, strict=True)), "a shortcut")
    if mode.startswith("nearest"):
        decline(by_factor, "shortcuts for some sizes")
        centred = "tf_half_pixel_for_nn" if mode == "nearest-exact" else "asymmetric"
        attributes: dict[str, Any] = {"nearest_mode": "floor", "coordinate_transformation_mode": centred}
        attributes["placed_in_float32"] = 1
    else:
        attributes = {"mode": "cubic" if mode == "bicubic" else "linear"}
        attributes["coordinate_transformation_mode"] = "align_corners" if align_corners else "half_pixel"
        attributes |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5} if antialias else {}
    if by_factor:
        result = c.op("Resize", input, None, np.array([1, 1, *factors], np.float64), **attributes)
        decline(list(result.shape[2:]) != counts, "a size that rounds another way")
        return result
    return c.op("Resize", input, None, None, np.array([*input.shape[:2], *counts], np.int64), **attributes)


def _upsample(mode: str, c: TorchCall, input: Value, size: Any, *rest: Any) -> Value:
    """ATen's spelling, in the overload that takes all factors as one list."""
    align_corners, factors = (None, *rest) if mode == "nearest" else rest
    return interpolate(c, input, size, factors, mode, align_corners)


KERNELS.update({f"torch.upsample_{mode}2d": partial(_upsample, mode) for mode in ("nearest", "bilinear", "bicubic")})


@kernel("F.grid_sample")
def grid_sample(
    c: TorchCall,
    input: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: Any = None,
) -> Value:
    corners = c.is_as_before((1, 3), "the default of align_corners") if align_corners is None else align_corners
    return c.op("GridSample", input, grid, mode=mode, padding_mode=padding_mode, align_corners=int(corners))


@kernel("F.unfold")
def unfold(c: TorchCall, input: Value, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Value:
    sizes, dilations, pads, strides = (each(value, 2) for value in (kernel_size, dilation, padding, stride))

    def columns(x: Any) -> Any:
        x = np.pad(x, [(0, 0), (0, 0), *zip(pads, pads, strict=True)])
        spans = tuple((size - 1) * step + 1 for size, step in zip(sizes, dilations, strict=True))
        views = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
        taken = views[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
        return taken.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * math.prod(sizes), -1)

    return _batched(2, input, partial(moved, columns))
