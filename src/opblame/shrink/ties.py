"""Which sizes must change together, found by asking the replay what leaves the graph valid."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from opblame.shrink.gate import Gate
from opblame.shrink.miniature import Miniature, Slot

_MOST_GUESSES, _MOST_WIDENINGS = 120, 12


def resized(
    gate: Gate, miniature: Miniature, tied: list[Slot], size: int, *, from_end: bool = False
) -> Miniature | None:
    """The first of the tied slots at this size and the others in proportion, if that is valid."""
    scaled = miniature.scaled(tied, miniature.slots[tied[0]], size, from_end=from_end)
    if scaled is None or gate.is_valid(scaled):
        return scaled
    wrapped = scaled.with_indices_below(size)
    return wrapped if wrapped is not None and gate.is_valid(wrapped) else None


def tied_to(gate: Gate, seed: Slot) -> list[Slot] | None:
    """The fewest slots found that can change with `seed`, which comes first."""
    miniature = gate.best
    size = miniature.slots[seed]
    # Never 1, which broadcasts, and so would seem to be tied to nothing.
    probe = size // 2 if size % 2 == 0 and size > 2 else size - 1 if size > 2 else 4

    def holds(others: list[Slot], at: int = probe) -> bool:
        return resized(gate, miniature, [seed, *others], at) is not None

    others = {slot: each for slot, each in miniature.slots.items() if slot != seed and each > 1}
    equal = [slot for slot, each in others.items() if each == size]
    related = [slot for slot, each in others.items() if each != size and not (each % size and size % each)]
    related = [slot for slot in related if miniature.slots[slot] * probe % size == 0]
    found = next(filter(holds, itertools.islice(_guesses(equal, related), _MOST_GUESSES)), None)
    if found is None:
        return None
    for slot in list(found) if len(found) > 2 else ():
        if holds(fewer := [other for other in found if other != slot]):
            found = fewer
    # Halving can pass by luck: a depthwise convolution becomes one with two filters a channel.
    if (rest := [slot for slot in equal if slot not in found]) and size > 2 and not holds(found, size - 1):
        wider = ([*found, *more] for count in (1, 2, len(rest)) for more in itertools.combinations(rest, count))
        found = next((each for each in itertools.islice(wider, _MOST_WIDENINGS) if holds(each, size - 1)), found)
    return [seed, *found]


def _guesses(equal: list[Slot], related: list[Slot]) -> Iterator[list[Slot]]:
    yield []
    yield from ([slot] for slot in equal)
    yield from map(list, itertools.islice(itertools.combinations(equal, 2), 28))
    if len(equal) > 2:
        yield equal
        yield from ([slot for slot in equal if slot != out] for out in equal)
    for extra in related:
        yield from ([extra], [*equal, extra], *([slot, extra] for slot in equal))
    if len(related) > 1:
        yield [*equal, *related]
        yield from map(list, itertools.combinations(related, 2))
    yield from map(list, itertools.combinations([*equal, *related], 3))
