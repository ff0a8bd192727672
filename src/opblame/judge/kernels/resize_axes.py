"""Where each output element of a Resize lies in its input."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.judge.kernels.call import Call
from opblame.judge.thresholds import MARGIN, SINGLE
from opblame.model.values import Array, InvalidOperands, NotReplayable

Divide = Callable[[Array, Any], Array]


@dataclass(frozen=True)
class Stretch:
    """One axis. `mode` is the coordinate transformation, and `start` and `end` are its region of interest."""

    axis: int
    size: int
    count: int
    scale: float
    mode: str
    start: float = 0.0
    end: float = 1.0

    @property
    def crops(self) -> bool:
        return self.mode == "tf_crop_and_resize"

    @property
    def is_identity(self) -> bool:
        return self.count == self.size and self.scale == 1 and (self.start, self.end) == (0, 1)

    def positions(self, kind: type[np.floating[Any]] = np.float64, divide: Divide = np.divide) -> Array:
        x, scale, half, last = np.arange(self.count, dtype=kind), kind(self.scale), kind(0.5), kind(self.size - 1)
        match self.mode:
            case "pytorch_half_pixel" | "align_corners" if self.count == 1:
                return x
            case "half_pixel" | "pytorch_half_pixel":
                return np.asarray(divide(x + half, scale) - half)
            case "half_pixel_symmetric":
                offset = self.size / 2 * (1 - self.count / (self.scale * self.size))
                return np.asarray(kind(offset) + divide(x + half, scale) - half)
            case "tf_half_pixel_for_nn":
                return divide(x + half, scale)
            case "asymmetric":
                return divide(x, scale)
            case "align_corners":
                return divide(x * last, kind(self.count - 1))
            case "tf_crop_and_resize":
                share = divide(x, kind(self.count - 1)) if self.count > 1 else x + half
                return np.asarray(kind(self.start) * last + share * kind(self.end - self.start) * last)
        raise NotReplayable(f"Resize has no coordinate mode {self.mode!r}")

    @property
    def error(self) -> Array:
        """The radius of a position that is computed in float32."""
        anchored = self.mode in ("tf_crop_and_resize", "half_pixel_symmetric")
        return np.asarray(SINGLE * (np.abs(self.positions()) + 1 + self.size * anchored))

    def float32_positions(self) -> list[Array]:
        """The positions as kernels get them in float32, which may be on either side of a near tie."""
        exact = self.positions()
        if self.crops or (self.mode == "half_pixel_symmetric" and self.count != self.scale * self.size):
            return [exact - MARGIN * self.error, exact + MARGIN * self.error]
        found = [self.positions(np.float32), self.positions(np.float32, lambda a, b: a * (1 / b))]
        if self.mode == "align_corners":
            slope = np.float32((self.size - 1) / max(self.count - 1, 1))
            found.append(np.arange(self.count, dtype=np.float32) * slope)
            return found
        for step in (np.float32(1 / self.scale), 1 / np.float32(self.scale)):
            found.append(self.positions(np.float32, lambda a, _, by=step: a * by))  # type: ignore[misc]
            fused = self.positions(np.float64, lambda a, _, by=step: a * float(by))  # type: ignore[misc]
            found.append(fused.astype(np.float32))
        return found


def stretches(call: Call) -> list[Stretch]:
    shape, legacy = call[0].shape, call.name == "Upsample" or call.opset < 11
    mode = "asymmetric" if legacy else call.get("coordinate_transformation_mode", "half_pixel")
    axes = [axis % len(shape) for axis in call.get("axes") or range(len(shape))]
    lengths = [shape[axis] for axis in axes]
    roi = _numbers(call, 1) if mode == "tf_crop_and_resize" else []
    starts, ends = (roi[: len(axes)], roi[len(axes) :]) if roi else ([0.0] * len(axes), [1.0] * len(axes))
    if "height_scale" in call.attributes:
        scales = [1, 1, call.get("height_scale"), call.get("width_scale")]
    else:
        scales = call.get("scales") or _numbers(call, 1 if legacy else 2)
    if scales:
        counts = _counts(call, lengths, scales, np.subtract(ends, starts))
    else:
        counts, scales = _fitted(call, lengths, call.integers(3, "sizes") or [])
    parts = zip(axes, lengths, counts, scales, starts, ends, strict=True)
    return [Stretch(axis, size, count, scale, mode, start, end) for axis, size, count, scale, start, end in parts]


def _numbers(call: Call, index: int) -> list[float]:
    value = call.optional(index)
    return [] if value is None else [float(item) for item in np.ravel(value.stored())]


def _counts(call: Call, lengths: Sequence[int], scales: Sequence[float], extents: Array) -> list[int]:
    exact = np.multiply(lengths, scales)
    if (extents != 1).any() and call.disputed("whether the region of interest scales a Resize's output size"):
        exact = exact * extents
    counts = np.floor(exact.astype(np.float32))
    for question, other in (
        ("whether a Resize's output size is computed in float64", np.floor(exact)),
        ("whether a Resize's output size within rounding of a whole number reaches it", np.floor(exact * (1 + SINGLE))),
    ):
        if (other != counts).any() and call.disputed(question):
            counts = other
            break
    return [int(count) for count in counts]


def _fitted(call: Call, lengths: Sequence[int], sizes: Sequence[int]) -> tuple[list[int], list[float]]:
    if not sizes:
        raise InvalidOperands("Resize has neither scales nor sizes")
    scales = [size / length if length else 1.0 for size, length in zip(sizes, lengths, strict=True)]
    policy = call.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return list(sizes), scales
    scale = min(scales) if policy == "not_larger" else max(scales)
    counts = [math.floor(scale * length + 0.5 + 1e-9) for length in lengths]
    single = [math.floor(float(np.float32(scale) * np.float32(length)) + 0.5) for length in lengths]
    if single != counts and call.disputed("whether a kept aspect ratio is computed in float32"):
        counts = single
    return counts, [scale] * len(lengths)
