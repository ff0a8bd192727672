"""MNN's switches, and its converter's."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target


def switches(target: Target) -> Iterator[Switch]:
    yield Switch("pass", "Winograd's method off", {"hint.3": 0})
    yield Switch("pass", "MatMul left unconverted", {"convert.convertMatmulToConv": 0}, rewrites=True)
    yield Switch("precision", "an exact GELU", {"convert.useGeluApproximation": 0})
    yield Switch("precision", "high precision", {"precision": 1})
    yield Switch("threads", "one thread", {"numThread": 1})
    # Hint 4 is a mask of what the geometry stage may merge.
    yield Switch("level", "the merging of data movements off", {"hint.4": 0})
