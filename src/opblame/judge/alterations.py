"""Ways in which a replay can depart from exact arithmetic, as a real execution does."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opblame.judge.arithmetic import Arithmetic, limits
from opblame.model.graph import Node
from opblame.model.values import Array, Value, is_float

Inputs = Sequence[Value | None]
# Given a node, its inputs and one of its results, the value that later nodes are to read.
Alteration = Callable[[Node, Inputs, Value], Value]

# A clamp against overflow stops short of the type's largest value, as T5's does by 1,000.
_EDGE_OF_THE_RANGE = 0.9


def _holds_floats(value: Value) -> bool:
    return value.items is None and is_float(value.dtype)


def _in_storage(array: Array, dtype: np.dtype[np.generic]) -> Array:
    """Rounded to the type. What overflows is left as it is: that has experiments of its own."""
    with np.errstate(all="ignore"):
        stored = array.astype(dtype).astype(np.float64)
    return np.where(np.isfinite(stored), stored, array)


def as_asked(inputs: Inputs, results: Sequence[Value]) -> Value | None:
    """The rounded result of a node that only narrows its first input's type. None for any other node."""
    if len(results) != 1 or not inputs or (given := inputs[0]) is None:
        return None
    (made,) = results
    if not (_holds_floats(given) and _holds_floats(made)) or limits(made.dtype).epsilon <= limits(given.dtype).epsilon:
        return None
    if not np.array_equal(made.wide, given.wide, equal_nan=True):
        return None
    return replace(made, array=_in_storage(made.wide, made.dtype))


def is_index(value: Value) -> bool:
    return value.dtype.kind == "i" and value.dtype.itemsize >= 4


def in_float32(value: Value) -> Value:
    """For arithmetic on indices alone, such as T5's position buckets. Its ties fall as float32 has them."""
    if value.items is not None or value.dtype != np.float32:
        return value
    return replace(value, array=_in_storage(value.wide, value.dtype))


class RandomRounding:
    """Moves each result anywhere within its own radius, and stores it. `exact` nodes round only as they are told to.

    Two of these with one seed and opposite signs push every near tie both ways.
    """

    def __init__(self, arithmetic: Arithmetic, exact: Container[Node], seed: int, sign: int) -> None:
        self._arithmetic, self._exact, self._sign = arithmetic, exact, sign
        self._random = np.random.default_rng(seed)

    def __call__(self, node: Node, inputs: Inputs, value: Value) -> Value:
        if value.radius is None or value.items is not None:
            return value
        if node in self._exact:
            return replace(value, radius=None)
        shares = (self._random.random(value.shape, np.float32) * 2 - 1) * self._sign
        moves = np.where(np.isfinite(value.radius), value.radius, 0.0) * shares
        if is_float(value.dtype):
            moved = _in_storage(np.asarray(value.wide + moves), self._arithmetic.stored_as(value.dtype))
        elif value.dtype.kind in "iu" and value.dtype.itemsize == 1:  # a level that a fused kernel may round either way
            ends = np.iinfo(value.dtype)
            moved = np.asarray(np.clip(value.array + np.rint(moves), ends.min, ends.max), value.dtype)
        else:
            moved = value.array
        return replace(value, array=moved, radius=None)


@dataclass(frozen=True)
class Overflowing:
    """Only `nodes` feel the end of their type's range. The others neither overflow nor clamp what would."""

    arithmetic: Arithmetic
    nodes: Container[Node] = ()

    def __call__(self, node: Node, inputs: Inputs, value: Value) -> Value:
        if not _holds_floats(value):
            return value
        largest = limits(self.arithmetic.stored_as(value.dtype)).largest
        if node in self.nodes:
            infinite = np.copysign(np.inf, value.wide)
            return replace(value, array=np.where(np.abs(value.wide) > largest, infinite, value.wide))
        return next((given for given in inputs if given is not None and _is_clamped(given, value, largest)), value)


def _is_clamped(given: Value, made: Value, largest: float) -> bool:
    """Whether `made` is `given`, but for values past the range that are pulled back to its edge."""
    if not _holds_floats(given) or (given.shape, given.dtype) != (made.shape, made.dtype):
        return False
    before, after = np.abs(given.wide[changed := given.wide != made.wide]), np.abs(made.wide[changed])
    at_the_edge = (after >= _EDGE_OF_THE_RANGE * largest) & (after <= largest) & (before > after)
    return bool(before.size and at_the_edge.all() and np.isfinite(before).all())
