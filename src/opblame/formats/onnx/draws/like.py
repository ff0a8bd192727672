"""Draws around the nodes of a real model: the same attributes, with other sizes and made-up values."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from opblame.formats.onnx.draws.dice import Stored
from opblame.formats.onnx.draws.network import Network
from opblame.formats.onnx.draws.traits import STEERING, signature
from opblame.formats.onnx.graph import OnnxGraph
from opblame.knowledge.platforms.evaluation import evaluate
from opblame.model.values import Array, Tensors

Operand = Callable[[Network, dict[int, int]], Any]
_MOST_ELEMENTS = 2**22


def families_like(graph: OnnxGraph, feeds: Tensors) -> Iterator[tuple[str, int, Callable[[Network], object]]]:
    """One for each distinct node, with its op and a digest. Those that hold graphs or tensors are left out."""
    seen, known = set(), {name: _operand(x, stored=False) for name, x in feeds.items() if isinstance(x, np.ndarray)}
    shapes, small = {name: np.shape(x) for name, x in feeds.items()}, dict(feeds)
    for node, values in evaluate(graph, feeds):
        for name, value in ((name, value) for name, value in values.items() if value.items is None):
            array = np.asarray(value.stored())
            known[name], shapes[name] = _operand(array, stored=False), array.shape
            small |= {name: array} if array.ndim < 2 else {}
        proto, formal = graph.protos[node], signature(node.op, graph.opsets.get("", 0))[0]
        if not values or any(each.HasField("g") or each.HasField("t") for each in proto.attribute):
            continue
        operands: list[Operand] = []
        for place, name in enumerate(proto.input):
            given = graph.constants[name] if name in graph.constants else small.get(name)
            if not name or (given is not None and place and formal[place:] and formal[place] in STEERING):
                operands.append(partial(_as_it_is, given))
            elif name in graph.constants:
                operands.append(_operand(graph.constants[name], stored=True))
                shapes[name] = graph.constants[name].shape
            elif name in known:
                operands.append(known[name])
        key = (node.op, repr(node.attributes), *(shapes.get(name) for name in proto.input))
        if len(operands) == len(proto.input) and operands and key not in seen:
            seen.add(key)
            yield (
                node.op,
                zlib.crc32(repr(key).encode()),
                partial(_draw, proto, operands, shapes.get(proto.input[0], ())),
            )


def _as_it_is(array: Array | None, d: Network, sizes: dict[int, int]) -> Stored | None:
    return None if array is None else Stored(array)


def _operand(array: Array, *, stored: bool) -> Operand:
    """Only the type, the shape and the signs or range are kept, but for a single constant, such as an exponent."""
    if stored and array.size <= 1:
        return partial(_as_it_is, array)
    dtype, shape = array.dtype, array.shape
    low, high = (array.min(), array.max()) if array.size and dtype.kind in "fiu" else (0, 0)

    def make(d: Network, sizes: dict[int, int]) -> Any:
        resized = (
            shape
            if stored
            else [sizes.get(axis - len(shape), n) if n > 1 or not axis else n for axis, n in enumerate(shape)]
        )
        if math.prod(resized) > _MOST_ELEMENTS:
            raise ValueError("too large to replay many times")
        if dtype.kind in "iu":
            made = np.asarray(d.random.integers(low, high, resized, dtype, endpoint=True))
        else:
            made = d.random.normal(0, 0.3, resized).astype(dtype) if stored else d.tensor(*resized, dtype=dtype)
            made = np.asarray(np.abs(made)) if dtype.kind == "f" and low >= 0 else made
        return Stored(made) if stored else made

    return make


def _draw(proto: NodeProto, operands: list[Operand], shape: tuple[int, ...], d: Network) -> None:
    axes = {axis - len(shape): size for axis, size in enumerate(shape)}
    axis = d.pick(None, *axes)
    sizes = {} if axis is None else {axis: max(1, d.pick(axes[axis] + 1, axes[axis] // 2, 2 * axes[axis], 1))}
    d.op(proto.op_type, *(each(d, sizes) for each in operands), outputs=len(proto.output), domain=proto.domain)
    d.nodes[-1].attribute.extend(proto.attribute)
