"""A model as file parts.

Protobuf merges messages that are written one after another. So a weight is appended to the weightless model as a few
bytes of framing followed by its own untouched buffer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper

from opblame.formats.onnx.weights import Weight
from opblame.model.package import Parts
from opblame.model.stored import field_start

Proto = TypeVar("Proto", ModelProto, NodeProto)
SMALL_WEIGHT = 1024
_LARGEST_SINGLE_FILE = 1800 * 2**20  # protobuf stops at 2 GiB
_ALIGNMENT = 4096
# No runtime takes these for doing nothing. Stopping at them keeps `aliases` short on a large graph.
_COMPUTING = {"Conv", "ConvInteger", "ConvTranspose", "Gather", "Gemm", "MatMul", "MatMulInteger", "QLinearConv"}


def copied(message: Proto) -> Proto:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def files(skeleton: ModelProto, weights: Sequence[Weight], name: str) -> dict[str, Parts]:
    model = copied(skeleton)
    large = [weight for weight in weights if weight.blob.data.nbytes > SMALL_WEIGHT]
    model.graph.initializer.extend(weight.whole() for weight in weights if weight.blob.data.nbytes <= SMALL_WEIGHT)
    if sum(weight.blob.data.nbytes for weight in large) > _LARGEST_SINGLE_FILE:
        return _with_external_data(model, large, name)
    parts: Parts = [model.SerializeToString()]
    for weight in large:
        size = weight.blob.data.nbytes
        prefix = weight.header.SerializeToString() + field_start(TensorProto.RAW_DATA_FIELD_NUMBER, size)
        for number in (GraphProto.INITIALIZER_FIELD_NUMBER, ModelProto.GRAPH_FIELD_NUMBER):
            prefix = field_start(number, len(prefix) + size) + prefix
        parts += [prefix, weight.blob]
    return {name: parts}


def _with_external_data(model: ModelProto, weights: Sequence[Weight], name: str) -> dict[str, Parts]:
    data: Parts = []
    offset = 0
    for weight in weights:
        size = weight.blob.data.nbytes
        tensor = model.graph.initializer.add()
        tensor.CopyFrom(weight.header)
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", f"{name}.data"), ("offset", offset), ("length", size)):
            tensor.external_data.add(key=key, value=str(value))
        padding = -size % _ALIGNMENT
        data += [weight.blob, bytes(padding)]
        offset += size + padding
    return {name: [model.SerializeToString()], f"{name}.data": data}


def is_foreign_to_numpy(element_type: int) -> bool:
    return bool(element_type) and np.dtype(helper.tensor_dtype_to_np_dtype(element_type)).isbuiltin == 2


def with_numpy_boundary(
    skeleton: ModelProto, weights: Mapping[str, Weight]
) -> tuple[ModelProto, dict[str, str], list[str]]:
    """Inputs and outputs in types that numpy lacks (bfloat16, float8, int4) go through float32, which holds them."""
    model = copied(skeleton)
    graph, inputs = model.graph, {}
    for each in graph.input:
        if is_foreign_to_numpy(element_type := each.type.tensor_type.elem_type) and each.name not in weights:
            inputs[each.name] = f"{each.name}_as_float32"
            graph.node.insert(0, helper.make_node("Cast", [inputs[each.name]], [each.name], to=element_type))
            each.name, each.type.tensor_type.elem_type = inputs[each.name], TensorProto.FLOAT
    for each in graph.output:
        if is_foreign_to_numpy(each.type.tensor_type.elem_type):
            graph.node.append(helper.make_node("Cast", [each.name], [f"{each.name}_to_float32"], to=TensorProto.FLOAT))
            each.name, each.type.tensor_type.elem_type = f"{each.name}_to_float32", TensorProto.FLOAT
    return model, inputs, [each.name for each in graph.output]


def outline(graph: GraphProto, nodes: Iterable[NodeProto]) -> dict[str, Any]:
    """What adapters need to know of a model, as a target has no onnx package to read it with. `nodes` are in order.

    `shapes` are the inputs', with -1 for a dynamic axis. `types` are the outputs', where they are numbers.
    `aliases` has each tensor that is an input under another name if the ops on its way do nothing, with that input.
    `unnamed` has the nodes without a name, by their op and place.
    """
    shapes = {
        each.name: [axis.dim_value if axis.HasField("dim_value") else -1 for axis in each.type.tensor_type.shape.dim]
        for each in graph.input
    }
    stated = ((each.name, each.type.tensor_type.elem_type) for each in graph.output)
    dtypes = {name: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for name, code in stated if code}
    aliases: dict[str, str] = {}
    quantized = False
    for node in nodes:
        quantized = quantized or node.op_type in ("QuantizeLinear", "DequantizeLinear")
        source = aliases.get(node.input[0], node.input[0]) if node.input else None
        if source in shapes and node.output and node.op_type not in _COMPUTING:
            aliases[node.output[0]] = source
    types = {name: dtype.name for name, dtype in dtypes.items() if dtype.kind in "biuf"}
    computing = enumerate(node for node in graph.node if node.op_type != "Constant")
    unnamed = {f"{n.op_type}_{place}": next(filter(None, n.output), n.op_type) for place, n in computing if not n.name}
    return {"shapes": shapes, "types": types, "aliases": aliases, "quantized": quantized, "unnamed": unnamed}
