"""The same ops, kept from a fused kernel or from a delegate."""

from __future__ import annotations

import math

from opblame.formats.tflite.ops.use import CLAMPS
from opblame.formats.tflite.rewrites.rewrite import Rewrite, rewrites
from opblame.formats.tflite.rewrites.shapes import BINARY, spread
from opblame.remedies.rule import Rank

_UNARY = (
    *("ABS", "CEIL", "COS", "DEQUANTIZE", "ELU", "EXP", "FLOOR", "GELU", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGISTIC"),
    *("NEG", "QUANTIZE", "ROUND", "RSQRT", "SIN", "SQRT", "SQUARE", "TANH", *CLAMPS),
)
# XNNPACK takes tensors of up to six dimensions.
_BEYOND_DELEGATES = 7


@rewrites("unfused-activation", Rank.SEPARATE, "apply the activation as an op of its own")
def unfused_activation(r: Rewrite) -> str | None:
    is_recurrent = "LSTM" in r.kind or "RNN" in r.kind or r.kind == "SVDF"
    if r.options.get("fused_activation_function", "NONE") in ("NONE", "SIGN_BIT") or is_recurrent:
        return None
    return r.activated(r.again(fused_activation_function="NONE"))


@rewrites("barrier", Rank.SEPARATE, "copy the tensors between them with an op that delegates leave alone")
def barrier(r: Rewrite) -> list[str] | None:
    inner = {name for node in r.site.nodes for name in node.outputs if r.shape(name)}
    if inner.isdisjoint(r.inputs):
        return None
    r.again(*(r.op("TILE", name, [1] * len(r.shape(name))) if name in inner else name for name in r.inputs))
    return list(r.operators[-1].outputs)


@rewrites("beyond-delegates", Rank.MOVE + 2, "give it seven dimensions, which XNNPACK leaves alone", *_UNARY, *BINARY)
def beyond_delegates(r: Rewrite) -> str | None:
    shape = r.fixed(r.y)
    if r.tensors[r.x].data is not None and len(r.inputs) == 1:
        return None
    tall = [-1, *[1] * (_BEYOND_DELEGATES - 2), math.prod(shape[1:])]
    return r.reshape_like(r.again(*(r.reshape(spread(r, name, shape), tall) for name in r.inputs)), r.y)


@rewrites("computed-constants", Rank.COSTLY, "compute its constant operands at run time, which delegates do not take")
def computed_constants(r: Rewrite) -> list[str] | None:
    def computed(name: str) -> str:
        tensor = r.stored(name) if name else None
        if tensor is None or tensor.type not in ("FLOAT32", "INT8", "INT32", "INT64", "UINT8") or not tensor.shape:
            return name
        return r.op("TILE", r.changed(tensor, tensor.array), [1] * len(tensor.shape))

    inputs = tuple(map(computed, r.inputs))
    if inputs == r.inputs:
        return None
    r.again(*inputs)
    return list(r.operators[-1].outputs)
