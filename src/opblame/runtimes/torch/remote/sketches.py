"""Sketches made on the GPU, so that only they cross to the host."""

from __future__ import absolute_import, division

import torch

from ....worker import sketch
from ....worker.hints import Any  # noqa: F401
from .tensors import dtype_name, is_dense, to_array

_signs = {}  # type: dict[str, Any]


def can_sketch(tensor):
    # type: (Any) -> bool
    return bool(is_dense(tensor) and tensor.numel() and dtype_name(tensor) in ("float16", "float32", "float64"))


def sketches(tensors):
    # type: (list[Any]) -> list[Any]
    """As `sketch.sketch` of each. The device is waited for once."""
    if not tensors:
        return []
    signs = _signs_on(tensors[0].device, max(tensor.numel() for tensor in tensors))
    parts = []
    for tensor in tensors:
        flat = tensor.reshape(-1).double()
        if flat.numel() % sketch.BUCKETS:
            flat = torch.cat([flat, flat.new_zeros(-flat.numel() % sketch.BUCKETS)])
        parts += [(flat * signs[: flat.numel()]).view(-1, sketch.BUCKETS).sum(0), flat.dot(flat).view(1)]
    rows = torch.cat(parts).view(len(tensors), -1).cpu().numpy()
    return [
        sketch.Sketched(
            sketch.of_finite(row, tensor.numel()) if row[-1] < float("inf") else sketch.sketch(to_array(tensor)),
            list(tensor.shape),
            dtype_name(tensor),
        )
        for row, tensor in zip(rows, tensors)
    ]


def _signs_on(device, size):
    # type: (Any, int) -> Any
    if str(device) not in _signs or _signs[str(device)].numel() < size:
        _signs[str(device)] = torch.from_numpy(sketch.signs_of(size)).to(device).double()
    return _signs[str(device)]
