"""Convolutions without the feature that may be at fault, and without a convolution."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opblame.formats.onnx.rewrites.families import CONVOLUTIONS, POOLS
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import END, Dim, Tensor, concat
from opblame.formats.onnx.rewrites.windows import Window, bordered, numbers, spaced
from opblame.remedies.rule import Declined, Rank


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.along(1, y.rank)


@rewrite("explicit-pads", Rank.RESPELL, f"{CONVOLUTIONS} {POOLS}", "give the {op} explicit pads instead of auto_pad")
def explicit_pads(op: Op) -> Result:
    if op.get("auto_pad", "NOTSET") == "NOTSET":
        return None
    return op.again(auto_pad=None, ceil_mode=None, pads=Window.of(op).pads)


@rewrite("explicit-kernel", Rank.RESPELL, "Conv ConvTranspose", "state the {op}'s kernel_shape")
def explicit_kernel(op: Op) -> Result:
    return None if op.get("kernel_shape") else op.again(kernel_shape=op[1].sizes[2:])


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


@rewrite("columns-as-conv", Rank.LOWER, "Col2Im", "compute the {op} as a ConvTranspose with one-hot weights")
def columns_as_conv(op: Op) -> Result:
    image, block = op.get("image_shape"), op.get("block_shape")
    rank, taps = len(block), math.prod(block)
    strides, dilations = (np.array(op.get(name) or [1] * rank) for name in ("strides", "dilations"))
    pads = op.get("pads") or [0] * 2 * rank
    steps, extras = np.divmod(np.add(pads[:rank], pads[rank:]) + image - dilations * np.subtract(block, 1) - 1, strides)
    columns, weights = op.x.reshape([-1, taps, *(steps + 1).tolist()]), np.eye(taps).reshape(taps, 1, *block)
    full = columns.ConvTranspose(weights, strides=strides.tolist(), dilations=dilations.tolist())
    y = bordered(full, [-pad for pad in pads[:rank]], (extras - pads[rank:]).tolist(), full.like(0))
    return y.reshape([op.x.dim(0), -1, *image])
