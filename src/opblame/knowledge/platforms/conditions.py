"""The conditions of `rules.toml`. Each gives None where it does not hold, or else words for the rule's reason."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opblame.knowledge.platforms.subject import Shape, Subject
from opblame.model.graph import Node

Words = dict[str, Any] | None
CONDITIONS: dict[str, Callable[[Subject, Node, Any], Words]] = {}
_INT32 = np.iinfo(np.int32)


def _condition(test: Callable[[Subject, Node, Any], Words]) -> Callable[[Subject, Node, Any], Words]:
    CONDITIONS[test.__name__] = test
    return test


def _inputs(node: Node, places: Sequence[int]) -> list[str]:
    return [node.inputs[place] for place in places if place < len(node.inputs) and node.inputs[place]]


def _if(holds: object) -> Words:
    return {} if holds else None


@_condition
def given(subject: Subject, node: Node, places: Sequence[int]) -> Words:
    return _if(_inputs(node, places))


@_condition
def computed(subject: Subject, node: Node, places: Sequence[int]) -> Words:
    return _if(any(subject.stored(name) is None for name in _inputs(node, places)))


@_condition
def stored(subject: Subject, node: Node, places: Sequence[int]) -> Words:
    return _if(any(subject.stored(name) is not None for name in _inputs(node, places)))


@_condition
def varies(subject: Subject, node: Node, places: Sequence[int]) -> Words:
    return _if(any(subject.varies(name) for name in _inputs(node, places)))


@_condition
def not_from(subject: Subject, node: Node, op: str) -> Words:
    producers = (subject.topology.producers.get(name) for name in node.inputs[1:2])
    return _if(not any(producer and producer.op == op for producer in producers))


@_condition
def attribute(subject: Subject, node: Node, allowed: Mapping[str, Sequence[Any]]) -> Words:
    """An attribute, or an element of it, is not among its allowed values."""
    for name, values in allowed.items():
        found = subject.attribute(node, name)
        if found is not None and any(each not in values for each in np.ravel(found).tolist()):
            return {"attribute": f"{name}={found}"}
    return None


@_condition
def has(subject: Subject, node: Node, values: Mapping[str, Any]) -> Words:
    return _if(all(subject.attribute(node, name) == value for name, value in values.items()))


@_condition
def matches(subject: Subject, node: Node, patterns: Mapping[str, str]) -> Words:
    return _if(all(re.search(pattern, str(subject.attribute(node, name))) for name, pattern in patterns.items()))


@_condition
def outside(subject: Subject, node: Node, limit: Mapping[str, Any]) -> Words:
    low, high = limit["range"]
    for name in _inputs(node, [limit["input"]]):
        if (array := subject.stored(name)) is not None:
            values = array.astype(np.float64).ravel()
            if (beyond := values[(values < low) | (values > high)]).size:
                return {"value": f"{beyond[0]:g}"}
    return None


@_condition
def rank_outside(subject: Subject, node: Node, limits: Sequence[int]) -> Words:
    window = node.attributes.get("kernel_shape")
    rank = len(window) + 2 if window else subject.rank(node.inputs[0])
    return None if rank is None or limits[0] <= rank <= limits[1] else {"rank": rank}


@_condition
def output_used(subject: Subject, node: Node, first: int) -> Words:
    later = filter(None, node.outputs[first:])
    return _if(any(subject.topology.consumers.get(name) or name in subject.graph.outputs for name in later))


@_condition
def dtypes(subject: Subject, node: Node, names: str) -> Words:
    found = (subject.stated(name)[0] for name in (*node.inputs, *node.outputs) if name)
    return next(({"dtype": dtype.name} for dtype in found if dtype is not None and dtype.name in names.split()), None)


@_condition
def other_than(subject: Subject, node: Node, ops: str) -> Words:
    return _if(node.op not in ops.split())


@_condition
def reads(subject: Subject, node: Node, wanted: Mapping[str, Any]) -> Words:
    """An input has one of the `dtypes`. `at` picks inputs by place, `varying` those that vary, `not_from` by maker."""
    for name in _inputs(node, wanted.get("at", range(len(node.inputs)))):
        dtype, maker = subject.stated(name)[0], subject.topology.producers.get(name)
        excused = (wanted.get("varying") and not subject.varies(name)) or (maker and maker.op == wanted.get("not_from"))
        if dtype is not None and dtype.name in wanted["dtypes"].split() and not excused:
            return {"dtype": dtype.name}
    return None


@_condition
def unlike_shapes(subject: Subject, node: Node, places: Sequence[int]) -> Words:
    one, two = (subject.shape(name) or () for name in _inputs(node, places))
    return _if(any(a != b for a, b in zip(one, two, strict=False) if a is not None and b is not None))


@_condition
def uneven(subject: Subject, node: Node, _: bool) -> Words:
    """A Split into a number of parts that does not divide its axis."""
    if not (parts := node.attributes.get("num_outputs")) or not (shape := subject.shape(node.inputs[0])):
        return None
    return _if((shape[subject.attribute(node, "axis")] or 0) % parts)


@_condition
def boundary(subject: Subject, node: Node, dtype: str) -> Words:
    """The node reads one of the model's inputs, or makes one of its outputs, of this type."""
    edge = {*subject.graph.outputs, *(each.name for each in subject.graph.inputs)}
    return _if(any(str(subject.stated(name)[0]) == dtype for name in edge.intersection((*node.inputs, *node.outputs))))


