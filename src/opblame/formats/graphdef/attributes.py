"""A node's attributes as plain values, and the defaults that old releases do not know."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import numpy as np

from opblame.formats.graphdef.protos import AttrValue, NodeDef
from opblame.formats.graphdef.tensors import code_of, dtype_of, to_array

_FLOAT, _INT32 = np.dtype("float32"), np.dtype("int32")
_BATCH_PRODUCTS = "BatchMatMul BatchMatMulV2 BatchMatMulV3"
_QUANTIZERS = "QuantizeV2 Dequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3"
_CALLS = "PartitionedCall StatefulPartitionedCall"
_SUPPRESSIONS = "NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4"
_WINDOWED = (
    "Conv2D Conv2DBackpropFilter Conv2DBackpropInput MaxPool DepthwiseConv2dNative "
    "DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput"
)
_SCATTERS = "GatherNd ScatterNd TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate"
# Attributes that ops have gained since TensorFlow 1.8: the name, its default, and the ops.
_GAINED: tuple[tuple[str, Any, str], ...] = (
    ("T", _FLOAT, f"{_SUPPRESSIONS} AdjustContrastv2 AdjustHue AdjustSaturation"),
    ("T_threshold", _FLOAT, _SUPPRESSIONS),
    ("Tcomplex", np.dtype("complex64"), "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"),
    ("Tk", _INT32, "TopKV2"),
    ("Treal", _FLOAT, "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"),
    ("Truncate", False, "Cast"),
    ("Tshape", _INT32, "TensorListGetItem"),
    ("axis", -1, _QUANTIZERS),
    ("bad_indices_policy", "", _SCATTERS),
    ("batch_dims", 0, "GatherV2"),
    ("config", "", _CALLS),
    ("config_proto", "", _CALLS),
    ("dtype", _FLOAT, "Dequantize"),
    ("ensure_minimum_range", float(np.float32(0.01)), "QuantizeV2"),
    ("executor_type", "", _CALLS),
    ("explicit_paddings", [], _WINDOWED),
    ("exponential_avg_factor", 1.0, "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"),
    ("grad_a", False, "MatMul"),
    ("grad_b", False, "MatMul"),
    ("grad_x", False, _BATCH_PRODUCTS),
    ("grad_y", False, _BATCH_PRODUCTS),
    ("half_pixel_centers", False, "ResizeBicubic ResizeBilinear ResizeNearestNeighbor QuantizedResizeBilinear"),
    ("include_batch_in_index", False, "MaxPoolWithArgmax"),
    ("incompatible_shape_error", True, "Equal NotEqual"),
    ("index_type", _INT32, "TopKV2"),
    ("narrow_range", False, _QUANTIZERS),
    ("noise", "uniform", "ExtractGlimpse"),
    ("resize_if_index_out_of_bounds", False, "TensorListSetItem"),
    ("round_mode", "HALF_TO_EVEN", "QuantizeAndDequantizeV2"),
    ("shape_type", _INT32, "ConcatOffset"),
)
LATE_DEFAULTS = {(op, name): default for name, default, ops in _GAINED for op in ops.split()}
# These describe the graph that the node was in, and make a cut of it fail to load.
_CONTEXT = ("_class", "_output_shapes")

_READERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.decode(errors="replace"),
    "i": int,
    "f": float,
    "b": bool,
    "type": dtype_of,
    "shape": lambda shape: None if shape.unknown_rank else tuple(dim.size for dim in shape.dim),
    "tensor": to_array,
    "func": lambda function: function.name,
    "placeholder": str,
}


def value_of(attribute: AttrValue) -> Any:
    """A type is a numpy dtype, a function is its name, and an unknown dimension is -1."""
    kind = attribute.WhichOneof("value")
    if kind in (None, "list"):
        return [_READERS[field.name](item) for field, items in attribute.list.ListFields() for item in items]
    return _READERS[kind](getattr(attribute, kind))


def attributes_of(node: NodeDef) -> dict[str, Any]:
    return {name: value_of(node.attr[name]) for name in sorted(node.attr) if not name.startswith("_")}


def set_attribute(node: NodeDef, name: str, value: Any) -> None:
    attribute = node.attr[name]
    attribute.Clear()
    match value:
        case AttrValue():
            attribute.CopyFrom(value)
        case bool():
            attribute.b = value
        case int() | np.integer():
            attribute.i = int(value)
        case float():
            attribute.f = value
        case str():
            attribute.s = value.encode()
        case list() | tuple():
            attribute.list.SetInParent()
            attribute.list.i.extend(map(int, value))
        case _:
            attribute.type = code_of(value)


def late_defaults(node: NodeDef) -> list[str]:
    """The attributes that are spelled out at their default, and that some release lacks."""
    late = (name for name in node.attr if (node.op, name) in LATE_DEFAULTS)
    return [name for name in late if value_of(node.attr[name]) == LATE_DEFAULTS[node.op, name]]


def strip(node: NodeDef, keep: Container[tuple[str, str]] = ()) -> list[str]:
    """Removes what says nothing and would stop a cut, or an old release, from loading. Returns the defaults removed."""
    stripped = [name for name in late_defaults(node) if (node.op, name) not in keep]
    for name in (*stripped, *(name for name in _CONTEXT if name in node.attr)):
        del node.attr[name]
    node.ClearField("experimental_debug_info")
    return stripped
