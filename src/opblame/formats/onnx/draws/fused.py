"""Quantised, recurrent and fused ops."""

from typing import Any

import numpy as np

from opblame.formats.onnx.draws.dice import MICROSOFT, SINGLE, Dice, OpCase, Stored, family, floats
from opblame.formats.onnx.draws.spatial import window


@family("RNN GRU LSTM")
def recurrent(d: Dice, op: str) -> OpCase:
    d.use((11, 14), SINGLE)
    direction, steps, batch = d.pick("forward", "reverse", "bidirectional"), d.pick(1, 5, 40), d.between(1, 3)
    sides, width, hidden = 1 + (direction == "bidirectional"), d.pick(3, 40), d.pick(1, 4, 32)
    rows, options = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op], {"direction": direction, "hidden_size": hidden}
    if d.pick(0, 0, 1):
        options["clip"] = 0.8
    if d.pick(0, 0, 1):
        first, second = d.pick("Sigmoid", "HardSigmoid"), d.pick("Relu", "Softsign", "Tanh")
        options["activations"] = {"RNN": [second], "GRU": [first, second], "LSTM": [first, second, "Tanh"]}[op] * sides
        if first == "HardSigmoid" and op != "RNN":
            options |= {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    options |= d.maybe(
        **{"GRU": {"linear_before_reset": d.flag()}, "LSTM": {"input_forget": d.pick(0, 0, 1)}}.get(op, {})
    )
    inputs = [
        d.tensor(steps, batch, width),
        Stored(d.normal(sides, rows, width, scale=width**-0.5)),
        Stored(d.normal(sides, rows, hidden, scale=0.7 * hidden**-0.5)),
        d.pick(None, Stored(d.normal(sides, 2 * rows))),
        d.pick(None, np.array(d.between(1, steps, batch), np.int32)),
        d.pick(None, d.normal(sides, batch, hidden)),
    ]
    if op == "LSTM":
        inputs += [
            d.pick(None, d.normal(sides, batch, hidden)),
            d.pick(None, None, Stored(d.normal(sides, 3 * hidden))),
        ]
    return d.node(op, *inputs, outputs=2 + (op == "LSTM"), **options)


def quantized(d: Dice, *shape: int, dtype: Any = None, scale: float = 0.05) -> list[Any]:
    """A tensor, its scale and its zero point. Signed bytes have seven bits, which no kernel can saturate on."""
    dtype = np.dtype(dtype or d.dtype)
    low, high = (0, 255) if dtype == np.uint8 else (-64, 63)
    zero = np.array(d.between(100, 140) if dtype == np.uint8 else d.pick(0, 3), dtype)
    return [np.array(d.between(low, high, shape), dtype), floats(scale * d.pick(1, 0.625, 1.3)), Stored(zero)]


@family("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantization(d: Dice, op: str) -> OpCase:
    d.use((13, 19), ("uint8", "int8"))
    (levels, scale, zero), x = quantized(d, 4, 3, 30), d.tensor(4, 3, 30, dtype="float32")
    if op == "DynamicQuantizeLinear":
        return d.node(op, x, outputs=3)
    if d.flag():
        scale, zero = floats([0.5, 0.1, 0.03]), Stored(np.array([0, 5, 9], d.dtype))
    return d.node(op, x if op == "QuantizeLinear" else levels, scale, zero)


@family("QLinearConv ConvInteger QLinearMatMul MatMulInteger QGemm MatMulIntegerToFloat DynamicQuantizeMatMul")
def quantized_product(d: Dice, op: str) -> OpCase:
    d.use((13,), ("uint8",))
    kernel, options = window(d, 2) if "Conv" in op else ([], {})
    shapes = ([2, 4, 8, 9], [6, 4, *kernel]) if kernel else ([5, 40], [40, 6])
    a, b = quantized(d, *shapes[0]), quantized(d, *shapes[1], dtype=d.pick("uint8", "int8"))
    b[0], out, bias = Stored(b[0]), quantized(d, scale=2)[1:], d.pick(None, Stored(d.tensor(6, dtype="int32")))
    if d.flag():
        b[1:] = floats(d.random.uniform(0.02, 0.06, 6)), Stored(np.full(6, b[2].array))
    inputs = {
        "QLinearConv": [*a, *b, *out, bias],
        "QLinearMatMul": [*a, *b, *out],
        "QGemm": [*a, *b, bias, *d.pick(out, [])],
        "MatMulIntegerToFloat": [a[0], b[0], a[1], b[1], a[2], b[2], d.tensor(6, dtype="float32")],
        "DynamicQuantizeMatMul": [d.tensor(5, 40, dtype="float32"), *b],
    }.get(op, [a[0], b[0], a[2], b[2]])
    return d.node(op, *inputs, domain="" if op.startswith("QL") or op.endswith("Integer") else MICROSOFT, **options)


@family(
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConcat QLinearAveragePool",
    "QLinearGlobalAveragePool",
)
def quantized_contrib(d: Dice, op: str) -> OpCase:
    d.use((13,), ("uint8", "int8"))
    a, b = quantized(d, 2, 5, 6, 7), quantized(d, 2, 5, 6, 7)
    out = quantized(d, scale=1 / 256 if op in ("QLinearSigmoid", "QLinearSoftmax") else 0.05)[1:]
    inputs = [*out, *a, *b] if op == "QLinearConcat" else [*a, *b * (op in ("QLinearAdd", "QLinearMul")), *out]
    options: dict[str, Any] = {
        "QLinearConcat": {"axis": 1},
        "QLinearLeakyRelu": {"alpha": 0.2},
        "QLinearSoftmax": {"axis": d.pick(1, -1), "opset": d.pick(11, 13)},
        "QLinearAveragePool": {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": d.flag()},
        "QLinearGlobalAveragePool": {"channels_last": d.flag()},
    }
    return d.node(op, *inputs, domain=MICROSOFT, **options.get(op, {}))


@family(
    "BiasGelu FastGelu QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization SimplifiedLayerNormalization"
)
def transformer_contrib(d: Dice, op: str) -> OpCase:
    d.use((13,))
    x, vectors = d.tensor(2, 5, 48), [Stored(d.normal(48)) for _ in range(3)]
    inputs = {
        "QuickGelu": [],
        "SkipLayerNormalization": [d.tensor(2, 5, 48), *vectors[: d.between(1, 3)]],
        "SkipSimplifiedLayerNormalization": [d.tensor(2, 5, 48), *vectors[: d.between(1, 2)]],
    }
    return d.node(op, x, *inputs.get(op, vectors[:1]), domain="" if op.startswith("Simplified") else MICROSOFT)


@family("Attention RotaryEmbedding RMSNormalization")
def transformer(d: Dice, op: str) -> OpCase:
    d.use((23,))
    if op == "RMSNormalization":
        return d.node(op, d.tensor(2, 5, 48), Stored(d.normal(48)), **d.maybe(epsilon=0.01))
    if op == "RotaryEmbedding":
        tables = [Stored(function(np.arange(40).reshape(10, 4)).astype(d.dtype)) for function in (np.cos, np.sin)]
        return d.node(op, d.tensor(2, 3, 5, 8), *tables, np.array(d.between(0, 9, (2, 5))), interleaved=d.flag())
    heads, mask = d.pick(2, 4), d.pick(None, d.normal(6, 6))
    options = d.maybe(is_causal=d.flag(), scale=0.2, softcap=d.pick(0.0, 3.0))
    return d.node(op, d.tensor(2, 4, 6, 16), d.normal(2, heads, 6, 16), d.tensor(2, heads, 6, 8), mask, **options)


@family("FusedAttention MultiHeadAttention EmbedLayerNormalization")
def encoder(d: Dice, op: str) -> OpCase:
    d.use((13,), SINGLE)
    lengths = np.array(d.between(1, 5, 2), np.int32)
    visible = (np.arange(5) < lengths[:, None]).astype(np.int32)
    if op == "EmbedLayerNormalization":
        words, segments = (np.array(d.between(0, 6, (2, 5)), np.int32) for _ in range(2))
        tables = [*(d.tensor(7, 16) for _ in range(3)), d.normal(16), d.normal(16)]
        return d.node(op, words, segments, *map(Stored, tables), visible, domain=MICROSOFT, outputs=2)
    options = {"domain": MICROSOFT, "num_heads": 2, **d.maybe(scale=0.1, unidirectional=d.flag())}
    mask, bias, shift = d.pick(None, lengths, visible), d.pick(None, d.normal(2, 2, 5, 5)), Stored(d.normal(48))
    if op == "MultiHeadAttention":
        return d.node(op, d.normal(2, 5, 16), d.normal(2, 5, 16), d.tensor(2, 5, 16), shift, mask, bias, **options)
    return d.node(
        "Attention", d.normal(2, 5, 16), Stored(d.normal(16, 48, scale=0.3)), shift, mask, None, bias, **options
    )


@family("QAttention CachedAttention")
def cached_attention(d: Dice, op: str) -> OpCase:
    d.use((13,), SINGLE)
    earlier = d.pick(0, 3) if op == "QAttention" else 3
    past, bias = d.normal(2, 2, 2, earlier, 8) if earlier else None, Stored(d.normal(48))
    lengths = np.array(d.between(1, 5 + earlier, 2), np.int32)
    mask = d.pick(None, lengths, (np.arange(5 + earlier) < lengths[:, None]).astype(np.int32))
    options: dict[str, Any] = {"domain": MICROSOFT, "num_heads": 2, "outputs": 1 + bool(earlier)}
    options |= d.maybe(scale=0.1, unidirectional=d.flag())
    if op == "CachedAttention":
        return d.node("Attention", d.normal(2, 5, 16), Stored(d.normal(16, 48, scale=0.3)), bias, mask, past, **options)
    x, w = (
        quantized(d, 2, 5, 16, dtype="uint8", scale=0.015),
        quantized(d, 16, 48, dtype=d.pick("uint8", "int8"), scale=0.004),
    )
    if d.flag():
        w[1:] = floats(d.random.uniform(0.002, 0.006, 48)), Stored(np.full(48, w[2].array))
    return d.node(op, x[0], Stored(w[0]), bias, x[1], w[1], mask, x[2], w[2], past, **options)
