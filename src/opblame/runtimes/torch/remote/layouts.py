"""Where a tensor's elements lie in memory. This needs no torch, so the host shares it."""

from __future__ import absolute_import, division

import numpy as np

from ....worker.hints import Any  # noqa: F401


def strides_for(layout, shape):
    # type: (dict[str, Any], Any) -> list[int] | None
    """The recorded strides; for another shape, strides with the same order, gaps and broadcasts. None if plain."""
    was, strides, shape = layout.get("shape", []), layout.get("strides"), list(shape)
    if strides is None or len(was) != len(shape) or 0 in shape:
        return None
    if shape == was:
        return list(strides)
    result, old_extent, extent = [0] * len(shape), 1, 1
    for axis in sorted(range(len(shape)), key=lambda axis: (strides[axis], was[axis] > 1, -axis)):
        if strides[axis] == 0 and was[axis] > 1:
            continue
        gap = strides[axis] / old_extent if was[axis] > 1 else 1
        result[axis] = max(extent, int(np.ceil(extent * gap)))
        extent = result[axis] * shape[axis]
        old_extent = strides[axis] * was[axis] if was[axis] > 1 else old_extent
    return result


def plain_strides(shape):
    # type: (Any) -> list[int]
    return [int(np.prod([max(size, 1) for size in shape[axis + 1 :]])) for axis in range(len(shape))]


def extent(shape, strides):
    # type: (Any, Any) -> int
    return 1 + int(sum((size - 1) * stride for size, stride in zip(shape, strides)))


def window(flat, offset, shape, strides):
    # type: (Any, int, Any, Any) -> Any
    return np.lib.stride_tricks.as_strided(flat[offset:], shape, [stride * flat.itemsize for stride in strides])


def placement(array, layout):
    # type: (Any, dict[str, Any]) -> tuple[Any, int, list[int]] | None
    """A buffer, and the offset and strides at which it reads as the array. None where a plain copy is the same."""
    strides, offset = strides_for(layout, array.shape), layout.get("offset", 0) % 64  # the rest keeps the alignment
    if strides is None or (not offset and strides == plain_strides(array.shape)):
        return None
    # The gaps held other values, and a kernel that reads them must not find harmless zeros there.
    flat = np.resize(array.reshape(-1)[::-1], offset + extent(array.shape, strides))
    view = window(flat, offset, array.shape, strides)
    view[...] = array
    if not ((view == array) | (array != array)).all():  # elements that shared memory no longer share a value
        return None
    return flat, offset, strides


def written_through(old, new, old_layout, new_layout):
    # type: (Any, Any, dict[str, Any], dict[str, Any]) -> Any
    """`old` after `new`, which shares its memory, was written."""
    if [list(old.shape), list(new.shape)] != [old_layout["shape"], new_layout["shape"]]:
        raise ValueError("a write through a view holds only for the shapes that were traced")
    places = [(each["offset"], each["shape"], each["strides"]) for each in (old_layout, new_layout)]
    flat = np.zeros(max(offset + extent(shape, strides) for offset, shape, strides in places), np.result_type(old, new))
    window(flat, *places[0])[...] = old
    window(flat, *places[1])[...] = new
    return window(flat, *places[0]).copy()
