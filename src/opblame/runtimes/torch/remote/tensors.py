"""Between arrays and tensors. What numpy lacks travels as floats: bfloat16, quantised and complex values."""

from __future__ import absolute_import, division

import numpy as np
import torch

from ....worker.hints import Any  # noqa: F401
from .layouts import placement

_IN_NUMPY = ("float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool")


def dtype_name(tensor):
    # type: (Any) -> str
    return str(tensor.dtype).split(".")[-1]


def is_dense(tensor):
    # type: (Any) -> bool
    return tensor.layout == torch.strided and not getattr(tensor, "is_nested", False)


def is_float(tensor):
    # type: (Any) -> bool
    return "float" in dtype_name(tensor)


def layout_of(tensor, device):
    # type: (Any, Any) -> dict[str, Any]
    """`sealed` marks a tensor that cannot be made again from an array, so that no cut may begin or end at it.

    A nested tensor has `lengths`, which are empty unless it holds sequences of vectors.
    """
    layout = {"dtype": dtype_name(tensor)}  # type: dict[str, Any]
    if getattr(tensor, "is_nested", False):
        shapes = [list(each.shape) for each in tensor.unbind()]
        if not shapes or any(len(shape) != 2 or shape[1] != shapes[0][1] for shape in shapes):
            return dict(layout, lengths=[], sealed=True)
        return dict(layout, lengths=[shape[0] for shape in shapes])
    if not is_dense(tensor):
        return dict(layout, sealed=True)
    layout.update(shape=list(tensor.shape), strides=list(tensor.stride()), offset=tensor.storage_offset())
    if tensor.device.type != device.type:
        layout["on_cpu"] = True
    if getattr(tensor, "is_quantized", False):
        if "per_tensor" not in str(tensor.qscheme()):
            return dict(layout, sealed=True)
        layout.update(scale=tensor.q_scale(), zero_point=tensor.q_zero_point())
    return layout


def to_array(tensor):
    # type: (Any) -> Any
    if getattr(tensor, "is_nested", False):  # first, as PyTorch 1.12 cannot detach one
        tensor = tensor.to_padded_tensor(0.0)
    tensor = tensor.detach()
    if getattr(tensor, "is_quantized", False):
        tensor = tensor.dequantize()
    if not is_dense(tensor):
        tensor = tensor.to_dense()
    if hasattr(tensor, "resolve_conj"):
        tensor = tensor.resolve_conj().resolve_neg()
    tensor = tensor.cpu()
    if "complex" in dtype_name(tensor):
        tensor = torch.view_as_real(tensor)
    return (tensor if dtype_name(tensor) in _IN_NUMPY or not is_float(tensor) else tensor.float()).numpy()


def from_array(array, layout, device):
    # type: (Any, dict[str, Any], Any) -> Any
    """A tensor of its own memory, with the type and the strides that the model had there."""
    array, name = np.asarray(array), layout.get("dtype", "")
    device = "cpu" if layout.get("on_cpu") else device
    if "complex" in name:
        array = np.ascontiguousarray(array, "f8").view("c16")[..., 0]
    if array.dtype == np.bool_ and not hasattr(torch, "bool"):
        array = array.astype(np.uint8)
    placed = placement(array, layout)
    tensor = torch.from_numpy(array.reshape(-1).copy() if placed is None else placed[0])
    if "scale" in layout:
        tensor = torch.quantize_per_tensor(tensor.float(), layout["scale"], layout["zero_point"], getattr(torch, name))
    elif name:
        tensor = tensor.to(getattr(torch, name, tensor.dtype))
    tensor = tensor.to(device)
    if layout.get("lengths"):
        is_real = torch.arange(array.shape[1])[None] < torch.tensor(layout["lengths"])[:, None]
        return torch._nested_tensor_from_mask(tensor.reshape(array.shape), is_real.to(device))
    if placed is None:
        return tensor.reshape(array.shape)
    return tensor.as_strided(array.shape, placed[2], placed[1])


def copy_of(tensor):
    # type: (Any) -> Any
    """As `clone`, which would close the gaps between elements, and on old releases forget their order too."""
    if not is_dense(tensor) or tensor.numel() == 0 or getattr(tensor, "is_quantized", False):
        return tensor.clone()
    size = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride()))
    lead = tensor.storage_offset() % 64
    flat = tensor.as_strided((lead + size,), (1,), tensor.storage_offset() - lead).clone()
    return flat.as_strided(tensor.shape, tensor.stride(), lead)


def distance(first, second):
    # type: (Any, Any) -> float
    """Relative, in L2, over the elements that are finite in both."""
    a, b = to_array(first).astype("f8"), to_array(second).astype("f8")
    if a.shape != b.shape or (np.isfinite(a) != np.isfinite(b)).any():
        return float("inf")
    a, b = a[np.isfinite(b)], b[np.isfinite(b)]
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(a - b)) / max(float(np.linalg.norm(b)), 1e-30)
