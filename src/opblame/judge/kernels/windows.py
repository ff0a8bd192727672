"""The geometry that convolutions and pools share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.judge.kernels.call import Call
from opblame.model.values import Array, InvalidOperands


@dataclass(frozen=True)
class Axis:
    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def overhang(self) -> int:
        """How far the last window passes the padding, which `ceil_mode` allows."""
        end = (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1
        return max(0, end - self.before - self.size - self.after)


@dataclass(frozen=True)
class Windows:
    axes: tuple[Axis, ...]

    @staticmethod
    def of(call: Call, sizes: Sequence[int], kernel: Sequence[int]) -> Windows:
        rank = len(sizes)
        strides, dilations = call.get("strides") or [1] * rank, call.get("dilations") or [1] * rank
        pads, mode = call.get("pads") or [0] * 2 * rank, call.get("auto_pad") or "NOTSET"
        axes = []
        for index, (size, width, stride, dilation) in enumerate(zip(sizes, kernel, strides, dilations, strict=True)):
            span = (width - 1) * dilation + 1
            before, after = (pads[index], pads[index + rank]) if mode == "NOTSET" else (0, 0)
            if mode.startswith("SAME"):
                total = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
                before = total // 2 if mode == "SAME_UPPER" else total - total // 2
                after = total - before
            steps = (size + before + after - span) / stride
            count = math.floor(steps) + 1
            rounds_up = call.get("ceil_mode") and math.ceil(steps) > steps and not mode.startswith("SAME")
            if rounds_up and (mode != "VALID" or call.disputed("whether ceil_mode applies with auto_pad=VALID")):
                if count * stride < size + before:
                    count += 1
                elif call.opset < 22:
                    count += call.disputed("whether ceil_mode keeps a window that starts in the padding")
            if count < 1:
                raise InvalidOperands(f"a window of {span} does not fit an axis of {size}")
            axes.append(Axis(size, width, stride, dilation, before, after, count))
        return Windows(tuple(axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def taps(self) -> int:
        return math.prod(axis.kernel for axis in self.axes)

    def views(self, x: Array, fill: float = 0) -> Iterator[Array]:
        """For each tap of the kernel, in row-major order, the elements that it reads."""
        widths = [(axis.before, axis.after + axis.overhang) for axis in self.axes]
        if any(before or after for before, after in widths):
            x = np.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, constant_values=fill)
        for taps in itertools.product(*(range(axis.kernel) for axis in self.axes)):
            starts = [tap * axis.dilation for tap, axis in zip(taps, self.axes, strict=True)]
            reads = (
                slice(s, s + (a.count - 1) * a.stride + 1, a.stride) for s, a in zip(starts, self.axes, strict=True)
            )
            index: tuple[Any, ...] = (..., *reads)
            yield x[index]
