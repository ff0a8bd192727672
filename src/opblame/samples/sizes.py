"""How much memory a file's tensors will take as inputs, told from its headers alone."""

from __future__ import annotations

import math
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.samples.binding import input_named
from opblame.samples.files import (
    DAMAGE,
    NPY_START,
    RAW_SUFFIXES,
    ZIP_STARTS,
    arrays_in,
    is_picture,
    is_text,
    npy_header,
)
from opblame.samples.images import takes_pictures, tensor_bytes


def fed_size(path: Path, inputs: Sequence[Input]) -> int:
    """Never more than the truth. It is 0 for what cannot be measured: reading it will say what is wrong."""
    if not path.is_file():  # A pipe can be read only once.
        return 0
    try:
        with path.open("rb") as file:
            start = file.read(512)
            file.seek(0)
            if start.startswith(NPY_START):
                return _array_size(file, path.stem, inputs)
            if start.startswith(ZIP_STARTS):
                return _archive_size(file, inputs)
            if is_picture(path):
                takers = list(filter(takes_pictures, inputs or [Input("", None, None)]))
                return min((tensor_bytes(file, wanted) for wanted in takers), default=0)
            may_be_text = is_text(start + b"0\n")
            return path.stat().st_size if path.suffix.lower() in RAW_SUFFIXES and not may_be_text else 0
    except (OSError, UsageError, *DAMAGE):
        return 0


def _archive_size(file: IO[bytes], inputs: Sequence[Input]) -> int:
    total = 0
    with zipfile.ZipFile(file) as archive:
        for name, member in arrays_in(archive).items():
            if not inputs or input_named(name, inputs) or re.fullmatch(r"arr_\d+", name):
                with archive.open(member) as array:
                    total += _array_size(array, name, inputs)
    return total


def _array_size(file: IO[bytes], name: str, inputs: Sequence[Input]) -> int:
    shape, dtype = npy_header(file, name)
    takers = [named] if (named := input_named(name, inputs)) else inputs
    return math.prod(shape) * min(
        ((dtype if wanted.dtype is None else wanted.dtype).itemsize for wanted in takers), default=dtype.itemsize
    )
