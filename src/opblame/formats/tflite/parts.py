"""A model as immutable parts that refer to each other by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.tflite import contents
from opblame.model.package import Blob
from opblame.model.values import Array

_UNUSUAL_TYPES: dict[str, Any] = {
    "BFLOAT16": ml_dtypes.bfloat16,
    "FLOAT8_E4M3FN": ml_dtypes.float8_e4m3fn,
    "FLOAT8_E5M2": ml_dtypes.float8_e5m2,
    "INT2": np.int8,
    "INT4": np.int8,
    "UINT4": np.uint8,
    "RESOURCE": object,
    "STRING": object,
    "VARIANT": object,
}


@dataclass(frozen=True, eq=False)
class Quantization:
    """A tensor's levels.

    A real value is `scale * (stored - zero_point)`, with one of each or one for every index along `axis`. `ranges` and
    `details` are the schema's other fields. The tensors that `details` refers to are in `companions`.
    """

    scale: Array
    zero_point: Array
    axis: int = 0
    ranges: tuple[Any, Any] = (None, None)
    details: tuple[int, Any] = (0, None)
    companions: Mapping[str, Tensor] = field(default_factory=dict)

    @staticmethod
    def of(scale: Any, zero_point: Any = 0, axis: int = 0) -> Quantization:
        scales = np.array(scale, np.float32, ndmin=1)
        return Quantization(scales, np.broadcast_to(zero_point, scales.shape).astype(np.int64), axis)

    def along(self, rank: int) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast against the tensor."""
        # Converters leave a filter's axis on its bias, which has only one.
        shape = [-1 if axis == min(self.axis, rank - 1) else 1 for axis in range(rank)]
        zero = self.zero_point if self.zero_point.size else np.zeros(1)
        return self.scale.astype(np.float64).reshape(shape), zero.astype(np.float64).reshape(shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor, of the schema's `type`. `name` is unique in its subgraph; `label` is the file's, where that is not."""

    name: str
    type: str
    shape: tuple[int, ...]
    quantization: Quantization | None = None
    data: Blob | None = None
    signature: tuple[int, ...] | None = None
    is_variable: bool = False
    has_rank: bool = False
    sparsity: Any = None
    variants: Any = None
    label: str | None = None
    # True for a variable's value after the op that changes it, which is no tensor of its own in a file.
    is_update: bool = False

    @staticmethod
    def holding(name: str, array: Array, quantization: Quantization | None = None) -> Tensor:
        return Tensor(name, type_of(array.dtype), array.shape, quantization, Blob(contents.encode(array)))

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(_UNUSUAL_TYPES.get(self.type, self.type.lower()))
        return dtype

    @property
    def is_quantized(self) -> bool:
        given = self.quantization
        return given is not None and self.dtype.kind in "iu" and bool(given.scale.any() or given.details[0])

    def is_scaled_like(self, other: Tensor) -> bool:
        if not (self.is_quantized and self.quantization and other.is_quantized and other.quantization):
            return self.is_quantized == other.is_quantized
        mine, theirs = self.quantization, other.quantization
        same_scale = mine.scale.shape == theirs.scale.shape and np.allclose(mine.scale, theirs.scale, 1e-6, 0)
        return same_scale and np.array_equal(mine.zero_point, theirs.zero_point)

    @cached_property
    def array(self) -> Array:
        """A constant's values, or the zeros with which a variable starts."""
        if self.data is not None:
            return contents.decode(self.data.data, self.type, self.dtype, self.shape, self.sparsity)
        zero = self.quantization.zero_point[:1].sum() if self.quantization and self.type == "INT8" else 0
        return np.full(self.shape, zero, self.dtype)

    def resized(self, shape: Sequence[int]) -> Tensor:
        free = self.signature or self.shape
        fits = len(free) == len(shape) and all(size in (-1, given) for size, given in zip(free, shape, strict=True))
        return replace(self, shape=tuple(shape), signature=self.signature if fits else None)

    def filled(self, array: Array) -> Tensor:
        """A constant with these values and this tensor's quantisation."""
        kind = self.type if array.dtype == self.dtype else type_of(array.dtype)
        data = Blob(contents.encode(array, kind))
        return replace(self, type=kind, shape=array.shape, signature=None, data=data, sparsity=None, is_variable=False)


def type_of(dtype: np.dtype[Any]) -> str:
    return "STRING" if dtype.kind in "OSU" else dtype.name.upper()


@dataclass(frozen=True, eq=False)
class Operator:
    """An operator. `op` is a builtin's name, or CUSTOM. `options` are the fields of the table `options_kind`."""

    key: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    options_kind: str = ""
    version: int = 1
    custom_code: str = ""
    custom_options: bytes = b""
    intermediates: tuple[str, ...] = ()
    mutates: tuple[bool, ...] = ()

    @property
    def subgraphs(self) -> list[int]:
        """The indices of those that it runs."""
        found = [value for key, value in self.options.items() if "subgraph" in key and value is not None]
        return [index for value in found for index in np.ravel(value).tolist()]


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: Mapping[str, Tensor]
    operators: Sequence[Operator]
    inputs: Sequence[str]
    outputs: Sequence[str]
    name: str = "main"

    def used(self) -> list[str]:
        """The tensors that anything refers to, in the order in which they are written."""
        inner = (name for each in self.operators for name in (*each.inputs, *each.outputs, *each.intermediates))
        return list(dict.fromkeys(filter(None, (*self.inputs, *inner, *self.outputs))))


@dataclass(frozen=True)
class Signature:
    """A way to call a subgraph. `inputs` and `outputs` map the signature's own names to its subgraph's tensors."""

    key: bytes
    subgraph: int
    inputs: Mapping[bytes, str]
    outputs: Mapping[bytes, str]


@dataclass(frozen=True, eq=False)
class Document:
    """A whole file. `attachments` are the files, such as labels, that are zipped onto its end."""

    subgraphs: Sequence[Subgraph]
    signatures: Sequence[Signature] = ()
    metadata: Sequence[tuple[bytes, Blob]] = ()
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    description: bytes | None = None
    version: int = 3

    def with_main(self, main: Subgraph) -> Document:
        return replace(self, subgraphs=[main, *self.subgraphs[1:]])
