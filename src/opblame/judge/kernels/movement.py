"""Ops that move elements without changing them. Radii move the same way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opblame.judge.kernels.call import KERNELS, Call, anything, bounded_by, kernel, radius_of
from opblame.judge.kernels.tail import reference_outputs
from opblame.model.values import Array, Value

Mover = Callable[[Call], Array | Sequence[Array]]


def move(mover: Mover, data: Sequence[int] | None, call: Call) -> list[Value]:
    """`data` are the inputs whose elements move (None for all). The others say where to."""
    carried = {index for index in data or range(len(call.inputs)) if call.optional(index) is not None}

    def run(part: Callable[[Value], Array], attributes: Mapping[str, Any]) -> list[Array]:
        inputs = [
            Value.exact(part(call[index])) if index in carried else value for index, value in enumerate(call.inputs)
        ]
        result = mover(replace(call, inputs=inputs, attributes=attributes))
        return [np.asarray(array) for array in (result if isinstance(result, list | tuple) else [result])]

    mixed = len({call[index].array.dtype for index in carried}) > 1
    dtype = call[min(carried)].dtype
    arrays = run(lambda value: value.wide if mixed else value.array, call.attributes)
    if any(value is not None and value.radius is not None for i, value in enumerate(call.inputs) if i not in carried):
        return [
            replace(anything(Value(array, dtype)), any_shape=call.name not in _SHAPED_BY_INDICES) for array in arrays
        ]
    if all(call[index].radius is None for index in carried):
        return [Value(array, dtype) for array in arrays]
    # An old Pad's fill is an attribute, and exact.
    radii = run(radius_of, {name: value for name, value in call.attributes.items() if name != "value"})
    return [bounded_by(array, dtype, radius) for array, radius in zip(arrays, radii, strict=True)]


def _reshape(call: Call) -> Array:
    x, shape = call[0].array, call.integers(1, "shape") or []
    return x.reshape([x.shape[i] if size == 0 and not call.get("allowzero") else size for i, size in enumerate(shape)])


def _flatten(call: Call) -> Array:
    x, axis = call[0].array, call.get("axis", 1)
    return x.reshape(int(np.prod(x.shape[:axis])), int(np.prod(x.shape[axis:])))


def _squeeze(call: Call) -> Array:
    axes = call.integers(1, "axes")
    if axes == [] and call.disputed("whether an empty list of axes squeezes nothing"):
        return call[0].array
    return call[0].array.squeeze(tuple(set(axes)) if axes else None)


def _slice(call: Call) -> Array:
    x, starts, ends = call[0].array, call.integers(1, "starts") or [], call.integers(2, "ends") or []
    axes, steps = call.integers(3, "axes") or range(len(starts)), call.integers(4, "steps") or [1] * len(starts)
    slices = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        # Python takes a start before the first element as an empty backward slice; ONNX clamps it.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(slices)]


def _split(call: Call) -> list[Array]:
    x, axis, sizes = call[0].array, call.get("axis", 0), call.integers(1, "split")
    if not sizes:
        sizes = [-(-x.shape[axis] // call.outputs)] * call.outputs
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _pad(call: Call) -> Array:
    x, mode = call[0].array, call.get("mode", "constant")
    pads = call.integers(1, "pads") or call.get("paddings") or []
    axes = call.integers(3, "axes") or range(x.ndim)
    widths = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = (before, after)
    if mode == "constant":  # negative pads may remove what the other side added
        fill = call.optional(2)
        value: Any = call.get("value", 0) if fill is None or not fill.array.size else fill.array.ravel()[0]
        padded = np.pad(x, [(max(a, 0), max(b, 0)) for a, b in widths], constant_values=value) if x.ndim else x
        return _crop(padded, widths)
    return np.pad(_crop(x, widths), [(max(a, 0), max(b, 0)) for a, b in widths], mode=mode)


def _crop(x: Array, widths: Sequence[tuple[int, int]]) -> Array:
    return x[tuple(slice(max(-a, 0), size - max(-b, 0)) for size, (a, b) in zip(x.shape, widths, strict=True))]


def _expand(call: Call) -> Array:
    x = call[0].array
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(call.integers(1, "shape") or ())))


def _gather_elements(call: Call) -> Array:
    x, indices = call[0].array, call[1].array
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[call.get("axis", 0)] = indices
    return np.asarray(x[tuple(places)])


MOVERS: dict[str, tuple[Mover, Sequence[int] | None]] = {
    "Compress": (reference_outputs, [0]),
    "CenterCropPad": (reference_outputs, [0]),
    "Concat": (lambda call: np.concatenate([value.array for value in call.given], call.get("axis", 1)), None),
    "DepthToSpace": (reference_outputs, [0]),
    "Expand": (_expand, [0]),
    "Flatten": (_flatten, [0]),
    "Gather": (lambda call: np.take(call[0].array, call[1].array, call.get("axis", 0)), [0]),
    "GatherElements": (_gather_elements, [0]),
    "GatherND": (reference_outputs, [0]),
    "Pad": (_pad, [0, 2]),
    "Reshape": (_reshape, [0]),
    "ReverseSequence": (reference_outputs, [0]),
    "Slice": (_slice, [0]),
    "SpaceToDepth": (reference_outputs, [0]),
    "Split": (_split, [0]),
    "Squeeze": (_squeeze, [0]),
    "Tile": (lambda call: np.tile(call[0].array, call[1].array), [0]),
    "Transpose": (lambda call: call[0].array.transpose(call.get("perm")), [0]),
    "Trilu": (reference_outputs, [0]),
    "Unsqueeze": (lambda call: np.expand_dims(call[0].array, tuple(call.integers(1, "axes") or ())), [0]),
}
_SHAPED_BY_INDICES = {"Gather", "GatherElements", "GatherND", "ReverseSequence", "Trilu"}
KERNELS.update({name: partial(move, mover, data) for name, (mover, data) in MOVERS.items()})


@kernel("Identity")
def identity(call: Call) -> Value:
    return call[0]


@kernel("Dropout")
def dropout(call: Call) -> list[Value]:
    """Outside training only: in training the node is random, and is never replayed."""
    mask = Value.exact(np.ones(call[0].shape, bool))
    return [call[0], mask if call.opset >= 12 else anything(mask)]


@kernel("Shape")
def shape(call: Call) -> Value:
    return Value.exact(np.array(call[0].shape[call.get("start", 0) : call.get("end")], np.int64))


@kernel("Size")
def size(call: Call) -> Value:
    return Value.exact(np.array(call[0].array.size, np.int64))


@kernel("ConstantOfShape")
def constant_of_shape(call: Call) -> Value:
    fill = np.asarray(call.get("value", np.float32(0)))
    return Value.exact(np.full(call[0].array.tolist(), fill.reshape(()), fill.dtype))
