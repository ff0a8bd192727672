"""Resizing a GraphDef, and taking the names out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from opblame.formats.graphdef.attributes import set_attribute
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.protos import copied
from opblame.model import editing
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors


def _by_op(table: editing.Places) -> editing.Places:
    return {op: places for ops, places in table.items() for op in ops.split()}


_SIZES = _by_op(
    {
        "Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput Fill": (0,),
        "BroadcastTo Conv2DBackpropFilter DepthwiseConv2dNativeBackpropFilter OneHot Reshape SplitV TopKV2": (1,),
        "ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate": (1,),
        "Slice StridedSlice TensorStridedSliceUpdate": (1, 2),
        "ScatterNd UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum": (2,),
        "CropAndResize": (3,),
    }
)
_STEERING = _by_op(
    {
        "Concat Split": (0,),
        "All Any ArgMax ArgMin Cumprod Cumsum CumulativeLogsumexp EuclideanNorm Max Mean Min Prod Sum": (1,),
        "ExpandDims MirrorPad Pad PadV2 ReverseV2 SpaceToBatch BatchToSpace Switch Tile Transpose": (1,),
        "BatchToSpaceND Dequantize FakeQuantWithMinMaxVars MatrixBandPart MaxPoolV2 Roll SpaceToBatchND": (1, 2),
        "ConcatV2 GatherV2 SplitV StridedSlice": (-1,),
        "OneHot ScaleAndTranslate": (2, 3),
        "CombinedNonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4": (2, 3, 4, 5),
        "NonMaxSuppressionV5": (2, 3, 4, 5),
        "Range": (0, 1, 2),
    }
)
_CHOICES: dict[str, Collection[Any]] = {
    "data_format": ("NHWC", "NCHW"),
    "is_training": (False, True),
    "mode": ("REFLECT", "SYMMETRIC", "MIN_COMBINED", "MIN_FIRST", "SCALED"),
    "padding": ("SAME", "VALID"),
}


class Editor(editing.Editor):
    edits_weights = True
    size_inputs, steering_inputs = _SIZES, _STEERING

    def choices(self, node: Node) -> Mapping[str, Collection[Any]]:
        flags = ("align_corners", "half_pixel_centers") if node.op.startswith("Resize") else ()
        return {**{key: _CHOICES[key] for key in node.attributes if key in _CHOICES}, **dict.fromkeys(flags, (True,))}

    def rebuilt(self, graph: Graph, feeds: Tensors, constants: Tensors, attributes: editing.Attributes) -> Graph:
        assert isinstance(graph, GraphDefGraph)
        defs, units = dict(graph.defs), {}
        for node, members in graph.units.items():
            changes = attributes.get(node, {})
            units[replace(node, attributes={**node.attributes, **changes})] = members
            for name, value in changes.items():
                defs[node.key] = copied(defs[node.key])
                set_attribute(defs[node.key], name, value)
        changed = GraphDefGraph(
            graph.header, defs, graph.weights, graph.outputs, flags=graph.flags, finals=graph.finals, units=units
        )
        return changed.cut(changed.nodes, feeds, graph.outputs, constants)

    def with_open_axes(self, graph: Graph, axes: Mapping[str, Collection[int]]) -> Graph:
        assert isinstance(graph, GraphDefGraph)
        defs = {name: copied(node) if name in axes else node for name, node in graph.defs.items()}
        for name in axes:
            for axis, dim in enumerate(defs[name].attr["shape"].shape.dim):
                dim.size = -1 if axis in axes[name] else dim.size
        return GraphDefGraph(
            graph.header, defs, graph.weights, graph.outputs, flags=graph.flags, finals=graph.finals, units=graph.units
        )

    def anonymous(self, graph: Graph) -> tuple[Graph, Mapping[str, str]] | None:
        """Functions, loops and assertions hold names and messages of their own."""
        assert isinstance(graph, GraphDefGraph)
        if graph.functions or any(node.op in ("Enter", "Assert", "CheckNumerics") for node in graph.defs.values()):
            return None
        names = {name: f"{node.op.lower()}_{index}" for index, (name, node) in enumerate(graph.defs.items())}
        unnamed = graph.renamed(names)
        for node in unnamed.defs.values():  # these are copies
            node.attr.pop("_user_specified_name", None)
        return unnamed, {each.name: names[each.name] for each in graph.inputs}
