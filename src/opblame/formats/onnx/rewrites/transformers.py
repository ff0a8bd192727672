"""The fused ops that ONNX Runtime's transformer tools write, in standard ops."""

from __future__ import annotations

import math

import numpy as np

from opblame.formats.onnx.rewrites.normalization import affine, standardised
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.selection import positions
from opblame.formats.onnx.rewrites.tensor import Tensor, total
from opblame.judge.calculator import Float64Calculator
from opblame.model.values import Value
from opblame.remedies.rule import Declined, Rank

_WIDEST_UNPACKED = 4096


def _attended(op: Op, parts: list[Tensor], mask: Tensor | None, bias: Tensor | None) -> Tensor:
    heads = op.get("num_heads")
    q, k, v = (x.reshape([*x.dims[:2], heads, x.dim(2) // heads]).transpose([0, 2, 1, 3]) for x in parts)
    scores = q.MatMul(k.move(2, 3)) * (op.get("scale") or 1 / math.sqrt(q.size(3)))
    scores = scores if bias is None else scores + bias
    keys = positions(scores, 3)
    if mask is not None:
        if mask.rank == 1 and mask.size(0) != op.x.size(0):
            raise Declined("its mask holds the starts of sequences too")
        hidden = ~(keys < mask.cast(np.int32).along(0, 4)) if mask.rank == 1 else mask < 1
        hidden = hidden.unsqueeze(*range(1, 5 - hidden.rank))
        scores = scores + hidden.cast(scores.dtype) * op.get("mask_filter_value", -1e4)
    if op.get("unidirectional"):
        scores = (keys > positions(scores, 2)).where(-np.inf, scores)
    return scores.Softmax(axis=3).MatMul(v).transpose([0, 2, 1, 3]).reshape([*op.x.dims[:2], -1])


@rewrite("spell-attention", Rank.LOWER, "Attention MultiHeadAttention", "spell the {op} out")
def spell_attention(op: Op) -> Result:
    if not op.domain:
        return None
    if op.get("do_rotary") or any(op.inputs[6:]) or (op.type == "Attention" and op.optional(4)):
        raise Declined("it has a cache or rotary embeddings")
    if op.type == "Attention":
        joined = op.x.MatMul(op[1]) + op[2] if op.optional(2) else op.x.MatMul(op[1])
        edges = np.cumsum([0, *(op.get("qkv_hidden_sizes") or [op[1].size(1) // 3] * 3)]).tolist()
        return _attended(op, [joined.part(2, *edges[i : i + 2]) for i in range(3)], op.optional(3), op.optional(5))
    parts = [op[place] for place in range(3)]
    if any(part.rank != 3 for part in parts):
        raise Declined("its inputs are packed")
    if bias := op.optional(3):
        edges = np.cumsum([0, *(part.size(2) for part in parts)]).tolist()
        parts = [part + bias.part(0, *edges[i : i + 2]) for i, part in enumerate(parts)]
    return _attended(op, parts, op.optional(4), op.optional(5))


@rewrite("spell-embedding", Rank.LOWER, "EmbedLayerNormalization", "spell the {op} out")
def spell_embedding(op: Op) -> Result:
    places, mask = op.optional(8) or op.builder.count_to(op.x.dim(1)), op.optional(7)
    rows = [op[2].Gather(op.x), op[3].Gather(places), *([op[4].Gather(op[1])] if op.optional(1) else [])]
    x = total(rows)
    y = affine(standardised(x, [-1], op.get("epsilon", 1e-12))[0], x, op[5], op[6])
    shown = op.x.cast(np.int32) * 0 if mask is None else mask.Equal(1).cast(np.int32)
    return [y, shown.reduce("Sum", [1], keep=False), x]


@rewrite("unpack-weights", Rank.COSTLY, "MatMulNBits", "store the {op}'s weights unpacked, for a plain MatMul")
def unpack_weights(op: Op) -> Result:
    """The weights are what the op makes of an identity matrix."""
    if op.get("K") > _WIDEST_UNPACKED:
        raise Declined(f"its input is wider than {_WIDEST_UNPACKED}")
    stored = [None if each is None else Value.exact(each.constant) for each in op.inputs[1:5]]
    inputs = [Value.exact(np.eye(op.get("K"), dtype=op.x.dtype)), *stored]
    (weights,) = Float64Calculator(bounded=False).apply(
        op.type, inputs, {**op.node.attributes, "accuracy_level": 0}, domain=op.domain
    )
    y = op.x.MatMul(weights.wide)
    return y + op[5] if op.optional(5) else y
