"""Reads a recording. It may come from anyone, so every field and size is checked. docs/record.md has the format."""

from __future__ import annotations

import itertools
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from opblame.errors import UsageError
from opblame.model.values import Array
from opblame.samples.files import read_file
from opblame.samples.given import LARGEST_TOTAL
from opblame.worker.recorder import folder

_LARGEST_MANIFEST = 64 << 20
_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class RecordedTensor:
    """An input or output. `array` has the recorded strides. `dtype` is the application's, which numpy may lack."""

    name: str
    array: Array
    dtype: str = ""
    quantization: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class RecordedCall:
    """One call of a model. `outputs` is None where the call never returned, or its results are not known.

    `number` is its place in the trail.
    """

    inputs: tuple[RecordedTensor, ...]
    outputs: tuple[RecordedTensor, ...] | None = None
    outputs_by_place: bool = False
    number: int = 0


@dataclass(frozen=True)
class RecordedWeight:
    name: str
    dtype: str
    shape: tuple[int, ...]
    crc32: int
    sample: tuple[float, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Recorded:
    """One model and its first calls. `runtime` is empty for tensor files. `training` names parts in training mode.

    `trail` has the files with something of every call.
    """

    origin: Path
    calls: tuple[RecordedCall, ...]
    runtime: str = ""
    name: str = ""
    device: str = ""
    python: str = ""
    file: Path | None = None
    sha256: str = ""
    outputs: tuple[str, ...] = ()
    training: tuple[str, ...] = ()
    weights: tuple[RecordedWeight, ...] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)
    trail: tuple[Path, ...] = ()
    trail_is_cut: bool = False


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One run of an application. `exit` is its status: negative for a signal, None where it was not seen to end."""

    models: tuple[Recorded, ...]
    notes: tuple[str, ...] = ()
    exit: int | None = None
    ssh: str | None = None
    via: str | None = None


def is_recording(path: Path) -> bool:
    """A whole recording, or one model's folder in it."""
    return os.path.isfile(path / folder.INDEX) or folder.read_json(str(path / folder.MANIFEST)) is not None


def read_recording(path: Path) -> Recording:
    whole = os.path.isfile(path / folder.INDEX)
    root = path if whole else path.resolve().parent
    try:
        index = _document(root / folder.INDEX) if os.path.isfile(root / folder.INDEX) else {}
        homes = [Path(home) for home in folder.models_in(folder.current(str(path)))] if whole else [path]
        manifests = {home: _document(home / folder.MANIFEST) for home in homes}
        if sum(itertools.starmap(_size, manifests.items())) > LARGEST_TOTAL:
            raise UsageError(f"The recording's tensors are over {LARGEST_TOTAL >> 30} GiB. Record fewer --calls.")
        return Recording(
            models=tuple(itertools.starmap(_model, manifests.items())),
            notes=tuple(folder.notes_in(str(root))),
            exit=None if index.get("exit") is None else get_field(index, "exit", 0),
            ssh=get_field(index, "ssh", "") or None,
            via=get_field(index, "via", "") or None,
        )
    except OSError as error:
        raise UsageError(f"Cannot read the recording {path}: {error.strerror}. Copy the whole folder again.") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"The recording {path} is damaged ({error}). Copy or record it again.") from error


def called_models(recording: Recording, path: Path) -> list[Recorded]:
    if called := [model for model in recording.models if model.calls]:
        return called
    reason = folder.summary(str(path))[1] if not recording.models else "Record a run that calls the model."
    raise UsageError(" ".join([f"The recording {path} holds no calls.", *recording.notes[:3], reason]))


def telling_calls(model: Recorded) -> list[RecordedCall]:
    """Without the warm-ups on a constant input that it begins with, unless there is nothing else."""

    def varies(call: RecordedCall) -> bool:
        arrays = [each.array for each in call.inputs if each.array.size > 1]
        return not arrays or any((array != array.flat[0]).any() for array in arrays)

    return list(itertools.dropwhile(lambda call: not varies(call), model.calls)) or list(model.calls)


