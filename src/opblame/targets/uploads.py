"""Which blobs a worker has, and the commands that give it a job's files."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opblame.model.package import Blob

Files = Mapping[str, Sequence[bytes | Blob] | bytes | Blob]
_SMALLEST_CACHED_BYTES = 4096


def parts_of(content: Sequence[bytes | Blob] | bytes | Blob) -> Sequence[bytes | Blob]:
    return [content] if isinstance(content, bytes | Blob) else content


def size_of(files: Files) -> int:
    parts = (part for content in files.values() for part in parts_of(content))
    return sum(part.data.nbytes if isinstance(part, Blob) else len(part) for part in parts)


class Uploads:
    """What a worker has been sent. `cache` is a folder on the target in which blobs stay, under their digests."""

    def __init__(self, command: Callable[..., Mapping[str, Any]], cache: str | None) -> None:
        self._command, self._cache = command, cache
        self._sent: dict[str, weakref.ref[Blob]] = {}

    def lay_out(self, files: Files) -> None:
        literals = bytearray()
        blobs: dict[str, Blob] = {}
        layout: dict[str, list[str | list[int]]] = {}
        for name, content in files.items():
            layout[name] = []
            for part in parts_of(content):
                if isinstance(part, Blob):
                    blobs[self._key(part)] = part
                    layout[name].append(self._key(part))
                else:
                    layout[name].append([len(literals), len(literals) + len(part)])
                    literals += part
        self._send(blobs)
        self._command({"do": "files", "files": layout}, [literals])

    def _key(self, blob: Blob) -> str:
        return f"sha256-{blob.digest}" if self._cache and blob.data.nbytes >= _SMALLEST_CACHED_BYTES else blob.key

    def _send(self, blobs: Mapping[str, Blob]) -> None:
        new = {key: blob for key, blob in blobs.items() if key not in self._sent}
        if not new:
            return
        wanted = {key: blob.data.nbytes for key, blob in new.items() if key != blob.key}
        missing = (
            self._command({"do": "cached", "folder": self._cache, "wanted": wanted}).get("missing") if wanted else []
        )
        keys = [key for key in new if key not in wanted or not isinstance(missing, list) or key in missing]
        # A blob that the host has dropped can never be asked for again.
        dropped = [key for key, reference in self._sent.items() if reference() is None and key not in blobs]
        for key in dropped:
            del self._sent[key]
        self._command({"do": "store", "keys": keys, "forget": dropped}, [_flat(new[key].data) for key in keys])
        self._sent.update({key: weakref.ref(blob) for key, blob in new.items()})


def _flat(data: memoryview) -> memoryview | bytes:
    try:
        return data.cast("B")
    except (TypeError, ValueError):  # Empty, strided, or of a type that memoryview does not know.
        return data.tobytes()
