"""From what the user typed to a graph. Each format is a package with a `load` module, imported on first use."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from opblame.errors import UsageError
from opblame.findings import Finding
from opblame.formats.graph import Graph, Input
from opblame.formats.model_file import check_model_file
from opblame.formats.trial import Blob, Runner
from opblame.formats.values import Tensors

_BY_SUFFIX = {
    "onnx": (".onnx",),
    "graphdef": (".pb", ".pbtxt", ".meta", ".h5", ".hdf5", ".keras", ".graphdef"),
    "engine": (".engine", ".plan", ".trt"),
    "tflite": (".tflite", ".lite"),
    "torch": (".py", ".pt", ".pth", ".pt2", ".ts", ".torchscript"),
}


class Worker(Runner, Protocol):
    """A runner that also does a format's own chores, such as freezing a checkpoint."""

    def call(
        self, operation: str, files: Mapping[str, Sequence[bytes | Blob]] | None = None, **arguments: Any
    ) -> Any: ...


@dataclass(frozen=True)
class Source:
    """`function` is what followed the colon in `file.py:function`. `outputs` is empty for the model's own."""

    path: Path
    function: str | None
    outputs: Sequence[str]
    target: Worker
    reference: Worker | None = None


@dataclass(frozen=True)
class Model:
    """`graph_for` takes a sample's feeds, since an eager model has no graph until it has run.

    `first_reader` maps an input to the type of the op that reads it, as a hint for making up values.
    `findings` are faults in how the model was set up, such as training mode, which make a search pointless.
    `named_outputs` are the graph's outputs by the names of a signature that the graph itself does not keep.
    """

    inputs: Sequence[Input]
    graph_for: Callable[[Tensors], Graph]
    first_reader: Mapping[str, str]
    notes: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    named_outputs: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(graph: Graph, notes: Sequence[str] = ()) -> Model:
        readers = {
            name: node.op for node in reversed(graph.nodes) for name in node.inputs if not node.reads_only_shapes
        }
        first = {each.name: readers[each.name] for each in graph.inputs if each.name in readers}
        return Model(graph.inputs, lambda feeds: graph, first, notes)


def split_function(model: str) -> tuple[Path, str | None]:
    found = re.fullmatch(r"(.*\.py):([\w.]+)", model)
    return (Path(found[1]), found[2]) if found else (Path(model), None)


def format_of(path: Path) -> str:
    if not path.exists() and path.with_name(path.name + ".meta").exists():
        return "graphdef"  # a checkpoint's prefix
    check_model_file(path)
    if path.name == "saved_model.pb":  # it begins with a version, as ONNX does
        return "graphdef"
    if path.is_dir():
        if any(path.glob("*.onnx")):
            return "onnx"
        if any(path.glob("saved_model.pb*")) or any(path.glob("*.meta")):
            return "graphdef"
        raise UsageError(f"The folder {path} holds no .onnx file, SavedModel or checkpoint. Name the model's file.")
    with path.open("rb") as file:
        start = file.read(8)
    if start[4:] == b"TFL3":
        return "tflite"
    if start[1:4] == b"trt":
        return "engine"
    if start[:1] == b"\x08" and path.suffix.lower() not in (*_BY_SUFFIX["torch"], *_BY_SUFFIX["engine"]):
        return "onnx"  # it begins with its IR version, whatever it is called
    for name, suffixes in _BY_SUFFIX.items():
        if path.suffix.lower() in suffixes:
            return name
    known = ", ".join(suffixes[0] for suffixes in _BY_SUFFIX.values())
    raise UsageError(f"Cannot tell what kind of model {path} is. Give it its format's suffix ({known}).")


def load_model(model: str, outputs: Sequence[str], target: Worker, reference: Worker | None = None) -> Model:
    path, function = split_function(model)
    loader = importlib.import_module(f"opblame.formats.{format_of(path)}.load")
    loaded: Model = loader.load(Source(path, function, outputs, target, reference))
    return loaded
