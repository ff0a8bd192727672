"""The limit on a tensor that a model makes. A few bytes of model can ask for terabytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from opblame.judge.kernels.call import Call
from opblame.model.values import MOST_ELEMENTS, NotReplayable


class TooLarge(NotReplayable):
    """An op that is too large. Its result is over the limit, so no runtime is asked for it either."""


def check_shape(shape: Iterable[float]) -> None:
    if (elements := math.prod(shape)) > MOST_ELEMENTS:
        raise TooLarge(f"a tensor of {elements:,.0f} elements, over the limit of {MOST_ELEMENTS:,}")


def check_request(call: Call) -> None:
    """For ops that are told a size, which they would fill before anything else could look at it."""
    if not call.domain and (asked := _ASKED.get(call.name)):
        check_shape(asked(call))


def _range(call: Call) -> list[float]:
    start, limit, delta = (value.wide.item() for value in call.given)
    return [(limit - start) / delta] if delta else []


def _padded(call: Call) -> list[int]:
    shape, pads = list(call[0].shape), call.integers(1, "pads") or call.get("paddings") or []
    axes = call.integers(3, "axes") or range(len(shape))
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        shape[axis] += before + after
    return shape


def _resized(call: Call) -> list[float]:
    if call.opset >= 11 and not call.get("keep_aspect_ratio_policy") and (sizes := call.integers(3, "sizes")):
        return list(sizes)
    scales = call.optional(2 if call.opset >= 11 else 1)
    return [] if scales is None else [call[0].array.size, *np.ravel(scales.wide).tolist()]


_ASKED: dict[str, Callable[[Call], Iterable[float]]] = {
    "ConstantOfShape": lambda call: call.integers(0, "shape") or [],
    "OneHot": lambda call: [call[0].array.size, *(call.integers(1, "depth") or [])],
    "Pad": _padded,
    "Range": _range,
    "Resize": _resized,
    "Tile": lambda call: [call[0].array.size, *(call.integers(1, "repeats") or [])],
}
