"""Ops as tables of indices or weights, which are read off the replay. They hold for the sizes that the model fixes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.rewrites.builder import INT, Builder, graph_at, rewrite
from opblame.judge.calculator import Float64Calculator
from opblame.model.topology import Topology
from opblame.model.values import Array, NotReplayable, Value
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule

_MOVERS = (
    "BatchToSpace BatchToSpaceND BroadcastTo DepthToSpace ExtractImagePatches ExtractVolumePatches MatrixBandPart "
    "MatrixDiag MatrixDiagPart MirrorPad Pad ResizeNearestNeighbor ReverseSequence ReverseV2 Roll Slice SpaceToBatch "
    "SpaceToBatchND SpaceToDepth StridedSlice Tile Transpose"
)
_SIZED_BY_VALUES = ("Where", "Unique", "NonMaxSuppression", "DynamicPartition", "Segment", "SparseSegment", "ListDiff")
_LARGEST_TABLE = 2**24
_FLOAT = np.dtype("float32")


def _has_free_batch(b: Builder) -> bool:
    """Raises Declined unless the model's inputs fix every size but the first."""
    graph = b.editor.graph
    if any(each.shape is None or None in each.shape[1:] for each in graph.inputs) or any(
        node.op.startswith(_SIZED_BY_VALUES) for node in graph.nodes
    ):
        raise Declined("the model's sizes are not fixed")
    return any(None in (each.shape or ()) for each in graph.inputs)


def _replayed(b: Builder, x: Array, others: Mapping[int, Array] | None = None) -> Array:
    graph, inputs = b.editor.graph, [Value.exact(x)]
    topology = Topology(graph)
    for index, name in enumerate(b.inputs[1:], 1):
        static = topology.producers.get(name) in topology.static_nodes
        if (array := graph.constants.get(name, b.site.value(name) if static else None)) is None:
            raise Declined("it is steered by values that it computes as it runs")
        inputs.append(Value.exact((others or {}).get(index, array)))
    try:
        return graph.meaning(b.node, inputs, Float64Calculator(bounded=False))[0].wide
    except NotReplayable as error:
        raise Declined(f"it cannot be replayed ({error})") from error


def _numbered(shape: tuple[int, ...]) -> Array:
    """From 1, so that 0 marks what the op fills with zeros."""
    return np.arange(1, math.prod(shape) + 1).reshape(shape)


@rewrite("movement-as-gather", Rank.COSTLY, _MOVERS, "replace {op} by a Gather of fixed indices")
def as_gather(b: Builder) -> str:
    x, shape, free = b.inputs[0], b.seen(b.inputs[0]), _has_free_batch(b)
    table = _replayed(b, _numbered((1, *shape[1:]) if free else shape))
    size, result = math.prod(shape[free:]), list(table.shape)
    if free:
        both = np.concatenate([np.atleast_1d(table), np.atleast_1d(np.where(table > 0, table + size, 0))])
        if table.shape[:1] != (1,) or not np.array_equal(_replayed(b, _numbered((2, *shape[1:]))), both):
            raise Declined("it mixes the samples of a batch whose size is not fixed")
        result[0] = -1
    if table.size > _LARGEST_TABLE or not table.size:
        raise Declined("its table of indices would be too large, or empty")
    rows = b("Pad", b("Reshape", x, [-1, size]), [[0, 0], [1, 0]])
    return b("Reshape", b.gather(rows, table.ravel().astype(INT), 1), np.array(result, INT))


@rewrite(
    "resize-as-products",
    Rank.LOWER,
    "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor",
    "replace {op} by fixed weights for its rows and its columns",
)
def resize_by_tables(b: Builder) -> str:
    _has_free_batch(b)
    x, (_, height, width, channels), nearest = b.inputs[0], b.seen(b.inputs[0]), "Nearest" in b.node.op
    sizes = list(_replayed(b, np.zeros((1, height, width, 1), _FLOAT)).shape[1:3])
    down = _replayed(b, np.eye(height, dtype=_FLOAT)[None, :, None], {1: np.array([sizes[0], 1])})[0, :, 0]
    across = _replayed(b, np.eye(width, dtype=_FLOAT)[None, None], {1: np.array([1, sizes[1]])})[0, 0]
    if nearest:
        return b.gather(b.gather(x, down.argmax(axis=1).astype(INT), 1), across.argmax(axis=1).astype(INT), 2)
    x, b.dtype = b.cast(x, b.dtype, _FLOAT), _FLOAT
    # Each product turns the axis that it resizes to the end, so two bring the image back in order.
    x = b.transposed(x, [0, 3, 1, 2])
    for shares, other in ((across, height), (down, sizes[1])):
        mixed = b("MatMul", b("Reshape", x, [-1, shares.shape[1]]), shares.T.astype(_FLOAT))
        x = b.transposed(b("Reshape", mixed, [-1, channels, other, len(shares)]), [0, 1, 3, 2])
    return b.transposed(x, [0, 2, 3, 1])


@rule("fold-constants", Rank.RESPELL)
def fold_constants(site: Site) -> Iterator[Candidate]:
    """Nodes that read only weights become the constants that they should give."""
    graph = graph_at(site)
    editor, constant = GraphEdit(graph, "folded"), Topology(graph).constant_nodes
    nodes = [node for node in site.nodes if node in constant and node.outputs == (node.key,)]
    values = {node: site.value(node.key) for node in nodes if graph.can_expose(node.key)}
    for node, array in values.items():
        if array is not None:
            editor.replace(node, editor.constant(array), array.dtype)
    if any(array is not None for array in values.values()):
        yield Candidate("store the true value of what is computed from weights alone", editor.finish())
