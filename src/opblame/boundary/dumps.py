"""Tensor files as a recording: npy, npz, raw dumps, and the JSON of Polygraphy and trtexec."""

from __future__ import annotations

import base64
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.values import Array
from opblame.samples.files import SUFFIXES, array_in, is_picture, read_file
from opblame.samples.given import Sound, check_size
from opblame.samples.recording import Recorded, RecordedCall, RecordedTensor, Recording
from opblame.text import listed

_OUTPUT = re.compile(r"(outputs?|logits?|probs?|predictions?|expected)(?![a-z])", re.IGNORECASE)
_TRTEXEC = re.compile(r"(?P<name>.+)\.(?P<role>input|output)\.(?P<shape>\d+(?:\.\d+)*)\.(?P<dtype>[A-Za-z]\w*)\.raw")
_TYPE_NAMES = {"fp32": "float32", "float": "float32", "fp16": "float16", "half": "float16", "fp64": "float64"}


@dataclass(frozen=True)
class RawFormat:
    """What `--shape` and `--dtype` say of raw dumps."""

    shape: tuple[int, ...] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class _Entry:
    tensor: RecordedTensor
    is_output: bool = False
    call: int = 0


def is_raw(path: Path) -> bool:
    """Whether it may need the other side's shape."""
    files = list(path.iterdir()) if path.is_dir() else [path]
    return any(file.suffix.lower() not in (".npy", ".npz", ".json") for file in files)


def read_dumps(path: Path, raw: RawFormat, other: Recording | None) -> Recording:
    """A file, or a folder of one call's files. Raw dumps take what is not said of them from `other`."""
    calls = [call for model in other.models for call in model.calls] if other else []
    known = [tensor for call in calls for tensor in (*call.inputs, *(call.outputs or ()))]
    files, notes = [path], []
    if path.is_dir():
        present = sorted(file for file in path.iterdir() if file.name[0] != ".")
        files = [file for file in present if file.suffix.lower() in SUFFIXES | {".json"} or is_picture(file)]
        if others := sorted(set(present) - set(files)):
            notes.append(f"Left out, as they are not files of tensors or pictures: {listed(map(str, others))}.")
    entries = [entry for file in files for entry in _entries(file, raw, known)]
    if not entries:
        raise UsageError(f"{path} holds no tensors. Give a folder from `opblame record`, or npy, npz or raw files.")
    guessed = {entry for entry in entries if _OUTPUT.match(entry.tensor.name)}
    outputs = {entry for entry in entries if entry.is_output} or (guessed if len(guessed) < len(entries) else set())
    found = []
    for number in sorted({entry.call for entry in entries}):
        own = [entry for entry in entries if entry.call == number]
        inputs, results = (tuple(each.tensor for each in own if (each in outputs) == role) for role in (False, True))
        found.append(RecordedCall(inputs, results or None))
    return Recording(models=(Recorded(origin=path, calls=tuple(found)),), notes=tuple(notes))


def _entries(path: Path, raw: RawFormat, known: list[RecordedTensor]) -> Iterator[_Entry]:
    if path.suffix.lower() == ".json":
        yield from _json_entries(path)
        return
    for given in read_file(path):
        alike = [tensor for tensor in known if tensor.name == given.name] or known
        if isinstance(given.data, np.ndarray) and given.written_out:
            yield _Entry(RecordedTensor(given.name, _from_text(given.data, raw, alike)))
        elif isinstance(given.data, np.ndarray):
            yield _Entry(RecordedTensor(given.name, given.data))
        elif isinstance(given.data, Sound):
            yield _Entry(RecordedTensor(given.name, given.data.wave))
        elif not isinstance(given.data, bytes):
            pixels = (
                given.data if given.data.mode in ("L", "RGB", "F", "I", "I;16", "I;16B") else given.data.convert("RGB")
            )
            yield _Entry(RecordedTensor(given.name, np.asarray(pixels)))
        elif named := _TRTEXEC.fullmatch(path.name):
            spelled = RawFormat(tuple(map(int, named["shape"].split("."))), named["dtype"])
            yield _Entry(
                RecordedTensor(named["name"], _from_raw(given.data, path, spelled, [])), named["role"] == "output"
            )
        else:
            yield _Entry(RecordedTensor(given.name, _from_raw(given.data, path, raw, alike)))


