"""The `--out` folder. A run replaces what an earlier run left there untouched, and nothing else.

A verb calls `prepare` once, and `claim` with the draft's folder for each thing that it writes. `move_in` ends the run
(`report.folder` does that). Until then the earlier result is as it was.
"""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from opblame.errors import UsageError
from opblame.shortage import shortage
from opblame.worker.recorder import drafts
from opblame.worker.recorder.drafts import Draft

LEDGER = ".opblame-files.json"


@dataclass
class _Ledger:
    """Claimed names: those still being written, and the digests of this run's and of earlier runs' finished ones."""

    schema: int = 1
    writing: list[str] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    earlier: dict[str, str] = field(default_factory=dict)

    def text(self) -> str:
        return json.dumps(asdict(self), indent=1)


def prepare(out: Path, keep: Iterable[str | Path] = ()) -> Draft:
    """A draft, for a `with` block. An earlier result among `keep`, which this run reads, becomes the user's own."""
    kept = [Path(os.path.realpath(path)) for path in keep]
    # A folder of samples may hold `out`, as with `--inputs .`, but results are never read from there.
    kept = [path for path in kept if path not in Path(os.path.realpath(out)).parents]

    def is_read(name: str) -> bool:
        return any(_overlap(entry.resolve(), path) for entry in _entries(out, name) for path in kept)

    try:
        ledger = _load(out)
        earlier = {
            name: digest
            for name, digest in (*ledger.earlier.items(), *ledger.written.items())
            if not is_read(name) and digest == _digest(out, name)
        }
        # In a draft's own ledger, an earlier draft that this run reads has no digest.
        earlier |= {entry.name: "" for entry in out.glob(".*") if _is_draft(entry) and is_read(entry.name)}
        draft = Draft(str(out), "report")
        try:
            _save(Path(draft.path), _Ledger(earlier=earlier))
        except BaseException:
            draft.__exit__()
            raise
    except OSError as error:
        raise UsageError(cannot_write(out, error, "folder with --out")) from error
    return draft


def cannot_write(path: Path, error: OSError, other: str) -> str:
    folder = path if path.is_dir() else path.parent
    return shortage(error, folder) or f"Cannot write {path}: {error.strerror}. Give another {other}."


def paths_in(words: Iterable[object]) -> list[str]:
    """For `keep`: whatever may be a path among these, with and without `NAME=` and `:function`."""
    parts = []
    for word in (os.fspath(word) for word in words if isinstance(word, str | os.PathLike)):
        parts += [word, word.rpartition(":")[0], *(word[place + 1 :] for place, char in enumerate(word) if char == "=")]
    return [path for part in parts if part for path in (part, os.path.expanduser(part))]


def claim(out: Path, name: str) -> Path:
    """A new path in a draft's folder: `name`, or `fixed-2.onnx` where the user has a `fixed.onnx` in the real one.

    The claim covers the name with any further suffix, so `claim(out, "fixed")` is a stem for `Graph.save`.
    """
    ledger = _load(out)
    home = out.parent if _is_draft(out) else out
    leaving = _unchanged(home, ledger.earlier)
    stem, dot, suffix = name.partition(".")
    free, number = name, 1
    while _entries(out, free) or any(entry not in leaving for entry in _entries(home, free)):
        number += 1
        free = f"{stem}-{number}{dot}{suffix}"
    ledger.writing.append(free)
    _save(out, ledger)
    return out / free


def keep_only(draft: Draft, names: Collection[str]) -> None:
    """Removes the claims that have none of these names: a run that was stopped may have left them half written."""
    folder = Path(draft.path)
    for claimed in _load(folder).writing:
        entries = _entries(folder, claimed)
        for entry in [] if any(entry.name in names for entry in entries) else entries:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def move_in(draft: Draft, heads: Sequence[tuple[str, bytes, bytes]]) -> bool:
    """As `Draft.move_in`. The ledger notes what the claimed names hold: one that changes later is never removed."""
    folder, out = Path(draft.path), Path(draft.out)
    ledger = _load(folder)
    written = {name: _digest(folder, name) for name in ledger.writing if _entries(folder, name)}
    both, after = _Ledger(written=written, earlier=ledger.earlier), _Ledger(written=written)
    return draft.move_in(
        [(LEDGER, both.text().encode(), after.text().encode()), *heads],
        old=[entry.name for entry in _unchanged(out, ledger.earlier)],
        new=sorted({(entry.name, entry.name) for name in written for entry in _entries(folder, name)}),
        spare=ledger.earlier,
    )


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


def _is_draft(folder: Path) -> bool:
    return bool(re.match(drafts.NAME, folder.name))


def _unchanged(out: Path, digests: dict[str, str]) -> list[Path]:
    names = [name for name, digest in digests.items() if _digest(out, name) == digest]
    return sorted({entry for name in names for entry in _entries(out, name)})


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
    write_atomically(out / LEDGER, ledger.text())
