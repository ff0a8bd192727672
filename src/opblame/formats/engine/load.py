"""An engine has no graph of its own, so it borrows the inputs and outputs of the model that it was built from."""

from __future__ import annotations

from pathlib import Path

from opblame.errors import UsageError
from opblame.model.graph import Graph, Sealed
from opblame.model.load import Model, Source
from opblame.model.package import Blob, Package


def load(source: Source) -> Model:
    raise UsageError(
        f"{source.path} is a TensorRT engine, whose graph cannot be read. Give the ONNX model that it was built "
        f"from instead, or compare the two: opblame diagnose {source.path} --original MODEL.onnx --target tensorrt"
    )


def sealed(path: Path, original: Graph) -> Sealed:
    if original.format != "onnx":
        raise UsageError(f"The original is a {original.format} model. Give the ONNX model that {path} was built from.")
    shapes = {
        each.name: [size if isinstance(size, int) else -1 for size in each.shape or ()] for each in original.inputs
    }
    files = {"model.engine": [Blob(path.read_bytes())]}
    return Sealed(Package("engine", files, "model.engine", original.outputs, arguments={"shapes": shapes}))
