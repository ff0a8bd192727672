"""Rewrites that keep the ops and change what is around them: barriers, batches, devices and types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.nodes import stated_type
from opblame.formats.graphdef.protos import AttrValue, split
from opblame.formats.graphdef.rewrites.builder import INT, Builder, Unneeded, graph_at, rewrite
from opblame.formats.graphdef.rewrites.windows import CONVOLUTIONS
from opblame.formats.graphdef.tensors import QUANTIZED, dtype_of
from opblame.model.graph import Node
from opblame.remedies.rule import Candidate, Rank, Site, rule

_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64", "int32": "int64"}
_WIDER |= dict.fromkeys(("int8", "uint8", "int16", "uint16"), "int32")
# Their type's bits or limits are part of their meaning, or they compute nothing.
_NOT_WIDENED = "Array Bit Invert List Merge Quantize Rank SegmentMax SegmentMin Shape Shift Size Switch"
# The inputs of type T, where that is not all of that dtype.
_DATA_INPUTS = {"FusedBatchNormV2": 1, "FusedBatchNormV3": 1, "CropAndResize": 1, "ScaleAndTranslate": 1}
_SAME_IN_INT64 = "Abs Add AddN AddV2 Div FloorDiv FloorMod Maximum Minimum Mod Mul Neg Pow Square Sub TruncateDiv"


def _single(site: Site) -> list[Node]:
    return [node for node in site.nodes if len(graph_at(site).units[node]) == 1]


def _dtype(site: Site, tensor: str) -> np.dtype[Any] | None:
    graph = graph_at(site)
    if tensor in graph.constants:
        return graph.constants[tensor].dtype
    name, port = (tensor, 0) if tensor in graph.defs else split(tensor)
    stated = stated_type(graph.defs[name], port)
    if stated in QUANTIZED or not graph.can_expose(tensor):
        return None
    return site.seen[tensor][0] if tensor in site.seen else dtype_of(stated or 0)


def _loose_shape(site: Site, tensor: str) -> AttrValue:
    """Only the rank, but for what steers an op: some cannot be loaded without knowing its length."""
    if tensor in site.graph.constants:
        sizes = site.graph.constants[tensor].shape
    elif tensor in site.seen:
        sizes = (-1,) * len(site.seen[tensor][1])
    else:
        return AttrValue(shape={"unknown_rank": True})
    return AttrValue(shape={"dim": [{"size": size} for size in sizes]})


def _barred(site: Site, edges: Sequence[tuple[Node, str]], *, hides_shape: bool) -> GraphEdit:
    """Grappler prunes an Identity. It keeps a Snapshot, and does not even look through an input that could be fed."""
    editor = GraphEdit(graph_at(site), "barrier")
    for node, tensor in edges:
        if hides_shape:
            barrier = editor.add(
                "PlaceholderWithDefault", [tensor], dtype=_dtype(site, tensor), shape=_loose_shape(site, tensor)
            )
        else:
            barrier = editor.add("Snapshot", [tensor], T=_dtype(site, tensor))
        editor.reroute(node, tensor, barrier)
    return editor


@rule("barrier", Rank.SEPARATE)
def barrier(site: Site) -> Iterator[Candidate]:
    nodes = _single(site)
    makers = {name: node for node in nodes for name in node.outputs}
    edges = [(node, name) for node in nodes for name in dict.fromkeys(node.inputs) if _dtype(site, name) is not None]
    inner = [(node, name) for node, name in edges if name in makers]
    ways = {
        "keep the nodes apart with Snapshot": (inner, False),
        "keep the nodes apart, and hide their shapes": (inner, True),
        "hide every input from the optimiser": (edges, True),
    }
    for place, (summary, (barred, hides_shape)) in enumerate(ways.items()):
        if barred:
            yield Candidate(summary, _barred(site, barred, hides_shape=hides_shape).finish(), variant=place)


@rewrite(
    "split-batch",
    Rank.REARRANGE,
    f"{CONVOLUTIONS} AvgPool AvgPool3D BiasAdd DepthToSpace LRN MaxPool MaxPool3D ResizeBicubic ResizeBilinear "
    "ResizeNearestNeighbor SpaceToDepth",
    "run {op} on each half of the batch",
)
def split_batch(b: Builder) -> str:
    x, rank = b.inputs[0], b.rank()
    if b.seen(x)[0] < 2:
        raise Unneeded
    half, rest = b.ints("FloorDiv", b.sizes(x, [0]), 2), rank - 1
    first = b("Slice", x, [0] * rank, b.vector(half, [-1] * rest), Index=INT)
    second = b("Slice", x, b.vector(half, [0] * rest), [-1] * rank, Index=INT)
    dtype = np.dtype("float32") if b.node.op in ("ResizeBicubic", "ResizeBilinear") else b.dtype
    return b.concat([b.like(part, *b.inputs[1:]) for part in (first, second)], T=dtype)


@rule("on-the-cpu", Rank.MOVE)
def on_the_cpu(site: Site) -> Iterator[Candidate]:
    if (nodes := _single(site)) and (site.target is None or site.target.device != "cpu"):
        editor = GraphEdit(graph_at(site), "on_the_cpu")
        for node in nodes:
            editor.place(node, "/device:CPU:0")
        yield Candidate("run it on the CPU", editor.finish())


def _type_attribute(node: Node) -> str:
    return "Tparams" if "Tparams" in node.attributes else "T"


def _can_widen(site: Site, node: Node) -> bool:
    narrow = node.attributes.get(_type_attribute(node))
    if not isinstance(narrow, np.dtype) or narrow.name not in _WIDER or node.outputs != (node.key,):
        return False
    if any(word in node.op for word in _NOT_WIDENED.split()) or _dtype(site, node.key) is None:
        return False
    if node.op in _DATA_INPUTS and narrow.itemsize > 2:
        return False
    return narrow != INT or node.op in _SAME_IN_INT64.split()


@rule("wider-type", Rank.MOVE)
def wider_type(site: Site) -> Iterator[Candidate]:
    """Tensors between the nodes stay wide. oneDNN and most fusions leave float64 alone, so this avoids them too."""
    editor = GraphEdit(graph_at(site), "wider")
    wide: dict[str, str] = {}
    nodes = [node for node in _single(site) if _can_widen(site, node)]
    for node in nodes:
        b, attribute = Builder(site, editor, node), _type_attribute(node)
        narrow, wider, inputs = b.dtype, np.dtype(_WIDER[b.dtype.name]), list(node.inputs)
        for place, name in enumerate(inputs[: _DATA_INPUTS.get(node.op)]):
            if _dtype(site, name) == narrow:
                inputs[place] = wide.get(name) or b.cast(name, narrow, wider)
        result = b.like(*inputs, **{attribute: wider})
        always_single = node.op.startswith(("ResizeA", "ResizeB", "CropAndResize", "ScaleAndTranslate"))
        if _dtype(site, node.key) == narrow and not always_single:
            wide[node.key], result = result, b.cast(result, wider, narrow)
        editor.replace(node, result)
    if nodes:
        yield Candidate("compute in a wider type", editor.finish())
