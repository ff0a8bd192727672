"""ONNX Runtime's ops for language models that keep a cache, as onnxruntime-genai writes them."""

from __future__ import annotations

import numpy as np

from opblame.judge.kernels.call import Call, anything, kernel
from opblame.judge.kernels.contrib import decline_others
from opblame.judge.kernels.contrib_transformers import from_heads, scaled_scores, to_heads
from opblame.model.values import Array, InvalidOperands, NotReplayable, Value

_GROUPED_ATTRIBUTES = (
    *("num_heads", "kv_num_heads", "scale", "softcap", "smooth_softmax", "causal", "local_window_size"),
    *("do_rotary", "rotary_interleaved"),
    *("qk_norm_epsilon", "k_quant_type", "v_quant_type"),  # these act only through inputs that are declined
)


def _rotated(call: Call, x: Value, positions: Array, tables: tuple[Value, Value], interleaved: bool) -> Value:
    """`x` is (batch, heads, tokens, width), and `positions` (batch, tokens). Features past the tables' reach stay."""
    op, pairs = call.calculator.op, call.get("rotary_embedding_dim", 0) // 2 or tables[0].shape[-1]
    features = np.arange(2 * pairs)
    angle, second = (features // 2, features % 2) if interleaved else (features % pairs, features // pairs)
    sign = 2 * second - 1
    cos, sin = (op("Gather", op("Gather", table, positions[:, None]), angle, axis=3) for table in tables)
    own, partner = (op("Gather", x, at, axis=3) for at in (features, features - sign * (1 if interleaved else pairs)))
    turned = op("Add", op("Mul", own, cos), op("Mul", op("Mul", partner, sin), sign.astype(x.dtype)))
    return op("Concat", turned, op("Slice", x, [2 * pairs], [x.shape[3]], [3]), axis=3)


@kernel("com.microsoft::RotaryEmbedding")
def rotary_embedding(call: Call) -> Value:
    decline_others(call, range(4), ("interleaved", "num_heads", "rotary_embedding_dim", "scale"))
    if call.get("scale", 1.0) != 1:
        raise NotReplayable("RotaryEmbedding with a scale")
    x, positions, is_flat = call[0], call[1].array, call[0].array.ndim == 3
    if is_flat:
        x = to_heads(call, x, call.get("num_heads") or x.shape[2] // (2 * call[2].shape[-1]))
    if positions.size == 1:  # the first token's
        positions = positions.reshape(1, 1) + np.arange(x.shape[2])
    result = _rotated(call, x, positions, (call[2], call[3]), bool(call.get("interleaved")))
    result = from_heads(call, result) if is_flat else result
    return anything(result) if call[1].radius is not None else result


def _queries_keys_values(call: Call) -> list[Value]:
    counts = [call.get("num_heads"), call.get("kv_num_heads"), call.get("kv_num_heads")]
    if call.optional(1) is None:
        packed = to_heads(call, call[0], sum(counts))
        return call.calculator.apply("Split", [packed], {"split": counts, "axis": 1}, outputs=3)
    if call[1].shape[1] != call[0].shape[1]:
        raise NotReplayable("GroupQueryAttention with more or fewer new keys than queries")
    return [to_heads(call, call[index], heads) for index, heads in enumerate(counts)]


def _rotary_positions(call: Call, places: Array, is_prompt: bool) -> Array:
    if (given := call.optional(9)) is None:
        return places
    counted = given.array.flat[0] + places
    if is_prompt and (given.shape != places.shape or (given.array != counted).any()):
        question = "whether GroupQueryAttention reads all of a prompt's positions, or counts on from the first"
        if given.shape != places.shape or not call.disputed(question):
            return np.asarray(counted)
    return given.array


def _appended(call: Call, past: Value | None, new: Value, cached: Array, length: int) -> Value:
    """A cache of `length` rows: each sequence's `cached` old ones, then the new ones, then zeros."""
    op, (batch, heads, tokens, width) = call.calculator.op, new.shape
    held = 0 if past is None else past.shape[2]
    if (cached > held).any() or (cached + tokens > length).any():
        raise InvalidOperands("GroupQueryAttention's sequence lengths do not fit its cache")
    pool = op("Concat", past, new, np.zeros((batch, heads, 1, width), new.dtype), axis=2)
    rows = np.arange(length)
    sources = np.where(rows < cached, rows, held + np.minimum(rows - cached, tokens))
    return op("GatherElements", pool, np.broadcast_to(sources[:, None, :, None], (batch, heads, length, width)), axis=2)


def _visible(call: Call, places: Array, totals: Array) -> Array:
    """(batch, 1, queries, keys). A row of padding sees what the last token does, so that no row is empty."""
    keys, last = np.arange(totals.max()), np.minimum(places, totals - 1)[:, None, :, None]
    seen = keys <= (last if call.get("causal", 1) else totals[:, None, :, None] - 1)
    window = call.get("local_window_size", -1)
    if 0 < window <= last.max():
        window += call.disputed("whether GroupQueryAttention's local window leaves the token itself uncounted")
        seen = seen & (keys > last - window)
    return np.asarray(seen)


def _weights(call: Call, scores: Value, seen: Array) -> Value:
    op, (batch, heads, queries, keys) = call.calculator.op, scores.shape
    if cap := call.get("softcap"):
        scores = op("Mul", op("Tanh", op("Div", scores, cap)), cap)
    if (bias := call.optional(10)) is not None:
        scores = op("Add", scores, op("Slice", bias, [0], [keys], [3]))
    scores = op("Where", seen, scores, -np.inf)
    if call.optional(11) is None and call.get("smooth_softmax") != 1:
        return op("Softmax", scores)
    # A sink is one more score, with no value behind it.
    sinks = op("Reshape", call.optional(11) or np.zeros(heads), [heads, 1, 1])
    weights = op("Softmax", op("Concat", scores, op("Expand", sinks, [batch, heads, queries, 1]), axis=3))
    return op("Slice", weights, [0], [keys], [3])


@kernel("com.microsoft::GroupQueryAttention")
def grouped_attention(call: Call) -> list[Value]:
    decline_others(call, range(12), _GROUPED_ATTRIBUTES, outputs=3)
    op, (q, k, v), past = call.calculator.op, _queries_keys_values(call), call.optional(3)
    tokens, total, totals = q.shape[2], int(call[6].array.item()), call[5].array.reshape(-1, 1).astype(np.int64) + 1
    length = max(total, 0 if past is None else past.shape[2])
    if (totals < 1).any() or call.get("local_window_size") == 0:
        raise NotReplayable("GroupQueryAttention over no keys")
    cached = np.maximum(totals - tokens, 0)
    places = cached + np.arange(tokens)
    if call.get("do_rotary"):
        positions, interleaved = _rotary_positions(call, places, tokens == total), bool(call.get("rotary_interleaved"))
        q, k = (_rotated(call, x, positions, (call[7], call[8]), interleaved) for x in (q, k))
    caches = [_appended(call, call.optional(index), new, cached, length) for index, new in ((3, k), (4, v))]
    unused = (np.arange(length) >= totals)[:, None, :, None]

    def for_each_head(cache: Value) -> Value:
        used = op("Slice", op("Where", ~unused, cache, np.zeros((), cache.dtype)), [0], [totals.max()], [2])
        return op("Gather", used, np.arange(q.shape[1]) // (q.shape[1] // k.shape[1]), axis=1)

    weights = _weights(call, scaled_scores(call, q, for_each_head(caches[0])), _visible(call, places, totals))
    result = from_heads(call, op("MatMul", weights, for_each_head(caches[1])))
    if any(value and value.radius is not None for value in map(call.optional, (5, 6, 9))):
        return [anything(value) for value in (result, *caches)]
    # What stands in the padding of a prompt, and in the rest of a cache, is unspecified.
    return [_open_at(call, (places >= totals)[..., None], result), *(_open_at(call, unused, each) for each in caches)]


def _open_at(call: Call, where: Array, value: Value) -> Value:
    return call.calculator.loosen(value, np.where(where, np.inf, 0.0)) if where.any() else value
