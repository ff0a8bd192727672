"""The fused functions of the transformer fast path, with the meaning that their modules are documented to have."""

from __future__ import annotations

import numpy as np

from opblame.formats.tensor_ops import moved
from opblame.formats.torch.kernels.elementwise import add
from opblame.formats.torch.kernels.layers import Weight, attention_weights, layer_norm, linear, matmul
from opblame.formats.torch.kernels.table import TorchCall, decline, kernel
from opblame.model.values import InvalidOperands, Value

_ONE_FOR_EACH_QUERY, _PADDING = 0, 1


def _mask(c: TorchCall, mask: Weight, mask_type: int | None, batch: int, length: int) -> Weight:
    """As attention takes it: floats are added to the scores, and True is kept."""
    if c.lengths is not None:
        decline(mask is not None, "a mask beside a nested tensor")
        return Value.exact(np.arange(length) < np.reshape(c.lengths, (-1, 1, 1, 1)))
    if mask is None:
        return None
    if mask.array.ndim == 2:
        decline(mask_type is None and batch == length, "a square mask that may be for padding or for each query")
        if mask_type == _PADDING or (mask_type != _ONE_FOR_EACH_QUERY and mask.shape == (batch, length)):
            mask = moved(lambda array: array[:, None, None], mask)
    elif mask.array.ndim == 3:
        mask = moved(lambda array: array.reshape(batch, -1, length, length), mask)
    return c.op("Equal", mask, np.zeros((), mask.dtype)) if mask.dtype.kind in "biu" else mask


@kernel("_native_multi_head_attention")
def multi_head_attention(
    c: TorchCall,
    query: Value,
    key: Value,
    value: Value,
    embed_dim: int,
    num_head: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    mask: Weight = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[Value]:
    batch, length, width = query.shape
    if width != embed_dim or qkv_weight.shape != (3 * width, width):
        raise InvalidOperands(f"its weights do not fit {embed_dim} features")
    decline(need_weights and c.lengths is not None, "the weights of a nested tensor")

    def heads(x: Value, third: int) -> Value:
        weight, bias = (moved(lambda array: np.split(array, 3)[third], each) for each in (qkv_weight, qkv_bias))
        return moved(
            lambda array: array.reshape(batch, length, num_head, -1).swapaxes(1, 2), linear(c, x, weight, bias)
        )

    weights = attention_weights(c, heads(query, 0), heads(key, 1), [_mask(c, mask, mask_type, batch, length)])
    joined = moved(lambda array: array.swapaxes(1, 2).reshape(query.shape), matmul(c, weights, heads(value, 2)))
    result = linear(c, joined, proj_weight, proj_bias)
    if not need_weights:
        return [result]
    return [result, c.op("ReduceMean", weights, [1], keepdims=0) if average_attn_weights else weights]


@kernel("_transformer_encoder_layer_fwd")
def encoder_layer(
    c: TorchCall,
    src: Value,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Value,
    qkv_bias: Value,
    proj_weight: Value,
    proj_bias: Value,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Value,
    norm_bias_1: Value,
    norm_weight_2: Value,
    norm_bias_2: Value,
    ffn_weight_1: Value,
    ffn_bias_1: Value,
    ffn_weight_2: Value,
    ffn_bias_2: Value,
    mask: Weight = None,
    mask_type: int | None = None,
) -> Value:
    def attend(x: Value) -> Value:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        return multi_head_attention(c, x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type)[0]

    def feed(x: Value) -> Value:
        hidden = c.op("Gelu" if use_gelu else "Relu", linear(c, x, ffn_weight_1, ffn_bias_1))
        return linear(c, hidden, ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in ((attend, norm_weight_1, norm_bias_1), (feed, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = add(c, x, block(layer_norm(c, x, embed_dim, weight, bias, eps)))
        else:
            x = layer_norm(c, add(c, x, block(x)), embed_dim, weight, bias, eps)
    return x


BLOCKS = (multi_head_attention, encoder_layer)


@kernel("_nested_tensor_from_mask")
def nested_from_mask(c: TorchCall, t: Value, mask: Value, mask_check: bool = True) -> Value:
    if c.lengths is None or mask.array.sum(1).tolist() != list(c.lengths):
        raise InvalidOperands("the mask is not the one that was traced")
    longest = max(c.lengths)
    return moved(lambda array: array[:, :longest], t)


@kernel("to_padded_tensor")
def to_padded(c: TorchCall, input: Value, padding: float, output_size: tuple[int, ...] | None = None) -> Value:
    decline(padding != 0, "padding other than zeros")
    ends = [size - present for size, present in zip(output_size or input.shape, input.shape, strict=True)]
    return c.op("Pad", input, [0] * len(ends) + ends)
