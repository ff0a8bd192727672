"""A model as file parts.

A flatbuffer's offsets only point forward. So each large weight is left out, appended as its own untouched buffer, and
the offset that was written for it is turned to point there.
"""

from __future__ import annotations

import copy
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np

from opblame.formats.tflite.parts import Document, Operator, Quantization, Signature, Subgraph, Tensor
from opblame.formats.tflite.schema import names, number, options_table, schema
from opblame.model.package import Blob

_SMALL_WEIGHT = 1024
_ALIGNMENT = 16
_LARGEST_FLATBUFFER = 2**31 - 2**24
# Releases before 2.4 read a builtin's code from one signed byte.
_LAST_OLD_CODE = 127
_DATA_FIELD, _OFFSET_FIELD = 4, 6


def file_parts(document: Document) -> list[bytes | Blob]:
    packer = _Packer()
    model = packer.model(document)
    blobs = list(packer.buffers)
    is_huge = sum(blob.data.nbytes for blob in blobs) > _LARGEST_FLATBUFFER
    model.buffers = [schema().BufferT(), *(_buffer(blob, is_huge) for blob in blobs)]
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    head = builder.Output()
    root = schema().Model.GetRootAs(head)

    tail: list[bytes | Blob] = []
    end = len(head)
    for index, blob in enumerate(blobs, 1):
        size, table = blob.data.nbytes, root.Buffers(index)._tab
        padding = -(end + 4) % _ALIGNMENT
        start = end + padding + 4
        if is_huge:
            struct.pack_into("<Q", head, table.Pos + table.Offset(_OFFSET_FIELD), start)
        else:
            place = table.Pos + table.Offset(_DATA_FIELD)
            struct.pack_into("<I", head, place, start - 4 - place)
        tail += [bytes(padding) + struct.pack("<I", 0 if is_huge else size), blob]
        end = start + size
    # Optimised kernels may read a little past a weight.
    return _joined([bytes(head), *tail, bytes(_ALIGNMENT)])


def _buffer(blob: Blob, is_huge: bool) -> Any:
    buffer = schema().BufferT()
    if is_huge:
        buffer.offset, buffer.size = 1, blob.data.nbytes
    else:
        buffer.data = np.empty(0, np.uint8)
    return buffer


def _joined(parts: Iterable[bytes | Blob]) -> list[bytes | Blob]:
    """Small weights are cheaper to send again than to keep track of."""
    runs: list[bytearray | Blob] = []
    for part in parts:
        if isinstance(part, Blob) and part.data.nbytes > _SMALL_WEIGHT:
            runs.append(part)
            continue
        if not runs or isinstance(runs[-1], Blob):
            runs.append(current := bytearray())
        current += part.data if isinstance(part, Blob) else part
    return [run if isinstance(run, Blob) else bytes(run) for run in runs]


def _table(kind: str, **fields: Any) -> Any:
    table = getattr(schema(), f"{kind}T")()
    vars(table).update(fields)
    return table


def _vector(values: Iterable[int]) -> Any:
    return np.array(list(values), np.int32)


class _Packer:
    """Numbers the buffers and op codes as it meets them: a runtime refuses a code that it lacks, even if unused."""

    def __init__(self) -> None:
        self.buffers: dict[Blob, int] = {}
        self._codes: dict[tuple[str, str, int], int] = {}

    def model(self, document: Document) -> Any:
        subgraphs = [self._subgraph(each) for each in document.subgraphs]
        metadata = [_table("Metadata", name=name, buffer=self._buffer(blob)) for name, blob in document.metadata]
        return _table(
            "Model",
            version=document.version,
            description=document.description,
            subgraphs=subgraphs,
            operatorCodes=[_code(*each) for each in self._codes],
            metadata=metadata or None,
            signatureDefs=[_signature(each, document.subgraphs[each.subgraph]) for each in document.signatures] or None,
        )

    def _buffer(self, blob: Blob | None) -> int:
        return self.buffers.setdefault(blob, len(self.buffers) + 1) if blob is not None and blob.data.nbytes else 0

    def _subgraph(self, subgraph: Subgraph) -> Any:
        tensors = [subgraph.tensors[name] for name in subgraph.used()]
        companions = (each for t in tensors if t.quantization for each in t.quantization.companions.values())
        tensors += {each.name: each for each in companions if each not in tensors}.values()
        indices = {"": -1} | {tensor.name: index for index, tensor in enumerate(tensors)}
        return _table(
            "SubGraph",
            name=subgraph.name or None,
            tensors=[self._tensor(tensor, indices) for tensor in tensors],
            operators=[self._operator(operator, indices) for operator in subgraph.operators],
            inputs=_vector(indices[name] for name in subgraph.inputs),
            outputs=_vector(indices[name] for name in subgraph.outputs),
        )

    def _tensor(self, tensor: Tensor, indices: Mapping[str, int]) -> Any:
        return _table(
            "Tensor",
            name=tensor.label or tensor.name,
            type=number("TensorType", tensor.type),
            shape=_vector(tensor.shape),
            shapeSignature=None if tensor.signature is None else _vector(tensor.signature),
            buffer=self._buffer(tensor.data),
            quantization=tensor.quantization and _quantization(tensor.quantization, indices),
            isVariable=tensor.is_variable,
            hasRank=tensor.has_rank,
            sparsity=tensor.sparsity,
            variantTensors=tensor.variants,
        )

    def _operator(self, operator: Operator, indices: Mapping[str, int]) -> Any:
        table = _table(
            "Operator",
            opcodeIndex=self._codes.setdefault((operator.op, operator.custom_code, operator.version), len(self._codes)),
            inputs=_vector(indices[name] for name in operator.inputs),
            outputs=_vector(indices[name] for name in operator.outputs),
            intermediates=_vector(indices[name] for name in operator.intermediates) if operator.intermediates else None,
            customOptions=np.frombuffer(operator.custom_options, np.uint8) if operator.custom_options else None,
            mutatingVariableInputs=list(operator.mutates) or None,
        )
        if kind := operator.options_kind:
            second = "" if kind in names("BuiltinOptions").values() else "2"
            setattr(table, f"builtinOptions{second}Type", number(f"BuiltinOptions{second}", kind))
            setattr(table, f"builtinOptions{second}", options_table(kind, operator.options))
        return table


def _code(op: str, custom_code: str, version: int) -> Any:
    code = number("BuiltinOperator", op)
    return _table(
        "OperatorCode",
        builtinCode=code,
        deprecatedBuiltinCode=min(code, _LAST_OLD_CODE),
        customCode=custom_code or None,
        version=version,
    )


def _quantization(given: Quantization, indices: Mapping[str, int]) -> Any:
    details = copy.copy(given.details[1])
    for key, tensor in given.companions.items():
        setattr(details, key, indices[tensor.name])
    return _table(
        "QuantizationParameters",
        scale=given.scale if given.scale.size else None,
        zeroPoint=given.zero_point if given.zero_point.size else None,
        quantizedDimension=given.axis,
        min=given.ranges[0],
        max=given.ranges[1],
        detailsType=given.details[0],
        details=details,
    )


def _signature(signature: Signature, subgraph: Subgraph) -> Any:
    indices = {name: index for index, name in enumerate(subgraph.used())}
    inputs, outputs = (
        [_table("TensorMap", name=alias, tensorIndex=indices[name]) for alias, name in side.items()]
        for side in (signature.inputs, signature.outputs)
    )
    return _table(
        "SignatureDef", signatureKey=signature.key, subgraphIndex=signature.subgraph, inputs=inputs, outputs=outputs
    )
