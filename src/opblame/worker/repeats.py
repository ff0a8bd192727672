"""Runs a loaded model again and again, and keeps the results that differ from the first."""

from __future__ import absolute_import, division

import time

import numpy as np

from .hints import Any  # noqa: F401

MOST_SPARE_RUNS = 200
MOST_VARIANTS = 3
clock = getattr(time, "perf_counter", time.time)


def copied(value):
    # type: (Any) -> Any
    if isinstance(value, (list, tuple)):
        return [copied(item) for item in value]
    return value.copy() if isinstance(value, np.ndarray) else value


def same(first, second):
    # type: (Any, Any) -> bool
    """Bit for bit, except that any NaN is like any other."""
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)):
        return len(first) == len(second) and all(map(same, first, second))
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return type(first) is type(second) and repr(first) == repr(second)
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype.kind == "c":
        return same(first.real, second.real) and same(first.imag, second.imag)
    if first.dtype.kind != "f":
        return bool(np.array_equal(first, second))
    bits = "u%d" % first.dtype.itemsize
    unlike = first.view(bits) != second.view(bits)
    return not unlike.any() or bool(np.isnan(first[unlike]).all() and np.isnan(second[unlike]).all())


def distance(first, second):
    # type: (Any, Any) -> float
    """The largest change, relative to the first's largest magnitude."""
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)) and len(first) == len(second):
        return max([0.0] + list(map(distance, first, second)))
    if same(first, second):
        return 0.0
    comparable = all(isinstance(side, np.ndarray) and side.dtype.kind in "biufc" for side in (first, second))
    if not comparable or first.shape != second.shape:
        return float("inf")
    with np.errstate(all="ignore"):
        changed = (first != second) & ((first == first) | (second == second))
        gaps = np.abs(first[changed].astype(np.complex128) - second[changed])
        finite = first[np.isfinite(first)]
        scale = float(np.abs(finite).max()) if finite.size else 0.0
        gap = float(gaps.max()) if gaps.size else 0.0
    return gap / (scale or 1.0) if gap == gap else float("inf")


class Repeats(object):
    """Runs of one call. `unstable` holds the positions of the outputs that ever changed."""

    def __init__(self, run, runs, spare_seconds):
        # type: (Any, int, float) -> None
        self._run = run
        self._variants = []  # type: list[tuple[float, list[Any]]]
        self.runs = 0
        self.unlike_first = 0
        self.unstable = set()  # type: set[int]
        self.seconds = float("inf")
        self.first = self._timed()
        deadline = clock() + spare_seconds
        if runs > 1 or spare_seconds > self.seconds:
            self.first = copied(self.first)
        while self.runs < runs or (self.runs < MOST_SPARE_RUNS and clock() + self.seconds < deadline):
            self._compare(self._timed())

    @property
    def variants(self):
        # type: () -> list[list[Any]]
        return [outputs for _, outputs in self._variants]

    def _timed(self):
        # type: () -> list[Any]
        started = clock()
        outputs = self._run()
        self.seconds = min(self.seconds, clock() - started)
        self.runs += 1
        return [np.asarray(output) if isinstance(output, np.generic) else output for output in outputs]

    def _compare(self, outputs):
        # type: (list[Any]) -> None
        changed = [index for index, first in enumerate(self.first) if not same(first, outputs[index])]
        if not changed:
            return
        self.unlike_first += 1
        self.unstable.update(changed)
        gap = max(distance(self.first[index], outputs[index]) for index in changed)
        if len(self._variants) == MOST_VARIANTS and gap <= self._variants[-1][0]:
            return
        if any(gap == known_gap and same(outputs, known) for known_gap, known in self._variants):
            return
        # Outputs that did not change share the first run's memory.
        kept = [copied(outputs[index]) if index in changed else first for index, first in enumerate(self.first)]
        self._variants = sorted(self._variants + [(gap, kept)], key=lambda variant: -variant[0])[:MOST_VARIANTS]
