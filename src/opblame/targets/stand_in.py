"""Another runtime on this machine, for ops that the replay lacks and for second opinions."""

from __future__ import annotations

from contextlib import ExitStack
from importlib import metadata

from opblame.budget import Budget
from opblame.formats.graph import Graph
from opblame.request import Side
from opblame.targets.connect import connect
from opblame.targets.target import Target

_CANDIDATES = {
    "onnx": (
        Side(spec="onnxruntime", settings={"graph_optimization_level": "ORT_DISABLE_ALL"}),
        Side(spec="openvino", settings={"INFERENCE_PRECISION_HINT": "f32"}),
    ),
    "graphdef": (Side(spec="tensorflow"),),
    "tflite": (Side(spec="tflite"),),
}
_PACKAGES = {"tensorflow": ("tensorflow", "tensorflow-cpu"), "tflite": ("ai-edge-litert",)}


class StandIns:
    """Started on first use, and never the target's own build."""

    def __init__(self, target: Target, budget: Budget, stack: ExitStack) -> None:
        self._target, self._budget, self._stack = target, budget, stack
        self._started: dict[str, Target | None] = {}

    def __call__(self, graph: Graph) -> Target | None:
        if graph.format not in self._started:
            side = next(filter(self._is_independent, _CANDIDATES.get(graph.format, ())), None)
            self._started[graph.format] = self._stack.enter_context(connect(side, self._budget)) if side else None
        return self._started[graph.format]

    def _is_independent(self, side: Side) -> bool:
        version = next(filter(None, map(_installed, _PACKAGES.get(side.spec, (side.spec,)))), None)
        target = self._target
        return version is not None and (side.spec, version, "cpu") != (
            target.runtime,
            target.version,
            target.device.lower(),
        )


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
