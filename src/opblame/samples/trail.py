"""Reads a recording's trail: a digest of each tensor of every call. Like the rest, it may come from anyone."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.values import Array
from opblame.samples.recording import Recorded, RecordedCall, RecordedTensor, get_field, get_items
from opblame.worker.recorder import trail


@dataclass(frozen=True, eq=False)
class Digest:
    """A tensor in a few `numbers`: its values if it `is_whole`, or else signed sums that keep L2 distances, roughly.

    `last` is an integer tensor's last value, and `top` the place of the largest value in a float tensor's last row.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    numbers: Array
    is_whole: bool
    norm: float
    not_finite: int = 0
    last: int | None = None
    top: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def key(self) -> tuple[int, bytes]:
        """Equal for equal values, in any shape."""
        return self.size, self.numbers.tobytes()


@dataclass(eq=False)
class BriefCall:
    """One call, by its `number` from 1. `outputs` is None if it never returned. `whole` is the same call, if kept."""

    number: int
    inputs: Sequence[Digest]
    outputs: Sequence[Digest] | None = None
    whole: RecordedCall | None = None


def read_trail(model: Recorded) -> list[BriefCall]:
    """Where there is no trail, as in tensor files and older recordings, the calls that were kept stand for it."""
    if not model.trail:
        return [_brief(number, call) for number, call in enumerate(model.calls, 1)]
    wholes, calls = {call.number: call for call in model.calls}, list[BriefCall]()
    try:
        for line in _lines(model):
            number = get_field(line, "call", 0)
            if "inputs" in line and number == len(calls) + 1:
                calls.append(BriefCall(number, _digests(line, "inputs"), whole=wholes.get(number)))
            elif "outputs" in line and 0 < number <= len(calls):
                calls[number - 1].outputs = _digests(line, "outputs")
    except OSError as error:
        raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Copy the whole folder again.") from error
    except (ValueError, OverflowError, RecursionError) as error:
        raise UsageError(f"The recording {model.origin} is damaged ({error}). Copy or record it again.") from error
    return calls


def _lines(model: Recorded) -> Iterator[Mapping[str, Any]]:
    """A crash may leave the last file unmade, or its last line unfinished."""
    paths = [path for path in model.trail if path != model.trail[-1] or path.is_file()]
    if sum(path.stat().st_size for path in paths) > 2 * trail.MOST_WRITTEN:
        raise ValueError(f"its trail is over {trail.MOST_WRITTEN >> 19} MiB")
    for path in paths:
        for text in path.read_bytes().split(b"\n")[:-1]:
            if not isinstance(line := json.loads(text), dict):
                raise ValueError(f"a line of {path.name} is no object")
            yield line


def _brief(number: int, call: RecordedCall) -> BriefCall:
    def digests(tensors: Sequence[RecordedTensor]) -> list[Digest]:
        return [_digest(trail.digest(each.name, each.array, each.dtype or each.array.dtype.name)) for each in tensors]

    return BriefCall(number, digests(call.inputs), None if call.outputs is None else digests(call.outputs), call)


def _digests(line: Mapping[str, Any], role: str) -> list[Digest]:
    return [_digest(fields) for fields in get_items(line, role, dict)]


def _digest(fields: Mapping[str, Any]) -> Digest:
    is_whole = "values" in fields
    numbers = np.array(get_items(fields, "values" if is_whole else "sums", float, int, bool), np.float64)
    shape = tuple(get_items(fields, "shape", int))
    if min(shape, default=0) < 0 or len(shape) > 32 or math.prod(size or 1 for size in shape) >= 2**62:
        raise ValueError("a tensor in its trail has an impossible shape")
    return Digest(
        name=get_field(fields, "name", ""),
        dtype=get_field(fields, "dtype", ""),
        shape=shape,
        numbers=numbers,
        is_whole=is_whole,
        norm=math.hypot(*numbers[np.isfinite(numbers)]) if is_whole else get_field(fields, "norm", 0.0),
        not_finite=get_field(fields, "not_finite", 0),
        last=get_field(fields, "last", 0) if "last" in fields else None,
        top=get_field(fields, "top", 0) if "top" in fields else None,
    )
