"""Everything that is asked of one sample's untouched run."""

from __future__ import annotations

from opblame.search.drift import find_drift
from opblame.search.locate import Search
from opblame.search.original import Original
from opblame.search.reference import calibrate
from opblame.search.whole_run import remaining_doubts


def find_faults(search: Search, original: Original | None = None, *, made_up: bool = False) -> None:
    """The runtime's, and if it has none, the drift of a coarser precision."""
    search.run()
    if not search.faults and (drift := find_drift(search, original, made_up=made_up)):
        search.faults = [drift]


def examine(search: Search, original: Original | None = None, *, made_up: bool = False) -> Search:
    """Afterwards the search has faults, or doubts, or it agrees."""
    reference = search.bench.replay.reference
    on_reference = calibrate(search.bench, reference, search.truth) if reference else None
    find_faults(search, original, made_up=made_up)
    if not search.faults:
        search.doubts += [*(original.doubts if original else ()), *remaining_doubts(search, on_reference)]
    return search