@_condition
def beyond_int32(subject: Subject, node: Node, role: str) -> Words:
    """Clamping "a bound" of a Slice changes nothing. Clamping what is "computed with" does."""
    if (role == "a bound") != _only_bounds(subject, node):
        return None
    arrays = [subject.stored(name) for name in node.inputs if name and str(subject.stated(name)[0]) == "int64"]
    arrays += [np.array(node.attributes[key]) for key in ("starts", "ends") if key in node.attributes]
    for array in arrays:
        if array is not None and (beyond := array[(array < _INT32.min) | (array > _INT32.max)]).size:
            return {"value": int(beyond[0])}
    return None


def _only_bounds(subject: Subject, node: Node) -> bool:
    """Whether the node is a Slice, or only carries numbers to one."""
    if node.op not in ("Cast", "Concat", "Identity", "Reshape", "Unsqueeze"):
        return node.op == "Slice"
    readers = subject.topology.consumers.get(node.outputs[0], ())
    return bool(readers) and all(_only_bounds(subject, reader) for reader in readers)


@_condition
def pads_before_last(subject: Subject, node: Node, last: int) -> Words:
    pads = node.attributes.get("pads") if len(node.inputs) == 1 else subject.stored(node.inputs[1])
    if pads is None or _inputs(node, [3]):
        return None
    padded = np.flatnonzero(np.abs(np.reshape(pads, (2, -1))).sum(axis=0)[:-last])
    return {"axis": int(padded[0])} if padded.size else None


@_condition
def crosses_batch(subject: Subject, node: Node, _: bool) -> Words:
    if not subject.varies(node.inputs[0]) or not (rank := subject.rank(node.inputs[0])):
        return None
    if node.op == "Transpose":
        return _if(node.attributes.get("perm", [rank - 1])[0] != 0)
    axes = subject.attribute(node, "axes" if node.op.startswith("Reduce") else "axis")
    if axes is None and node.op.startswith("Reduce") and _inputs(node, [1]):
        axes = subject.stored(node.inputs[1])
    return _if(axes is None or any(axis % rank == 0 for axis in np.ravel(axes)))


@_condition
def no_scale_mode(subject: Subject, node: Node, _: bool) -> Words:
    """Arithmetic of a tensor and a constant that is neither uniform, nor by channel, nor by element."""
    live = [name for name in node.inputs if subject.stored(name) is None]
    constant = next((array for name in node.inputs if (array := subject.stored(name)) is not None), None)
    if len(live) != 1 or constant is None or constant.size == 1 or not subject.varies(live[0]):
        return None
    if not (shape := subject.shape(live[0])):
        return None
    sizes = (1,) * (len(shape) - constant.ndim) + constant.shape
    spread = [axis for axis, size in enumerate(sizes) if size > 1]
    enlarges = len(sizes) > len(shape) or any(shape[axis] == 1 for axis in spread)
    # The graph does not say whether its channels are first or last.
    by_channel = spread == [len(shape) - 1] or (spread == [1] and len(shape) == 4)
    if not enlarges and (by_channel or sizes == (1, *shape[1:])):
        return None
    volume = math.prod(size or 0 for size in shape[1:])
    words = {"weights": constant.size, "channels": shape[-1] or "?", "volume": f"{volume:,}" if volume else "?"}
    return {**words, "constant": _spelled(constant.shape), "tensor": _spelled(shape)}


def _spelled(shape: Shape) -> str:
    return f"[{','.join('?' if size is None else str(size) for size in shape)}]"
