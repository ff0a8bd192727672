"""An input whose elements lie in memory in another order than the one that a program takes for granted."""

from __future__ import annotations

import math

from opblame.findings import Finding
from opblame.judge.thresholds import NEARER, NOTICEABLE
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Sealed
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome
from opblame.search.bench import Bench
from opblame.search.outputs import how_far, output_error
from opblame.text import listed


def misread_inputs(bench: Bench, model: Graph | Sealed, truth: Truth, outcome: Outcome) -> Finding | None:
    """The control is the same program on the same values, laid out in each of the runtime's memory formats."""
    formats = runtime_named(bench.target.runtime).memory_formats
    if not formats or outcome.status not in ("ran", "refused"):
        return None
    error = output_error(truth, outcome) if outcome.status == "ran" else math.inf
    for format in formats if error > NOTICEABLE else ():
        other = bench.target.run(model, truth.piece.feeds, options={"memory_format": format})
        if other.status != "ran":
            break
        if (names := other.details.get("laid_out")) and (left := output_error(truth, other)) < min(error, 1) / NEARER:
            seen = f"the outputs are {how_far(error)} the true ones" if outcome.status == "ran" else "it is refused"
            call = "memory_format=torch.channels_last" if format == "channels-last" else ""
            return Finding(
                nodes=tuple(names),
                cause="layout",
                summary=f"The program reads {listed(names)} as {format}, which is not how it lies in memory.",
                evidence=(f"As given, {seen}. With the same values made {format}, they are {left:.1e} off.",),
                advice=(f"Pass x.contiguous({call}), or export on examples that are laid out as the inputs are.",),
                details={"memory_format": format},
            )
    return None
