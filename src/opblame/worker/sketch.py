"""A fixed-size summary of a tensor. The distance between two sketches estimates that between the tensors."""

from __future__ import absolute_import, division

import hashlib

import numpy as np

from .hints import Any  # noqa: F401

BUCKETS = 256
SUM_OF_SQUARES, NANS, POSITIVE_INFINITIES, NEGATIVE_INFINITIES, SIZE = range(BUCKETS, BUCKETS + 5)
LENGTH = BUCKETS + 5
_CHUNK = 1 << 15
_WINDOWS = 1 << 16
_tables = []  # type: list[Any]


class Sketched(object):
    """A tensor's sketch, which stands in for it."""

    def __init__(self, sketch, shape, dtype):
        # type: (Any, list[int], str) -> None
        self.sketch, self.shape, self.dtype = sketch, shape, dtype

    def __repr__(self):
        # type: () -> str
        return "Sketched(%r)" % self.sketch.tobytes()  # repeated runs are compared by this


def _signs():
    # type: () -> Any
    """From a hash, so that every numpy gives the same ones."""
    if not _tables:
        blocks = range((_WINDOWS + _CHUNK) // 256)
        digests = b"".join(hashlib.sha256(("sketch %d" % block).encode("ascii")).digest() for block in blocks)
        _tables.append(np.unpackbits(np.frombuffer(digests, np.uint8)) * 2.0 - 1.0)
    return _tables[0]


def sketch(array):
    # type: (Any) -> np.ndarray[Any, np.dtype[np.float64]]
    """256 signed sums, then the sum of squares, the counts of NaN, +inf and -inf, and the size.

    Element i in C order goes to bucket i % 256. Elements that are not finite count as 0 in the sums.
    """
    flat, signs = np.asarray(array).reshape(-1), _signs()
    result, scratch = np.zeros(LENGTH), np.empty(_CHUNK)
    with np.errstate(all="ignore"):
        for index, start in enumerate(range(0, flat.size, _CHUNK)):
            count = min(_CHUNK, flat.size - start)
            values = scratch[: count + -count % BUCKETS]
            values[:count], values[count:] = flat[start : start + count], 0
            squares = _sum_of_squares(values)
            if not squares < np.inf:
                result[NANS] += np.count_nonzero(np.isnan(values))
                result[POSITIVE_INFINITIES] += np.count_nonzero(values == np.inf)
                result[NEGATIVE_INFINITIES] += np.count_nonzero(values == -np.inf)
                values[~np.isfinite(values)] = 0
                squares = _sum_of_squares(values)
            result[SUM_OF_SQUARES] += squares
            window, flips = _places(index)
            rows = signs[window : window + values.size].reshape(-1, BUCKETS)
            sums = np.einsum("ij,ij->j", values.reshape(-1, BUCKETS), rows)
            result[:BUCKETS] += sums * signs[flips : flips + BUCKETS]
    result[SIZE] = flat.size
    return result


def _places(index):
    # type: (int) -> tuple[int, int]
    """Each chunk reads its own window of the table, and flips its sums by another. With one window for all, an error
    that repeats from chunk to chunk would cancel or pile up."""
    return index * 40503 % _WINDOWS, (index * 25717 + index // _WINDOWS + 1021) % _WINDOWS


def signs_of(size):
    # type: (int) -> Any
    """The sign of each of at least that many elements, for a runtime that sketches on its own device."""
    signs, places = _signs().astype(np.int8), map(_places, range(size // _CHUNK + 1))
    return np.concatenate(
        [signs[a : a + _CHUNK].reshape(-1, BUCKETS) * signs[b : b + BUCKETS] for a, b in places]
    ).ravel()


def of_finite(sums, size):
    # type: (Any, int) -> Any
    """A sketch from the signed sums and the sum of squares of a tensor that has no NaN or infinity."""
    return np.concatenate([sums, [0, 0, 0, size]])


def has_levels(array):
    # type: (Any) -> bool
    return isinstance(array, np.ndarray) and array.dtype.kind in "iu" and array.dtype.name in ("int8", "uint8")


def low_bits(levels):
    # type: (Any) -> Any
    """The two lowest bits of each 8-bit integer, four to a byte. Whoever knows it to within one can tell it by them."""
    padded = np.zeros(levels.size + -levels.size % 4, np.uint8)
    padded[: levels.size] = np.ravel(levels).view(np.uint8) & 3
    first, second, third, fourth = padded.reshape(4, padded.size // 4)
    return first | second << 2 | third << 4 | fourth << 6


def unpacked_low_bits(packed, size):
    # type: (Any, int) -> np.ndarray[Any, np.dtype[np.uint8]]
    return np.concatenate([packed >> shift & 3 for shift in (0, 2, 4, 6)])[:size]


def _sum_of_squares(values):
    # type: (Any) -> float
    # In parts: above 10,000 elements OpenBLAS wakes its threads, which costs more than the sum.
    total = 0.0
    for start in range(0, values.size, 8192):
        part = values[start : start + 8192]
        total += float(part.dot(part))
    return total
