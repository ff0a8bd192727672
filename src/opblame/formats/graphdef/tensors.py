"""Element types and stored tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.graphdef.protos import DataType, NodeDef, TensorProto
from opblame.model.package import Blob
from opblame.model.values import Array

_PLAIN = {
    DataType.Value(f"DT_{name}"): np.dtype(dtype)
    for name, dtype in {
        "FLOAT": "float32",
        "DOUBLE": "float64",
        "HALF": "float16",
        "BFLOAT16": ml_dtypes.bfloat16,
        "STRING": object,
        **{name.upper(): name for name in ("bool", "complex64", "complex128")},
        **{f"{sign}int{bits}".upper(): f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    }.items()
}
QUANTIZED = {
    DataType.Value(f"DT_Q{name.upper()}"): np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32")
}
HANDLES = (DataType.DT_RESOURCE, DataType.DT_VARIANT)
_CODES = {dtype: code for code, dtype in _PLAIN.items()}
_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "object": "string_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
}
_SMALL = 1024


def dtype_of(code: int) -> np.dtype[Any] | None:
    """None for a type that no array has, such as a resource. Codes from 100 up are references."""
    return {**_PLAIN, **QUANTIZED}.get(code % 100)


def code_of(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    return int(DataType.DT_STRING if dtype.kind in "SU" else _CODES[dtype])


def to_array(tensor: TensorProto, content: bytes | memoryview | None = None) -> Array:
    """A list of values that is shorter than the shape repeats its last one, and an empty list means zeros."""
    dtype, shape = dtype_of(tensor.dtype), tuple(dim.size for dim in tensor.tensor_shape.dim)
    if dtype is None:
        return np.empty(0, object)
    if content := content or tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    listed = list(getattr(tensor, _FIELDS.get(dtype.name, "int_val")))
    if dtype.name in ("float16", "bfloat16"):
        values = np.array(listed, np.uint16).view(dtype)
    elif dtype.kind == "c":
        values = np.array(listed, np.finfo(dtype).dtype).view(dtype)
    else:
        values = np.array(listed, object) if dtype.kind == "O" else np.array(listed).astype(dtype)
    size = math.prod(shape)
    last = values[-1] if values.size else b"" if dtype.kind == "O" else 0
    return np.concatenate([values[:size], np.full(max(size - values.size, 0), last, dtype)]).reshape(shape)


def from_array(array: Array, code: int | None = None) -> TensorProto:
    tensor = TensorProto(dtype=code or code_of(array.dtype))
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if array.dtype.kind in "OSU":
        tensor.string_val.extend(item if isinstance(item, bytes) else str(item).encode() for item in array.flat)
    else:
        tensor.tensor_content = array.tobytes()
    return tensor


@dataclass(frozen=True, eq=False)
class Weight:
    """A Const's value. A large one's bytes are in `blob`, and `header` is the tensor without them."""

    header: TensorProto
    blob: Blob | None = None

    @staticmethod
    def of(tensor: TensorProto) -> Weight:
        content = tensor.tensor_content
        if not content and tensor.ByteSize() > _SMALL and tensor.dtype not in (DataType.DT_STRING, *HANDLES):
            content = to_array(tensor).tobytes()
        if len(content) <= _SMALL:
            return Weight(TensorProto.FromString(tensor.SerializeToString()))
        return Weight(TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape), Blob(content))

    @cached_property
    def array(self) -> Array:
        return to_array(self.header, self.blob.data if self.blob else None)


def constant(name: str, array: Array, code: int | None = None) -> tuple[NodeDef, Weight]:
    node, weight = NodeDef(name=name, op="Const"), Weight.of(from_array(np.asarray(array), code))
    node.attr["dtype"].type = weight.header.dtype
    return node, weight


def placeholder(name: str, code: int, shape: tuple[int | None, ...] | None) -> NodeDef:
    node = NodeDef(name=name, op="Placeholder")
    node.attr["dtype"].type = code
    node.attr["shape"].shape.unknown_rank = shape is None
    for size in shape or ():
        node.attr["shape"].shape.dim.add(size=-1 if size is None else size)
    return node
