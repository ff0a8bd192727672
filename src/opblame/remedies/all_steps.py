"""A fix that cures one step, run through all of them on its own state."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from opblame.judge.thresholds import AMONG_KERNELS
from opblame.model.graph import Graph
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome, Piece, Runner
from opblame.search.case import Case
from opblame.search.outputs import how_far
from opblame.search.steps.case import SteppedCase
from opblame.search.steps.glance import worst
from opblame.search.steps.scan import Scan
from opblame.text import counted


@dataclass(frozen=True)
class AllSteps:
    """The fix holds if there is no `problem`. Where the diagnosis has no steps, there is nothing to say."""

    problem: str = ""
    evidence: tuple[str, ...] = ()
    output_error: float = 0.0


def over_all_steps(
    case: Case, graph: Graph, target: Runner, is_right: Callable[[Piece, Outcome], bool] | None = None
) -> AllSteps:
    """The searched step has been verified. `is_right` is asked about any other that is much further off.

    Without it, such a step passes only against an original, which holds every step to the allowance.
    """
    if not isinstance(case, SteppedCase):
        return AllSteps()
    if case.untouched is not None and graph is not case.samples[0].graph:
        return AllSteps("it would change how the model keeps its variables")
    steps, untraced = case.steps, trace_of(graph).untraced
    is_right = is_right or (lambda *_: math.isfinite(steps.allow))
    try:
        scan = Scan(steps, target, untraced or graph, case.untouched)
        if (failure := scan.failure) is not None:
            return AllSteps(f"step {len(scan.outcomes) + 1:,} does not run ({failure.message or failure.status})")
        if case.index < len(scan.errors):
            scan.clear(scan.step(case.index))
        for step in scan.suspects():
            steps.oracle.release()
            if untraced is not None or not step.own or not is_right(Piece(graph, step.feeds), step.outcome):
                return AllSteps(f"step {step.index + 1:,} is still wrong, or its true outputs are not known")
            scan.clear(step)
    finally:
        steps.oracle.release()
    furthest = max(map(worst, scan.errors))
    if scan.unrepeated is not None:
        return AllSteps(f"step {scan.unrepeated + 1:,} is wrong on some runs")
    if furthest > min(steps.allow, max(case.request.allow, AMONG_KERNELS * scan.own_error)):
        return AllSteps(f"over the steps the outputs drift until they are {how_far(furthest)} the true ones")
    said = f"It ran all {counted(len(scan.errors), 'step')} on its own state: at most {furthest:.1e} from the truth."
    return AllSteps("", (said,), furthest)
