"""The geometry of convolutions and pools, for sizes that may be dynamic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opblame.formats.onnx.rewrites.rewrite import Op
from opblame.formats.onnx.rewrites.tensor import END, Dim, Tensor, concat
from opblame.remedies.rule import Declined

_MOST_TAPS = 256


@dataclass(frozen=True)
class Window:
    """A sliding window. `overhang` is the padding after `after` that gives ceil_mode's windows without it."""

    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[Dim]
    after: Sequence[Dim]
    overhang: Sequence[int]

    @staticmethod
    def of(op: Op) -> Window:
        kernel = op.get("kernel_shape") or op[3 if op.type == "QLinearConv" else 1].sizes[2:]
        rank, mode = len(kernel), op.get("auto_pad") or "NOTSET"
        strides, dilations = op.get("strides") or [1] * rank, op.get("dilations") or [1] * rank
        pads: list[Dim] = list((op.get("pads") if mode == "NOTSET" else None) or [0] * 2 * rank)
        overhang = [0] * rank
        for axis, (width, stride, dilation) in enumerate(zip(kernel, strides, dilations, strict=True)):
            span = (width - 1) * dilation + 1
            if mode.startswith("SAME") and op.type != "ConvTranspose":
                size = op.x.dim(axis + 2) if stride > 1 else 1
                both = (size + stride - 1) // stride * stride - size + (span - stride)
                both = max(both, 0) if isinstance(both, int) else both * (both > 0).cast("int64")
                pads[axis] = both // 2 if mode == "SAME_UPPER" else both - both // 2
                pads[axis + rank] = both - pads[axis]
            elif op.get("ceil_mode") and mode == "NOTSET":
                before, after = numbers([pads[axis], pads[axis + rank]])
                overhang[axis] = max(0, min(stride - 1, span - 1 - after))
                if op.x.shape and (fixed := op.x.shape[axis + 2]) is not None:
                    needed = -(fixed + before + after - span) % stride
                    overhang[axis] = needed if needed <= overhang[axis] else 0
        return Window(kernel, strides, dilations, pads[:rank], pads[rank:], overhang)

    @property
    def pads(self) -> list[int]:
        return numbers([*self.before, *self.after])

    @property
    def is_padded(self) -> bool:
        return any(pad != 0 for pad in (*self.before, *self.after, *self.overhang))

    @property
    def spans(self) -> list[int]:
        return [(width - 1) * dilation + 1 for width, dilation in zip(self.kernel, self.dilations, strict=True)]

    def padded(self, x: Tensor, fill: Tensor) -> Tensor:
        after = [pad + extra if extra else pad for pad, extra in zip(self.after, self.overhang, strict=True)]
        return bordered(x, self.before, after, fill)

    def taps(self, padded: Tensor) -> list[Tensor]:
        """For each tap of the kernel, in row-major order, the elements that it reads."""
        if math.prod(self.kernel) > _MOST_TAPS:
            raise Declined(f"its kernel has more than {_MOST_TAPS} taps")
        views = [padded]
        for axis, (span, stride, dilation) in enumerate(zip(self.spans, self.strides, self.dilations, strict=True)):
            starts = itertools.product(views, range(0, span, dilation))
            views = [view.part(axis + 2, start, start + 1 - span or END, stride) for view, start in starts]
        return views


def numbers(dims: Sequence[Dim]) -> list[int]:
    if not all(isinstance(dim, int) for dim in dims):
        raise Declined("its pads depend on a dynamic dimension")
    return [dim for dim in dims if isinstance(dim, int)]


def bordered(x: Tensor, before: Sequence[Dim], after: Sequence[Dim], fill: Tensor) -> Tensor:
    """Pads or crops the last axes. It uses Concat where it can, because optimisers fold a Pad into the next op."""
    first = x.rank - len(before)
    if not all(isinstance(pad, int) for pad in (*before, *after)):
        pads = x.builder.vector([*[0] * first, *before, *[0] * first, *after])
        shape = (*(x.shape or ())[:first], *[None] * len(before))
        return replace(x.Pad(pads=pads, value=fill), shape=shape)
    for axis, start, end in zip(itertools.count(first), numbers(before), numbers(after)):
        dims = x.dims
        blocks = [[x.builder.full([*dims[:axis], n, *dims[axis + 1 :]], fill)] if n > 0 else [] for n in (start, end)]
        x = concat([*blocks[0], x, *blocks[1]], axis)
        if min(start, end) < 0:
            x = x.part(axis, max(-start, 0), end if end < 0 else END)
    return x


def spaced(x: Tensor, steps: Sequence[int]) -> Tensor:
    """With step - 1 zeros between neighbours along each of the last axes."""
    for axis, step in enumerate(steps, x.rank - len(steps)):
        if step > 1:
            dims = x.dims
            zeros = x.builder.full([*dims[: axis + 1], step - 1, *dims[axis + 1 :]], x.like(0))
            x = concat([x.unsqueeze(axis + 1), zeros], axis + 1)
            x = x.reshape([*dims[:axis], dims[axis] * step, *dims[axis + 1 :]]).part(axis, 0, 1 - step)
    return x
