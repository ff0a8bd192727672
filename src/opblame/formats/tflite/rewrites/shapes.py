"""The same op on operands of a simpler shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from opblame.formats.tflite.rewrites.rewrite import Rewrite, rewrites
from opblame.formats.tflite.schema import REDUCTIONS
from opblame.remedies.rule import Declined, Rank

_MIRRORED = {"GREATER": "LESS", "GREATER_EQUAL": "LESS_EQUAL", "LESS": "GREATER", "LESS_EQUAL": "GREATER_EQUAL"}
_SYMMETRIC = ("ADD", "EQUAL", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM", "MUL", "NOT_EQUAL")
BINARY = (*_MIRRORED, *_SYMMETRIC, "DIV", "FLOOR_DIV", "FLOOR_MOD", "POW", "PRELU", "SQUARED_DIFFERENCE", "SUB")
_PER_IMAGE = ("AVERAGE_POOL_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "L2_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR")


def spread(r: Rewrite, name: str, shape: Sequence[int]) -> str:
    """Broadcast to the output's leading dimensions. A dynamic first one is left to the op."""
    own = (1,) * (len(shape) - len(r.shape(name))) + r.shape(name)
    r.fixed(r.y, range(1, len(shape)))
    if r.is_dynamic(r.y):
        shape = (own[0], *shape[1:])
    if (tensor := r.stored(name)) is not None and tensor.shape != tuple(shape):
        return r.changed(tensor, np.broadcast_to(tensor.array, shape))
    if own != r.shape(name):
        name = r.reshape(name, own)
    return name if own == tuple(shape) else r.op("TILE", name, [a // b for a, b in zip(shape, own, strict=True)])


@rewrites("swapped-operands", Rank.RESPELL, "swap its operands", *_SYMMETRIC, *_MIRRORED)
def swapped_operands(r: Rewrite) -> str:
    if r.kind in _MIRRORED:
        return r.op(_MIRRORED[r.kind], *r.inputs[::-1], like=r.tensors[r.y])
    return r.again(*r.inputs[::-1])


@rewrites("explicit-broadcast", Rank.RESPELL, "broadcast its operands explicitly", *BINARY, "SELECT_V2")
def explicit_broadcast(r: Rewrite) -> str | None:
    if all(r.shape(name) == r.shape(r.y) for name in r.inputs):
        return None
    return r.again(*(spread(r, name, r.shape(r.y)) for name in r.inputs))


@rewrites("flat-operands", Rank.REARRANGE, "compute it on matrices of one shape", *BINARY, "SELECT_V2")
def flat_operands(r: Rewrite) -> str | None:
    if len(shape := r.shape(r.y)) < 3:
        return None
    flat = (r.reshape(spread(r, name, shape), [-1, math.prod(shape[1:])]) for name in r.inputs)
    return r.reshape_like(r.again(*flat), r.y)


@rewrites("flat-last-axis", Rank.REARRANGE, "compute it on a matrix", "L2_NORMALIZATION", "LOG_SOFTMAX", "SOFTMAX")
def flat_last_axis(r: Rewrite) -> str | None:
    if len(r.shape(r.x)) == 2:
        return None
    return r.reshape_like(r.again(r.reshape(r.x, [-1, r.fixed(r.x, [-1])[-1]])), r.y)


def reduced_axes(r: Rewrite) -> list[int]:
    if not (rank := len(r.shape(r.x))):
        raise Declined("its input is a scalar")
    return sorted({axis % rank for axis in r.integers(1)})


@rewrites("plain-axes", Rank.RESPELL, "give its axes in order, counted from the front", *REDUCTIONS)
def plain_axes(r: Rewrite) -> str | None:
    return None if reduced_axes(r) == r.integers(1) else r.again(r.x, reduced_axes(r))


@rewrites("reduce-rows", Rank.REARRANGE, "reduce the rows of a matrix", *REDUCTIONS, "ARG_MAX", "ARG_MIN")
def reduce_rows(r: Rewrite) -> str:
    axes = reduced_axes(r)
    shape = r.fixed(r.x, axes)
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    moved = r.x if order == sorted(order) else r.op("TRANSPOSE", r.x, order)
    rows = r.reshape(moved, [-1, math.prod(shape[axis] for axis in axes)])
    return r.reshape_like(r.again(rows, [1]), r.y)


@rewrites("split-batch", Rank.COSTLY, "run each image of the batch on its own", *_PER_IMAGE)
def split_batch(r: Rewrite) -> str | None:
    if r.shape(r.x)[0] == 1:
        return None
    images = (r.again(r.slice(r.x, [slice(index, index + 1)])) for index in range(r.fixed(r.x, [0])[0]))
    return r.op("CONCATENATION", *images, axis=0)
