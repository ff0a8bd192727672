"""Samples as an application runs them, one after another in one session, and the faults that need an earlier call."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from opblame.model.trial import Outcome, Piece, Runner
from opblame.model.values import Tensors, spell
from opblame.search.bench import Bench, is_unstable
from opblame.search.outputs import matches
from opblame.search.symptom import Fault
from opblame.text import counted, listed

# The samples of one session are on the device together.
_SESSION_BYTES = 64 * 2**20

Run = Callable[[Piece], Outcome]


def in_one_session(
    bench: Bench, pieces: Sequence[Piece], *, runs: int, spare_seconds: float, on: Runner | None = None
) -> Iterator[tuple[Piece, Outcome]]:
    """Each piece with the calls that came before it, and its outcome."""
    run = partial(bench.run, on=on, every_step=True, runs=runs, spare_seconds=spare_seconds)
    for session in _sessions(pieces):
        yield from _called_in_turn(run, session)


def _sessions(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    session: list[Piece] = []
    size = 0
    for piece in pieces:
        if session and (piece.graph is not session[0].graph or (size > _SESSION_BYTES and len(session) > 1)):
            yield session
            session, size = [], 0
        session.append(piece)
        size += sum(getattr(array, "nbytes", 0) for array in piece.feeds.values())
    yield session


def _called_in_turn(run: Run, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, Outcome]]:
    """After the first call that fails, each gets a load of its own."""
    calls = [replace(piece, earlier=[each.feeds for each in pieces[:place]]) for place, piece in enumerate(pieces)]
    up_to = cache(lambda place: run(calls[place]))
    ran = len(calls)
    if up_to(ran - 1).status != "ran":
        ran = bisect.bisect_left(range(ran - 1), True, key=lambda place: up_to(place).status != "ran")
    if ran:
        yield from zip(calls, [*up_to(ran - 1).earlier, replace(up_to(ran - 1), earlier=())], strict=False)
    if ran < len(calls):
        yield calls[ran], up_to(ran)
    yield from ((piece, run(piece)) for piece in pieces[ran + 1 :])


def with_fewest_calls(bench: Bench, piece: Piece, outcome: Outcome) -> tuple[Piece, Outcome]:
    """Keeps only the earlier calls without which the outcome would be that of a fresh load."""
    if not piece.earlier:
        return piece, outcome
    fresh = bench.run(alone := replace(piece, earlier=()), runs=max(bench.runs, 2))

    def is_as_fresh(other: Outcome) -> bool:
        return matches(other, fresh.tensors) if fresh.status == "ran" else other.status == fresh.status

    if is_as_fresh(outcome) or is_unstable(fresh):
        return alone, fresh
    size = len(piece.earlier)
    while size := size // 2:
        for start in reversed(range(0, len(piece.earlier), size)):
            fewer = replace(piece, earlier=[*piece.earlier[:start], *piece.earlier[start + size :]])
            if fewer.earlier and not is_as_fresh(seen := bench.run(fewer)):
                piece, outcome = fewer, seen
    return piece, outcome


def with_calls_checked(bench: Bench, fault: Fault) -> Fault:
    """The cause is `state` if the same piece is right in a session's first call."""
    if not fault.piece.earlier:
        return fault
    alone = replace(fault.piece, earlier=())
    if (symptom := bench.examine(alone, fault.measure)) is not None:
        return replace(fault, piece=alone, symptom=symptom) if symptom.is_like(fault.symptom) else fault
    before, now = _spelled(fault.piece.earlier[-1]), _spelled(fault.piece.feeds)
    evidence = (
        f"It is right in a session's first call, and not after {counted(len(fault.piece.earlier), 'earlier call')} "
        + (f"with other shapes: {before}, then {now}." if before != now else "with the same shapes.")
    )
    return replace(fault, cause="state", evidence=(evidence,))


def _spelled(feeds: Tensors) -> str:
    return listed(spell(array) for array in feeds.values() if hasattr(array, "shape"))
