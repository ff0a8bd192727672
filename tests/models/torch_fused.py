"""Transformers that take the fused fast path, from PyTorch 1.12 on. Each takes float32[2,4,9,10]."""

import torch
from torch import nn
from torch_healthy import RELEASE, Lambda, each_of

PADDING = torch.arange(24)[None] >= torch.tensor([[20], [11], [17]])
CAUSAL = torch.ones(24, 24).triu(1).bool()
BIAS = -0.5 * (torch.arange(24)[None] - torch.arange(24)[:, None]).abs()


def layer(**options):
    return nn.TransformerEncoderLayer(10, 2, 16, batch_first=True, **options)


def encoder():
    return nn.TransformerEncoder(layer(), 3, nn.LayerNorm(10), enable_nested_tensor=True)


def given(inner, **masks):
    return Lambda(lambda self, x: self.inner(x, **masks), inner=inner)


def attention(**options):
    inner = nn.MultiheadAttention(10, 2, batch_first=True)
    return Lambda(lambda self, x: self.inner(x, x, x, **options), inner=inner)


def on_sequences(*found):
    return Lambda(lambda self, x: self.all(x.view(3, 24, 10).tanh()), all=each_of(found)).eval()


def healthy():
    square = torch.arange(3)[None] >= torch.tensor([[3], [1], [2]])
    found = [
        given(encoder(), src_key_padding_mask=PADDING),
        given(encoder(), mask=CAUSAL),
        given(layer(activation="gelu", norm_first=True), src_key_padding_mask=PADDING),
        given(layer(), src_mask=CAUSAL, src_key_padding_mask=PADDING),
        Lambda(lambda self, x: self.inner(x[:, :3], src_key_padding_mask=square), inner=layer()),
        attention(key_padding_mask=PADDING),
        attention(attn_mask=CAUSAL, average_attn_weights=False),
        attention(need_weights=False),
    ]
    if RELEASE >= (2, 4):
        hooked = encoder()  # a hook sends the nested tensor through the layer's own parts
        hooked.layers[1].register_forward_hook(lambda *_: None)
        found += [
            given(hooked, src_key_padding_mask=PADDING),
            attention(attn_mask=BIAS, need_weights=False),
            given(layer(), src_mask=CAUSAL * -1e9),
            given(layer(), src_mask=CAUSAL.repeat(6, 1, 1)),
        ]
    return on_sequences(*found)


def padded():
    return on_sequences(given(encoder(), src_key_padding_mask=PADDING))


def biased():
    """A real fault: the fused layer reads an additive mask as a boolean one."""
    return on_sequences(given(layer(), src_mask=BIAS))


def biased_in_half():
    return on_sequences(Lambda(lambda self, x: self.inner(x.half(), BIAS.half()), inner=layer().half()))


def biased_in_a_script():
    return on_sequences(given(torch.jit.script(layer().eval()), src_mask=BIAS))


def plant():
    """Planted: in every type, the fused layer's result is 0.1% too large."""
    right = torch._transformer_encoder_layer_fwd

    def wrong(*args):
        args = list(args)
        args[12] = args[12] * 1.001
        return right(*args)

    torch._transformer_encoder_layer_fwd = wrong


def planted_in_nested():
    plant()
    return on_sequences(
        given(nn.TransformerEncoder(layer(), 1, enable_nested_tensor=True), src_key_padding_mask=PADDING)
    )


def planted_behind_numpy():
    """The module cannot be followed, so its twin is its truth."""
    plant()
    return on_sequences(Lambda(lambda self, x: torch.from_numpy(self.inner(x).numpy() * 2), inner=layer()))


def planted_without_a_switch():
    """A stand-in for 1.12 to 2.1, which cannot be told to leave the fast path."""
    vars(torch.backends.mha).pop("set_fastpath_enabled", None)
    torch.backends.mha.get_fastpath_enabled = lambda: True
    return planted_behind_numpy()


def fused_by_hand():
    return Lambda(lambda self, x: torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)[0]).eval()
