"""The files of a model that another machine needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from opblame.formats.torch import WEIGHTS
from opblame.model.package import Blob

_WORD = re.compile(r"[\w.-]+")
_QUOTED = re.compile(r"""["']([^"'\s]+)["']""")
_IMPORT = re.compile(r"^\s*((?:from\s+\S+\s+)?import\s+(?:\([^)]*\)|.*))", re.MULTILINE)
_MOST_FILES = 2000
_SKIPPED = ("__pycache__", "node_modules", "site-packages")
_CONFIGURATION = (".json", ".yaml", ".yml", ".toml", ".cfg")


def files_of(path: Path) -> dict[str, Blob]:
    """The file, and each module, file or folder beside it that it imports or quotes, and so on from those."""
    if path.name == "config.json":
        files = (file for pattern in ("*config.json", "*.index.json", *WEIGHTS) for file in path.parent.glob(pattern))
        return {file.name: Blob(file.read_bytes()) for file in files}
    root, found, pending = path.parent, {path: None}, [path]
    while pending:
        source = pending.pop()
        if source.suffix not in (".py", *_CONFIGURATION):
            continue
        text = source.read_text("utf-8", "replace")
        quoted = " ".join(_QUOTED.findall(text)) if source.suffix == ".py" else text
        words = set(_WORD.findall(quoted))
        modules = set(re.findall(r"\w+", " ".join(_IMPORT.findall(text)))) if source.suffix == ".py" else set()
        for entry in sorted({*root.iterdir(), *source.parent.iterdir()}):
            is_code = entry.suffix == ".py" or (entry.is_dir() and any(entry.glob("*.py")))
            if entry.name in words or (is_code and entry.stem in modules):
                for file in _walk(entry):
                    if file not in found and len(found) < _MOST_FILES:
                        found[file] = None
                        pending.append(file)
    return {file.relative_to(root).as_posix(): Blob(file.read_bytes()) for file in found}


def _walk(entry: Path) -> Iterator[Path]:
    if entry.name.startswith(".") or entry.name in _SKIPPED or (entry / "pyvenv.cfg").exists():
        return
    if entry.is_file():
        yield entry
    elif entry.is_dir() and not entry.is_symlink():
        for inner in sorted(entry.iterdir()):
            yield from _walk(inner)
