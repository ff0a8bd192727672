"""The trail: a few numbers about each tensor of every call, where only the first calls are kept whole."""

from __future__ import absolute_import, division

import io
import json
import math
import os
import zlib

import numpy as np

from .. import sketch
from ..hints import Any  # noqa: F401

# A tensor of up to this many values is kept as it is. A larger one becomes this many signed sums.
FEW_VALUES, SUMS = 16, 8
MOST_CALLS, MOST_WRITTEN = 10000, 32 << 20
_MOST_READ = 16 << 30
# A link sends a file again whenever it has grown.
_FILE_BYTES = 128 << 10
_HIGHEST_MASK = -9e3


def digest(name, array, dtype):
    # type: (Any, Any, str) -> dict[str, Any]
    entry = {"name": name, "dtype": dtype, "shape": list(array.shape)}
    if array.dtype.kind == "c":
        array = np.array([array.real, array.imag])
    elif array.dtype.kind not in "biuf":
        return dict(entry, values=[zlib.crc32(json.dumps(array.tolist(), default=repr).encode("ascii")) & 0xFFFFFFFF])
    if array.size and array.dtype.kind != "f":
        entry["last"] = int(array.flat[array.size - 1])
    elif array.size and array.ndim:
        entry["top"] = int(array[(-1,) * (array.ndim - 1)].argmax())
    if array.size <= FEW_VALUES:
        return dict(entry, values=array.ravel().tolist())
    found = sketch.sketch(array)
    if found[sketch.SUM_OF_SQUARES] >= _HIGHEST_MASK**2 or found[sketch.NEGATIVE_INFINITIES]:
        found = _without_mask(array, found)
    sums = found[: sketch.BUCKETS].reshape(-1, SUMS).sum(axis=0).tolist()
    odd = found[sketch.NANS : sketch.SIZE].sum()
    return dict(entry, sums=sums, norm=math.sqrt(found[sketch.SUM_OF_SQUARES]), not_finite=int(odd))


def _without_mask(array, found):
    # type: (Any, Any) -> Any
    """A mask of -1e9 would hide every other value. As -1 it still shows where it lies."""
    if array.dtype.kind != "f":
        return found
    with np.errstate(invalid="ignore"):
        is_low = array <= _HIGHEST_MASK
        plain = np.where(is_low, -1, array)
        is_mask = is_low.any() and 20 * float(np.abs(plain).max()) < -float(array[is_low].max())
    return sketch.sketch(plain) if is_mask else found


class Trail(object):
    """Lines of JSON, each written as it is known, so that a crash keeps them. `tell` takes fields of the manifest."""

    def __init__(self, folder, tell):
        # type: (str, Any) -> None
        self.calls, self.is_open = 0, True
        self._folder, self._tell, self._read, self._written = folder, tell, 0, 0
        self._files = []  # type: list[str]

    def begin(self, inputs):
        # type: (list[dict[str, Any]]) -> bool
        """Counts a call. False once the trail is long enough."""
        self.calls += 1
        if self.is_open and (self.calls > MOST_CALLS or self._written > MOST_WRITTEN or self._read > _MOST_READ):
            self.is_open = False
            self._tell(trail_is_cut=True)
        if self.is_open:
            self.add(self.calls, "inputs", inputs)
        return self.is_open

    def add(self, call, role, tensors):
        # type: (int, str, list[dict[str, Any]]) -> None
        was_open, self.is_open = self.is_open, False  # A failure ends it: a trail with a gap would pair wrong calls.
        digests = [digest(each["name"], each["array"], each["dtype"]) for each in tensors if _is_plain(each["array"])]
        line = json.dumps({"call": call, role: digests}, separators=(",", ":"), sort_keys=True, default=str) + "\n"
        if self._written >= len(self._files) * _FILE_BYTES:
            self._files.append("calls-%d.jsonl" % (len(self._files) + 1))
            self._tell(trail=list(self._files))
        with io.open(os.path.join(self._folder, self._files[-1]), "ab") as file:
            file.write(line.encode("ascii"))
        self._written += len(line)
        self._read += sum(each["array"].nbytes for each in tensors)
        self.is_open = was_open


def _is_plain(array):
    # type: (Any) -> bool
    return not array.dtype.hasobject
