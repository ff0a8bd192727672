"""A model as files for a worker."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

_serials = itertools.count()


class Blob:
    """Bytes that many trials share, such as a weight. A worker is sent each blob once, and knows it by `key`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = memoryview(data)
        self.key = f"b{next(_serials)}"

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


Parts = list[bytes | Blob]


def buffers(parts: Iterable[bytes | Blob]) -> Iterator[bytes | memoryview]:
    return (part.data if isinstance(part, Blob) else part for part in parts)


def write_parts(path: Path, parts: Iterable[bytes | Blob]) -> None:
    with path.open("wb") as file:
        file.writelines(buffers(parts))


@dataclass(frozen=True)
class Package:
    """A model for a worker. Each file is its parts joined, and `entry` is the one to load.

    `outputs` and the values of `inputs` are the names that the runtime knows; where `inputs` has no entry the
    graph's name is used. `outputs` is in the order of the graph's. `arguments` is JSON for the runtime's adapter.
    """

    format: str
    files: Mapping[str, Sequence[bytes | Blob]]
    entry: str
    outputs: Sequence[str]
    inputs: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, Any] = field(default_factory=dict)


def save_files(package: Package, folder: Path) -> None:
    for name, parts in package.files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_parts(folder / name, parts)
