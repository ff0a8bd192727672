"""ONNX Runtime's fused transformer ops, in the forms that encoders use. Caches and packed inputs are left to it."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from opblame.formats.values import Array, NotReplayable, Value
from opblame.judge.kernels.call import Call, kernel


def _only(call: Call, inputs: Collection[int], attributes: Collection[str], outputs: int = 1) -> None:
    others = [f"input {index}" for index, value in enumerate(call.inputs) if value and index not in inputs]
    others += [name for name, value in call.attributes.items() if value and name not in attributes]
    others += [f"{call.outputs} outputs"] * (call.outputs > outputs)
    if others:
        raise NotReplayable(f"{call.name} with {others[0]}")


def _attend(call: Call, parts: list[Value], mask: Value | None, bias: Value | None) -> Value:
    """`parts` are the queries, keys and values, each (batch, tokens, hidden)."""
    op, heads = call.calculator.op, call.get("num_heads")
    q, k, v = (op("Transpose", op("Reshape", part, [0, 0, heads, -1]), perm=[0, 2, 1, 3]) for part in parts)
    scores = op("MatMul", q, op("Transpose", k, perm=[0, 1, 3, 2]))
    scores = op("Mul", scores, call.get("scale") or 1 / math.sqrt(q.shape[-1]))
    scores = scores if bias is None else op("Add", scores, bias)
    batch, _, queries, keys = scores.shape
    seen = np.ones((batch, 1, queries, keys), bool)
    if call.get("unidirectional"):
        if queries != keys:
            raise NotReplayable(f"causal {call.name} over unequal lengths")
        seen &= np.tri(queries, dtype=bool)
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
    return op("Reshape", op("Transpose", op("MatMul", weights, v), perm=[0, 2, 1, 3]), [0, 0, -1])


_ATTENTION_ATTRIBUTES = ("num_heads", "scale", "unidirectional", "mask_filter_value", "qkv_hidden_sizes")


@kernel("com.microsoft::Attention")
def attention(call: Call) -> Value:
    _only(call, (0, 1, 2, 3, 5), _ATTENTION_ATTRIBUTES)
    projected = call.calculator.op("Gemm", call[0], call[1], call.optional(2))
    sizes = {"split": call.get("qkv_hidden_sizes"), "axis": 2}
    return _attend(call, call.calculator.apply("Split", [projected], sizes, outputs=3), *map(call.optional, (3, 5)))


@kernel("com.microsoft::MultiHeadAttention")
def multi_head_attention(call: Call) -> Value:
    _only(call, range(6), _ATTENTION_ATTRIBUTES)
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


@kernel("com.microsoft::MatMulNBits")
def matmul_in_few_bits(call: Call) -> Value:
    _only(call, (0, 1, 2, 3, 5), ("K", "N", "bits", "block_size", "accuracy_level"))
    bits, rows, zeros = call.get("bits", 4), call.get("N"), call.optional(3)
    if call.get("accuracy_level", 0) > 1 or 8 % bits:
        raise NotReplayable("MatMulNBits that may round its activations, or whose weights straddle bytes")

    def unpacked(value: Value) -> Array:
        fields = value.array.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return np.asarray(fields & (2**bits - 1)).reshape(rows, -1)

    scales = call.calculator.op("Reshape", call[2], [rows, -1])
    if zeros is None:
        offsets = np.full(scales.shape, 2 ** (bits - 1))
    else:
        offsets = unpacked(zeros)[:, : scales.shape[1]] if zeros.dtype == np.uint8 else zeros.wide.reshape(rows, -1)
    levels = unpacked(call[1])[:, : call.get("K")]
    weights = call.calculator.op("DequantizeLinear", levels, scales, offsets, block_size=call.get("block_size"))
    return call.calculator.op("Gemm", call[0], weights, call.optional(5), transB=1)
