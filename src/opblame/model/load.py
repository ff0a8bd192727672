"""From what the user typed to a graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from opblame.errors import UsageError
from opblame.findings import Finding
from opblame.model.declarations import Format, Sign
from opblame.model.graph import Graph, Input
from opblame.model.model_file import check_model_file
from opblame.model.package import Blob
from opblame.model.plugins import format_named, formats, runtimes
from opblame.model.trial import Runner
from opblame.model.values import Tensors


class Worker(Runner, Protocol):
    """A runner that also does a format's own chores, such as freezing a checkpoint."""

    def call(
        self, operation: str, files: Mapping[str, Sequence[bytes | Blob]] | None = None, **arguments: Any
    ) -> Any: ...


@dataclass(frozen=True)
class Source:
    """A model as the user named it, as in `file.py:function`. `outputs` is empty for the model's own."""

    path: Path
    function: str | None
    outputs: Sequence[str]
    target: Worker
    reference: Worker | None = None


@dataclass(frozen=True)
class Variables:
    """A model with its state brought out: `graph` takes it as inputs, first `initial`, and gives it by `carry`."""

    graph: Graph
    initial: Tensors
    carry: Mapping[str, str]


@dataclass(frozen=True)
class Model:
    """A loaded model.

    `graph_for` takes a sample's feeds, since an eager model has no graph until it has run. `first_reader` maps an input
    to the type of the op that reads it, as a hint for making up values. `findings` are faults in how the model was set
    up, such as training mode, which make a search pointless. `named_outputs` are the graph's outputs by the names of a
    signature that the graph itself does not keep. With `takes_any_names`, `inputs` are only one way to spell what it
    takes. `parameters` are those of a model that is code, each with whether it is required.
    `variables` is set for a model that keeps a state inside itself.
    """

    inputs: Sequence[Input]
    graph_for: Callable[[Tensors], Graph]
    first_reader: Mapping[str, str]
    notes: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    named_outputs: Mapping[str, str] = field(default_factory=dict)
    takes_any_names: bool = False
    parameters: Mapping[str, bool] = field(default_factory=dict)
    variables: Callable[[], Variables] | None = None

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
    start = b""
    if path.is_file():
        check_model_file(path)
        with path.open("rb") as file:
            start = file.read(8)

    def sign(format: Format) -> Sign:
        by_suffix = Sign.SUFFIX if start and path.suffix.lower() in format.suffixes else Sign.NONE
        return max(format.sign(path, start), by_suffix)

    known = formats()
    if sign(known[surest := max(known, key=lambda name: sign(known[name]))]):
        return surest
    check_model_file(path)
    if path.is_dir():
        raise UsageError(f"The folder {path} holds no .onnx file, SavedModel or checkpoint. Name the model's file.")
    suffixes = ", ".join(format.suffixes[0] for format in known.values())
    raise UsageError(f"Cannot tell what kind of model {path} is. Give it its format's suffix ({suffixes}).")


def load_model(model: str, outputs: Sequence[str], target: Worker, reference: Worker | None = None) -> Model:
    path, function = split_function(model)
    format = format_named(name := format_of(path))
    if format.load is None:
        runtime = next(runtime for runtime, facts in runtimes().items() if name in facts.formats)
        source = format_named(runtimes()[runtime].reads[0])
        original = "MODEL" + source.suffixes[0] + (":function" if source.is_program else "")
        raise UsageError(
            f"{path} is {format.title}, whose graph cannot be read. Give the {source.title} model that it was built "
            f"from instead, or compare the two: opblame diagnose {path} --original {original} --target {runtime}"
        )
    loaded: Model = format.load.get()(Source(path, function, outputs, target, reference))
    return loaded


def read_graph(path: Path, outputs: Sequence[str] = ()) -> Graph | None:
    """None for a format whose graph takes a runtime to make."""
    reader = format_named(format_of(path)).read
    return reader.get()(path, outputs) if reader else None
