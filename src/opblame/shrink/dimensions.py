"""Shrinking one dimension at a time, and the sizes seen to be right and wrong on the way."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.model.learnt import Tried
from opblame.shrink.gate import Gate
from opblame.shrink.miniature import Slot
from opblame.shrink.ties import resized, tied_to

# How far to look for a size that the graph can take, such as a multiple of a block.
_REACH = 16


def shrink_dimensions(gate: Gate, log: list[Tried]) -> None:
    """Adds to `log` as it goes, so that what was learnt outlives the clock."""
    done: set[Slot] = set()
    while seed := _next_seed(gate, done):
        done.add(seed)
        if (tied := tied_to(gate, seed)) is None:
            continue
        done.update(tied)
        shape = gate.best.tensors[seed.name].shape
        log.append(tried := Tried(seed.name, seed.index, shape, wrong={shape[seed.index]}))
        _search(gate, tied, tried, from_end=False)
        # If the first values can go too, the limit was where some values lay, and no size.
        size = gate.best.slots[seed]
        below = next(_valid_sizes(gate, tied, range(size - 1, max(0, size - 1 - _REACH), -1)), None)
        if below is not None and _offer(gate, tied, tried, below, from_end=True):
            tried.right.clear()
            _search(gate, tied, tried, from_end=True)
        if tried.right and not _resizing_keeps_it(gate, tied):
            tried.right.clear()


def _resizing_keeps_it(gate: Gate, tied: list[Slot]) -> bool:
    """The control of a threshold. If only the piece as located was wrong, resizing itself may be the cure."""
    if gate.piece is not gate.recheck.fault.piece:
        return True
    size = gate.best.slots[tied[0]]
    larger = next(_valid_sizes(gate, tied, range(size + 1, size + 1 + _REACH)), 2 * size)
    return (miniature := resized(gate, gate.best, tied, larger)) is not None and gate.result_of(miniature) == "wrong"


def _next_seed(gate: Gate, done: set[Slot]) -> Slot | None:
    """Activations before weights. The longest axis first, which makes every later trial cheaper."""
    slots = gate.best.slots
    axes = (slot for slot, size in slots.items() if slot.kind == "axis" and size > 1 and slot not in done)
    return max(axes, key=lambda slot: (slot.name in gate.piece.feeds, slots[slot]), default=None)


def _search(gate: Gate, tied: list[Slot], tried: Tried, *, from_end: bool) -> None:
    """Upwards, since most faults show at once, and then between the last size that passed and the first that failed."""
    seed, passed = tied[0], 0
    for size in _rising(gate.best.slots[seed]):
        if _offer(gate, tied, tried, size, from_end=from_end):
            break
        passed = size
    while (failed := gate.best.slots[seed]) - passed > 1:
        middle = (passed + failed) // 2
        size = next(_valid_sizes(gate, tied, range(middle, min(failed, middle + _REACH))), middle)
        if not _offer(gate, tied, tried, size, from_end=from_end):
            passed = size


def _rising(limit: int) -> list[int]:
    """Small sizes, then powers of two, each followed by the size that leaves the same remainder as the limit."""
    powers = [2**exponent for exponent in range(3, limit.bit_length())]
    sizes = {1, 2, 3, 4, 4 + limit % 4, *powers, *(power + limit % 8 for power in powers[:3])}
    return sorted(size for size in sizes if size < limit)


def _valid_sizes(gate: Gate, tied: list[Slot], sizes: range) -> Iterator[int]:
    return (size for size in sizes if resized(gate, gate.best, tied, size) is not None)


def _offer(gate: Gate, tied: list[Slot], tried: Tried, size: int, *, from_end: bool) -> bool:
    miniature = resized(gate, gate.best, tied, size, from_end=from_end)
    result = "unclear" if miniature is None else gate.offer(miniature)
    if result == "right":
        tried.right.add(size)
    elif result == "wrong":
        tried.wrong.add(size)
    else:
        tried.right.discard(size)
    return result == "wrong"
