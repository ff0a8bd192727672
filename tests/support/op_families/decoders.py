"""The ops of language models as onnxruntime-genai writes them."""

import ml_dtypes
import numpy as np
from support.op_cases import MICROSOFT, Stored, family


def packed(d, *shape):
    return Stored(np.array(d.between(0, 255, shape), np.uint8))


def few_bit_product(d, level, depth=None):
    bits, block, depth, count = d.pick(2, 4, 4, 8), d.pick(16, 32, 128), depth or d.pick(40, 128, 576), d.pick(6, 32)
    blocks = -(-depth // block)
    scales = Stored(d.normal(count, blocks, scale=2.0**-bits))
    zeros = [None, packed(d, count, -(-blocks * bits // 8))]
    if bits == 4:
        zeros.append(Stored(d.random.uniform(6, 10, (count, blocks)).astype(d.dtype)))
    inputs = [d.tensor(*d.pick([1], [2, 5]), depth), packed(d, count, blocks, block * bits // 8), scales]
    inputs += [d.pick(*zeros), None, d.pick(None, Stored(d.normal(count)))]
    options = {"K": depth, "N": count, "bits": bits, "block_size": block, "accuracy_level": level}
    return d.node("MatMulNBits", *inputs, domain=MICROSOFT, **options)


@family("MatMulNBits")
def matmul_in_few_bits(d, op):
    d.use((13,))
    return few_bit_product(d, d.pick(0, 1) if d.plain else d.pick(0, 1, 2, 3, 4, 4))


@family("GatherBlockQuantized")
def gather_blocks(d, op):
    d.use((21,))
    kind, block = d.pick(np.uint8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4), d.pick(16, 32)
    indices = np.array(d.between(-40, 40, d.pick([7], [2, 5])), d.pick(np.int32, np.int64))
    if kind == np.uint8:
        bits, blocks = d.pick(2, 4, 8), 96 // block
        table, zeros, shape = packed(d, 40, 12 * bits), packed(d, 40, -(-blocks * bits // 8)), [40, blocks]
        options = {"bits": bits}
    else:
        options, shape = {"gather_axis": d.pick(0, 1, -1), "quantize_axis": d.flag()}, [40, 40]
        shape[options["quantize_axis"]] = -(-40 // block)
        low = ml_dtypes.iinfo(kind).min
        table, zeros = (Stored(np.array(d.between(low, low + 15, each)).astype(kind)) for each in ([40, 40], shape))
    inputs = [table, indices, Stored(d.normal(*shape)), d.pick(None, zeros)]
    return d.node(op, *inputs, domain=MICROSOFT, block_size=block, **options)


def rotary_tables(d, pairs):
    angles = np.arange(32)[:, None] * 100.0 ** (-np.arange(pairs) / pairs)
    return [Stored(function(angles).astype(d.dtype)) for function in (np.cos, np.sin)]


@family("ContribRotaryEmbedding")
def rotary_embedding(d, op):
    d.use((13,))
    options = d.maybe(interleaved=d.flag()) | d.pick({}, {"num_heads": 3, "rotary_embedding_dim": 8})
    positions = d.pick(np.array([d.between(0, 9)]), np.array(d.between(0, 31, (2, 5))))
    tables = rotary_tables(d, options.get("rotary_embedding_dim", 16) // 2)
    x = d.tensor(*d.pick([2, 5, 48], [2, 3, 5, 16]))
    return d.node("RotaryEmbedding", x, positions, *tables, domain=MICROSOFT, **options)


@family("GroupQueryAttention")
def grouped_attention(d, op):
    """A prompt that may be padded, a later chunk, or one token for sequences of unequal length."""
    d.use((13,))
    groups, width = d.pick(1, 2, 4), d.pick(16, 32)
    batch, tokens, earlier = d.pick((2, 6, 0), (1, 4, 5), (2, 1, 9))
    total, spare = earlier + tokens, d.pick(0, 0, 8)
    totals = np.array([total, d.between(2, total)][:batch], np.int32)
    parts = [
        d.normal(batch, tokens, 4 * width),
        *(draw(batch, tokens, groups * width) for draw in (d.normal, d.tensor)),
    ]
    if d.flag():
        parts = [np.concatenate(parts, axis=2), None, None]
    caches = [d.normal(batch, groups, earlier + spare, width) for _ in range(2)]
    options = d.maybe(
        scale=0.2, softcap=d.pick(0.0, 2.0), local_window_size=d.pick(-1, 3), smooth_softmax=d.pick(0, 0, 1)
    )
    rotary = [None] * 3
    if d.pick(0, 1, 1):
        options |= {"do_rotary": 1, "rotary_interleaved": d.flag()}
        rotary = [
            *rotary_tables(d, d.pick(8, width // 2)),
            d.pick(None, None, np.array(d.between(0, 20, (batch, tokens)))),
        ]
    bias, sinks = d.pick(None, None, d.normal(1, d.pick(1, 4), tokens, total)), d.pick(None, None, d.normal(4))
    inputs = [*parts, *caches, totals - 1, np.array(total, np.int32), *rotary, bias, sinks]
    return d.node(op, *inputs, domain=MICROSOFT, outputs=3, num_heads=4, kv_num_heads=groups, **options)
