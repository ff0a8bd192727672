"""Reading an ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import subgraphs
from opblame.formats.onnx.spelling import spell_out
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Graph
from opblame.model.load import Model, Source
from opblame.model.stored import without
from opblame.model.topology import narrowed

_LARGEST_FILE = 2 * 2**30  # protobuf's own limit
_RAW_WEIGHTS = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER)


def load(source: Source) -> Model:
    notes: list[str] = []
    return Model.of(narrowed(read(source.path, notes), source.outputs), notes)


def read_up_to(path: Path, outputs: Sequence[str]) -> Graph:
    return narrowed(read(path), outputs)


def read(path: Path, notes: list[str] | None = None) -> OnnxGraph:
    if path.is_dir():
        path = _model_in(path, notes)
    if path.stat().st_size > _LARGEST_FILE:
        raise UsageError(f"{path} is over the limit of 2 GiB for an ONNX file. Save its weights as external data.")
    model = ModelProto()
    try:
        weightless, raw = without(np.fromfile(path, np.uint8).data.toreadonly(), _RAW_WEIGHTS)
        model.ParseFromString(weightless)
        if not model.graph.output or not model.opset_import:
            raise DecodeError
        if (renamed := spell_out(model)) and notes is not None:
            notes.append(
                f"Inputs or outputs whose names are not UTF-8 go by these, in a fix too: {', '.join(renamed)}."
            )
        for tensor in _embedded_tensors([*model.graph.node, *(n for each in model.functions for n in each.node)]):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(Weight.of(tensor, path.parent).whole())
        return OnnxGraph.from_proto(model, path.parent, raw)
    except (DecodeError, ValueError) as error:
        raise UsageError(
            f"{path} is not a whole ONNX model: it is cut short, damaged or in another format. Export or copy it again."
        ) from error


def _model_in(folder: Path, notes: list[str] | None) -> Path:
    found = sorted(folder.glob("*.onnx"))
    # Optimum writes a model's parts side by side. The one that decodes every step is the one that has a state.
    for name in ("model.onnx", "decoder_model_merged.onnx", "decoder_with_past_model.onnx"):
        if folder / name in found and any(folder.glob("*config.json")):
            if notes is not None and len(found) > 1:
                notes.append(f"Of the {len(found)} models in {folder}, this is about {name}.")
            return folder / name
    if len(found) > 1:
        raise UsageError(f"{folder} holds {len(found)} ONNX models. Name one, such as {found[0]}.")
    return found[0]


def _embedded_tensors(nodes: Sequence[NodeProto]) -> Iterator[TensorProto]:
    for node in nodes:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer
            yield from _embedded_tensors(graph.node)
