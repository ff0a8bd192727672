"""The declared and inferred types of a model's tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, ValueInfoProto, checker, helper, shape_inference

from opblame.formats.onnx.packing import SMALL_WEIGHT, copied, is_foreign_to_numpy
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Input


def as_input(info: ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type)) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Input(info.name, dtype, None)
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Input(info.name, dtype, tuple(sizes))


def infer(skeleton: ModelProto, weights: Iterable[Weight], *, follows_values: bool = False) -> dict[str, TypeProto]:
    model = copied(skeleton)
    declared = {each.name for each in model.graph.input}
    for weight in weights:
        header = weight.header
        if weight.blob.data.nbytes <= SMALL_WEIGHT:
            model.graph.initializer.append(weight.whole())
        if header.name not in declared and (weight.blob.data.nbytes > SMALL_WEIGHT or model.ir_version < 4):
            model.graph.input.append(helper.make_tensor_value_info(header.name, header.data_type, list(header.dims)))
    with suppress(shape_inference.InferenceError, checker.ValidationError):  # the declared types are still of use
        model = shape_inference.infer_shapes(model, data_prop=follows_values)
    graph = model.graph
    return {each.name: each.type for each in (*graph.value_info, *graph.output, *graph.input)}


def fed_type(name: str, array: Any, known: TypeProto | None, symbols: Collection[str]) -> ValueInfoProto:
    """The type of a cut's input: the array's own, except for the dimensions that the model leaves open."""
    element_type: int = helper.np_dtype_to_tensor_dtype(np.dtype(object) if array.dtype.kind in "SU" else array.dtype)
    shape = list(array.shape)
    if known is not None:
        if is_foreign_to_numpy(known.tensor_type.elem_type):
            element_type = known.tensor_type.elem_type
        if len(known.tensor_type.shape.dim) == len(shape):
            dims = zip(known.tensor_type.shape.dim, shape, strict=True)
            shape = [dim.dim_param if dim.dim_param in symbols else size for dim, size in dims]
    return helper.make_tensor_value_info(name, element_type, shape)


def exposed_type(name: str, known: TypeProto | None) -> ValueInfoProto:
    """With no shape: a runtime that trusted a stated one would be steered by it."""
    if known is None or not known.tensor_type.elem_type:
        return ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, known.tensor_type.elem_type, None)


def fits(info: ValueInfoProto, array: Any) -> bool:
    return not isinstance(array, np.ndarray) or as_input(info).takes(array.shape)
