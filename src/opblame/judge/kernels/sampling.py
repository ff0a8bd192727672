"""Ops that read an image at fractional positions given by another tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from opblame.judge.kernels.call import Call, kernel, radius_of, spread
from opblame.judge.kernels.contraction import contract, per_channel
from opblame.judge.kernels.resize import cubic_weight
from opblame.judge.kernels.windows import Windows
from opblame.judge.thresholds import MARGIN
from opblame.model.values import Array, NotReplayable, Value, is_float


@dataclass(frozen=True)
class Sampler:
    """A reader of images. Linear and nearest bring an outside position into the image; cubic pads each tap instead."""

    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False

    def _folded(self, position: Array, size: int) -> Array:
        if self.padding == "reflection":
            low, span = (0.0, size - 1) if self.align_corners else (-0.5, size)
            position = low + span - np.abs(np.mod(position - low, 2 * span) - span) if span else position * 0
        return position if self.padding == "zeros" else np.clip(position, 0, size - 1)

    def _taps(self, position: Array, size: int) -> list[tuple[Array, Array]]:
        if self.mode != "cubic":
            position = self._folded(position, size)
        if self.mode == "nearest":
            taps = [(np.rint(position), position * 0 + 1)]
        else:
            places = [np.floor(position) + step for step in ((-1, 0, 1, 2) if self.mode == "cubic" else (0, 1))]
            taps = [
                (place, cubic_weight(place - position, -0.75) if self.mode == "cubic" else 1 - abs(place - position))
                for place in places
            ]
        folded = [(self._folded(place, size), weight) for place, weight in taps]
        return [
            (np.clip(np.nan_to_num(place), 0, size - 1).astype(np.intp), weight * ((place >= 0) & (place < size)))
            for place, weight in folded
        ]

    def read(self, x: Array, positions: Sequence[Array], *, bound: bool = False) -> Array:
        """From (batch, channels, *sizes) at (batch, points) for each axis. With `bound`, no weight is negative."""
        last = np.ascontiguousarray(np.moveaxis(x, 1, -1))
        images = np.arange(x.shape[0])[:, None]
        total = np.zeros((*positions[0].shape, x.shape[1]))
        for corner in itertools.product(*map(self._taps, positions, x.shape[2:])):
            weight = reduce(np.multiply, (weight for _, weight in corner))[..., None]
            terms = last[images, *(index for index, _ in corner)] * (np.abs(weight) if bound else weight)
            total += np.where(weight == 0, 0.0, terms) if bound else terms
        return np.moveaxis(total, -1, 1)

    def sample(self, call: Call, x: Value, positions: Sequence[Array], errors: Sequence[Array]) -> Value:
        """`errors` are the positions' radii."""
        wide = x.array.astype(np.float64, copy=False)
        result = self.read(wide, positions)
        if not call.bounded:
            return Value(result, x.dtype)
        slack = {"nearest": 0.0, "linear": 1.0, "cubic": 4.0}[self.mode] * call.slack(call[1].dtype, 6, 0.5)
        radius = self.read(spread(x, slack), positions, bound=True)
        if self.mode == "cubic":  # the weights' polynomials cancel, so their errors are absolute
            radius += slack * np.abs(wide).mean(axis=tuple(range(2, wide.ndim)))[..., None]
        reach = MARGIN if self.mode == "nearest" else 1.0
        for axis, error in enumerate(errors):
            ends = ([*positions[:axis], positions[axis] + s * reach * error, *positions[axis + 1 :]] for s in (-1, 1))
            radius += np.maximum(*(np.abs(self.read(wide, end) - result) for end in ends))
        return Value(result, x.dtype, radius)


@kernel("GridSample", "com.microsoft::GridSample")
def grid_sample(call: Call) -> Value:
    x, grid, corners = call[0], call[1], bool(call.get("align_corners"))
    sampler = Sampler(call.get("mode", "linear").removeprefix("bi"), call.get("padding_mode", "zeros"), corners)
    if sampler.mode not in ("nearest", "linear", "cubic") or (sampler.mode != "nearest" and not is_float(x.dtype)):
        raise NotReplayable(f"GridSample's {sampler.mode} mode on {x.dtype.name}")
    positions, errors, points = [], [], (x.shape[0], math.prod(grid.shape[1:-1]))
    for axis, size in enumerate(x.shape[2:]):
        given, radius = (array[..., -1 - axis].reshape(points) for array in (grid.wide, radius_of(grid)))
        position = (given + 1) / 2 * (size - 1) if corners else ((given + 1) * size - 1) / 2
        error = call.slack(grid.dtype, 1, 0.25) * (np.abs(position) + size / 2)
        if sampler.mode == "nearest":  # a tie that is reached without rounding goes to the even side
            unrounded = (given * 64 % 1 == 0) | (position % 1 == 0.5)
            # Outside the image, kernels differ on whether they round or reflect first.
            error *= ~unrounded | ((np.abs(given) > 1) & (sampler.padding == "reflection"))
        positions.append(position)
        errors.append(error + radius * size / 2)
    result = sampler.sample(call, x, positions, errors)
    shaped = call.rounded(result.array, x.dtype, result.radius)
    return call.calculator.op("Reshape", shaped, [*x.shape[:2], *grid.shape[1:-1]], allowzero=1)


@kernel("DeformConv")
def deform_conv(call: Call) -> Value:
    x, w, offsets, bias, op = call[0], call[1], call[2], call.optional(3), call.calculator.op
    windows, groups, parts = (
        Windows.of(call, x.shape[2:], w.shape[2:]),
        call.get("group", 1),
        call.get("offset_group", 1),
    )
    batch, channels, rank = *x.shape[:2], len(windows.axes)
    images = batch * parts
    shifts, radii = (array.reshape(images, windows.taps, rank, -1) for array in (offsets.wide, radius_of(offsets)))
    taps, places = (np.indices(shape).reshape(rank, -1) for shape in (w.shape[2:], windows.shape))
    positions, errors = [], []
    for index, axis in enumerate(windows.axes):
        position = (
            taps[index][:, None] * axis.dilation + places[index] * axis.stride - axis.before + shifts[:, :, index]
        )
        error = call.slack(x.dtype, 1, 0.25) * (np.abs(position) + 1) + radii[:, :, index]
        positions.append(position.reshape(images, -1))
        errors.append(error.reshape(images, -1))
    columns = Sampler().sample(call, op("Reshape", x, [images, channels // parts, *x.shape[2:]]), positions, errors)
    if (mask := call.optional(4)) is not None:
        columns = op("Mul", columns, op("Reshape", mask, [images, 1, -1]))
    terms = math.prod(w.shape[1:])

    def product(gathered: Array, filters: Array) -> Array:
        result = filters.reshape(groups, -1, terms) @ gathered.reshape(batch, groups, terms, -1)
        return np.asarray(result).reshape(batch, w.shape[0], *windows.shape)

    return contract(call, product, columns, w, terms, bias and per_channel(bias, x.array.ndim))
