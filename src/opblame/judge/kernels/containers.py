"""Sequences and optionals. An optional is its content, or `NOTHING`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from opblame.judge.kernels.call import Call, kernel
from opblame.model.values import InvalidOperands, Value

NOTHING = Value.exact(None)


def _items(call: Call) -> list[Value]:
    return list(call[0].items or ())


def _position(call: Call, index: int, default: int) -> int:
    return (call.integers(index, "position") or [default])[0]


def _sequence(call: Call, items: list[Value]) -> Value:
    return replace(Value.sequence(items), any_shape=_is_steered_by_a_tie(call))


def _is_steered_by_a_tie(call: Call) -> bool:
    steering = call.optional(2 if call.name == "SequenceInsert" else 1)
    return call.name != "SequenceConstruct" and steering is not None and steering.radius is not None


@kernel("SequenceConstruct", "SequenceEmpty")
def construct(call: Call) -> Value:
    return _sequence(call, call.given)


@kernel("SequenceInsert")
def insert(call: Call) -> Value:
    items = _items(call)
    items.insert(_position(call, 2, len(items)), call[1])
    return _sequence(call, items)


@kernel("SequenceErase")
def erase(call: Call) -> Value:
    items = _items(call)
    del items[_position(call, 1, -1)]
    return _sequence(call, items)


@kernel("SequenceAt")
def element(call: Call) -> Value:
    item = _items(call)[_position(call, 1, 0)]
    return replace(item, any_shape=item.any_shape or _is_steered_by_a_tie(call))


@kernel("SequenceLength")
def length(call: Call) -> Value:
    return Value.exact(np.int64(len(_items(call))))


@kernel("ConcatFromSequence")
def concatenate(call: Call) -> Value:
    op, axis, items = call.calculator.op, call.get("axis"), _items(call)
    if not items:
        raise InvalidOperands("ConcatFromSequence of an empty sequence")
    return op("Concat", *(op("Unsqueeze", item, [axis]) if call.get("new_axis") else item for item in items), axis=axis)


@kernel("SplitToSequence")
def split(call: Call) -> Value:
    x, given, axis, op = call[0], call.optional(1), call.get("axis", 0), call.calculator.op
    if given is None and not call.get("keepdims", 1):
        return _sequence(call, [op("Gather", x, index, axis=axis) for index in range(x.shape[axis])])
    if given is not None and given.array.ndim:
        edges = [0, *np.cumsum(given.array)]
    else:
        edges = [*range(0, x.shape[axis], 1 if given is None else int(given.array)), x.shape[axis]]
    return _sequence(call, [op("Slice", x, [edges[i]], [edges[i + 1]], [axis]) for i in range(len(edges) - 1)])


def _is_nothing(value: Value | None) -> bool:
    return value is None or (value.items is None and value.shape == () and value.array.item() is None)


@kernel("Optional")
def wrap(call: Call) -> Value:
    return call.optional(0) or NOTHING


@kernel("OptionalHasElement")
def has_element(call: Call) -> Value:
    return Value.exact(not _is_nothing(call.optional(0)))


@kernel("OptionalGetElement")
def get_element(call: Call) -> Value:
    if _is_nothing(call[0]):
        raise InvalidOperands("OptionalGetElement of an empty optional")
    return call[0]
