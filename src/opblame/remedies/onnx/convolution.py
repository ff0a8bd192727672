"""Convolutions without the feature that may be at fault, and without a convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opblame.remedies.onnx.families import CONVOLUTIONS, POOLS
from opblame.remedies.onnx.rewrite import Op, Result, rewrite
from opblame.remedies.onnx.tensor import END, Dim, Tensor, concat, total
from opblame.remedies.onnx.windows import Window, bordered, numbers, spaced
from opblame.remedies.rule import Declined, Rank

_MOST_GROUPS = 64


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.along(1, y.rank)


@rewrite("explicit-pads", Rank.RESPELL, f"{CONVOLUTIONS} {POOLS}", "give the {op} explicit pads instead of auto_pad")
def explicit_pads(op: Op) -> Result:
    if op.get("auto_pad", "NOTSET") == "NOTSET":
        return None
    return op.again(auto_pad=None, ceil_mode=None, pads=Window.of(op).pads)


@rewrite("pad-first", Rank.REARRANGE, CONVOLUTIONS, "pad the input first, and give the {op} no pads")
def pad_first(op: Op) -> Result:
    window, zero = Window.of(op), op.optional(2) if op.type in ("ConvInteger", "QLinearConv") else None
    if not window.is_padded:
        return None
    return op.again(window.padded(op.x, zero.reshape([]) if zero else op.x.like(0)), auto_pad=None, pads=None)


@rewrite("bias-apart", Rank.REARRANGE, "Conv ConvTranspose", "add the {op}'s bias afterwards")
def bias_apart(op: Op) -> Result:
    """As a subtraction, which optimisers do not fold back in."""
    bias = op.optional(2)
    return bias and op.again(op.x, op[1], None)[0] - (-bias).along(1, op.x.rank)


@rewrite("dilate-weights", Rank.REARRANGE, "Conv ConvTranspose", "put the {op}'s dilation into its weights as zeros")
def dilate_weights(op: Op) -> Result:
    if max(dilations := op.get("dilations") or [1]) == 1:
        return None
    return op.again(op.x, spaced(op[1], dilations), dilations=None, kernel_shape=None)


@rewrite("stride-afterwards", Rank.COSTLY, CONVOLUTIONS, "run the {op} with stride 1, and slice its result")
def stride_afterwards(op: Op) -> Result:
    if max(op.get("strides") or [1]) == 1 or op.domain:
        return None
    window = Window.of(op)
    (y,) = op.again(strides=None, auto_pad=None, pads=window.pads)
    for axis, stride in enumerate(window.strides, 2):
        y = y.part(axis, 0, END, stride) if stride > 1 else y
    return y


def _share(x: Tensor | None, axis: int, start: int, end: int, whole: int) -> Tensor | None:
    return x and x.part(axis, x.size(axis) * start // whole, x.size(axis) * end // whole)


@rewrite("split-groups", Rank.REARRANGE, "Conv ConvTranspose", "run the {op}'s groups apart")
def split_groups(op: Op) -> Result:
    if (groups := op.get("group")) == 1:
        return None
    width = op[1].size(0) // groups if op.type == "ConvTranspose" else op[1].size(1)
    edges = list(range(groups + 1)) if groups <= _MOST_GROUPS else [0, groups // 2, groups]
    parts = []
    for start, end in zip(edges, edges[1:], strict=False):
        weights = (_share(op.optional(place), 0, start, end, groups) for place in (1, 2))
        parts += op.again(op.x.part(1, start * width, end * width), *weights, group=end - start)
    return concat(parts, 1)


@rewrite("split-output-channels", Rank.REARRANGE, "Conv ConvTranspose", "compute the {op}'s channels in two halves")
def split_output_channels(op: Op) -> Result:
    axis = int(op.type == "ConvTranspose")
    if op.get("group") > 1 or op[1].size(axis) < 2:
        return None
    halves = [(_share(op[1], axis, i, i + 1, 2), _share(op.optional(2), 0, i, i + 1, 2)) for i in (0, 1)]
    return concat([op.again(op.x, *half)[0] for half in halves], 1)


@rewrite("split-input-channels", Rank.REARRANGE, "Conv ConvTranspose", "add up two {op}s over half the channels each")
def split_input_channels(op: Op) -> Result:
    axis = int(op.type == "Conv")
    if op.get("group") > 1 or not (half := op[1].size(axis) // 2):
        return None
    halves = (((0, half), op.optional(2)), ((half, END), None))
    return total(op.again(op.x.part(1, *span), op[1].part(axis, *span), bias)[0] for span, bias in halves)


def by_matmul(x: Tensor, w: Tensor, window: Window, groups: int) -> Tensor:
    taps = window.taps(window.padded(x, x.like(0)))
    batch, _, *sizes = taps[0].dims
    depth = math.prod(w.sizes[1:])
    columns = concat([tap.unsqueeze(2) for tap in taps], 2).reshape([batch, groups, depth, -1])
    return w.reshape([groups, -1, depth]).MatMul(columns).reshape([batch, w.size(0), *sizes])


@rewrite("conv-as-matmul", Rank.COSTLY, "Conv", "compute the {op} as a MatMul of shifted slices")
def conv_as_matmul(op: Op) -> Result:
    return with_bias(by_matmul(op.x, op[1], Window.of(op), op.get("group")), op.optional(2))


def _margins(op: Op, window: Window) -> tuple[list[Dim], list[Dim]]:
    """What a ConvTranspose adds at each end of its full result. Negative numbers crop."""
    rank, mode = len(window.kernel), op.get("auto_pad")
    extras, wanted = op.get("output_padding") or [0] * rank, (op.get("output_shape") or [])[-rank:]
    before, after = numbers(window.before), numbers(window.after)
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides, strict=True)):
        if wanted or mode.startswith("SAME"):
            both = span + extras[axis] - stride + (stride * op.x.size(axis + 2) - wanted[axis] if wanted else 0)
            before[axis] = max(0, both // 2 if mode == "SAME_UPPER" else both - both // 2)
            after[axis] = both - before[axis]
    return [-pad for pad in before], [extra - pad for extra, pad in zip(extras, after, strict=True)]


_UNPADDED: dict[str, Any] = dict.fromkeys(("auto_pad", "pads", "output_padding", "output_shape"))


@rewrite("explicit-crop", Rank.RESPELL, "ConvTranspose", "give the {op} explicit pads")
def explicit_crop(op: Op) -> Result:
    if op.get("auto_pad") == "NOTSET" and not op.get("output_shape"):
        return None
    window = Window.of(op)
    before, after = map(numbers, _margins(op, window))
    if any(pad >= stride for pad, stride in zip(after, window.strides, strict=True)):
        raise Declined("its output is longer than output_padding can make it")
    pads, extras = [max(0, -pad) for pad in (*before, *after)], [max(0, pad) for pad in after]
    return op.again(**_UNPADDED | {"pads": pads, "output_padding": extras})


@rewrite("crop-afterwards", Rank.REARRANGE, "ConvTranspose", "run the {op} without pads, and crop its result")
def crop_afterwards(op: Op) -> Result:
    before, after = _margins(op, Window.of(op))
    if not any((*before, *after)):
        return None
    (full,) = op.again(op.x, op[1], None, **_UNPADDED)
    return with_bias(bordered(full, before, after, full.like(0)), op.optional(2))


def _as_convolution(op: Op) -> tuple[Tensor, Tensor, Window]:
    window, groups, w = Window.of(op), op.get("group"), op[1]
    reads, makes, *kernel = w.sizes
    w = w.reshape([groups, reads // groups, makes, -1]).Gather(np.arange(math.prod(kernel))[::-1], axis=3)
    w = w.transpose([0, 2, 1, 3]).reshape([groups * makes, reads // groups, *kernel])
    before, after = ([pad + span - 1 for pad, span in zip(p, window.spans, strict=True)] for p in _margins(op, window))
    x, zeros = bordered(spaced(op.x, window.strides), before, after, w.like(0)), [0] * len(kernel)
    return x, w, Window(kernel, [1] * len(kernel), window.dilations, zeros, zeros, zeros)


@rewrite(
    "transposed-as-conv", Rank.LOWER, "ConvTranspose", "compute the {op} as a Conv over an input spread with zeros"
)
def transposed_as_conv(op: Op) -> Result:
    x, w, window = _as_convolution(op)
    return x.Conv(w, op.optional(2), group=op.get("group"), dilations=list(window.dilations))


@rewrite("transposed-as-matmul", Rank.COSTLY, "ConvTranspose", "compute the {op} as a MatMul of shifted slices")
def transposed_as_matmul(op: Op) -> Result:
    return with_bias(by_matmul(*_as_convolution(op), op.get("group")), op.optional(2))
