"""Ops on words and tokens."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from opblame.judge.compare import as_text
from opblame.judge.kernels.call import Call, anything, kernel
from opblame.model.values import Array, InvalidOperands, Value

_FLOAT = np.dtype("float32")
# Letter by letter, one that would become several stays as it is. The dotted capital I loses its dot instead.
_ONE_LETTER = {"\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}".lower(): "i"}


def _recased(call: Call, change: Callable[[str], str], word: str) -> str:
    """What a letter outside ASCII becomes is left to the locale and its library."""
    if not word.isascii() and call.disputed("whether StringNormalizer's locale has case only for ASCII"):
        return "".join(change(letter) if letter.isascii() else letter for letter in word)
    singly = "".join(_ONE_LETTER.get(new, letter) if len(new := change(letter)) > 1 else new for letter in word)
    if singly != change(word) and call.disputed("whether StringNormalizer changes case by words, or letter by letter"):
        return change(word)
    return singly


@kernel("StringNormalizer")
def normalize_strings(call: Call) -> Value:
    x = call[0]
    if x.shape[:-1] not in ((), (1,)) or not x.shape:
        raise InvalidOperands(f"StringNormalizer takes one row of words, and not the shape {x.shape}")

    def key(word: str) -> str:
        return word if call.get("is_case_sensitive") else _recased(call, str.lower, word)

    stopwords = set(map(key, call.get("stopwords") or ()))
    words = [word for word in as_text(x.array).flat if not stopwords or key(word) not in stopwords]
    if change := {"LOWER": str.lower, "UPPER": str.upper, "NONE": None}[call.get("case_change_action", "NONE")]:
        words = [_recased(call, change, word) for word in words]
    return Value.exact(np.array(words or [""], object).reshape(*x.shape[:-1], -1))


def _pool(call: Call) -> list[tuple[Any, ...]]:
    items = list(call.get("pool_strings") or call.get("pool_int64s"))
    sections = itertools.pairwise([*call.get("ngram_counts"), len(items)])
    return [
        tuple(items[first : first + length])
        for length, (start, end) in enumerate(sections, 1)
        for first in range(start, end, length)
    ]


def _grams(call: Call, row: list[Any]) -> Counter[tuple[Any, ...]]:
    found: Counter[tuple[Any, ...]] = Counter()
    for length in range(call.get("min_gram_length"), min(call.get("max_gram_length"), len(row)) + 1):
        for stride in range(1, min(call.get("max_skip_count"), len(row)) + 2) if length > 1 else [1]:
            found.update(zip(*(row[index * stride :] for index in range(length)), strict=False))
    return found


@kernel("TfIdfVectorizer")
def count_grams(call: Call) -> Value:
    x, mode, pool, places = call[0], call.get("mode"), _pool(call), np.array(call.get("ngram_indexes"))
    if x.array.ndim > 2 or mode not in ("TF", "IDF", "TFIDF"):
        raise InvalidOperands(f"TfIdfVectorizer in the mode {mode} on the shape {x.shape}")
    rows = np.atleast_2d(as_text(x.array) if x.dtype.kind in "OSU" else x.array).tolist()
    found = (_grams(call, row) for row in rows)
    counts: Array = np.array([[grams[gram] for gram in pool] for grams in found], float).reshape(len(rows), len(pool))
    weights = np.array(call.get("weights") if mode != "TF" and call.get("weights") else np.ones(len(pool)))
    by_place = weights[places] if places.max() < len(weights) else weights
    # The specification orders them as the pool. Older releases of ONNX Runtime order them as the output.
    if (by_place != weights).any() and call.disputed("whether TfIdfVectorizer's weights are in its output's order"):
        weights = by_place
    result = np.zeros((len(rows), places.max() + 1))
    if mode == "IDF":  # grams that share a place count once
        present, gram = np.nonzero(counts)
        result[present, places[gram]] = weights[gram]
    else:
        np.add.at(result.T, places, (counts * weights).T)
    # Kernels may add the weight once for each occurrence.
    slack = call.arithmetic.drift(int(counts.max(initial=0)))
    result = result.reshape(*x.shape[:-1], result.shape[1])
    value = call.rounded(result, _FLOAT, slack * np.abs(result))
    return anything(value) if x.radius is not None else value
