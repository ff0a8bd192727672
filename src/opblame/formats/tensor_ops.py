"""Ops that TensorFlow and TFLite define alike, in terms of the calculator. Channels come last."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.model.values import MOST_ITERATIONS, Array, Calculator, InvalidOperands, NotReplayable, Value, open_if

Body = Callable[[list[Value]], list[Value]]
Pairs = Sequence[Sequence[int]]
# "SAME", "VALID", or what goes before and after each spatial axis.
Padding = str | Pairs
# A strided slice's masks, in the order in which `slice_index` takes them.
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def moved(function: Callable[[Array], Any], x: Value) -> Value:
    """A function that only moves elements or adds zeros, applied to a value and to its radius."""
    try:
        radius = None if x.radius is None else np.asarray(function(np.broadcast_to(x.radius, x.shape)))
        return replace(x, array=np.asarray(function(x.array)), radius=radius)
    except (ValueError, IndexError) as error:
        raise InvalidOperands(str(error)) from error


def channels_first(x: Value) -> Value:
    return moved(lambda array: np.moveaxis(array, -1, 1), x)


def channels_last(x: Value) -> Value:
    return moved(lambda array: np.moveaxis(array, 1, -1), x)


def same_pads(size: int, kernel: int, stride: int, dilation: int = 1) -> tuple[int, int]:
    total = max(0, (math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
    return total // 2, total - total // 2


def pads_of(
    padding: Padding, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Pairs:
    if not len(sizes) == len(kernel) == len(strides) or min(*strides, *dilations) < 1:
        raise InvalidOperands(f"a window of {list(kernel)} with strides {list(strides)} does not fit {list(sizes)}")
    if not isinstance(padding, str):
        return padding
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    return [same_pads(*axis) if padding == "SAME" else (0, 0) for axis in axes]


def _flat(pairs: Pairs) -> list[int]:
    return [int(pair[side]) for side in (0, 1) for pair in pairs]


def conv(
    c: Calculator,
    x: Value,
    w: Value,
    bias: Value | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> Value:
    """`w` is output channels, input channels of one group, then the window."""
    pads = _flat(pads_of(padding, x.shape[1:-1], w.shape[2:], strides, dilations))
    group = max(1, x.shape[-1] // max(1, w.shape[1]))
    return channels_last(
        c.op("Conv", channels_first(x), w, bias, strides=[*strides], dilations=[*dilations], pads=pads, group=group)
    )


def conv_transpose(
    c: Calculator,
    x: Value,
    w: Value,
    bias: Value | None,
    sizes: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Padding,
) -> Value:
    """The gradient of a convolution over an image of `sizes`. `w` is input channels, output channels, window."""
    pads = []
    for axis, (before, _) in enumerate(pads_of(padding, sizes, w.shape[2:], strides, dilations)):
        full = (x.shape[1 + axis] - 1) * strides[axis] + (w.shape[2 + axis] - 1) * dilations[axis] + 1
        pads.append((before, full - before - sizes[axis]))
    return channels_last(
        c.op("ConvTranspose", channels_first(x), w, bias, strides=[*strides], dilations=[*dilations], pads=_flat(pads))
    )


def pool(c: Calculator, op: str, x: Value, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Value:
    """`op` is MaxPool or AveragePool. Padding counts in neither."""
    pads = _flat(pads_of(padding, x.shape[1:-1], window, strides, [1] * len(window)))
    return channels_last(c.op(op, channels_first(x), kernel_shape=[*window], strides=[*strides], pads=pads))


def resize(c: Calculator, x: Value, sizes: Sequence[int], mode: str, align_corners: bool, half_pixel: bool) -> Value:
    """`mode` is nearest or linear."""
    if align_corners and half_pixel:
        raise NotReplayable("it has both align_corners and half_pixel_centers")
    centred = "tf_half_pixel_for_nn" if mode == "nearest" else "half_pixel"
    return c.op(
        "Resize",
        x,
        None,
        None,
        np.array([x.shape[0], *sizes, x.shape[-1]], np.int64),
        mode=mode,
        coordinate_transformation_mode="align_corners" if align_corners else centred if half_pixel else "asymmetric",
        nearest_mode="round_prefer_ceil" if align_corners else "floor",
        placed_in_float32=1,
    )


def slice_index(
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int],
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_mask: int = 0,
) -> tuple[Any, ...]:
    """A strided slice as numpy spells it."""
    index: list[Any] = []
    for place, (first, last, step) in enumerate(zip(begin, end, strides, strict=False)):
        bit = 1 << place
        if ellipsis_mask & bit:
            index.append(...)
        elif new_axis_mask & bit:
            index.append(None)
        elif shrink_mask & bit:
            index.append(0 if begin_mask & bit else int(first))
        else:
            index.append(slice(None if begin_mask & bit else int(first), None if end_mask & bit else int(last), step))
    return tuple(index)


def space_to_batch(x: Value, block: Sequence[int], pads: Pairs) -> Value:
    def fold(array: Array) -> Array:
        count, rest = len(block), array.shape[1 + len(block) :]
        array = np.pad(array, [(0, 0), *map(tuple, pads), *[(0, 0)] * len(rest)])
        sizes = [size // step for size, step in zip(array.shape[1:], block, strict=False)]
        split = array.reshape(len(array), *(n for pair in zip(sizes, block, strict=True) for n in pair), *rest)
        return np.moveaxis(split, range(2, 2 * count + 1, 2), range(count)).reshape(-1, *sizes, *rest)

    return moved(fold, x)


def batch_to_space(x: Value, block: Sequence[int], crops: Pairs) -> Value:
    def unfold(array: Array) -> Array:
        count, rest = len(block), array.shape[1 + len(block) :]
        sizes = [size * step for size, step in zip(array.shape[1:], block, strict=False)]
        split = np.moveaxis(array.reshape(*block, -1, *array.shape[1:]), range(count), range(2, 2 * count + 1, 2))
        kept = (slice(before, size - after) for size, (before, after) in zip(sizes, crops, strict=True))
        return split.reshape(-1, *sizes, *rest)[:, *kept]

    return moved(unfold, x)


def space_to_depth(x: Value, block: int) -> Value:
    def fold(array: Array) -> Array:
        batch, height, width, channels = array.shape
        split = array.reshape(batch, height // block, block, width // block, block, channels)
        return split.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)

    return moved(fold, x)


def depth_to_space(x: Value, block: int) -> Value:
    def unfold(array: Array) -> Array:
        batch, height, width, _ = array.shape
        split = array.reshape(batch, height, width, block, block, -1)
        return split.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)

    return moved(unfold, x)


def reverse_sequence(x: Array, lengths: Sequence[int], batch_axis: int, time_axis: int) -> Array:
    rows = np.moveaxis(x, (batch_axis, time_axis), (0, 1)).copy()
    for row, length in zip(rows, lengths, strict=True):
        row[:length] = row[:length][::-1].copy()
    return np.moveaxis(rows, (0, 1), (batch_axis, time_axis))


def repeat_while(condition: Body, body: Body, state: list[Value]) -> list[Value]:
    tied = False
    for _ in range(MOST_ITERATIONS):
        (more,) = condition(state)
        tied |= more.radius is not None
        if not more.array.item():
            return open_if(tied, state)
        state = body(state)
    raise NotReplayable(f"it loops more than {MOST_ITERATIONS:,} times")
