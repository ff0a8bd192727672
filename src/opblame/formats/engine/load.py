"""An engine has no graph of its own, so it borrows the inputs and outputs of the model that it was built from."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

from opblame.errors import UsageError
from opblame.formats.graph import Graph
from opblame.formats.load import Model, Source
from opblame.formats.trial import Blob, Package


def load(source: Source) -> Model:
    raise UsageError(
        f"{source.path} is a TensorRT engine, whose graph cannot be read. Give the ONNX model that it was built "
        f"from instead, or compare the two: opblame diagnose {source.path} --original MODEL.onnx --target tensorrt"
    )


def in_place_of(original: Graph, path: Path) -> Graph:
    """The original in all but what is sent to the target."""
    if original.format != "onnx":
        raise UsageError(f"The original is a {original.format} model. Give the ONNX model that {path} was built from.")
    return cast(Graph, _Engine(original, Blob(path.read_bytes())))


class _Engine:
    format = "engine"

    def __init__(self, original: Graph, plan: Blob) -> None:
        self._original, self._plan = original, plan

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def package(self) -> Package:
        shapes = {
            each.name: [size if isinstance(size, int) else -1 for size in each.shape or ()]
            for each in self._original.inputs
        }
        files = {"model.engine": [self._plan]}
        return Package(self.format, files, "model.engine", self._original.outputs, arguments={"shapes": shapes})
