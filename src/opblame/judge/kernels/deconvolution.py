"""Ops that spread each input element over a window of the output."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opblame.judge.kernels.call import Call, anything, bounded_by, kernel, radius_of
from opblame.judge.kernels.contraction import contract, per_channel
from opblame.model.values import Array, InvalidOperands, Value


@dataclass(frozen=True)
class Spreading:
    """One axis. The output is the `count` elements after the first `before` of the full result, zero beyond it."""

    size: int
    stride: int
    dilation: int
    before: int
    count: int

    def slices(self, tap: int) -> tuple[slice, slice]:
        """The input elements whose tap lands in the output, and where."""
        offset = tap * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        end = max(first, min(self.size, (self.count - 1 - offset) // self.stride + 1))
        return slice(first, end), slice(offset + first * self.stride, offset + end * self.stride, self.stride)


def _spreadings(call: Call, sizes: Sequence[int], widths: Sequence[int]) -> list[Spreading]:
    rank, mode = len(sizes), call.get("auto_pad") or "NOTSET"
    strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
    pads = (call.get("pads") if mode == "NOTSET" else None) or [0] * 2 * rank
    extras, wanted = call.get("output_padding") or [0] * rank, (call.get("output_shape") or [])[-rank:]
    axes = []
    for index, (size, width, stride, dilation) in enumerate(zip(sizes, widths, strides, dilations, strict=True)):
        full = stride * (size - 1) + extras[index] + (width - 1) * dilation + 1
        before, count = pads[index], full - pads[index] - pads[index + rank]
        if wanted or mode.startswith("SAME"):
            count = wanted[index] if wanted else size * stride
            if full < count and not wanted and call.disputed("whether SAME extends a ConvTranspose past its last tap"):
                count = full
            before = _leading_pad(call, full - count, mode)
        if count < 1:
            raise InvalidOperands("the pads leave ConvTranspose no output")
        axes.append(Spreading(size, stride, dilation, before, count))
    return axes


def _leading_pad(call: Call, total: int, mode: str) -> int:
    if total < 0 and not call.disputed("whether an output longer than ConvTranspose fills is extended at both ends"):
        return 0
    smaller_first = mode == "SAME_UPPER"
    if total % 2 and call.opset < 11:  # its equations and its prose contradict each other
        smaller_first ^= call.disputed("which end of a ConvTranspose before opset 11 takes the odd pad")
    return total // 2 if smaller_first else total - total // 2


def _deconvolve(axes: Sequence[Spreading], groups: int, x: Array, w: Array) -> Array:
    batch, channels = x.shape[:2]
    if w.shape[0] != channels:
        raise InvalidOperands(f"the weights take {w.shape[0]} channels, and the input has {channels}")
    grouped = x.reshape(batch, groups, channels // groups, math.prod(x.shape[2:]))
    filters = w.reshape(groups, channels // groups, w.shape[1], -1).swapaxes(1, 2)
    result = np.zeros((batch, groups * w.shape[1], *(axis.count for axis in axes)))
    for tap, taps in enumerate(np.ndindex(*w.shape[2:])):
        read, written = zip(*(axis.slices(at) for axis, at in zip(axes, taps, strict=True)), strict=True)
        part = np.ascontiguousarray(filters[:, :, :, tap]) @ grouped
        result[..., *written] += part.reshape(*result.shape[:2], *x.shape[2:])[..., *read]
    return result


@kernel("ConvTranspose")
def conv_transpose(call: Call) -> Value:
    x, w, bias, groups = call[0], call[1], call.optional(2), call.get("group", 1)
    product = partial(_deconvolve, _spreadings(call, x.shape[2:], w.shape[2:]), groups)
    terms = x.shape[1] // groups * math.prod(w.shape[2:])
    return contract(call, product, x, w, terms, bias and per_channel(bias, x.array.ndim))


@kernel("MaxUnpool")
def max_unpool(call: Call) -> Value:
    x, indices = call[0], call[1]
    natural = (*x.shape[:2], *(axis.count for axis in _spreadings(call, x.shape[2:], call.get("kernel_shape"))))
    shape = tuple(call.integers(2, "output_shape") or natural)
    places = indices.array.ravel()
    if shape != natural and call.disputed("whether MaxUnpool's indices ignore its output_shape"):
        places = np.ravel_multi_index(np.unravel_index(places, natural), shape)

    def write(function: np.ufunc, values: Array) -> Array:
        result = np.zeros(math.prod(shape))
        result[places] = values.ravel()
        function.at(result, places, values.ravel())
        return result.reshape(shape)

    result = write(np.maximum, x.wide)
    if not call.bounded:
        return Value(result, x.dtype)
    if indices.radius is not None:
        return anything(Value(result, x.dtype))
    # Any of several writes to one place may win.
    return bounded_by(result, x.dtype, result - write(np.minimum, x.wide) + write(np.maximum, radius_of(x)))
