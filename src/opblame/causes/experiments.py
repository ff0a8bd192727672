"""What the stages after the search share: their part of the time, and what happens when an experiment fails."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from opblame.clock import Clock
from opblame.errors import OutOfTime
from opblame.findings import Cause
from opblame.request import Request
from opblame.search.symptom import Fault
from opblame.worker.recorder.drafts import is_full

_MOST_OF_A_KIND, _MOST_IN_ALL = 2, 8
_CUT_SHORT = "Cut short to save time, which a larger --budget gives: "


@dataclass(frozen=True)
class Explanation:
    """What one experiment showed. `cause` is set only where it proves one, and `details` are for the report."""

    evidence: tuple[str, ...]
    cause: Cause | None = None
    details: dict[str, Any] = field(default_factory=dict)
    summary: str = ""


def share_of(clock: Clock, request: Request, part: float) -> Clock:
    """A clock for a part of the time that is left, once a third of the whole is set aside for the fix."""
    if clock.left == float("inf"):
        return Clock()
    reserve = clock.seconds / 3 if request.reaches("fix") else 0.0
    return Clock(max(clock.left - reserve, clock.left / 10) * part)


def kind_of(fault: Fault) -> tuple[str, ...]:
    return (fault.symptom.verdict, *(node.op for node in fault.nodes))


def in_full(faults: Sequence[Fault]) -> list[bool]:
    """Which faults get all the work: the first few of each kind."""
    seen: Counter[tuple[str, ...]] = Counter()
    chosen: list[bool] = []
    for fault in faults:
        seen[kind_of(fault)] += 1
        chosen.append(seen[kind_of(fault)] <= _MOST_OF_A_KIND and sum(chosen) < _MOST_IN_ALL)
    return chosen


@contextmanager
def survived(what: str, notes: list[str], clock: Clock) -> Iterator[None]:
    """A located fault outlives any experiment on it. Only the end of the whole budget, or of the disk, passes."""
    try:
        yield
    except OutOfTime:
        clock.check()
        earlier = next((note for note in notes if note.startswith(_CUT_SHORT)), None)
        steps = [*(earlier.removeprefix(_CUT_SHORT)[:-1].split("; ") if earlier else ()), what[0].lower() + what[1:]]
        notes[:] = [*(note for note in notes if note != earlier), f"{_CUT_SHORT}{'; '.join(dict.fromkeys(steps))}."]
    except Exception as error:
        if os.environ.get("OPBLAME_DEBUG") or is_full(error):
            raise
        notes.append(f"{what} failed, and the finding stands without it: {type(error).__name__}: {error}")
