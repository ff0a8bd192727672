"""A reproducer for TFLite, whose file states every tensor's shape."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from opblame.formats.tflite.building import Builder
from opblame.formats.tflite.graph import TfliteGraph
from opblame.judge.calculator import Float64Calculator
from opblame.model.declarations import Part
from opblame.model.trial import Piece
from opblame.model.values import NotReplayable
from opblame.reproducer.loader import Loader, through_adapter
from opblame.targets.target import Target


def write(piece: Piece, target: Target, folder: Path) -> Loader:
    loading = Part("opblame.runtimes.tflite.remote.gpu:GpuLoading") if target.device == "gpu" else None
    return through_adapter(replace(piece, graph=_with_true_shapes(piece)), target, folder, loading)


def _with_true_shapes(piece: Piece) -> TfliteGraph:
    """Shrinking leaves the old shapes on computed tensors, which would mislead whoever opens the file."""
    graph = piece.graph
    assert isinstance(graph, TfliteGraph)
    tensors = {**graph.tensors, **{name: graph.tensors[name].resized(x.shape) for name, x in piece.feeds.items()}}
    builder = Builder(Float64Calculator(bounded=False), tensors, example=lambda tensor: tensor.array)
    builder.feeds.update(piece.feeds)
    try:
        for operator in graph.main.operators if len(graph.document.subgraphs) == 1 else ():
            builder.append(operator)
    except NotReplayable:
        builder.tensors = tensors
    return TfliteGraph(graph.document.with_main(replace(graph.main, tensors=builder.tensors)))
