"""What is kept of one step's outputs. A cache is kept as a sketch, or a long run would not fit in memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opblame.judge.compare import norm, relative_error
from opblame.model.trial import Outcome
from opblame.model.values import Array, Tensors, is_float
from opblame.worker.sketch import BUCKETS, NANS, SUM_OF_SQUARES, sketch


@dataclass(frozen=True)
class _Sketch:
    sums: Array
    shape: tuple[int, ...]


Glance = Mapping[str, Any]
Errors = Mapping[str, float]


def glance(tensors: Tensors, sketched: Collection[str]) -> Glance:
    return {name: _sketch_of(value) if name in sketched else value for name, value in tensors.items()}


def glance_of(outcome: Outcome) -> Glance:
    shapes = outcome.sketched_shapes
    return {**outcome.tensors, **{name: _Sketch(sums, shapes[name]) for name, sums in outcome.sketches.items()}}


def errors_of(found: Glance, true: Glance) -> dict[str, float]:
    """The relative L2 error of each output that both have."""
    return {name: _error(found[name], true[name]) for name in found if name in true}


def worst(errors: Errors) -> float:
    return max(errors.values(), default=0.0)


def _sketch_of(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or not (is_float(value.dtype) or value.dtype.kind in "biu"):
        return value
    return _Sketch(sketch(value), value.shape)


def _error(found: Any, true: Any) -> float:
    if not isinstance(found, _Sketch) and not isinstance(true, _Sketch):
        return relative_error(found, true)
    found, true = _sketch_of(found), _sketch_of(true)
    if not (isinstance(found, _Sketch) and isinstance(true, _Sketch)) or found.shape != true.shape:
        return math.inf
    if not np.array_equal(found.sums[NANS:], true.sums[NANS:]):
        return math.inf
    distance, size = norm(found.sums[:BUCKETS] - true.sums[:BUCKETS]), math.sqrt(true.sums[SUM_OF_SQUARES])
    return distance / size if size else math.inf if distance else 0.0
