"""GridSample as gathers, and the grids that it samples on."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, product, total
from opblame.remedies.rule import Rank

_CUBIC = -0.75


def _reflected(x: Tensor, low: float, span: Tensor) -> Tensor:
    period = (span * 2).Max(1e-9)
    return span - (x - low - ((x - low) / period).Floor() * period - span).Abs() + low


def _cubic(distance: Tensor, near: bool) -> Tensor:
    if near:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return (((distance - 5) * distance + 8) * distance - 4) * _CUBIC


def _taps(op: Op, coordinate: Tensor, size: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The elements read along one axis, and their weights."""
    aligned, mode, padding = op.get("align_corners"), op.get("mode"), op.get("padding_mode")
    x = (coordinate + 1) * 0.5 * (size - 1) if aligned else ((coordinate + 1) * size - 1) * 0.5

    def folded(place: Tensor) -> Tensor:
        if padding == "reflection":
            place = _reflected(place, 0, size - 1) if aligned else _reflected(place, -0.5, size)
        return place if padding == "zeros" else place.Max(0).Min(size - 1)

    if mode == "nearest":
        taps = [(folded(x).Round(), x.like(1))]
    elif "linear" in mode:
        x = folded(x)
        below = x.Floor()
        taps = [(below, below + 1 - x), (below + 1, x - below)]
    else:
        below = x.Floor()
        taps = [(folded(below + step), _cubic((below + step - x).Abs(), step in (0, 1))) for step in (-1, 0, 1, 2)]
    inside = [(place.Max(0).Min(size - 1), place, weight) for place, weight in taps]
    return [(kept.cast(np.int64), weight * kept.Equal(place).cast(x.dtype)) for kept, place, weight in inside]


@rewrite("sample-by-gather", Rank.LOWER, "GridSample", "compute the {op} with GatherElements")
def sample_by_gather(op: Op) -> Result:
    x, grid = op.x.at_least_single(), op[1].at_least_single()
    batch, channels, *sizes = x.dims
    points, flat = grid.reshape([batch, 1, -1, len(sizes)]), x.reshape([batch, channels, -1])
    axes = [
        _taps(op, points.Gather(len(sizes) - 1 - axis, axis=3), op.builder.vector([size]).cast(grid.dtype))
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for taps in itertools.product(*axes):
        offsets = total(place * product(sizes[axis + 1 :]) for axis, (place, _) in enumerate(taps))
        picked = flat.GatherElements(offsets.expand([batch, channels, points.dim(2)]), axis=2)
        terms.append(picked * reduce(Tensor.__mul__, (weight for _, weight in taps)).cast(x.dtype))
    return total(terms).reshape([batch, channels, *grid.dims[1:-1]]).cast(op.x.dtype)


@rewrite("grid-by-matmul", Rank.LOWER, "AffineGrid", "compute the {op} as a MatMul with a stored grid")
def grid_by_matmul(op: Op) -> Result:
    sizes = op.get("size")[2:]
    axes = [np.linspace(-1, 1, size) * (1 if op.get("align_corners") else 1 - 1 / size) for size in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)], axis=-1)
    grid = op.builder.MatMul(points.reshape(-1, len(sizes) + 1), op.x.move(1, 2))
    return grid.reshape([op.x.dim(0), *sizes, len(sizes)])
