"""Large tensors a slab at a time. A kernel makes several float64 temporaries, each twice a float32 tensor's size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.judge.kernels.call import Call
from opblame.judge.kernels.elementwise import RULES
from opblame.model.values import Value

Kernel = Callable[[Call], Value | Sequence[Value]]
_LARGE, _SLAB = 2**21, 2**17


def in_slabs(kernel: Kernel, call: Call) -> Value | Sequence[Value]:
    if call.domain or call.outputs > 1 or not any(value.array.size > _LARGE for value in call.given):
        return kernel(call)
    shape, free = _free_axes(call)
    if not free:
        return kernel(call)
    axis = next((axis for axis in free if math.prod(shape) // shape[axis] <= _SLAB), max(free, key=shape.__getitem__))
    step, after = max(1, _SLAB * shape[axis] // math.prod(shape)), len(shape) - axis - 1
    whole: Value | None = None
    for start in range(0, shape[axis], step):
        index: tuple[Any, ...] = (..., slice(start, start + step), *[slice(None)] * after)
        made = kernel(replace(call, inputs=[value and _slab_of(value, index, after) for value in call.inputs]))
        part = made if isinstance(made, Value) else made[0]
        if whole is None:
            whole = Value(
                np.empty((*part.shape[:axis], shape[axis], *part.shape[axis + 1 :]), part.array.dtype), part.dtype
            )
        whole.array[index] = part.array
        if part.radius is not None:
            radius = np.zeros(whole.shape) if whole.radius is None else whole.radius
            radius[index], whole = part.radius, replace(whole, radius=radius)
    return whole or kernel(call)


def _free_axes(call: Call) -> tuple[tuple[int, ...], list[int]]:
    """The inputs' shape, and the axes along which results owe each other nothing."""
    shape, rank = call[0].shape, call[0].array.ndim
    if call.name in RULES and call.opset >= 7:
        shape = np.broadcast_shapes(*(value.shape for value in call.given))
        return shape, list(range(len(shape)))
    if call.name in ("AveragePool", "MaxPool"):
        return shape, [0, 1]
    if call.name in ("Softmax", "LogSoftmax", "LayerNormalization"):
        default = 1 if call.opset < 13 and call.name != "LayerNormalization" else -1
        return shape, list(range(call.get("axis", default) % max(rank, 1)))
    return shape, []


def _slab_of(value: Value, index: tuple[Any, ...], after: int) -> Value:
    if value.array.ndim <= after or value.shape[-after - 1] == 1:
        return value
    radius = None if value.radius is None else value.radius[index]
    return Value(value.array[index], value.dtype, radius, step=value.step)
