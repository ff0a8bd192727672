"""The shape of an error, in words."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from opblame.causes.experiments import Explanation
from opblame.judge.compare import Comparison, norm
from opblame.model.values import Array

# A pattern is named when it leaves less than this share of the error, and rests on at least this many values.
_UNEXPLAINED, _FEWEST = 0.02, 4
_MOST_PERMUTED_AXES = 5


def explain(comparison: Comparison | None) -> Explanation | None:
    if comparison is None or comparison.wrong is None or comparison.expected.dtype.kind in "OSUc":
        return None
    if not comparison.wrong.any():
        return None
    true, found = (np.asarray(array).astype(np.float64) for array in (comparison.expected.array, comparison.actual))
    with np.errstate(all="ignore"):
        words = [next(_patterns(true, found, comparison.wrong), "")]
    if not comparison.wrong.all() and (place := where(comparison.wrong)):
        words.append(f"{'They' if 'wrong values' in words[0] else 'The wrong values'} are all {place}.")
    evidence = " ".join(filter(None, words))
    return Explanation((evidence,), details={"error_shape": evidence}) if evidence else None


def where(marked: Array) -> str:
    """Which part of a tensor the marked elements lie in, or "" where they are scattered."""
    places = []
    for axis, size in enumerate(marked.shape):
        hit = np.moveaxis(marked, axis, 0).reshape(size, -1).sum(axis=1) > 0
        first, last = int(hit.argmax()), size - 1 - int(hit[::-1].argmax())
        # A few scattered elements miss some indices by chance.
        if hit.all() or not hit[first : last + 1].all() or (hit.sum() / size) ** marked.sum() > 1e-3:
            continue
        span = f"at index {first}" if first == last else f"from index {first} to {last}"
        places.append(f"{f'from index {first} on' if first < last == size - 1 else span} along axis {axis}")
    if places:
        return " and ".join(places)
    for width in (1, 2, 3):
        wide = [axis for axis, size in enumerate(marked.shape) if size > 2 * width]
        for framed in (axes for count in (1, 2, 3) for axes in itertools.combinations(wide, count)):
            inner = marked[tuple(slice(width, -width) if a in framed else slice(None) for a in range(marked.ndim))]
            if not inner.any() and (1 - inner.size / marked.size) ** marked.sum() < 1e-3:
                named = f"axis {framed[0]}" if len(framed) == 1 else f"axes {' and '.join(map(str, framed))}"
                return f"on the border of {named}" + (f", up to {width} deep" if width > 1 else "")
    return ""


def _patterns(true: Array, found: Array, wrong: Array) -> Iterator[str]:
    """Plainest first."""
    good, bad = true[wrong], found[wrong]
    subject = "The output is" if wrong.all() else "The wrong values are"
    if not np.isfinite(bad).all():
        kind = "NaN" if np.isnan(bad).any() else "infinite"
        count = int((np.isnan(bad) if kind == "NaN" else np.isinf(bad)).sum())
        yield f"{count:,} of the {bad.size:,} wrong values are {kind}."
    if not found.any():
        yield "The output is all zero."
    if not bad.any():
        yield f"{subject} all zero."
    if bad.size < _FEWEST or not np.isfinite(good).all():
        return
    error = norm(bad - good)

    def fits(guess: Array) -> bool:
        return norm(bad - guess) <= _UNEXPLAINED * min(error, norm(bad))

    if np.unique(good).size > 1:
        low, high = found.min(), found.max()
        if low < high and fits(np.clip(good, low, high)):
            bounds = [f"{bound:.6g}" for bound, hit in ((low, good < low), (high, good > high)) if hit.any()]
            yield f"The output saturates at {' and '.join(bounds)}."
        if np.unique(bad).size == 1:
            yield f"{subject} all {bad[0]:.6g}."
    yield from (words for words, moved in _moves(true) if norm(found - moved) <= _UNEXPLAINED * error)
    if np.unique(good).size >= _FEWEST:
        if fits(good * (scale := good @ bad / (good @ good))):
            yield f"{subject} {scale:.6g} times the truth."
        if fits(good + (shift := (bad - good).mean())):
            yield f"{subject} the truth {'plus' if shift > 0 else 'minus'} {abs(shift):.6g}."
        scale, shift = np.polyfit(good - good.mean(), bad, 1)
        left = norm(bad - (good - good.mean()) * scale - shift)
        if bad.size >= 2 * _FEWEST and left < _UNEXPLAINED * min(error, norm(bad - shift)):
            yield f"{subject} {scale:.6g} times the truth, offset by {shift - good.mean() * scale:.6g}."
        if norm(np.sort(bad) - np.sort(good)) <= _UNEXPLAINED * error / 100:
            yield "The output has the true values in another order."


def _moves(true: Array) -> Iterator[tuple[str, Array]]:
    long = [axis for axis, size in enumerate(true.shape) if size > 1]
    for axis in long:
        yield f"The output is reversed along axis {axis}.", np.flip(true, axis)
        for step in (1, -1):
            yield f"The output is shifted by {step} along axis {axis}.", np.roll(true, step, axis)
    if true.ndim <= _MOST_PERMUTED_AXES:
        for order in itertools.permutations(long):
            axes = [order[long.index(axis)] if axis in long else axis for axis in range(true.ndim)]
            if list(order) != long:
                yield f"The output is transposed, to the axis order {axes}.", true.transpose(axes).reshape(true.shape)
