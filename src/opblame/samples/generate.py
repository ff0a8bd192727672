"""Seeded inputs that a model is likely to accept, judged by each input's name, type and first consumer."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, is_float
from opblame.samples.given import check_size, sizes_of, spell_input
from opblame.samples.images import layout_of

# The first pattern that a free dimension's name matches gives its size.
_SIZES = (("batch|^[nb]$", 1), ("channel|^c$", 3), ("height|width|^[hw]$", 224), ("sample|audio|wav", 16000))
_LENGTH = 16
_LOOKUPS = {"Gather", "GatherV2", "GATHER", "EMBEDDING_LOOKUP", "ResourceGather", "Embedding"}
_NEED_POSITIVE = {"log", "sqrt", "rsqrt", "pow", "reciprocal"}
_NEED_UNIT = {"acos", "asin", "atanh"}


def generate(inputs: Sequence[Input], used_by: Mapping[str, str]) -> dict[str, Array]:
    if untold := [wanted for wanted in inputs if wanted.shape is None]:
        raise UsageError(f"The model does not give the shape of {spell_input(untold[0])}. Give a sample with --inputs.")
    symbols = _decoder_lengths({size for wanted in inputs for size in wanted.shape or () if isinstance(size, str)})
    shapes = {wanted.name: _shape(wanted, symbols) for wanted in inputs}
    random = np.random.default_rng(0)
    feeds = {}
    for wanted in inputs:
        shape, dtype = shapes[wanted.name], np.dtype("float32") if wanted.dtype is None else wanted.dtype
        check_size(math.prod(shape) * dtype.itemsize, f"Input {spell_input(wanted)}")
        others = [other for name, other in shapes.items() if name != wanted.name]
        values = _values(wanted.name.lower(), shape, dtype, used_by.get(wanted.name, ""), others, random)
        feeds[wanted.name] = np.array(np.broadcast_to(values, shape), dtype, order="C")
    return feeds


def _decoder_lengths(declared: set[str]) -> dict[str, int]:
    """A decoder's mask covers its cache and its new tokens, though the symbols do not always say so."""
    past = _LENGTH if "past_sequence_length" in declared else 0
    new = 1 if past and "past_sequence_length + 1" in declared else _LENGTH
    whole = dict.fromkeys(("total_sequence_length", "past_sequence_length + 1"), past + new)
    is_decoder = any(re.match("(past|total)_sequence_length", symbol) for symbol in declared)
    return {"past_sequence_length": past, "sequence_length": new, **whole} if is_decoder else {}


def _shape(wanted: Input, symbols: dict[str, int]) -> tuple[int, ...]:
    sizes = sizes_of(wanted)
    is_cache = re.search("past|cache", wanted.name.lower())
    layout = layout_of(sizes) if len(sizes) == 4 and not is_cache else None
    is_sound = re.search("audio|wav|input_values|speech", wanted.name.lower()) and len(sizes) == 2
    if wanted.name == "input_features" and len(sizes) == 3 and sizes[1] in (None, 80, 128):
        sizes[1:] = sizes[1] or 80, sizes[2] or 3000  # Whisper declares these free and takes nothing else.
    shape = []
    for axis, (size, symbol) in enumerate(zip(sizes, wanted.shape or (), strict=True)):
        if size is None:
            if layout:
                size = {"N": 1, "C": 3}.get(layout[axis], 224)
            else:
                size = 1 if axis == 0 and len(sizes) > 1 else 16000 if is_sound else _LENGTH
            if isinstance(symbol, str) and symbol not in ("", "?"):
                size = _size_of_symbol(symbol, size, symbols, by_name=not is_sound)
        shape.append(size)
    return tuple(shape)


def _size_of_symbol(symbol: str, usual: int, symbols: dict[str, int], *, by_name: bool = True) -> int:
    """Exporters write sums, as in `past_sequence_length + sequence_length`."""
    if "+" in symbol:
        terms = [term.strip() for term in symbol.split("+")]
        total = sum(int(term) if term.isdecimal() else _size_of_symbol(term, usual, symbols) for term in terms)
        return symbols.setdefault(symbol, total)
    named = (size for pattern, size in _SIZES if by_name and re.search(pattern, symbol.lower()))
    return symbols.setdefault(symbol, next(named, usual))


def _values(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    consumer: str,
    others: Sequence[tuple[int, ...]],
    random: np.random.Generator,
) -> Any:
    words = set(re.findall("[a-z]+", name))
    if dtype.kind in "OSU":
        return random.choice(["one", "two", "three"], shape)
    if "mask" in name:
        return 0 if "padding" in words else 1
    if dtype.kind == "b":
        return random.random(shape) < 0.5 if math.prod(shape) > 1 else False
    picture = next((other for other in others if len(other) == 4), None)
    if picture and words & {"shape", "size", "sizes", "hw"} and shape[-1:] == (2,):
        return picture[1:3] if layout_of(list(picture)) == "NHWC" else picture[2:]
    if is_float(dtype) or dtype.kind == "c":
        if words & {"keep", "scale"} and math.prod(shape) <= 4:
            return 1
        if consumer.lower() in _NEED_POSITIVE or words & {"var", "variance"}:
            return random.uniform(0.5, 2, shape)
        if consumer.lower() in _NEED_UNIT or (len(shape) == 4 and words & {"image", "images", "img", "pixel"}):
            return random.random(shape, np.float32)
        return random.standard_normal(shape, np.float32)
    if words & {"type", "segment"}:
        return 0
    if words & {"position", "positions"} and shape:
        return np.arange(shape[-1])
    if words & {"len", "lens", "length", "lengths"}:
        return min((size for other in others for size in other[1:] if size > 1), default=1)
    if words & {"sr", "rate"} and dtype.itemsize > 1:
        return 16000
    if words & {"ids", "token", "tokens"}:
        return random.integers(1, 100 if consumer in _LOOKUPS or "input" in words else 28, shape)
    if words & {"index", "indices", "idx", "id", "label", "labels"} or re.match("gather|scatter", consumer.lower()):
        return random.integers(0, 2, shape)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    return random.integers(1, 5, shape)  # Never zero, which may be a divisor or a size.
