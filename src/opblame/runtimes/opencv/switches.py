"""OpenCV's switches."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Switch
from opblame.targets.target import Target


def switches(target: Target) -> Iterator[Switch]:
    if target.version.startswith("4."):
        yield Switch("pass", "fusion off", {"enableFusion": False})
    yield Switch("precision", "Winograd's method off", {"enableWinograd": False})
    yield Switch("threads", "one thread", env={"OPENCV_FOR_THREADS_NUM": "1"})
