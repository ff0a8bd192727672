"""Resizing a TFLite graph, and taking the names out of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.parts import Operator, Subgraph, Tensor
from opblame.formats.tflite.schema import REDUCTIONS
from opblame.model import editing
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors

# By op, the inputs that hold sizes, and the others that steer it.
_SIZES = {
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "FILL", "TRANSPOSE_CONV"), (0,)),
    **dict.fromkeys(("BROADCAST_TO", "ONE_HOT", "RESHAPE", "SPARSE_TO_DENSE", "SPLIT_V", "TOPK_V2"), (1,)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (1,)),
    **dict.fromkeys(("SCATTER_ND", "SLICE", "STRIDED_SLICE"), (2,)),
}
_STEERING = {
    **dict.fromkeys((*REDUCTIONS, "CUMSUM", "EXPAND_DIMS", "REVERSE_V2", "SLICE", "TILE", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "MIRROR_PAD", "PAD", "PADV2"), (1,)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), (1, 2)),
    **dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), (2, 3, 4, 5)),
    "RANGE": (0, 1, 2),
    "SPLIT": (0,),
    "SPLIT_V": (2,),
    "STRIDED_SLICE": (1, 3),
}
_CHOICES: dict[str, Collection[Any]] = {
    "align_corners": (True,),
    "approximate": (True,),
    "axis": (0, 1, 2, 3, -1),
    "beta": (1.0,),
    "fused_activation_function": ("RELU", "RELU6"),
    "half_pixel_centers": (True,),
    "mode": (1,),
}


class Editor(editing.Editor):
    edits_weights = True
    size_inputs, steering_inputs = _SIZES, _STEERING

    def parameters(self, graph: Graph) -> Collection[str]:
        assert isinstance(graph, TfliteGraph)
        laid_out = (name for name, tensor in graph.tensors.items() if _is_laid_out(tensor))
        return {*super().parameters(graph), *laid_out}

    def size_attributes(self, node: Node) -> Collection[str]:
        return ["new_shape"] if node.attributes.get("new_shape") and len(node.inputs) == 1 else []

    def choices(self, node: Node) -> Mapping[str, Collection[Any]]:
        return {option: values for option, values in _CHOICES.items() if option in node.attributes}

    def rebuilt(self, graph: Graph, feeds: Tensors, constants: Tensors, attributes: editing.Attributes) -> Graph:
        """The shapes stated for computed tensors stay as they were: runtimes work them out again."""
        assert isinstance(graph, TfliteGraph)
        tensors = dict(graph.tensors)
        for name, array in {**constants, **feeds}.items():
            tensor = tensors[name]
            if name in feeds or tensor.is_variable:
                tensors[name] = _rescaled(tensor.resized(array.shape))
            elif array is not graph.constants[name] and not _is_laid_out(tensor):
                tensors[name] = _rescaled(tensor.filled(array))
        operators = [
            replace(each, options={**each.options, **attributes.get(node, {}), **_following(each, tensors)})
            for node, each in graph.operators.items()
        ]
        read = dict.fromkeys(name for each in operators for name in each.inputs if name and tensors[name].data is None)
        unpackers = dict.fromkeys(each for name in read for each in graph.constants.behind(name))
        main = replace(graph.main, tensors=tensors, operators=[*unpackers, *operators])
        return TfliteGraph(graph.document.with_main(main))

    def anonymous(self, graph: Graph) -> tuple[Graph, Mapping[str, str]] | None:
        assert isinstance(graph, TfliteGraph)
        feeds = {name: np.broadcast_to(0, graph.tensors[name].shape) for name in graph.main.inputs}
        bare = graph.cut(graph.nodes, feeds, graph.outputs, {})
        if len(bare.document.subgraphs) > 1 or any(each.custom_code.startswith("Flex") for each in bare.main.operators):
            return None
        names = {name: f"t{index}" for index, name in enumerate(bare.main.used())}
        return TfliteGraph(bare.document.with_main(_renamed(bare.main, names))), names


def _is_laid_out(tensor: Tensor) -> bool:
    """Sparse and blockwise weights have tables that go with their very shape."""
    return tensor.sparsity is not None or bool(tensor.quantization and tensor.quantization.details[0])


def _rescaled(tensor: Tensor) -> Tensor:
    """With one scale for each channel that it now has."""
    given = tensor.quantization
    if given is None or given.scale.size < 2:
        return tensor
    count = tensor.shape[min(given.axis, len(tensor.shape) - 1)]
    scale, zero = np.resize(given.scale, count), np.resize(given.zero_point, count)
    return replace(tensor, quantization=replace(given, scale=scale, zero_point=zero, ranges=(None, None)))


def _following(operator: Operator, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """The options that only repeat an input."""
    inputs = [tensors[name] for name in operator.inputs if name]
    if operator.op == "DEPTHWISE_CONV_2D" and operator.options.get("depth_multiplier") and inputs[0].shape:
        return {"depth_multiplier": max(1, inputs[1].shape[-1] // inputs[0].shape[-1])}
    if operator.op == "RESHAPE" and operator.options.get("new_shape") and inputs[1:] and inputs[1].data is not None:
        return {"new_shape": inputs[1].array.ravel().tolist()}
    return {}


def _renamed(subgraph: Subgraph, names: Mapping[str, str]) -> Subgraph:
    def each_of(old: Collection[str]) -> tuple[str, ...]:
        return tuple(name and names[name] for name in old)

    def unnamed(tensor: Tensor, name: str) -> Tensor:
        if (given := tensor.quantization) is not None:
            companions = {key: unnamed(each, f"{name}_{key}") for key, each in given.companions.items()}
            given = replace(given, ranges=(None, None), companions=companions)
        return replace(tensor, name=name, label=None, quantization=given)

    operators = [
        replace(
            each,
            key=names.get(each.key, each.key),
            inputs=each_of(each.inputs),
            outputs=each_of(each.outputs),
            intermediates=each_of(each.intermediates),
        )
        for each in subgraph.operators
    ]
    tensors = {new: unnamed(subgraph.tensors[old], new) for old, new in names.items()}
    return Subgraph(tensors, operators, each_of(subgraph.inputs), each_of(subgraph.outputs))
