"""Which files in a folder are inputs. Whatever else is there is named, so that no sample is lost without a word."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.outdir import LEDGER
from opblame.samples.binding import input_named
from opblame.samples.files import SUFFIXES, is_picture
from opblame.samples.images import takes_pictures
from opblame.samples.recording import is_recording
from opblame.text import listed

_RESULTS = re.compile(r"(expected|golden|labels?|outputs?)(?![a-z])", re.IGNORECASE)
_MOST_NAMED = 20


@dataclass
class LeftOut:
    as_results: list[Path] = field(default_factory=list)
    beside_test_data: list[Path] = field(default_factory=list)
    as_others: list[Path] = field(default_factory=list)

    def notes(self) -> list[str]:
        kinds = (
            ("named like labels or results", self.as_results),
            ("beside input_N.pb files, which are the sample", self.beside_test_data),
            ("not files of tensors or pictures", self.as_others),
        )
        return [
            f"Left out of the inputs, as they are {why}: {listed(map(str, paths), _MOST_NAMED)}. "
            "To use one, name it after --inputs."
            for why, paths in kinds
            if paths
        ]


def groups_in(
    folder: Path, inputs: Sequence[Input], left_out: LeftOut, of_results: bool = False
) -> Iterator[list[Path]]:
    """The input files of each folder from this one down. A recording is a group of its own."""
    if is_recording(folder):
        yield [folder]
        return
    try:
        entries = sorted((entry for entry in folder.iterdir() if entry.name[0] != "."), key=in_counting_order)
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
    folders = [entry for entry in entries if entry.is_dir() and not entry.is_symlink()]
    files: list[Path] = []
    for entry in sorted(set(entries) - set(folders), key=in_counting_order):
        reason = _reason_to_leave(entry, inputs, left_out, of_results)
        (files if reason is None else reason).append(entry)
    if any(map(is_test_data, files)):
        left_out.beside_test_data += [file for file in files if not is_test_data(file)]
        files = list(filter(is_test_data, files))
    if files:
        yield files
    for entry in folders:
        if entry.name not in ("__MACOSX", "__pycache__") and not os.path.exists(entry / LEDGER):
            yield from groups_in(entry, inputs, left_out, of_results or bool(_RESULTS.match(entry.name)))


def in_counting_order(path: Path) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path.name))]


def is_test_data(path: Path) -> bool:
    return bool(re.fullmatch(r"input_\d+\.pb", path.name))


def _reason_to_leave(file: Path, inputs: Sequence[Input], left_out: LeftOut, of_results: bool) -> list[Path] | None:
    """The list that it belongs in, or None for an input."""
    if not file.is_file():
        return left_out.as_others
    picture, named = is_picture(file), input_named(file.stem, inputs)
    if picture and (not inputs or any(map(takes_pictures, inputs))):
        return None
    if of_results or (_RESULTS.match(file.stem) and not named):
        return left_out.as_results
    suffixes = SUFFIXES if named or is_test_data(file) else SUFFIXES - {".pb"}
    return None if picture or file.suffix.lower() in suffixes else left_out.as_others
