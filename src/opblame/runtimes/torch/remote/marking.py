"""Fills what CUDA's caching allocator will hand out next with a marker."""

from __future__ import absolute_import, division

import numpy as np
import torch

from ....worker.hints import Any  # noqa: F401

_MIB = 1 << 20
# The allocator has one pool for requests up to 1 MiB, in segments of 2 MiB, and another for the rest.
_PLUGS = (16 * _MIB, _MIB + 512, _MIB, 32 << 10, 512)


def mark_free_memory(device, marker, outputs):
    # type: (Any, int, Any) -> list[Any]
    """Returns tensors that plug the gaps between live ones. While they are kept, all free blocks are marked."""

    def block(size):
        # type: (int) -> Any
        return torch.empty(size, dtype=torch.uint8, device=device)

    plugs = []
    for size in _PLUGS:
        torch.cuda.empty_cache()
        reserved = _reserved()
        while _reserved() == reserved:
            plugs.append(block(size))
        plugs.pop()  # it made the allocator grow
    torch.cuda.empty_cache()
    needed = sum(int(np.prod(each["shape"])) * np.dtype(each["dtype"]).itemsize for each in outputs if each)
    marked = [block(size).fill_(marker) for size in [(needed // _MIB + 16) * 2 * _MIB] + [_MIB] * 8]
    del marked[:]
    return plugs


def _reserved():
    # type: () -> int
    return int((getattr(torch.cuda, "memory_reserved", None) or torch.cuda.memory_cached)())
