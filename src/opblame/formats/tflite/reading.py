"""From a flatbuffer to its parts. Weights stay views of the file's bytes."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.formats.tflite.contents import PACKED_BITS
from opblame.formats.tflite.parts import Document, Operator, Quantization, Signature, Subgraph, Tensor
from opblame.formats.tflite.schema import names, options_from, schema
from opblame.model.package import Blob

# The fields of quantisation details that are indices of tensors.
COMPANIONS = ("scales", "zeroPoints")


class Unreadable(Exception):
    """A sound file that uses something which cannot be read here. The message is a clause."""


def parse(data: bytes) -> Document:
    model = schema().ModelT.InitFromPackedBuf(data)
    if getattr(model, "externalBuffers", None):
        raise Unreadable("keeps its weights in other files. Export it as one file")
    blobs = [_blob(buffer, data) for buffer in model.buffers or ()] or [None]
    tensors = [_tensors(subgraph, blobs) for subgraph in model.subgraphs]
    subgraphs = [
        _subgraph(subgraph, own, model.operatorCodes, data)
        for subgraph, own in zip(model.subgraphs, tensors, strict=True)
    ]
    signatures = [_signature(each, tensors[each.subgraphIndex]) for each in model.signatureDefs or ()]
    metadata = [(each.name, blob) for each in model.metadata or () if (blob := blobs[each.buffer]) is not None]
    return Document(subgraphs, signatures, metadata, _attachments(data), model.description, model.version)


def _blob(buffer: Any, data: bytes) -> Blob | None:
    if buffer.offset > 1:
        return Blob(memoryview(data)[buffer.offset : buffer.offset + buffer.size])
    return Blob(buffer.data.data) if buffer.data is not None and len(buffer.data) else None


def _integers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(np.asarray(vector).tolist())


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _name_of(enum: str, number: int) -> str:
    if number not in names(enum):
        raise Unreadable(f"is newer than the installed schema ({enum} {number}). Run `pip install -U ai-edge-litert`")
    return names(enum)[number]


def _tensors(subgraph: Any, blobs: Sequence[Blob | None]) -> list[Tensor]:
    found: dict[str, Tensor] = {}
    for index, each in enumerate(subgraph.tensors or ()):
        name = label = _text(each.name) or f"tensor#{index}"
        while name in found:
            name += f"#{index}"
        found[name] = Tensor(
            name,
            _name_of("TensorType", each.type),
            _integers(each.shape),
            _quantization(each.quantization),
            blobs[each.buffer],
            None if each.shapeSignature is None else _integers(each.shapeSignature),
            each.isVariable,
            each.hasRank,
            each.sparsity,
            each.variantTensors,
            None if name == label else label,
        )
        _check_size(found[name])
    tensors = list(found.values())
    return [_with_companions(tensor, tensors) for tensor in tensors]


def _check_size(tensor: Tensor) -> None:
    if tensor.data is not None and tensor.sparsity is None and tensor.dtype != object:
        bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize)
        if 8 * tensor.data.data.nbytes < bits * math.prod(tensor.shape):
            raise ValueError(f"{tensor.name} has too few bytes")


def _quantization(given: Any) -> Quantization | None:
    if given is None:
        return None
    scale = np.asarray([] if given.scale is None else given.scale, np.float32)
    zero = np.asarray([] if given.zeroPoint is None else given.zeroPoint, np.int64)
    details = (given.detailsType, given.details)
    return Quantization(scale, zero, given.quantizedDimension, (given.min, given.max), details)


def _with_companions(tensor: Tensor, tensors: Sequence[Tensor]) -> Tensor:
    if tensor.quantization is None or (details := tensor.quantization.details[1]) is None:
        return tensor
    companions = {key: tensors[index] for key in COMPANIONS if (index := getattr(details, key, -1)) >= 0}
    return replace(tensor, quantization=replace(tensor.quantization, companions=companions))


def _subgraph(subgraph: Any, tensors: Sequence[Tensor], codes: Sequence[Any], data: bytes) -> Subgraph:
    def named(indices: Any) -> tuple[str, ...]:
        return tuple(tensors[index].name if index >= 0 else "" for index in _integers(indices))

    operators = []
    for index, each in enumerate(subgraph.operators or ()):
        code, outputs = codes[each.opcodeIndex], named(each.outputs)
        op = _name_of("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))
        table = each.builtinOptions or each.builtinOptions2
        start, size = each.largeCustomOptionsOffset, each.largeCustomOptionsSize
        operators.append(
            Operator(
                next(filter(None, outputs), f"{op}#{index}"),
                op,
                named(each.inputs),
                outputs,
                {} if table is None else options_from(table),
                "" if table is None else type(table).__name__.removesuffix("T"),
                code.version,
                _text(code.customCode),
                data[start : start + size] if each.customOptions is None else bytes(each.customOptions),
                named(each.intermediates),
                tuple(map(bool, _integers(each.mutatingVariableInputs))),
            )
        )
    by_name = {tensor.name: tensor for tensor in tensors}
    return Subgraph(by_name, operators, named(subgraph.inputs), named(subgraph.outputs), _text(subgraph.name))


def _signature(given: Any, tensors: Sequence[Tensor]) -> Signature:
    inputs, outputs = (
        {each.name: tensors[each.tensorIndex].name for each in side or ()} for side in (given.inputs, given.outputs)
    )
    return Signature(given.signatureKey, given.subgraphIndex, inputs, outputs)


def _attachments(data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            stored = (each for each in archive.infolist() if each.file_size <= len(data))
            return {each.filename: archive.read(each) for each in stored}
    except (zipfile.BadZipFile, ValueError, OSError):
        return {}
