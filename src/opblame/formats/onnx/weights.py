"""Initializers, held apart from the graph so that cutting and sending never copy them."""

from __future__ import annotations

import math
import os
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opblame.errors import UsageError
from opblame.model.package import Blob
from opblame.model.values import Array


class Weight:
    """An initializer. `header` is the tensor without its raw bytes, which are in `blob`. Strings stay in the header."""

    def __init__(self, header: TensorProto, raw: bytes | memoryview) -> None:
        self.header = header
        self.blob = Blob(raw)

    @staticmethod
    def of(tensor: TensorProto, folder: Path | None = None, raw: memoryview | None = None) -> Weight:
        header = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        if tensor.data_location == TensorProto.EXTERNAL:
            return Weight(header, _mapped(tensor, folder))
        if tensor.data_type == TensorProto.STRING:
            header.string_data.extend(tensor.string_data)
            return Weight(header, b"")
        if raw is not None:
            return Weight(header, raw)
        if not tensor.HasField("raw_data"):
            tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
        return Weight(header, tensor.raw_data)

    @staticmethod
    def from_array(name: str, array: Array) -> Weight:
        return Weight.of(numpy_helper.from_array(np.asarray(array), name))

    def named(self, name: str) -> Weight:
        """The same bytes, which a worker that has them is not sent again."""
        other = Weight(TensorProto(), b"")
        other.header.CopyFrom(self.header)
        other.header.name, other.blob = name, self.blob
        return other

    @cached_property
    def array(self) -> Array:
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(self.header.data_type))
        packed = dtype.kind == "O" or self.blob.data.nbytes != math.prod(self.header.dims) * dtype.itemsize
        if packed or dtype.name.endswith(("int2", "int4")) or dtype.name.startswith("float4"):
            try:
                return numpy_helper.to_array(self.whole())
            except ValueError as error:
                raise UsageError(
                    f"The weight {self.header.name!r} has {self.blob.data.nbytes:,} bytes, which do not fit its shape "
                    f"{list(self.header.dims)}. The model is damaged: export or copy it again."
                ) from error
        return np.frombuffer(self.blob.data, dtype).reshape(tuple(self.header.dims))

    def whole(self) -> TensorProto:
        tensor = TensorProto()
        tensor.CopyFrom(self.header)
        if self.header.data_type != TensorProto.STRING:
            tensor.raw_data = bytes(self.blob.data)
        return tensor


def _mapped(tensor: TensorProto, folder: Path | None) -> memoryview:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(os.fsdecode(entries.get("location", "")))
    if folder is None or not _stays_inside(location, folder):
        raise UsageError(
            f"The weight {tensor.name!r} is kept at {str(location)!r}, outside the model's folder. "
            "Save the model with its external data beside it."
        )
    path = folder / location
    if not path.is_file():
        raise UsageError(f"The model keeps its weights in {path}, which is missing. Copy it beside the model.")
    size = path.stat().st_size
    offset = int(entries.get("offset", 0))
    length = int(entries.get("length", size - offset))
    if min(offset, length) < 0 or offset + length > size:
        raise UsageError(f"{path} ends before the weight {tensor.name!r} does. Copy it again, or run `git lfs pull`.")
    return _map_file(path, size, path.stat().st_mtime_ns)[offset : offset + length]


def _stays_inside(location: Path, folder: Path) -> bool:
    if location.is_absolute() or ".." in location.parts:
        return False
    # Download caches link the model and its data into one store.
    homes = {folder.resolve(), *(model.resolve().parent for model in folder.glob("*.onnx"))}
    return any((folder / location).resolve().is_relative_to(home) for home in homes)


@lru_cache(maxsize=8)
def _map_file(path: Path, size: int, modified: int) -> memoryview:
    """One mapping serves all the weights in a file: each would otherwise hold a descriptor."""
    return np.memmap(path, np.uint8, "r").data if size else memoryview(b"")
