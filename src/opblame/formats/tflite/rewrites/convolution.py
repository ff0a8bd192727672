"""Convolutions with less left to the kernel."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opblame.formats.tensor_ops import pads_of
from opblame.formats.tflite.parts import Quantization, Tensor
from opblame.formats.tflite.rewrites.rewrite import Pairs, Rewrite, rewrites
from opblame.model.values import Array
from opblame.remedies.rule import Declined, Rank

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")


def strides_of(r: Rewrite) -> list[int]:
    return [r.options["stride_h"], r.options["stride_w"]]


def _dilations(r: Rewrite) -> list[int]:
    return [r.options["dilation_h_factor"], r.options["dilation_w_factor"]]


def spatial(pairs: Pairs) -> Pairs:
    return [(0, 0), *pairs, (0, 0)]


def zeros_like(w: Tensor, shape: Sequence[int]) -> Array:
    """Filter elements whose real value is zero."""
    return np.full(shape, w.quantization.zero_point[0] if w.is_quantized and w.quantization else 0, w.dtype)


def zero_bias(r: Rewrite, count: int) -> str:
    x, w = r.tensors[r.x], r.tensors[r.inputs[1]]
    if not (x.is_quantized and x.quantization and w.quantization):
        return r.number(np.zeros(count))
    scales = Quantization.of(x.quantization.scale * w.quantization.scale)
    return r.constant(np.zeros(count, np.int64 if x.type == "INT16" else np.int32), scales)


def plain_convolution(r: Rewrite, x: str, w: str, bias: int) -> str:
    """With no padding or strides, and the operator's own activation and bias, which is its input at that place."""
    added = r.inputs[bias] if r.has(bias) else zero_bias(r, r.shape(w)[0])
    fused = {"fused_activation_function": r.options.get("fused_activation_function", "NONE")}
    return r.op("CONV_2D", x, w, added, like=r.tensors[r.y], padding="VALID", stride_h=1, stride_w=1, **fused)


def _padded(r: Rewrite) -> str:
    if r.options["padding"] == "VALID":
        return r.x
    sizes = (r.shape(r.x) if max(strides_of(r)) == 1 else r.fixed(r.x, (1, 2)))[1:3]
    return r.pad(r.x, spatial(pads_of("SAME", sizes, r.shape(r.inputs[1])[1:3], strides_of(r), _dilations(r))))


@rewrites("explicit-padding", Rank.RESPELL, "pad the input explicitly", *_CONVOLUTIONS)
def explicit_padding(r: Rewrite) -> str | None:
    return r.again(_padded(r), padding="VALID") if r.options["padding"] == "SAME" else None


@rewrites("stuffed-filter", Rank.RESPELL, "write the dilation into the filter as zeros", *_CONVOLUTIONS)
def stuffed_filter(r: Rewrite) -> str | None:
    if (steps := _dilations(r)) == [1, 1]:
        return None
    w = r.weight(1)
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape[1:3], steps, strict=True)]
    stuffed = zeros_like(w, (w.shape[0], *spans, w.shape[3]))
    stuffed[:, :: steps[0], :: steps[1]] = w.array
    return r.again(r.x, r.changed(w, stuffed), dilation_h_factor=1, dilation_w_factor=1)


@rewrites("explicit-bias", Rank.RESPELL, "give it a bias of zeros", "FULLY_CONNECTED", "CONV_2D")
def explicit_bias(r: Rewrite) -> str | None:
    return None if r.has(2) else r.again(r.x, r.inputs[1], zero_bias(r, r.shape(r.inputs[1])[0]))


@rewrites("separate-bias", Rank.SEPARATE, "add the bias as an op of its own", *_CONVOLUTIONS, "FULLY_CONNECTED")
def separate_bias(r: Rewrite) -> str | None:
    if not r.has(2) or r.is_quantized(r.x):
        return None
    bare = r.again(r.x, r.inputs[1], zero_bias(r, r.shape(r.inputs[2])[-1]), fused_activation_function="NONE")
    return r.activated(r.op("ADD", bare, r.inputs[2]))


@rewrites("single-multiplier", Rank.REARRANGE, "repeat the channels before the convolution", "DEPTHWISE_CONV_2D")
def single_multiplier(r: Rewrite) -> str | None:
    channels = r.shape(r.x)[3]
    if (multiplier := r.shape(r.inputs[1])[3] // channels) == 1:
        return None
    return r.again(r.take(r.x, np.repeat(np.arange(channels), multiplier), 3), depth_multiplier=1)


def _part(r: Rewrite, index: int, axis: int, kept: slice) -> str:
    if not r.has(index):
        return ""
    tensor = r.weight(index)
    given, scales = tensor.quantization, dict[str, Any]()
    if given is not None and given.scale.size > 1:
        scales = {"scale": given.scale[kept], "zero_point": np.resize(given.zero_point, given.scale.size)[kept]}
    return r.changed(tensor, tensor.array[(*[slice(None)] * axis, kept)], **scales)


@rewrites("split-channels", Rank.REARRANGE, "compute the output channels in parts", *_CONVOLUTIONS, "FULLY_CONNECTED")
def split_channels(r: Rewrite) -> str | None:
    """A grouped convolution gets one part for each group, and the others two."""
    is_depthwise, w, channels = r.kind == "DEPTHWISE_CONV_2D", r.shape(r.inputs[1]), r.shape(r.x)[-1]
    groups = channels if is_depthwise else channels // w[3] if r.kind == "CONV_2D" else 1
    count = w[3] if is_depthwise else w[0]
    units = groups if is_depthwise or groups > 1 else count
    if units < 2:
        return None
    edges = list(range(units + 1)) if groups > 1 and not is_depthwise else [0, units // 2, units]
    parts = []
    for first, end in itertools.pairwise(edges):
        read = slice(first * channels // units, end * channels // units)
        kept = slice(first * count // units, end * count // units)
        x = r.slice(r.x, [*[slice(None)] * 3, read]) if groups > 1 else r.x
        parts.append(r.again(x, _part(r, 1, 3 * is_depthwise, kept), _part(r, 2, 0, kept)))
    return r.op("CONCATENATION", *parts, axis=len(r.shape(parts[0])) - 1)


@rewrites("unit-strides", Rank.COSTLY, "convolve with strides of one, then take every nth result", *_CONVOLUTIONS)
def unit_strides(r: Rewrite) -> str | None:
    if max(strides_of(r)) == 1:
        return None
    dense = r.again(_padded(r), padding="VALID", stride_h=1, stride_w=1)
    return r.slice(dense, [slice(None, None, step) for step in (1, *strides_of(r))])


@rewrites("dense-filter", Rank.COSTLY, "use a plain convolution with zeros between the channels", "DEPTHWISE_CONV_2D")
def dense_filter(r: Rewrite) -> str:
    w, channels = r.weight(1), r.shape(r.x)[3]
    if w.array.size * channels > 2**24:
        raise Declined("its filter would be too large")
    count = w.shape[3]
    dense = zeros_like(w, (count, *w.shape[1:3], channels))
    dense[np.arange(count), :, :, np.arange(count) * channels // count] = w.array[0].transpose(2, 0, 1)
    options = {key: value for key, value in r.options.items() if key != "depth_multiplier"}
    bias = r.inputs[2] if r.has(2) else zero_bias(r, count)
    return r.op("CONV_2D", r.x, r.changed(w, dense, axis=0), bias, like=r.tensors[r.y], **options)
