"""Transposed convolutions."""

from __future__ import annotations

import numpy as np

from opblame.formats.tensor_ops import pads_of, same_pads
from opblame.formats.tflite.rewrites.convolution import plain_convolution, spatial, strides_of, zeros_like
from opblame.formats.tflite.rewrites.rewrite import Rewrite, rewrites
from opblame.remedies.rule import Declined, Rank


def _leading_pads(r: Rewrite) -> list[int]:
    sizes, kernel = r.fixed(r.y)[1:3], r.shape(r.inputs[1])[1:3]
    return [before for before, _ in pads_of(r.options["padding"], sizes, kernel, strides_of(r), [1, 1])]


@rewrites("square-kernel", Rank.RESPELL, "pad its kernel with zeros to a square", "TRANSPOSE_CONV")
def square_kernel(r: Rewrite) -> str | None:
    count, height, width, channels = r.shape(r.inputs[1])
    if height == width or r.options["padding"] != "SAME":
        return None
    w, side = r.weight(1), max(height, width)
    top, left = (
        same_pads(size, side, stride)[0] - before
        for size, stride, before in zip(r.fixed(r.y)[1:3], strides_of(r), _leading_pads(r), strict=True)
    )
    square = zeros_like(w, (count, side, side, channels))
    square[:, top : top + height, left : left + width] = w.array
    return r.again(r.inputs[0], r.changed(w, square))


@rewrites("valid-and-crop", Rank.RESPELL, "use VALID padding and crop the result", "TRANSPOSE_CONV")
def valid_and_crop(r: Rewrite) -> str | None:
    if r.options["padding"] != "SAME":
        return None
    (batch, *sizes, channels), kernel = r.fixed(r.y, range(4)), r.shape(r.inputs[1])[1:3]
    full = [(n - 1) * step + max(k, step) for n, step, k in zip(r.shape(r.x)[1:3], strides_of(r), kernel, strict=True)]
    crops = [(-before, size + before - n) for size, before, n in zip(sizes, _leading_pads(r), full, strict=True)]
    return r.pad(r.again([batch, *full, channels], padding="VALID"), spatial(crops))


@rewrites("zero-insertion", Rank.LOWER, "put zeros between the pixels and use a plain convolution", "TRANSPOSE_CONV")
def zero_insertion(r: Rewrite) -> str:
    w, x, (_, height, width, channels), (down, across) = r.weight(1), r.x, r.fixed(r.x), strides_of(r)
    if w.is_quantized and w.quantization and w.quantization.axis:
        raise Declined("its filter is not quantised along its output channels")
    if across > 1:
        x = r.pad(x, [(0, 0)] * 3 + [(0, (across - 1) * channels)])
    if down > 1:
        x = r.pad(r.reshape(x, [-1, height, 1, width * across * channels]), spatial([(0, 0), (0, down - 1)]))
    spread = (height * down, width * across)
    x = r.reshape(x, [-1, *spread, channels])
    axes = zip(r.fixed(r.y)[1:3], spread, w.shape[1:3], _leading_pads(r), strict=True)
    x = r.pad(x, spatial([(k - 1 - before, size + before - n) for size, n, k, before in axes]))
    return plain_convolution(r, x, r.changed(w, np.flip(w.array, (1, 2))), bias=3)
