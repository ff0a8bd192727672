"""Another runtime on this machine, for ops that the replay lacks and for second opinions."""

from __future__ import annotations

from contextlib import ExitStack
from importlib import metadata

from opblame.clock import Clock
from opblame.model.declarations import Runtime
from opblame.model.graph import Graph
from opblame.model.plugins import runtimes
from opblame.request import Side
from opblame.targets.connect import connect
from opblame.targets.target import Target


class StandIns:
    """Started on first use, and never the target's own build."""

    def __init__(self, target: Target, clock: Clock, stack: ExitStack) -> None:
        self._target, self._clock, self._stack = target, clock, stack
        self._started: dict[str, Target | None] = {}

    def __call__(self, graph: Graph) -> Target | None:
        if graph.format not in self._started:
            sides = (
                Side(spec=name, settings=runtime.stand_in)
                for name, runtime in runtimes().items()
                if graph.format in runtime.reads
                and runtime.stand_in is not None
                and self._is_independent(name, runtime)
            )
            side = next(sides, None)
            self._started[graph.format] = self._stack.enter_context(connect(side, self._clock)) if side else None
        return self._started[graph.format]

    def _is_independent(self, name: str, runtime: Runtime) -> bool:
        version = next(filter(None, map(_installed, (runtime.package, *runtime.other_packages))), None)
        target = self._target
        return version is not None and (name, version, "cpu") != (target.runtime, target.version, target.device.lower())


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
