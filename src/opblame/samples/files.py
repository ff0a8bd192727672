"""Reads one file of inputs. Nothing here unpickles, and sizes are checked before memory is taken."""

from __future__ import annotations

import contextlib
import io
import math
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.values import Array
from opblame.samples.given import LARGEST_FILE, Given, check_size
from opblame.samples.images import open_image
from opblame.samples.sound import read_wav
from opblame.text import read_past, read_text

IMAGE_SUFFIXES = {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".jxl", ".pbm"}
IMAGE_SUFFIXES |= {".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
RAW_SUFFIXES = {".bin", ".dat", ".raw"}
SUFFIXES = {".npy", ".npz", ".pb", ".wav"} | IMAGE_SUFFIXES | RAW_SUFFIXES
NPY_START, ZIP_STARTS = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_PICTURE_START = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avi[fs]|hei[cx]|m[is]f1)", re.DOTALL
)
_TEXT = re.compile(rb"(\xef\xbb\xbf)?(#[^\0\n]*\n)*[\t\n\r -~]*")
_ROW = re.compile(rb"([-+]?\d+(\.\d+)?(e[-+]\d+)?[ ,] ?){2,}[-+.\de]*")

# One of these could by chance have the size of a raw dump.
_OTHER_FORMATS = {".csv", ".flac", ".gz", ".h5", ".json", ".mat", ".mp3", ".mp4", ".onnx", ".pickle", ".pkl", ".pt"}
_OTHER_FORMATS |= {".pth", ".py", ".safetensors", ".tflite", ".tsv", ".txt", ".yaml", ".yml"}
DAMAGE = (
    EOFError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_file(path: Path) -> list[Given]:
    """The file's tensors. Its first bytes count for more than its suffix."""
    try:
        check_size(path.stat().st_size, str(path))
        with path.open("rb") as file:
            data = read_past(file, LARGEST_FILE)
        check_size(len(data), str(path))
        return _parse(data, path)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}. Check the path given as input.") from error
    except DAMAGE as error:
        raise UsageError(f"{path} is damaged or cut short ({error}). Copy or save it again.") from error


def is_picture(path: Path, start: bytes | None = None) -> bool:
    """By its suffix, or else by its first bytes. A raw dump may begin with anything."""
    suffix = path.suffix.lower()
    if suffix in SUFFIXES:
        return suffix in IMAGE_SUFFIXES
    if start is None:
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.read(16)
    return bool(_PICTURE_START.match(start or b""))


def is_text(data: bytes) -> bool:
    """Dark pixels are printable too, but they neither end lines with digits nor keep to the form of numbers."""
    head = data[:4096]
    ends_a_line = re.search(rb"\d[ \t,;]*\r?\n", head) or re.search(rb"\d\r?\n\Z", data[-3:])
    return bool(_TEXT.fullmatch(head) and (ends_a_line or _ROW.fullmatch(head)))


def array_in(npy: bytes, origin: str) -> Array:
    try:
        return _read_npy(io.BytesIO(npy), origin)
    except DAMAGE as error:
        raise UsageError(f"{origin} is damaged or cut short ({error}). Copy or save it again.") from error


def from_mapping(arrays: Mapping[str, Any], origin: str) -> list[Given]:
    if not arrays:
        raise UsageError(f"{origin} holds no arrays. Save them with numpy.savez(path, NAME=array).")
    tensors = []
    for name, value in arrays.items():
        numbered = bool(re.fullmatch(r"arr_\d+", name))
        where = f"{name!r} in {origin}"
        tensors.append(Given(_as_array(value, where), where, name, binding=not numbered, numbered=numbered))
    return tensors


def _as_array(value: Any, origin: str) -> Array:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{origin} is not an array ({error}). Pass a numpy array.") from error


def _parse(data: bytes, path: Path) -> list[Given]:
    origin, suffix = str(path), path.suffix.lower()
    if not data:
        raise UsageError(f"{path} is empty. Copy or save it again.")
    if data.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    if data.startswith(NPY_START):
        return [Given(_read_npy(io.BytesIO(data), origin), origin, path.stem)]
    if suffix == ".wav" or (data[:4], data[8:12]) == (b"RIFF", b"WAVE"):
        return [Given(read_wav(data, origin), origin, path.stem)]
    if suffix in _OTHER_FORMATS:
        raise UsageError(f"{path}: {suffix} files are not read as inputs. Save the tensor with numpy.save or savez.")
    if data.startswith(ZIP_STARTS):
        return from_mapping(_read_npz(data, origin), origin)
    if suffix in (".npy", ".npz"):
        raise UsageError(f"{path} is not a numpy file. Save it with numpy.save, or name it .bin if it is a raw dump.")
    if suffix == ".pb":
        return [_read_tensor_proto(data, path)]
    if is_picture(path, data):
        return [Given(open_image(data, origin), origin, path.stem)]
    if is_text(data):
        return [Given(_read_table(data, origin), origin, path.stem, written_out=True)]
    return [Given(data, origin, path.stem)]


def _read_table(data: bytes, origin: str) -> Array:
    rows = [line.partition("#")[0] for line in read_text(data).splitlines()]
    try:
        return np.loadtxt(rows, delimiter="," if any("," in row for row in rows) else None, ndmin=1)
    except ValueError as error:
        raise UsageError(
            f"{origin} is text, but not a table of numbers as numpy.savetxt writes it ({error}). "
            "Save the tensor with numpy.save."
        ) from error


def npy_header(file: IO[bytes], origin: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # numpy remarks on files from Python 2.
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UsageError(
            f"{origin} holds pickled Python objects, and loading those could run code. "
            "Save plain arrays with numpy.savez(path, NAME=array)."
        )
    check_size(math.prod(shape) * dtype.itemsize, origin)
    return shape, dtype


def arrays_in(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = [
        each for each in archive.infolist() if each.filename.endswith(".npy") and "__MACOSX" not in each.filename
    ]
    return {member.filename.removesuffix(".npy"): member for member in members}


def _read_npy(file: IO[bytes], origin: str) -> Array:
    npy_header(file, origin)
    file.seek(0)
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.lib.format.read_array(file, allow_pickle=False))


def _read_npz(data: bytes, origin: str) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = arrays_in(archive)
        check_size(sum(member.file_size for member in members.values()), f"{origin}, unpacked,")
        for name, member in members.items():
            with archive.open(member) as file:
                arrays[name] = _read_npy(file, f"{name!r} in {origin}")
    return arrays


def _read_tensor_proto(data: bytes, path: Path) -> Given:
    import onnx

    try:
        tensor = onnx.load_tensor_from_string(data)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its values are in another file")
        array = onnx.numpy_helper.to_array(tensor)
    except Exception as error:  # protobuf and onnx share no error class.
        raise UsageError(f"{path} is not a whole ONNX tensor ({error}). Save the tensor with numpy.save.") from error
    numbered = bool(re.fullmatch(r"input_\d+", path.stem))
    # `input_1.pb` feeds the second input, even in a model whose first is called "input_1".
    return Given(array, str(path), tensor.name or (path.name if numbered else path.stem), numbered=numbered)
