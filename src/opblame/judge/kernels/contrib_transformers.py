"""ONNX Runtime's fused transformer ops, in the forms that its optimiser and quantiser write."""

from __future__ import annotations

import math

import numpy as np

from opblame.judge.kernels.call import Call, kernel
from opblame.judge.kernels.contrib import decline_others
from opblame.model.values import NotReplayable, Value


def to_heads(call: Call, x: Value, heads: int) -> Value:
    """From (batch, tokens, hidden) to (batch, heads, tokens, width)."""
    return call.calculator.op("Transpose", call.calculator.op("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def from_heads(call: Call, x: Value) -> Value:
    return call.calculator.op("Reshape", call.calculator.op("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])


def scaled_scores(call: Call, queries: Value, keys: Value) -> Value:
    op = call.calculator.op
    scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2]))
    return op("Mul", scores, call.get("scale") or 1 / math.sqrt(queries.shape[-1]))


def _attend(
    call: Call, parts: list[Value], mask: Value | None, bias: Value | None, past: Value | None = None
) -> list[Value]:
    """`parts` are the queries, keys and values, each (batch, tokens, hidden). Gives the result and the new cache."""
    op = call.calculator.op
    q, k, v = (to_heads(call, part, call.get("num_heads")) for part in parts)
    if call.get("unidirectional") and q.shape[2] != k.shape[2]:
        raise NotReplayable(f"causal {call.name} over unequal lengths")
    if past is not None:
        k, v = (op("Concat", op("Gather", past, index), new, axis=2) for index, new in enumerate((k, v)))
    scores = scaled_scores(call, q, k)
    scores = scores if bias is None else op("Add", scores, bias)
    batch, _, queries, keys = scores.shape
    seen = np.ones((batch, 1, queries, keys), bool)
    if call.get("unidirectional"):
        seen &= np.tri(queries, keys, keys - queries, dtype=bool)
    if mask is not None and mask.shape == (batch,):
        seen &= np.arange(keys) < mask.array[:, None, None, None]
    elif mask is not None and mask.array.ndim in (2, 3):
        seen &= mask.array.reshape(batch, 1, -1, keys) > 0
    elif mask is not None:
        raise NotReplayable(f"{call.name} with a mask of shape {mask.shape}")
    # How masks combine shows only where the fill fails to hide a score, and kernels differ there.
    shown, hidden = (scores.wide.max(axis=-1, where=part, initial=-np.inf) for part in (seen, ~seen))
    if (hidden + call.get("mask_filter_value", -1e4) > shown - 100).any():
        raise NotReplayable(f"{call.name} with a mask that hides a whole row, or too little")
    weights = op("Softmax", op("Add", scores, np.where(seen, 0.0, -np.inf)))
    results = [from_heads(call, op("MatMul", weights, v))]
    if call.outputs > 1:
        results.append(op("Concat", op("Unsqueeze", k, [0]), op("Unsqueeze", v, [0]), axis=0))
    return results


_ATTENTION_ATTRIBUTES = ("num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes")


def _in_three(call: Call, projected: Value) -> list[Value]:
    return call.calculator.apply("Split", [projected], {"split": call.get("qkv_hidden_sizes"), "axis": 2}, outputs=3)


@kernel("com.microsoft::Attention")
def attention(call: Call) -> list[Value]:
    decline_others(call, range(6), _ATTENTION_ATTRIBUTES, outputs=2)
    projected = call.calculator.op("Gemm", call[0], call[1], call.optional(2))
    return _attend(call, _in_three(call, projected), call.optional(3), call.optional(5), call.optional(4))


@kernel("com.microsoft::QAttention")
def quantized_attention(call: Call) -> list[Value]:
    decline_others(call, range(9), _ATTENTION_ATTRIBUTES, outputs=2)
    operands = [call.optional(index) for index in (0, 1, 3, 4, 6, 7, 2)]
    (projected,) = call.calculator.apply("MatMulIntegerToFloat", operands, {}, domain=call.domain)
    return _attend(call, _in_three(call, projected), call.optional(5), None, call.optional(8))


@kernel("com.microsoft::MultiHeadAttention")
def multi_head_attention(call: Call) -> list[Value]:
    decline_others(call, range(6), _ATTENTION_ATTRIBUTES)
    parts = [value for value in call.inputs[:3] if value is not None and value.array.ndim == 3]
    if len(parts) < 3:
        raise NotReplayable("MultiHeadAttention with packed or cached inputs")
    if (bias := call.optional(3)) is not None:
        biases = call.calculator.apply("Split", [bias], {"split": [part.shape[2] for part in parts]}, outputs=3)
        parts = [call.calculator.op("Add", *pair) for pair in zip(parts, biases, strict=True)]
    return _attend(call, parts, call.optional(4), call.optional(5))


@kernel("com.microsoft::EmbedLayerNormalization")
def embed(call: Call) -> list[Value]:
    op, mask = call.calculator.op, call.optional(7)
    rows = [op("Gather", call[2], call[0]), op("Gather", call[3], call.optional(8) or np.arange(call[0].shape[1]))]
    if call.optional(1) is not None:
        rows.append(op("Gather", call[4], call[1]))
    total = op("Sum", *rows)
    lengths = np.zeros(call[0].shape[0]) if mask is None else (mask.array == 1).sum(axis=1)
    return [
        op("LayerNormalization", total, call[5], call[6], epsilon=call.get("epsilon", 1e-12)),
        Value(lengths.astype(np.int32), np.dtype("int32"), any_shape=mask is None),
        total,
    ]