def _from_text(table: Array, raw: RawFormat, known: list[RecordedTensor]) -> Array:
    """Text keeps neither shape nor type, so it takes them as a raw dump does, where that loses no value."""
    like = next((each.array for each in known if each.array.size == table.size), table)
    dtype = _dtype(raw.dtype) if raw.dtype else like.dtype
    shaped = table.reshape(raw.shape if raw.shape and math.prod(raw.shape) == table.size else like.shape)
    with np.errstate(all="ignore"):
        typed = shaped.astype(dtype)
    return typed if dtype.kind == "f" or np.array_equal(typed, shaped) else shaped


def _from_raw(data: bytes, path: Path, raw: RawFormat, known: list[RecordedTensor]) -> Array:
    dtype = _dtype(raw.dtype) if raw.dtype else None
    if raw.shape is not None:
        options = [(raw.shape, dtype or each.array.dtype) for each in known] + [(raw.shape, dtype or np.dtype("f4"))]
    else:
        options = [(each.array.shape, dtype or each.array.dtype) for each in known]
        options += [(shape, np.dtype("f4")) for shape, kind in options if kind == np.float64 and not dtype]
    for shape, kind in options:
        if math.prod(shape) * kind.itemsize == len(data):
            return np.frombuffer(data, kind).reshape(shape)
    needed = "nothing says its shape"
    if options:
        shape, kind = options[0]
        needed = f"{kind.name}{list(shape)} takes {math.prod(shape) * kind.itemsize:,}"
    raise UsageError(
        f"{path} has {len(data):,} bytes, and {needed}. Describe it, as in --shape 1x3x224x224 --dtype fp32."
    )


def _dtype(name: str) -> np.dtype[Any]:
    try:
        if (
            re.fullmatch(r"\w+", name)
            and (dtype := np.dtype(_TYPE_NAMES.get(name.lower(), name.lower()))).kind in "biuf"
        ):
            return dtype
    except TypeError:
        pass
    raise UsageError(f"{name!r} is not a type of number. Write one such as float32, float16, uint8 or int32.")


def _json_entries(path: Path) -> list[_Entry]:
    try:
        check_size(path.stat().st_size, str(path))
        document = json.loads(path.read_bytes())
        if isinstance(document, dict):  # Polygraphy's --save-outputs: its first runner's iterations.
            return _polygraphy([result["outputs"] for result in document["lst"][0][1]], path, outputs=True)
        if all(isinstance(item.get("dimensions"), str) for item in document):
            return [_Entry(_trtexec_output(item), is_output=True) for item in document]
        return _polygraphy(document, path, outputs=False)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise UsageError(
            f"{path} is not whole JSON from Polygraphy's --save-inputs or --save-outputs, or trtexec's --exportOutput. "
            "Save the tensors with numpy.savez instead."
        ) from error


def _trtexec_output(item: Mapping[str, Any]) -> RecordedTensor:
    shape = [int(size) for size in re.findall(r"\d+", item["dimensions"])]
    return RecordedTensor(str(item["name"]), np.asarray(item["values"], np.float32).reshape(shape))


def _polygraphy(iterations: list[Mapping[str, Any]], path: Path, outputs: bool) -> list[_Entry]:
    entries = []
    for number, iteration in enumerate(iterations):
        for name, value in iteration.items():
            data = base64.b64decode(value.get("values", value)["array"], validate=True)
            array = array_in(data, f"{name!r} in {path}")
            entries.append(_Entry(RecordedTensor(name, array), outputs, number))
    return entries
