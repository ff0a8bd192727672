"""Resizing an ONNX graph, and taking the names out of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper

from opblame.formats.onnx import packing
from opblame.formats.onnx.bodies import Bodies
from opblame.formats.onnx.flaws import flaws_in
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import subgraphs
from opblame.model import editing
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_SIZES = {
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Col2Im": (1,),
    "ConstantOfShape": (0,),
    "DFT": (1,),
    "Expand": (1,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Reshape": (1,),
    "Resize": (3,),
    "Slice": (1, 2),
    "Split": (1,),
    "TopK": (1,),
}
_STEERING = {
    "Col2Im": (2,),
    "OneHot": (2,),
    "Pad": (1, 3),
    "Resize": (1, 2),
    "Slice": (3, 4),
    "Squeeze": (1,),
    "Tile": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS},
}
_SIZE_ATTRIBUTES = ("group", "hidden_size", "k", "split", "output_shape", "num_groups", "num_heads", "K", "N")
_CONVOLUTION_WEIGHT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}
_PADDING = {"auto_pad": ("SAME_UPPER", "SAME_LOWER")}
_SAMPLING = {"mode": ("nearest", "linear", "bilinear", "cubic"), "align_corners": (1,)}
_CHOICES: dict[str, Mapping[str, Collection[Any]]] = {
    "ArgMax": {"select_last_index": (1,)},
    "ArgMin": {"select_last_index": (1,)},
    "AveragePool": {"count_include_pad": (1,), **_PADDING},
    "Conv": _PADDING,
    "ConvTranspose": _PADDING,
    "DepthToSpace": {"mode": ("CRD",)},
    "GridSample": {**_SAMPLING, "padding_mode": ("border", "reflection")},
    "MaxPool": {"storage_order": (1,), **_PADDING},
    "Mod": {"fmod": (1,)},
    "Pad": {"mode": ("edge", "reflect", "wrap")},
    "Resize": {
        "mode": ("linear", "cubic"),
        "coordinate_transformation_mode": ("asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": ("floor", "ceil", "round_prefer_ceil"),
        "exclude_outside": (1,),
        "cubic_coeff_a": (-0.5,),
    },
    "RoiAlign": {"coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
    "Trilu": {"upper": (0,)},
}


class Editor(editing.Editor, Bodies):
    edits_weights = True
    size_inputs, steering_inputs = _SIZES, _STEERING

    def size_attributes(self, node: Node) -> Collection[str]:
        return [name for name in _SIZE_ATTRIBUTES if name in node.attributes]

    def choices(self, node: Node) -> Mapping[str, Collection[Any]]:
        return {**_CHOICES.get(node.op, {}), **({"axis": (0, 1, 2, 3, -1)} if "axis" in node.attributes else {})}

    def rebuilt(self, graph: Graph, feeds: Tensors, constants: Tensors, attributes: editing.Attributes) -> Graph:
        assert isinstance(graph, OnnxGraph)
        skeleton, tensors = packing.copied(graph.skeleton), {**constants, **feeds}
        protos = dict(
            _edited(node, proto, {**attributes.get(node, {}), **_kernel_shape(node, tensors)})
            for node, proto in graph.protos.items()
        )
        del skeleton.graph.value_info[:]
        for each in skeleton.graph.output:
            if each.type.HasField("tensor_type"):
                each.type.tensor_type.ClearField("shape")
        return OnnxGraph(skeleton, graph.weights, protos).cut(protos, feeds, graph.outputs, constants)

    def with_open_axes(self, graph: Graph, axes: Mapping[str, Collection[int]]) -> Graph:
        assert isinstance(graph, OnnxGraph)
        skeleton = packing.copied(graph.skeleton)
        for each in skeleton.graph.input:
            for axis, dim in enumerate(each.type.tensor_type.shape.dim):
                if axis in axes.get(each.name, ()):
                    dim.ClearField("dim_value")
        return OnnxGraph(skeleton, graph.weights, graph.protos)

    def flaws(self, graph: Graph) -> Iterator[tuple[Sequence[Node], str]]:
        assert isinstance(graph, OnnxGraph)
        return flaws_in(graph)

    def anonymous(self, graph: Graph) -> tuple[Graph, Mapping[str, str]] | None:
        assert isinstance(graph, OnnxGraph)
        if graph.skeleton.functions:
            return None
        whole = graph.to_proto()
        model = ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, graph=whole.graph)
        names = _Names()
        names.take_out_of(model.graph)
        return OnnxGraph.from_proto(model), {each.name: names.of("t", each.name) for each in graph.inputs}


def _kernel_shape(node: Node, tensors: Tensors) -> dict[str, Any]:
    """The attribute only repeats the weight's shape, so it follows that."""
    if node.op not in _CONVOLUTION_WEIGHT or "kernel_shape" not in node.attributes:
        return {}
    weight = tensors.get(node.inputs[_CONVOLUTION_WEIGHT[node.op]])
    return {} if weight is None else {"kernel_shape": list(weight.shape[2:])}


def _edited(node: Node, proto: NodeProto, changes: Mapping[str, Any]) -> tuple[Node, NodeProto]:
    copy = packing.copied(proto)
    for attribute in copy.attribute:
        if attribute.name in changes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, changes[attribute.name]))
    return replace(node, attributes={**node.attributes, **changes}), copy


class _Names:
    """Numbers tensors, nodes, dimensions and graphs in the order met."""

    def __init__(self) -> None:
        self._given: dict[str, dict[str, str]] = defaultdict(dict)

    def of(self, kind: str, name: str) -> str:
        given = self._given[kind]
        return name and given.setdefault(name, f"{kind}{len(given)}")

    def take_out_of(self, graph: GraphProto) -> None:
        graph.name = self.of("graph", graph.name or "graph")
        for info in (*graph.input, *graph.output, *graph.value_info):
            info.name = self.of("t", info.name)
            for dim in (dim for dim in info.type.tensor_type.shape.dim if dim.dim_param):
                dim.dim_param = self.of("size", dim.dim_param)
            _without_remarks(info)
        for weight in graph.initializer:
            weight.name = self.of("t", weight.name)
            _without_remarks(weight)
        for node in graph.node:
            node.name = self.of("node", node.name)
            for names in (node.input, node.output):
                names[:] = [self.of("t", name) for name in names]
            for attribute in node.attribute:
                attribute.ClearField("doc_string")
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")
                    _without_remarks(attribute.t)
            for inner in subgraphs(node):
                self.take_out_of(inner)
            _without_remarks(node)
        _without_remarks(graph)


def _without_remarks(message: Any) -> None:
    for name in ("doc_string", "metadata_props"):
        if name in message.DESCRIPTOR.fields_by_name:
            message.ClearField(name)
