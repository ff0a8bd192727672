"""Dilated convolutions as TensorFlow lowers them: SpaceToBatchND, a convolution, BatchToSpaceND."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.rewrites.builder import INT, Builder, graph_at, rewritten
from opblame.formats.tensor_ops import same_pads
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule

_ENDS = ("SpaceToBatchND", "BatchToSpaceND")


@dataclass(frozen=True)
class _Lowered:
    folding: Node
    convolution: Node
    unfolding: Node


@rule("native-dilation", Rank.RESPELL)
def native_dilation(site: Site) -> Iterator[Candidate]:
    """SpaceToBatchND, Conv2D, BatchToSpaceND -> Conv2D(dilations). In NCHW, GPUs of TensorFlow 1 use cuDNN for it."""
    graph, culprits = graph_at(site), set(site.nodes)
    found = [each for each in _lowered_convolutions(graph) if not culprits.isdisjoint(vars(each).values())]
    if found:
        yield Candidate("use a native dilated convolution", _native(graph, found, channels_first=False))
        if site.target is None or site.target.device != "cpu":
            turned = _native(graph, found, channels_first=True)
            yield Candidate("use a native dilated convolution in NCHW", turned, variant="NCHW")


@rule("space-to-batch-by-reshaping", Rank.LOWER)
def by_reshaping(site: Site) -> Iterator[Candidate]:
    nodes = [node for node in site.nodes if node.op in _ENDS]
    if graph := rewritten(site, nodes, "space_to_batch", _by_reshaping):
        yield Candidate("move between space and batch with Pad, Reshape and Transpose", graph)


def _lowered_convolutions(graph: GraphDefGraph) -> Iterator[_Lowered]:
    """Not depthwise ones: TensorFlow 1 ignores their dilations, and says nothing."""
    producers, constants = Topology(graph).producers, graph.constants
    for unfolding in (node for node in graph.nodes if node.op == "BatchToSpaceND"):
        convolution = producers.get(unfolding.inputs[0])
        if convolution is None or convolution.op != "Conv2D":
            continue
        folding, get = producers.get(convolution.inputs[0]), convolution.attributes.get
        plain = {*get("strides", ()), *get("dilations", ())} == {1} and get("padding") == "VALID"
        if folding is None or folding.op != "SpaceToBatchND" or not plain or get("data_format", "NHWC") != "NHWC":
            continue
        blocks = [constants[node.inputs[1]].tolist() for node in (folding, unfolding) if node.inputs[1] in constants]
        if len(blocks) == 2 and blocks[0] == blocks[1] and len(blocks[0]) == 2:
            yield _Lowered(folding, convolution, unfolding)


def _native(graph: GraphDefGraph, found: list[_Lowered], channels_first: bool) -> GraphDefGraph:
    editor = GraphEdit(graph, "native_dilation")
    for each in found:
        b = Builder(Site(graph, ()), editor, each.convolution)
        (x, block, pads), crops, filters = each.folding.inputs, each.unfolding.inputs[2], each.convolution.inputs[1]
        rates, padding, net = graph.constants[block].tolist(), "VALID", None
        if pads in graph.constants and crops in graph.constants:  # what is cropped need not be padded
            net = graph.constants[pads].astype(INT) - graph.constants[crops].astype(INT)
            net = net if (net >= 0).all() else None
        if net is None:
            x = b("Pad", x, b.vector([[0, 0]], _edges(b, each.folding), [[0, 0]]))
        elif filters in graph.constants and net.tolist() == _same_pads(graph.constants[filters].shape[:2], rates):
            padding = "SAME"
        elif net.any():
            x = b("Pad", x, np.pad(net, [(1, 1), (0, 0)]))
        if channels_first:
            x = b.transposed(x, [0, 3, 1, 2])
            y = b.like(x, filters, dilations=[1, 1, *rates], padding=padding, data_format="NCHW")
            y = b.transposed(y, [0, 2, 3, 1])
        else:
            y = b.like(x, filters, dilations=[1, *rates, 1], padding=padding)
        editor.replace(each.unfolding, y if net is not None else _cropped(b, y, _edges(b, each.unfolding)))
    return editor.finish()


def _same_pads(kernel: tuple[int, ...], rates: list[int]) -> list[list[int]]:
    return [list(same_pads(1, width, 1, rate)) for width, rate in zip(kernel, rates, strict=True)]


def _edges(b: Builder, node: Node) -> str:
    """Its paddings or crops, in int32."""
    return b.cast(node.inputs[2], node.attributes.get("Tpaddings", node.attributes.get("Tcrops", INT)), INT)


def _cropped(b: Builder, x: str, crops: str, count: int = 2) -> str:
    """`x` has a batch axis, `count` spatial ones and one more."""
    before = b.ints("Reshape", b.sliced(crops, [slice(None), slice(1)], T=INT), [-1])
    kept = b.ints("Sub", b.sizes(x, range(1, count + 1)), b.ints("Sum", crops, 1))
    return b("Slice", x, b.vector([0], before, [0]), b.vector([-1], kept, [-1]), Index=INT)


def _by_reshaping(b: Builder) -> str:
    """The axes after the spatial ones travel as one, so the rank need not be known."""
    block, x, edges = b.constant(1, "block shape").tolist(), b.inputs[0], _edges(b, b.node)
    count = len(block)
    if count > 3:
        raise Declined("a Transpose of that rank does not run everywhere")
    shape = b("Shape", x)
    rest = b.sliced(shape, [slice(count + 1, None)], T=INT)
    channels = b.ints("Prod", rest, [0], keep_dims=True)
    x = b("Reshape", x, b.vector(b.pick(shape, range(count + 1)), channels))
    inner, outer = list(range(2, 2 * count + 1, 2)), list(range(1, 2 * count, 2))
    order = [*inner, 0, *outer, 2 * count + 1]
    if b.node.op == "SpaceToBatchND":
        x = b("Pad", x, b.vector([[0, 0]], edges, [[0, 0]]))
        sizes = b.ints("FloorDiv", b.sizes(x, range(1, count + 1)), block)
        pairs = b.ints("Reshape", b.ints("Pack", sizes, block, N=2, axis=1), [-1])
        x = b.transposed(b("Reshape", x, b.vector([-1], pairs, channels)), order)
    else:
        sizes = b.pick(shape, range(1, count + 1))
        x = b.transposed(b("Reshape", x, b.vector([*block, -1], sizes, channels)), np.argsort(order).tolist())
        x = _cropped(b, b("Reshape", x, b.vector([-1], b.ints("Mul", sizes, block), channels)), edges, count)
        sizes = b.sizes(x, range(1, count + 1))
    return b("Reshape", x, b.vector([-1], sizes, rest))
