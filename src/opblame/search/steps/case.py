"""A diagnosis whose sample is one of many steps."""

from __future__ import annotations

from dataclasses import dataclass

from opblame.model.graph import Graph
from opblame.search.case import Case
from opblame.search.steps.scan import Steps


@dataclass(frozen=True, kw_only=True)
class SteppedCase(Case):
    """`index` is the searched step's. `untouched` is the user's graph, where the search brought its variables out."""

    steps: Steps
    index: int
    untouched: Graph | None = None
