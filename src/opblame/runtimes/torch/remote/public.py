"""The fast path's private functions, called through a new module of the kind that called them.

A setting or another release then chooses the path as it does for the user's module. Reproducers hold a copy of this.
"""

import torch

from ....worker.hints import Any  # noqa: F401


def _transformer_encoder_layer_fwd(src, width, heads, *rest):
    # type: (Any, int, int, *Any) -> Any
    use_gelu, norm_first, eps = rest[4:7]
    activation = "gelu" if use_gelu else "relu"
    layer = torch.nn.TransformerEncoderLayer(width, heads, len(rest[11]), 0.0, activation, eps, True, norm_first)
    _load(layer.self_attn, [layer.norm1, layer.norm2, layer.linear1, layer.linear2], rest[:4] + rest[7:15])
    return layer.eval()(src, *_masks(*rest[15:]))


def _native_multi_head_attention(query, key, value, width, heads, *rest):
    # type: (Any, Any, Any, int, int, *Any) -> Any
    attention = torch.nn.MultiheadAttention(width, heads, batch_first=True)
    _load(attention, [], rest[:4])
    mask, padding = _masks(rest[4], *rest[7:])
    # The module takes its fast path for boolean masks only, and had made them additive.
    mask, padding = [None if each is None else each != 0 for each in (mask, padding)]
    return attention.eval()(query, key, value, padding, rest[5], mask, rest[6])


def _load(attention, others, tensors):
    # type: (Any, list[Any], Any) -> None
    weights = [torch.nn.Parameter(tensor, requires_grad=False) for tensor in tensors]
    attention.in_proj_weight, attention.in_proj_bias = weights[:2]
    for index, module in enumerate([attention.out_proj] + others):
        module.weight, module.bias = weights[2 * index + 2 : 2 * index + 4]


def _masks(mask=None, mask_type=None):
    # type: (Any, int | None) -> tuple[Any, Any]
    """The mask for each query, and that of the padding."""
    if mask is None or (mask.dim() == 2 and mask_type != 0):
        return None, mask
    masks = mask.reshape((-1,) + tuple(mask.shape[-2:]))
    return masks[0] if bool((masks == masks[0]).all()) else masks, None
