"""Pools without pads or ceil_mode, and without a pool."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from opblame.formats.onnx.rewrites.families import GLOBAL_POOLS, POOLS
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite, rewrites
from opblame.formats.onnx.rewrites.tensor import Tensor, lowest, product, total
from opblame.formats.onnx.rewrites.windows import Window, bordered
from opblame.remedies.rule import Declined, Rank

# Runtimes disagree on whether count_include_pad counts what ceil_mode adds. Verification picks the true reading.
_READINGS = {"": False, ", counting whole windows": True}


def _pool(op: Op, whole_windows: bool, pooled: Callable[[Window, Tensor], Tensor]) -> Tensor | None:
    window, counts_pads = Window.of(op), op.get("count_include_pad")
    if whole_windows and not (counts_pads and any(window.overhang)):
        return None
    y = pooled(window, window.padded(op.x, op.x.like(lowest(op.x.dtype) if op.type == "MaxPool" else 0)))
    if op.type != "AveragePool" or whole_windows or not (any(window.overhang) if counts_pads else window.is_padded):
        return y
    counted = op.builder.full([1, 1, *op.x.dims[2:]], y.like(1))
    counted = bordered(counted, window.before, window.after, y.like(counts_pads))
    return y / pooled(window, bordered(counted, [0] * len(window.kernel), window.overhang, y.like(0)))


@rewrites(
    "border-first",
    Rank.REARRANGE,
    POOLS,
    {f"add the border first, and run the {{op}} without pads or ceil_mode{how}": v for how, v in _READINGS.items()},
)
def border_first(op: Op, whole_windows: bool) -> Result:
    if not Window.of(op).is_padded and not op.get("ceil_mode"):
        return None
    plain = dict.fromkeys(("auto_pad", "pads", "ceil_mode", "count_include_pad"))
    return _pool(op, whole_windows, lambda window, x: op.again(x, **plain)[0])


def _from_taps(op: Op, window: Window, x: Tensor) -> Tensor:
    if op.type == "MaxPool":
        taps = window.taps(x.cast(np.float32) if x.dtype.itemsize == 1 else x)
        return reduce(lambda a, b: a.Max(b), taps).cast(x.dtype)
    if op.type == "AveragePool":
        return (total(window.taps(x.at_least_single())) / math.prod(window.kernel)).cast(x.dtype)
    wide = x.at_least_single()
    return total(window.taps(wide.Abs().Pow(wide.like(op.get("p"))))).Pow(wide.like(1 / op.get("p"))).cast(x.dtype)


@rewrites(
    "pool-as-slices",
    Rank.LOWER,
    POOLS,
    {f"compute the {{op}} from shifted slices{how}": reading for how, reading in _READINGS.items()},
)
def pool_as_slices(op: Op, whole_windows: bool) -> Result:
    y = _pool(op, whole_windows, lambda window, x: _from_taps(op, window, x))
    return [y, _places(op, y)] if y is not None and len(op.outputs) > 1 else y


def _places(op: Op, largest: Tensor) -> Tensor:
    window, dims = Window.of(op), op.x.dims
    places = op.builder.count_to(product(dims))
    if op.get("storage_order"):
        places = places.reshape([*dims[:2], *dims[:1:-1]]).transpose([0, 1, *range(len(dims) - 1, 1, -1)])
    else:
        places = places.reshape(dims)
    x = op.x.cast(np.float32) if op.x.dtype.itemsize < 4 else op.x
    values, places_read = (
        window.taps(window.padded(x, x.like(np.nan))),
        window.taps(window.padded(places, places.like(0))),
    )
    found, largest = places_read[-1], largest.cast(x.dtype)
    for value, place in zip(values[-2::-1], places_read[-2::-1], strict=True):
        found = value.Equal(largest).where(place, found)
    return found


@rewrite("pool-as-reduction", Rank.LOWER, f"{GLOBAL_POOLS} AveragePool MaxPool", "compute the {op} as a reduction")
def pool_as_reduction(op: Op) -> Result:
    x, axes = op.x, range(2, op.x.rank)
    if op.type == "GlobalLpPool":
        wide = x.at_least_single()
        return wide.Abs().Pow(wide.like(op.get("p"))).reduce("Sum", axes).Pow(wide.like(1 / op.get("p"))).cast(x.dtype)
    if not op.type.startswith("Global"):
        window = Window.of(op)
        if window.is_padded or tuple(window.kernel) != (x.shape or ())[2:]:
            return None
    return x.reduce("Max" if "Max" in op.type else "Mean", axes)


@rewrite("lrn-as-slices", Rank.LOWER, "LRN", "compute the {op} from shifted slices")
def lrn_as_slices(op: Op) -> Result:
    x, size = op.x.at_least_single(), op.get("size")
    if size > 64:
        raise Declined("its window has more than 64 channels")
    window = Window([size], [1], [1], [(size - 1) // 2], [size // 2], [0])
    squares = (x * x).reshape([x.dim(0), x.dim(1), -1]).move(1, 2)
    sums = total(window.taps(window.padded(squares, x.like(0)))).move(2, 1).reshape(x.dims)
    divisor = sums.Mul(op.get("alpha") / size).Add(op.get("bias")).Pow(x.like(op.get("beta")))
    return (x / divisor).cast(op.x.dtype)
