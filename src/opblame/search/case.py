"""One diagnosis as the later stages see it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opblame.clock import Clock
from opblame.model.trial import Piece
from opblame.request import Request
from opblame.search.bench import Bench
from opblame.search.drift import Drifting
from opblame.search.locate import Search
from opblame.search.original import Original
from opblame.targets.target import Target


@dataclass(frozen=True)
class Case:
    """A located diagnosis. `samples` is the whole model on each input, and `search` is that of the one diagnosed."""

    request: Request
    clock: Clock
    target: Target
    reference: Target | None
    samples: Sequence[Piece]
    search: Search
    original: Original | None = None
    drifting: Drifting = field(default_factory=Drifting)

    @property
    def bench(self) -> Bench:
        return self.search.bench
