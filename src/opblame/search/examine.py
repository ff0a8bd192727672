"""Everything that is asked of one sample's untouched run."""

from __future__ import annotations

from opblame.search.drift import Drifting
from opblame.search.locate import Search
from opblame.search.original import Original
from opblame.search.reference import calibrate
from opblame.search.whole_run import remaining_doubts


def find_faults(search: Search, original: Original | None = None, drifting: Drifting | None = None) -> None:
    """The runtime's, and if it has none, the drift of a coarser precision."""
    search.run()
    if not search.faults and (drift := (drifting or Drifting(original)).find(search)):
        search.faults = [drift]


def examine(search: Search, original: Original | None = None, drifting: Drifting | None = None) -> Search:
    """Afterwards the search has faults, or doubts, or it agrees."""
    reference = search.bench.replay.reference
    on_reference = calibrate(search.bench, reference, search.truth) if reference else None
    find_faults(search, original, drifting)
    if not search.faults:
        search.doubts += [*(original.doubts if original else ()), *remaining_doubts(search, on_reference)]
    return search
