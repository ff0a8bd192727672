"""The `--out` folder. A run replaces what an earlier run left there untouched, and nothing else.

A verb calls `prepare` once, `claim` for each thing that it writes, and `seal` at the end (`report.publish` does that).
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from opblame.errors import UsageError

LEDGER = ".opblame-files.json"


@dataclass
class _Ledger:
    """Claimed names: those still being written, and the digests of this run's and of earlier runs' finished ones."""

    schema: int = 1
    writing: list[str] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    earlier: dict[str, str] = field(default_factory=dict)


def prepare(out: Path, keep: Iterable[str | Path] = ()) -> None:
    """Makes the folder. `keep` lists what this run reads: an earlier result among them becomes the user's own."""
    kept = [Path(os.path.realpath(path)) for path in keep]
    # A folder of samples may hold `out`, as with `--inputs .`, but results are never read from there.
    kept = [path for path in kept if path not in Path(os.path.realpath(out)).parents]
    ledger = _load(out)
    earlier = {
        name: digest
        for name, digest in (ledger.earlier | ledger.written).items()
        if not any(_overlap(entry.resolve(), path) for entry in _entries(out, name) for path in kept)
    }
    try:
        _save(out, _Ledger(earlier=earlier))
    except OSError as error:
        raise UsageError(f"Cannot write into {out}: {error.strerror}. Give another folder with --out.") from error


def paths_in(words: Iterable[object]) -> list[str]:
    """For `keep`: whatever may be a path among these, with and without `NAME=` and `:function`."""
    parts = []
    for word in (os.fspath(word) for word in words if isinstance(word, str | os.PathLike)):
        parts += [word, word.rpartition(":")[0], *(word[place + 1 :] for place, char in enumerate(word) if char == "=")]
    return [path for part in parts if part for path in (part, os.path.expanduser(part))]


def claim(out: Path, name: str) -> Path:
    """A path in `out` that does not exist yet: `name`, or `fixed-2.onnx` where the user has a `fixed.onnx`.

    The claim covers the name with any further suffix, so `claim(out, "fixed")` is a stem for `Graph.save`.
    """
    ledger = _sweep(out)
    stem, dot, suffix = name.partition(".")
    free, number = name, 1
    while _entries(out, free):
        number += 1
        free = f"{stem}-{number}{dot}{suffix}"
    ledger.writing.append(free)
    _save(out, ledger)
    return out / free


def seal(out: Path) -> None:
    """Notes what the claimed names now hold. One that is changed after this is never removed."""
    ledger = _sweep(out)
    ledger.written |= {name: _digest(out, name) for name in ledger.writing}
    ledger.writing = []
    _save(out, ledger)


def write_atomically(path: Path, text: str) -> None:
    """A reader sees the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _entries(out: Path, name: str) -> list[Path]:
    # Case is folded because the file system may fold it.
    prefix = f"{name.casefold()}."
    return sorted(entry for entry in out.glob("*") if f"{entry.name.casefold()}.".startswith(prefix))


def _digest(out: Path, name: str) -> str:
    digest = hashlib.sha256()
    for entry in _entries(out, name):
        for path in [entry] if entry.is_symlink() else [entry, *sorted(entry.rglob("*"))]:
            if "__pycache__" in path.relative_to(out).parts:
                continue
            digest.update(os.fsencode(path.relative_to(out)) + b"\0")
            if path.is_file() and not path.is_symlink():
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _sweep(out: Path) -> _Ledger:
    """Removes earlier results. It waits until there are new ones, so that a mistyped command loses nothing."""
    ledger = _load(out)
    for name, digest in ledger.earlier.items():
        if _digest(out, name) == digest:
            for entry in _entries(out, name):
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
    ledger.earlier = {}
    return ledger


def _load(out: Path) -> _Ledger:
    try:
        stored = _Ledger(**json.loads((out / LEDGER).read_bytes()))
        if stored.schema == 1:
            return _Ledger(1, list(map(str, stored.writing)), dict(stored.written), dict(stored.earlier))
    except (OSError, TypeError, ValueError):
        pass
    return _Ledger()  # With no record, everything there is the user's.


def _save(out: Path, ledger: _Ledger) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_atomically(out / LEDGER, json.dumps(asdict(ledger), indent=1))
