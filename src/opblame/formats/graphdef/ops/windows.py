"""Convolutions and pools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.graphdef.ops.use import Use, meaning, number, retyped
from opblame.formats.tensor_ops import Padding, moved
from opblame.model.values import Array, NotReplayable, Value


def _by_axis(use: Use, values: Sequence[int]) -> list[int]:
    """One number for each axis, in the order of channels last."""
    return [values[0], *values[2:], values[1]] if use.has_channels_first else list(values)


def _spatial(use: Use, attribute: str) -> list[int]:
    batch, *spatial, channels = _by_axis(use, use.get(attribute) or [1] * len(use.attributes["strides"]))
    if (batch, channels) != (1, 1):
        raise NotReplayable(f"{use.name} with {attribute} along the batch or the channels")
    return spatial


def _padding(use: Use) -> Padding:
    if use.attributes["padding"] != "EXPLICIT":
        return str(use.attributes["padding"])
    pads = use.attributes["explicit_paddings"]
    return list(zip(_by_axis(use, pads[::2]), _by_axis(use, pads[1::2]), strict=True))[1:-1]


def _geometry(use: Use) -> tuple[list[int], list[int], Padding]:
    return _spatial(use, "strides"), _spatial(use, "dilations"), _padding(use)


def _output_first(filters: Value) -> Value:
    return moved(lambda array: np.moveaxis(array, (-1, -2), (0, 1)), filters)


@meaning("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolution(use: Use) -> Value:
    x, filters = use.channels_last(0), use[1]
    if use.name.startswith("Depthwise"):
        if filters.shape[2] != x.shape[-1]:
            raise ValueError(f"the filters take {filters.shape[2]} channels, and the input has {x.shape[-1]}")
        filters = use.reshape(filters, [*filters.shape[:2], 1, -1])
    return use.in_layout(tensor_ops.conv(use.calculator, x, _output_first(filters), None, *_geometry(use)))


@meaning("FusedPadConv2D", "FusedResizeAndPadConv2D")
def fused_convolution(use: Use) -> Value:
    """What optimize_for_inference leaves in a frozen graph."""
    x, corners = use[0], use.get("resize_align_corners", False)
    if "Resize" in use.name:
        x = tensor_ops.resize(use.calculator, x, use.integers(1), "linear", corners, half_pixel=False)
    x = use.op("Pad", x, use.exactly(-2).T.ravel(), mode=use.attributes["mode"].lower())
    return tensor_ops.conv(use.calculator, x, _output_first(use[-1]), None, *_geometry(use))


@meaning("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(use: Use) -> Value:
    shape, filters, x = use.integers(0), use[1], use.channels_last(2)
    if len(shape) == len(x.shape):
        batch, *sizes, channels = _by_axis(use, shape)
    else:
        batch, sizes, channels = x.shape[0], shape, filters.shape[-2]
    if use.name.startswith("Depthwise"):
        filters = use.reshape(filters, [*filters.shape[:2], 1, -1])
    strides, dilations, padding = _geometry(use)
    kernel, groups = filters.shape[:-2], channels // filters.shape[-2]
    pads = []
    for axis, (before, after) in enumerate(tensor_ops.pads_of(padding, sizes, kernel, strides, dilations)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        if (sizes[axis] + before + after - span) // strides[axis] + 1 != x.shape[1 + axis] or batch != x.shape[0]:
            raise ValueError(f"convolving {shape} would not give {use[2].shape}")
        pads.append((before, (x.shape[1 + axis] - 1) * strides[axis] + span - before - sizes[axis]))
    given = {"strides": strides, "dilations": dilations, "group": groups, "pads": np.transpose(pads).ravel().tolist()}
    result = use.op("ConvTranspose", tensor_ops.channels_first(x), _output_first(filters), **given)
    return result if use.has_channels_first else tensor_ops.channels_last(result)


@meaning("Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter")
def filter_gradient(use: Use) -> Value:
    x, shape, errors = use.channels_last(0), use.integers(1), use.channels_last(2)
    groups = x.shape[-1] if use.name.startswith("Depthwise") else x.shape[-1] // shape[-2]
    errors = use.reshape(errors, [math.prod(errors.shape[:-1]), groups, -1])
    taps = (use.reshape(tap, [errors.shape[0], groups, -1]) for tap in _taps(x, shape[:-2], *_geometry(use)))
    return use.reshape(
        use.op("Concat", *(use.op("Einsum", tap, errors, equation="ngi,ngo->igo") for tap in taps), axis=0), shape
    )


def _taps(
    x: Value, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int], padding: Padding
) -> Iterator[Value]:
    """For each place in the window, the elements that it reads. Padding reads as zero."""
    pads = tensor_ops.pads_of(padding, x.shape[1:-1], kernel, strides, dilations)
    padded = moved(lambda array: np.pad(array, [(0, 0), *map(tuple, pads), (0, 0)]), x)
    for place in itertools.product(*map(range, kernel)):
        axes = zip(place, kernel, strides, dilations, padded.shape[1:], strict=False)
        index = [slice(at * gap, max(size - (width - 1 - at) * gap, 0), step) for at, width, step, gap, size in axes]
        yield moved(partial(_part, index), padded)


def _part(index: Sequence[slice], array: Array) -> Array:
    return array[:, *index]


@meaning("ExtractImagePatches", "ExtractVolumePatches")
def patches(use: Use) -> Value:
    geometry = (_spatial(use, "ksizes"), _spatial(use, "strides"), _spatial(use, "rates"), _padding(use))
    return use.op("Concat", *_taps(use[0], *geometry), axis=-1)


@meaning("Dilation2D")
def morphological_dilation(use: Use) -> Value:
    x, filters = use.inputs
    geometry = (filters.shape[:2], _spatial(use, "strides"), _spatial(use, "rates"), _padding(use))
    inside = _taps(Value.exact(np.ones((1, *x.shape[1:3], 1), bool)), *geometry)
    rows, lowest = use.reshape(filters, [-1, filters.shape[2]]), number(np.finfo(np.float32).min, x)
    sums = (use.op("Add", tap, use.op("Gather", rows, index)) for index, tap in enumerate(_taps(x, *geometry)))
    return use.op("Max", *(use.op("Where", mask, total, lowest) for mask, total in zip(inside, sums, strict=True)))


@meaning("MaxPool", "MaxPool3D", "MaxPoolV2", "AvgPool", "AvgPool3D")
def pool(use: Use) -> Value:
    x, kind, padding = use.channels_last(0), "MaxPool" if "Max" in use.name else "AveragePool", _padding(use)
    given = (use.integers(1), use.integers(2)) if use.name == "MaxPoolV2" else (use.get("ksize"), use.get("strides"))
    window, strides = (_by_axis(use, each) for each in given)
    if {window[0], window[-1], strides[0], strides[-1]} == {1}:
        return use.in_layout(tensor_ops.pool(use.calculator, kind, x, window[1:-1], strides[1:-1], padding))
    padding = padding if isinstance(padding, str) else [(0, 0), *padding, (0, 0)]
    pooled = tensor_ops.pool(use.calculator, kind, use.reshape(x, [1, *x.shape, 1]), window, strides, padding)
    return use.in_layout(use.reshape(pooled, pooled.shape[1:-1]))


@meaning("MaxPoolWithArgmax")
def pool_with_places(use: Use) -> list[Value]:
    x, window, strides = use[0], _spatial(use, "ksize"), _spatial(use, "strides")
    pads = np.transpose(tensor_ops.pads_of(_padding(use), x.shape[1:3], window, strides, [1, 1])).ravel().tolist()
    given = {"kernel_shape": window, "strides": strides, "pads": pads}
    planar = tensor_ops.channels_first(x)
    pooled, places = map(tensor_ops.channels_last, use.calculator.apply("MaxPool", [planar], given, outputs=2))
    image, channel, row, column = np.unravel_index(places.array, planar.shape)
    flat = np.ravel_multi_index((image * use.get("include_batch_in_index", False), row, column, channel), x.shape)
    if not use.get("include_batch_in_index") and image.any():  # until 1.14, it was included on a CPU all the same
        places = use.calculator.loosen(places, np.where(image > 0, np.inf, 0.0))
    return [pooled, retyped(replace(places, array=flat), use.get("Targmax", np.int64))]
