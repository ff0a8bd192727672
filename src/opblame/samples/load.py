"""From what follows `--inputs` to whole samples: one array for each input of the model."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from opblame.errors import UsageError
from opblame.formats.graph import Input
from opblame.formats.values import Array
from opblame.outdir import LEDGER
from opblame.samples.binding import bind, input_named
from opblame.samples.files import SUFFIXES, from_mapping, read_file
from opblame.samples.fitting import fit
from opblame.samples.generate import generate
from opblame.samples.given import LARGEST_TOTAL, Given, spell_input
from opblame.samples.recorded import recorded_calls
from opblame.samples.recording import is_recording
from opblame.text import listed

_RESULTS = re.compile(r"(expected|golden|labels?|outputs?)(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    name: str
    feeds: dict[str, Array]
    notes: tuple[str, ...] = ()
    generated: bool = False


@dataclass(frozen=True)
class Bundle:
    """Tensors that were given together: a whole sample, or a part of one."""

    origin: str
    tensors: Sequence[Given]
    is_part: bool = False


def load_samples(
    sources: Sequence[str | Path | Mapping[str, Any]],
    inputs: Sequence[Input],
    used_by: Mapping[str, str] = MappingProxyType({}),
) -> list[Sample]:
    """At least one sample. With no `inputs` declared, tensors keep their own names, order, types and strides.

    `used_by` maps an input to the type of the first op that reads it, which helps to make up values.
    """
    if not sources:
        note = "No --inputs were given, so seeded made-up values were used. Real inputs find more faults."
        return [Sample("made-up inputs", generate(inputs, used_by), (note,) if inputs else (), generated=True)]
    samples: list[Sample] = []
    total = 0
    for bundle in _gather((bundle for source in sources for bundle in _read(source, inputs)), inputs):
        for sample in _samples(bundle, inputs):
            samples.append(sample)
            total += sum(array.nbytes for array in sample.feeds.values())
        if total > LARGEST_TOTAL:
            raise UsageError(f"The samples are over the limit of {LARGEST_TOTAL >> 30} GiB in all. Give fewer.")
    return samples


def _read(source: str | Path | Mapping[str, Any], inputs: Sequence[Input]) -> Iterator[Bundle]:
    if isinstance(source, Mapping):
        yield Bundle("`inputs`", from_mapping(source, "`inputs`"))
        return
    name, path = _split(os.fspath(source))
    if name is None:
        yield from _read_path(path, inputs)
        return
    wanted = input_named(name, inputs) if inputs else Input(name, None, None)
    if wanted is None:
        raise UsageError(f"The model has no input {name!r}. Its inputs are {listed(map(spell_input, inputs))}.")
    for bundle in _read_path(path, [wanted]):
        alone = len(bundle.tensors) == 1
        given = bundle.tensors[0] if alone else bind(bundle.tensors, [wanted], bundle.origin)[0][wanted.name]
        yield Bundle(bundle.origin, [replace(given, name=wanted.name, binding=True)], is_part=True)


def _split(word: str) -> tuple[str | None, Path]:
    """Splits `NAME=PATH`. Either half may itself hold an equals sign, and so may a plain path."""
    if "=" not in word or os.path.exists(word):
        return None, Path(os.path.expanduser(word))
    splits = [(word[: sign.start()], os.path.expanduser(word[sign.end() :])) for sign in re.finditer("=", word)]
    name, path = next((split for split in splits if os.path.exists(split[1])), splits[0])
    return name, Path(path or word)


def _read_path(path: Path, inputs: Sequence[Input]) -> Iterator[Bundle]:
    if not os.path.isdir(path):
        tensors = read_file(path)
        yield Bundle(str(path), tensors, is_part=len(tensors) < len(inputs) or _is_test_data(path))
        return
    found = False
    for bundle in _read_folder(path, inputs):
        found = True
        yield bundle
    if not found:
        raise UsageError(f"{path} holds no inputs. Put .npz, .npy, input_N.pb, .bin or image files in it.")


def _read_folder(folder: Path, inputs: Sequence[Input]) -> Iterator[Bundle]:
    if is_recording(folder):
        yield from itertools.starmap(Bundle, recorded_calls(folder, inputs))
        return
    try:
        entries = sorted((entry for entry in folder.iterdir() if entry.name[0] != "."), key=_in_counting_order)
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}. Check its permissions.") from error
    files = [entry for entry in entries if entry.is_file() and _holds_inputs(entry, inputs)]
    if test_data := [file for file in files if _is_test_data(file)]:
        yield Bundle(str(folder), [given for file in test_data for given in read_file(file)])
    else:
        yield from _gather((bundle for file in files for bundle in _read_path(file, inputs)), inputs)
    for entry in entries:
        is_result = _RESULTS.match(entry.name) or os.path.exists(entry / LEDGER)
        if entry.is_dir() and not (entry.is_symlink() or is_result or entry.name.startswith("__")):
            yield from _read_folder(entry, inputs)


def _in_counting_order(path: Path) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", path.name))]


def _is_test_data(path: Path) -> bool:
    return bool(re.fullmatch(r"input_\d+\.pb", path.name))


def _holds_inputs(file: Path, inputs: Sequence[Input]) -> bool:
    suffix = file.suffix.lower()
    if input_named(file.stem, inputs):
        return suffix in SUFFIXES
    return _is_test_data(file) or (suffix in SUFFIXES - {".pb"} and not _RESULTS.match(file.stem))


def _gather(bundles: Iterator[Bundle], inputs: Sequence[Input]) -> Iterator[Bundle]:
    """Passes whole samples on, and joins the parts. Where inputs get several tensors each, they pair up in order."""
    columns: dict[str, list[Given]] = {}
    for bundle in bundles:
        if not bundle.is_part or len(inputs) == 1:
            yield replace(bundle, is_part=False)
            continue
        for given in bundle.tensors:
            wanted = input_named(given.name, inputs)
            key = wanted.name if wanted else given.name if given.binding else given.origin
            columns.setdefault(key, []).append(given)
    count = max(map(len, columns.values()), default=0)
    if any(len(column) not in (1, count) for column in columns.values()):
        counts = listed(f"{len(column)} for {name!r}" for name, column in columns.items())
        raise UsageError(f"The tensors do not pair up into samples: {counts}. Give each input as many, or just one.")
    for row in range(count):
        tensors = [column[row % len(column)] for column in columns.values()]
        if all(given.numbered for given in tensors):
            tensors.sort(key=lambda given: _in_counting_order(Path(given.origin)))
        yield Bundle(" + ".join(given.origin for given in tensors), tensors)


def _samples(bundle: Bundle, inputs: Sequence[Input]) -> Iterator[Sample]:
    if inputs:
        bound, notes = bind(bundle.tensors, inputs, bundle.origin)
    else:
        names = [given.name if given.binding else f"arr_{place}" for place, given in enumerate(bundle.tensors)]
        bound, notes = dict(zip(names, bundle.tensors, strict=True)), []
        inputs = [Input(name, None, None) for name in bound]
    columns = {}
    for wanted in inputs:
        columns[wanted.name], said = fit(bound[wanted.name], wanted)
        notes += said
    count = max(map(len, columns.values()))
    if any(len(column) not in (1, count) for column in columns.values()):
        raise UsageError(f"The arrays in {bundle.origin} have different batch sizes. Save one sample to a file.")
    for row in range(count):
        feeds = {name: column[row % len(column)] for name, column in columns.items()}
        yield Sample(bundle.origin + f"[{row}]" * (count > 1), feeds, tuple(notes))
