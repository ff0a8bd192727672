"""Convolutions with their dilations, groups or channels taken apart."""

from __future__ import annotations

import math

import numpy as np

from opblame.formats.graphdef.rewrites.builder import INT, Builder, Unneeded, rewrite
from opblame.formats.graphdef.rewrites.windows import CONVOLUTIONS, Window
from opblame.remedies.rule import Declined, Rank

_ALL = slice(None)
_MOST_GROUPS = 64


def _channels(b: Builder, window: Window) -> int:
    return b.seen(b.inputs[0])[window.channel]


def _channel_range(b: Builder, window: Window, start: int, stop: int) -> str:
    return b.sliced(b.inputs[0], [*[_ALL] * window.channel, slice(start, stop)])


def _filter_part(b: Builder, axis: int, start: int, stop: int) -> str:
    """Still a constant if the filters are one."""
    filters, constants = b.inputs[1], b.editor.graph.constants
    index = (*[_ALL] * (b.rank(1) + axis), slice(start, stop))
    return b.editor.constant(constants[filters][index]) if filters in constants else b.sliced(filters, index)


@rewrite("explicit-dilation", Rank.RESPELL, CONVOLUTIONS, "put the dilation of {op} into its filters, as zeros")
def explicit_dilation(b: Builder) -> str:
    window = Window(b)
    if set(window.dilations) == {1}:
        raise Unneeded
    filters = b.constant(1, "filters")
    stuffed = np.zeros((*window.spans, *filters.shape[-2:]), filters.dtype)
    stuffed[tuple(slice(None, None, gap) for gap in window.dilations)] = filters
    return b.like(b.inputs[0], stuffed, dilations=None)


@rewrite("unfuse-convolution", Rank.LOWER, "FusedPadConv2D FusedResizeAndPadConv2D", "run the ops that {op} fuses")
def unfuse(b: Builder) -> str:
    x, *size, pads, filters = b.inputs
    if size:
        resized = b("ResizeBilinear", x, *size, align_corners=bool(b.get("resize_align_corners")))
        x = b.cast(resized, np.dtype("float32"), b.dtype)
    padded = b("MirrorPad", x, pads, mode=b.get("mode"))
    return b("Conv2D", padded, filters, strides=b.get("strides"), padding=b.get("padding"))


@rewrite("split-groups", Rank.REARRANGE, "Conv2D Conv3D", "run each group of {op} on its own")
def split_groups(b: Builder) -> str:
    window, (*_, taken, made) = Window(b), b.seen(b.inputs[1])
    groups = _channels(b, window) // taken
    if groups == 1:
        raise Unneeded
    if groups > _MOST_GROUPS:
        raise Declined(f"it has more than {_MOST_GROUPS} groups")
    share = made // groups
    parts = [
        b.like(
            _channel_range(b, window, at * taken, (at + 1) * taken), _filter_part(b, -1, at * share, (at + 1) * share)
        )
        for at in range(groups)
    ]
    return b.concat(parts, window.channel)


@rewrite("split-input-channels", Rank.REARRANGE, CONVOLUTIONS, "run {op} on each half of its input channels")
def split_input_channels(b: Builder) -> str:
    window, taken = Window(b), b.seen(b.inputs[1])[-2]
    if taken < 2 or taken != _channels(b, window):
        raise Unneeded
    halves = ((0, taken // 2), (taken // 2, taken))
    parts = [b.like(_channel_range(b, window, *half), _filter_part(b, -2, *half)) for half in halves]
    return b.concat(parts, window.channel) if b.node.op.startswith("Depthwise") else b.total(parts)


@rewrite("split-output-channels", Rank.REARRANGE, "Conv2D Conv3D", "compute each half of the channels of {op} apart")
def split_output_channels(b: Builder) -> str:
    window, (*_, taken, made) = Window(b), b.seen(b.inputs[1])
    if made < 2 or taken != _channels(b, window):
        raise Unneeded
    halves = ((0, made // 2), (made // 2, made))
    return b.concat([b.like(b.inputs[0], _filter_part(b, -1, *half)) for half in halves], window.channel)


@rewrite("convolution-by-slices", Rank.COSTLY, CONVOLUTIONS, "compute {op} from slices of its input")
def by_slices(b: Builder) -> str:
    """A depthwise convolution is a weighted sum of slices, and any other a matrix product of them."""
    window, (*_, taken, made) = Window(b), b.seen(b.inputs[1])
    if taken != _channels(b, window):
        raise Unneeded
    taps = [window.to_last(tap) for tap in window.taps(b.inputs[0])]
    if b.node.op.startswith("Depthwise"):
        filters, made = b("Reshape", b.inputs[1], [-1, taken, made]), taken * made
        result = b.total(
            [b("Mul", b("Reshape", tap, [-1, taken, 1]), b.gather(filters, at, 0)) for at, tap in enumerate(taps)]
        )
    else:
        rows = b("Reshape", b.concat(taps, window.rank - 1), [-1, len(taps) * taken])
        result = b("MatMul", rows, b("Reshape", b.inputs[1], [-1, made]))
    return window.from_last(b("Reshape", result, b.vector(b.sizes(taps[0], range(window.rank - 1)), [made])))


@rewrite(
    "transposed-as-plain",
    Rank.LOWER,
    "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput",
    "compute {op} as a plain convolution of its input spaced out with zeros",
)
def transposed_as_plain(b: Builder) -> str:
    window, (shape, filters, x) = Window(b), b.inputs
    count, (*_, taken, made) = len(window.axes), b.seen(filters)
    depthwise, spatial = b.node.op.startswith("Depthwise"), list(range(1, count + 1))
    wanted = shape if b.seen(shape) == (count,) else b.pick(shape, window.axes)
    x, channels = window.to_last(x), taken * made if depthwise else made
    for axis, step in enumerate(window.strides, 1):
        if step > 1:
            sizes = b.sizes(x, range(count + 2))
            rows = b.vector([-1, 1], b.ints("Prod", b.pick(sizes, range(axis + 1, count + 2)), [0], keep_dims=True))
            spaced = b("Pad", b("Reshape", x, rows), [[0, 0], [0, step - 1], [0, 0]])
            x = b("Reshape", spaced, b.ints("Mul", sizes, [step if at == axis else 1 for at in range(count + 2)]))
    reach = [[span - 1, span - 1 + step] for span, step in zip(window.spans, window.strides, strict=True)]
    before = b.ints("Reshape", b.sliced(window.pads(wanted), [_ALL, slice(1)], T=INT), [-1])
    needed = b.vector([-1], b.ints("Add", wanted, [span - 1 for span in window.spans]), [-1])
    x = b("Slice", b("Pad", x, [[0, 0], *reach, [0, 0]]), b.vector([0], before, [0]), needed, Index=INT)
    flipped = b("ReverseV2", filters, list(range(count)))
    plain = {"strides": [1] * window.rank, "dilations": [1, *window.dilations, 1], "padding": "VALID"}
    if not depthwise:
        turned = b.transposed(flipped, [*range(count), count + 1, count])
        return window.from_last(b(f"Conv{count}D", x, turned, **plain))
    if math.prod(window.dilations) > 1:
        raise Declined("TensorFlow 1 ignores the dilations of a depthwise convolution")
    each = b("DepthwiseConv2dNative", x, b("Reshape", flipped, [*window.kernel, channels, 1]), **plain)
    grouped = b("Reshape", each, b.vector(b.sizes(each, [0, *spatial]), [taken, made]))
    return window.from_last(b("Sum", grouped, count + 2))
