"""Matrix products."""

from __future__ import annotations

import math

from opblame.formats.tflite.rewrites.convolution import plain_convolution
from opblame.formats.tflite.rewrites.rewrite import Rewrite, rewrites
from opblame.formats.tflite.rewrites.shapes import spread
from opblame.remedies.rule import Declined, Rank


@rewrites("flat-rows", Rank.REARRANGE, "multiply a plain matrix of rows", "FULLY_CONNECTED")
def flat_rows(r: Rewrite) -> str | None:
    if len(r.shape(r.x)) == 2:
        return None
    return r.reshape_like(r.again(r.reshape(r.x, [-1, r.shape(r.inputs[1])[1]]), keep_num_dims=False), r.y)


@rewrites("pointwise-convolution", Rank.LOWER, "use a 1x1 convolution", "FULLY_CONNECTED")
def pointwise_convolution(r: Rewrite) -> str:
    w = r.weight(1)
    if r.options.get("weights_format"):
        raise Declined("its weights are shuffled")
    convolved = plain_convolution(
        r, r.reshape(r.x, [-1, 1, 1, w.shape[1]]), r.changed(w, w.array[:, None, None]), bias=2
    )
    return r.reshape_like(convolved, r.y)


def _upright(r: Rewrite, operands: list[str]) -> list[str]:
    def turned(name: str) -> str:
        rank = len(r.shape(name))
        return r.op("TRANSPOSE", name, [*range(rank - 2), rank - 1, rank - 2])

    flags = (r.options.get("adj_x"), r.options.get("adj_y"))
    return [turned(name) if flag else name for name, flag in zip(operands, flags, strict=True)]


@rewrites("explicit-transposes", Rank.RESPELL, "transpose its operands explicitly", "BATCH_MATMUL")
def explicit_transposes(r: Rewrite) -> str | None:
    if not (r.options.get("adj_x") or r.options.get("adj_y")):
        return None
    return r.again(*_upright(r, list(r.inputs)), adj_x=False, adj_y=False)


@rewrites("explicit-batches", Rank.RESPELL, "broadcast its batch dimensions explicitly", "BATCH_MATMUL")
def explicit_batches(r: Rewrite) -> str | None:
    batch = r.shape(r.y)[:-2]
    if all(r.shape(name)[:-2] == batch for name in r.inputs):
        return None
    return r.again(*(spread(r, name, (*batch, *r.shape(name)[-2:])) for name in r.inputs))


@rewrites("multiply-and-sum", Rank.COSTLY, "multiply elementwise and sum", "BATCH_MATMUL")
def multiply_and_sum(r: Rewrite) -> str:
    a, b = _upright(r, r.floats(*r.inputs))
    if math.prod(r.shape(r.y)) * r.shape(a)[-1] > 2**26:
        raise Declined("the products would take too much memory")
    return r.op("SUM", r.op("MUL", r.op("EXPAND_DIMS", a, -1), r.op("EXPAND_DIMS", b, -3)), [-2])