def _document(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_MANIFEST:
        raise ValueError(f"{path.name} is over {_LARGEST_MANIFEST >> 20} MiB")
    document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or get_field(document, "schema", 0) < 1:
        raise ValueError(f"{path.name} has no schema")
    if document["schema"] > folder.SCHEMA:
        raise UsageError(f"{path} has schema {document['schema']}, and this opblame reads up to 1. Upgrade opblame.")
    return document


def get_field(fields: Mapping[str, Any], key: str, default: _T) -> _T:
    value = fields.get(key)
    if value is not None and type(value) is not type(default):
        raise ValueError(f"'{key}' is not of type {type(default).__name__}")
    return default if value is None else value


def get_items(fields: Mapping[str, Any], key: str, *kinds: type) -> list[Any]:
    items = get_field(fields, key, list[Any]())
    if not all(type(item) in kinds for item in items):
        raise ValueError(f"'{key}' holds something other than {kinds[0].__name__}")
    return items


def _texts(fields: Mapping[str, Any], key: str) -> dict[str, str]:
    return {name: str(value) for name, value in get_field(fields, key, dict[str, Any]()).items()}


def _file(home: Path, name: str) -> Path:
    if not re.fullmatch(r"[^/\\\0]+", name) or not (home / name).resolve().is_relative_to(home.resolve()):
        raise ValueError(f"{name!r} is not a file inside it")
    return home / name


def _size(home: Path, fields: Mapping[str, Any]) -> int:
    calls = get_items(fields, "calls", dict)
    tensors = [entry for call in calls for key in ("inputs", "outputs") for entry in get_items(call, key, dict)]
    paths = [_file(home, get_field(entry, "file", "")) for entry in tensors if entry.get("file")]
    return sum(path.stat().st_size for path in paths if path.is_file())


def _model(home: Path, fields: Mapping[str, Any]) -> Recorded:
    file = _file(home, name) if (name := get_field(fields, "file", "")) else None
    return Recorded(
        origin=home,
        calls=tuple(_call(call, home) for call in get_items(fields, "calls", dict)),
        runtime=get_field(fields, "runtime", "") or "unknown",
        name=get_field(fields, "name", ""),
        device=get_field(fields, "device", ""),
        python=get_field(fields, "python", ""),
        file=file if file and file.is_file() else None,  # A large model may have been left behind.
        sha256=get_field(fields, "sha256", ""),
        outputs=tuple(get_items(fields, "outputs", str)),
        training=tuple(get_items(fields, "training", str)),
        weights=tuple(map(_weight, get_items(fields, "weights", dict))),
        settings=_texts(fields, "settings"),
        environment=_texts(fields, "environment"),
        libraries=_texts(fields, "libraries"),
        trail=tuple(_file(home, name) for name in get_items(fields, "trail", str)),
        trail_is_cut=get_field(fields, "trail_is_cut", False),
    )


def _weight(fields: Mapping[str, Any]) -> RecordedWeight:
    shape, sample = tuple(get_items(fields, "shape", int)), tuple(map(float, get_items(fields, "sample", str)))
    return RecordedWeight(
        get_field(fields, "name", ""), get_field(fields, "dtype", ""), shape, get_field(fields, "crc32", 0), sample
    )


def _call(fields: Mapping[str, Any], home: Path) -> RecordedCall:
    def tensors(key: str) -> tuple[RecordedTensor, ...]:
        return tuple(_tensor(entry, home) for entry in get_items(fields, key, dict) if entry.get("file"))

    outputs = None if fields.get("outputs") is None else tensors("outputs")
    return RecordedCall(
        tensors("inputs"), outputs, get_field(fields, "outputs_by_place", False), get_field(fields, "number", 0)
    )


def _tensor(fields: Mapping[str, Any], home: Path) -> RecordedTensor:
    path = _file(home, get_field(fields, "file", ""))
    if not path.is_file() or path.suffix != ".npy":
        raise ValueError(f"{path.name} is missing")
    array = read_file(path)[0].data
    if not isinstance(array, np.ndarray) or list(array.shape) != get_items(fields, "shape", int):
        raise ValueError(f"{path.name} does not have the shape that is noted for it")
    quantization = [float(number) for number in get_items(fields, "quantization", float, int)]
    if quantization and (len(quantization) != 2 or not all(map(math.isfinite, quantization))):
        raise ValueError("'quantization' is not a scale and a zero point")
    return RecordedTensor(
        get_field(fields, "name", ""),
        _strided(array, get_items(fields, "strides", int)),
        get_field(fields, "dtype", "") or array.dtype.name,
        (quantization[0], quantization[1]) if quantization else None,
    )


def _strided(array: Array, strides: list[int]) -> Array:
    """The same values, laid out as they were. A layout that overlaps or is mostly gaps is given up."""
    if len(strides) != array.ndim or array.size < 2 or not array.itemsize:
        return array
    strides = [stride if size > 1 else 1 for stride, size in zip(strides, array.shape, strict=True)]
    span = 1
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, array.shape, strict=True)):
        if size > 1 and stride < span:
            return array
        span += stride * (size - 1)
    if span > 4 * array.size:
        return array
    offset = -sum(stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True) if stride < 0)
    steps = [stride * array.itemsize for stride in strides]
    laid_out: Array = np.ndarray(array.shape, array.dtype, np.zeros(span, array.dtype), offset * array.itemsize, steps)
    laid_out[...] = array
    return laid_out
