"""Pools, bilinear resizing and local normalisation as simpler ops."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from opblame.formats.tensor_ops import pads_of
from opblame.formats.tflite.rewrites.convolution import spatial, strides_of
from opblame.formats.tflite.rewrites.rewrite import Pairs, Rewrite, rewrites
from opblame.remedies.rule import Declined, Rank

_MOST_TAPS = 64


def _window(r: Rewrite) -> list[int]:
    return [r.options["filter_height"], r.options["filter_width"]]


def _pads(r: Rewrite) -> Pairs:
    return spatial(pads_of(r.options["padding"], r.fixed(r.x, (1, 2))[1:3], _window(r), strides_of(r), [1, 1]))


def _padded_with_lowest(r: Rewrite) -> str:
    dtype = r.tensors[r.x].dtype
    return r.pad(r.x, _pads(r), float(np.finfo(dtype).min) if dtype.kind == "f" else np.iinfo(dtype).min)


@rewrites("explicit-pool-padding", Rank.RESPELL, "pad the pool's input explicitly", "MAX_POOL_2D")
def explicit_pool_padding(r: Rewrite) -> str | None:
    return r.again(_padded_with_lowest(r), padding="VALID") if r.options["padding"] == "SAME" else None


@rewrites("maximum-of-slices", Rank.LOWER, "take the maximum of shifted slices", "MAX_POOL_2D")
def maximum_of_slices(r: Rewrite) -> str:
    (height, width), (down, across) = _window(r), strides_of(r)
    if height * width > _MOST_TAPS:
        raise Declined("its window is too large")
    x = _padded_with_lowest(r)
    taps = (
        r.slice(x, [slice(None), slice(i, i + 1 - height or None, down), slice(j, j + 1 - width or None, across)])
        for i, j in itertools.product(range(height), range(width))
    )
    return r.activated(reduce(lambda a, b: r.op("MAXIMUM", a, b), taps))


@rewrites("average-by-convolution", Rank.LOWER, "sum by a depthwise convolution", "AVERAGE_POOL_2D", "L2_POOL_2D")
def average_by_convolution(r: Rewrite) -> str:
    (x,), (_, *sizes, channels) = r.floats(r.x), r.fixed(r.x)
    sums = r.op(
        "DEPTHWISE_CONV_2D",
        r.op("MUL", x, x) if r.kind == "L2_POOL_2D" else x,
        r.number(np.ones((1, *_window(r), channels))),
        r.number(np.zeros(channels)),
        depth_multiplier=1,
        **{option: r.options[option] for option in ("padding", "stride_h", "stride_w")},
    )
    inside = np.pad(np.ones(sizes), np.array(_pads(r)[1:3]))
    counts = np.lib.stride_tricks.sliding_window_view(inside, _window(r)).sum(axis=(2, 3))
    means = r.op("MUL", sums, r.number(1 / counts[None, :: r.options["stride_h"], :: r.options["stride_w"], None]))
    return r.activated(r.op("SQRT", means) if r.kind == "L2_POOL_2D" else means)


@rewrites("gather-and-mix", Rank.LOWER, "gather the neighbouring pixels and mix them", "RESIZE_BILINEAR")
def gather_and_mix(r: Rewrite) -> str:
    (x,), shape = r.floats(r.x), r.fixed(r.x, (1, 2))
    for axis, count in zip((1, 2), r.fixed(r.y, (1, 2))[1:3], strict=True):
        size, places = shape[axis], np.arange(count)
        if r.options.get("align_corners"):
            positions = places * (size - 1) / max(count - 1, 1)
        else:
            offset = 0.5 if r.options.get("half_pixel_centers") else 0.0
            positions = np.clip((places + offset) * size / count - offset, 0, size - 1)
        share, front = (positions % 1).reshape(-1, 1, 1, 1), r.to_front(x, axis)
        low, high = (
            r.op("MUL", r.take(front, side(positions), 0), r.number(weight))
            for side, weight in ((np.floor, 1 - share), (np.ceil, share))
        )
        x = r.to_front(r.op("ADD", low, high), axis)
    return x


@rewrites("norm-by-convolution", Rank.LOWER, "sum the squares by a convolution", "LOCAL_RESPONSE_NORMALIZATION")
def norm_by_convolution(r: Rewrite) -> str:
    channels = np.arange(r.fixed(r.x, [3])[3])
    band = r.options["alpha"] * (np.abs(channels - channels[:, None]) <= r.options["radius"])
    weights, bias = r.number(band[:, None, None]), r.number(np.full(len(channels), r.options["bias"]))
    base = r.op("CONV_2D", r.op("MUL", r.x, r.x), weights, bias, padding="VALID", stride_h=1, stride_w=1)
    return r.op("MUL", r.x, r.op("POW", base, r.number(-r.options["beta"])))
