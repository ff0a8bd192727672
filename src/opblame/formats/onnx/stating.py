"""The types and shapes of a model's outputs on given feeds, for runtimes that must be told them."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from onnx import TensorProto, TypeProto, ValueInfoProto, helper

from opblame.formats.onnx import packing, types
from opblame.formats.onnx.graph import OnnxGraph
from opblame.knowledge.platforms.evaluation import evaluate
from opblame.model.graph import Input
from opblame.model.values import Tensors


def stated(graph: OnnxGraph, feeds: Tensors, guarded: bool) -> tuple[OnnxGraph, list[Input]]:
    """An exporter states every output's shape, and a cut does not. Where an input has a free size, only ranks hold.

    If `guarded`, a Shape also reads each tensor that was exposed from inside, and is a further output.
    """
    is_fixed = all(map(_is_whole, graph.inputs))
    found = {name: _described(name, graph.types.get(name)) for name in graph.outputs} if is_fixed else {}
    if not (found and all(map(_is_whole, found.values()))):
        found = _inferred(graph, feeds)
    if not all(map(_is_whole, found.values())):
        with suppress(TypeError, ValueError):  # a feed that is no tensor
            made = (item for _, values in evaluate(graph, feeds) for item in values.items() if item[0] in found)
            found |= {name: Input(name, value.dtype, value.shape) for name, value in made if value.items is None}
    model, read = packing.copied(graph.skeleton), {name for node in graph.nodes for name in node.inputs}
    for output in [each for each in model.graph.output if not each.type.tensor_type.HasField("shape")]:
        if (known := found[output.name]).dtype is not None and known.sizes is not None:
            if guarded and output.name in read:
                model.graph.node.append(helper.make_node("Shape", [output.name], [guard := f"{output.name}/guard"]))
                model.graph.output.append(helper.make_tensor_value_info(guard, TensorProto.INT64, [len(known.sizes)]))
            shape = known.sizes if is_fixed else [f"{output.name}_{axis}" for axis in range(len(known.sizes))]
            output.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(known.dtype), shape))
    return OnnxGraph(model, graph.weights, graph.protos, graph.types), [found[name] for name in graph.outputs]


def _described(name: str, known: TypeProto | None) -> Input:
    return types.as_input(ValueInfoProto(name=name, type=known))


def _is_whole(each: Input) -> bool:
    return each.dtype is not None and each.sizes is not None and None not in each.sizes


def _inferred(graph: OnnxGraph, feeds: Tensors) -> dict[str, Input]:
    model = packing.copied(graph.skeleton)
    del model.graph.value_info[:]
    for each in model.graph.input:
        if isinstance(fed := feeds.get(each.name), np.ndarray):
            each.type.CopyFrom(helper.make_tensor_type_proto(each.type.tensor_type.elem_type, fed.shape))
    for each in model.graph.output:
        if each.type.HasField("tensor_type"):
            each.type.tensor_type.ClearField("shape")
    inferred = types.infer(model, graph.weights.values(), follows_values=True)
    return {name: _described(name, inferred.get(name)) for name in graph.outputs}
