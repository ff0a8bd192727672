"""The ops of a classical text pipeline."""

import itertools

import numpy as np
from support.op_cases import family

WORDS = ("the", "The", "the cat", "", " ", "café", "CAFÉ", "straße", "ΟΔΟΣ", "İz", "Monday")


@family("Normalizer")
def normalizer(d, op):
    d.use((13,), ("float32", "float32", "float64", "int32", "int64"))
    x = d.tensor(*d.pick([7], [3, 40]))
    x[0] *= d.flag()
    return d.node(op, x, domain="ai.onnx.ml", norm=d.pick("MAX", "L1", "L2"))


@family("TfIdfVectorizer")
def count_grams(d, op):
    d.use((13,), ("int32", "int64", "object"))
    grams = [[gram for gram in itertools.product(range(3), repeat=length) if d.pick(0, 1, 1)] for length in (1, 2, 3)]
    grams[0] = grams[0] or [(0,)]
    pool, count = [item for each in grams for gram in each for item in gram], sum(map(len, grams))
    x, shortest = np.array(d.between(0, 3, d.pick([30], [3, 12], [1, 2]))), d.between(1, 2)
    options = {
        "ngram_counts": [0, len(grams[0]), len(grams[0]) + 2 * len(grams[1])],
        "ngram_indexes": d.pick(list(range(count)), d.random.permutation(count).tolist()),
        "min_gram_length": shortest,
        "max_gram_length": d.between(shortest, 3),
        "max_skip_count": d.pick(0, 1, 5),
        **d.maybe(weights=d.random.uniform(0.5, 3, count).tolist()),
    }
    if d.dtype == object:
        x, options["pool_strings"] = np.array(WORDS, object)[x + 2], [WORDS[item + 2] for item in pool]
    else:
        options["pool_int64s"] = pool
    return d.node(op, x.astype(d.dtype), mode=d.pick("TF", "IDF", "TFIDF"), **options)


def normalize_strings(d):
    """Not among the families, whose tests plant errors in numbers."""
    d.use((13,), ("object",))
    x = np.array(WORDS, object)[np.array(d.between(0, len(WORDS) - 1, d.pick([1], [9], [1, 9])))]
    options = d.maybe(
        stopwords=d.pick(["the"], ["café", "monday"], list(WORDS)),
        is_case_sensitive=d.flag(),
        case_change_action=d.pick("LOWER", "UPPER", "NONE"),
    )
    return d.node("StringNormalizer", x, locale=d.pick("C", "C.UTF-8"), **options)
