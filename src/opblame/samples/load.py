"""From what follows `--inputs` to whole samples: one array for each input of the model."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array
from opblame.samples.binding import bind, input_named
from opblame.samples.files import from_mapping, read_file
from opblame.samples.fitting import fit
from opblame.samples.folders import LeftOut, groups_in, in_counting_order, is_test_data
from opblame.samples.generate import generate
from opblame.samples.given import LARGEST_TOTAL, Given, spell_input
from opblame.samples.recorded import recorded_calls
from opblame.samples.sizes import fed_size
from opblame.text import listed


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


@dataclass(frozen=True)
class _Listing:
    """What one word after `--inputs` leads to, not yet read. `only` is the input that it is for, as in `NAME=PATH`."""

    path: Path
    groups: list[list[Path]]
    inputs: Sequence[Input]
    only: Input | None


def load_samples(
    sources: Sequence[str | Path | Mapping[str, Any]],
    inputs: Sequence[Input],
    used_by: Mapping[str, str] = MappingProxyType({}),
    optional: Collection[str] = (),
) -> list[Sample]:
    """At least one sample. With no `inputs` declared, tensors keep their own names, order, types and strides.

    `used_by` maps an input to the type of the first op that reads it, which helps to make up values. Given
    samples may lack the inputs in `optional`.
    """
    if not sources:
        note = "No --inputs were given, so seeded made-up values were used. Real inputs find more faults."
        return [Sample("made-up inputs", generate(inputs, used_by), (note,) if inputs else (), generated=True)]
    left_out = LeftOut()
    listings = [each if isinstance(each, Mapping) else _listed(os.fspath(each), inputs, left_out) for each in sources]
    on_disk = [each for each in listings if isinstance(each, _Listing)]
    _check_total(sum(fed_size(path, each.inputs) for each in on_disk for group in each.groups for path in group))
    samples: list[Sample] = []
    total, notes = 0, left_out.notes()
    for bundle in _gather((bundle for listing in listings for bundle in _read(listing)), inputs):
        for sample in _samples(bundle, inputs, optional):
            samples.append(replace(sample, notes=(*notes, *sample.notes)))
            total += sum(array.nbytes for array in sample.feeds.values())
        _check_total(total)
    return samples


def _check_total(size: int) -> None:
    if size > LARGEST_TOTAL:
        raise UsageError(
            f"The samples take {size / 2**30:,.1f} GiB or more, over the limit of {LARGEST_TOTAL >> 30} GiB in all. "
            "Give fewer."
        )


def _listed(word: str, inputs: Sequence[Input], left_out: LeftOut) -> _Listing:
    (name, path), only = _split(word), None
    if name is not None:
        only = input_named(name, inputs) if inputs else Input(name, None, None)
        if only is None:
            raise UsageError(f"The model has no input {name!r}. Its inputs are {listed(map(spell_input, inputs))}.")
        inputs = [only]
    groups = list(groups_in(path, inputs, left_out)) if os.path.isdir(path) else [[path]]
    if not groups:
        advice = "Put .npz, .npy, input_N.pb, .bin, .wav or image files in it."
        raise UsageError(" ".join([f"{path} holds no inputs.", advice, *left_out.notes()]))
    return _Listing(path, groups, inputs, only)


def _read(listing: _Listing | Mapping[str, Any]) -> Iterator[Bundle]:
    if isinstance(listing, Mapping):
        yield Bundle("`inputs`", from_mapping(listing, "`inputs`"))
        return
    inputs, wanted = listing.inputs, listing.only
    if os.path.isdir(listing.path):
        bundles = (bundle for group in listing.groups for bundle in _read_group(group, inputs))
    else:
        bundles = (_read_one(path, inputs) for path in listing.groups[0])
    if wanted is None:
        yield from bundles
        return
    for bundle in bundles:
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


def _read_one(path: Path, inputs: Sequence[Input]) -> Bundle:
    tensors = read_file(path)
    return Bundle(str(path), tensors, is_part=len(tensors) < len(inputs) or is_test_data(path))


def _read_group(paths: Sequence[Path], inputs: Sequence[Input]) -> Iterator[Bundle]:
    if paths[0].is_dir():
        yield from itertools.starmap(Bundle, recorded_calls(paths[0], inputs))
    elif is_test_data(paths[0]):
        yield Bundle(str(paths[0].parent), [given for path in paths for given in read_file(path)])
    else:
        yield from _gather((_read_one(path, inputs) for path in paths), inputs)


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
            tensors.sort(key=lambda given: in_counting_order(Path(given.origin)))
        yield Bundle(" + ".join(given.origin for given in tensors), tensors)


def _samples(bundle: Bundle, inputs: Sequence[Input], optional: Collection[str]) -> Iterator[Sample]:
    if inputs:
        bound, notes = bind(bundle.tensors, inputs, bundle.origin, optional)
        inputs = [wanted for wanted in inputs if wanted.name in bound]
    else:
        names = [given.name if given.binding else f"arr_{place}" for place, given in enumerate(bundle.tensors)]
        bound, notes = dict(zip(names, bundle.tensors, strict=True)), []
        inputs = [Input(name, None, None) for name in bound]
    columns = {}
    for wanted in inputs:
        columns[wanted.name], said = fit(bound[wanted.name], wanted)
        notes += said
    if not columns:
        raise UsageError(f"Nothing in {bundle.origin} is for an input of the model. Use the model's names in the file.")
    count = max(map(len, columns.values()))
    if any(len(column) not in (1, count) for column in columns.values()):
        raise UsageError(f"The arrays in {bundle.origin} have different batch sizes. Save one sample to a file.")
    for row in range(count):
        feeds = {name: column[row % len(column)] for name, column in columns.items()}
        yield Sample(f"{bundle.origin}[{row}]" if count > 1 else bundle.origin, feeds, tuple(notes))
