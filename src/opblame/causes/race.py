"""Results that change from run to run: how often, and whether one thread is steady."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opblame.causes.describe import summary_of
from opblame.causes.experiments import Explanation
from opblame.errors import UsageError
from opblame.model.learnt import Switch
from opblame.search.recheck import Recheck

_LOADS = 6


def after_earlier_calls(recheck: Recheck) -> Explanation | None:
    """A race falls on other runs each time. This leaves every first call right, and the same runs wrong."""
    if not recheck.is_race:
        return None
    piece, runs, patterns = recheck.fault.piece, min(recheck.fault.symptom.outcome.runs, 200), set()
    for _ in range(_LOADS):
        outcome = recheck.run(piece, runs=runs)
        patterns.add(outcome.unlike_first)
        if len(patterns) > 1 or len(outcome.variants) != 1 or outcome.unlike_first < runs / 2:
            return None
        if recheck.bench.judge(piece, replace(outcome, variants=()), recheck.fault.measure) is not None:
            return None
    evidence = (
        f"In each of {_LOADS} sessions the first call was right, and exactly {patterns.pop():,} of {runs:,} were wrong."
    )
    return Explanation((evidence,), "state", summary=summary_of(replace(recheck.fault, cause="state")))


def explain(recheck: Recheck, switches: Sequence[Switch]) -> Explanation | None:
    if not recheck.is_race:
        return None
    outcome = recheck.fault.symptom.outcome
    evidence = [f"{outcome.unlike_first:,} of {outcome.runs:,} runs on the same inputs differed from the first."]
    details: dict[str, object] = {"unstable": {"runs": outcome.runs, "unlike_first": outcome.unlike_first}}
    for switch in (switch for switch in switches if switch.kind == "threads" and recheck.shows):
        try:
            symptom = recheck.symptom(recheck.fault.piece, recheck.bench.target.changed(switch.settings, switch.env))
        except UsageError:
            continue
        if symptom is None:
            evidence.append(f"With {switch.name} it was right in all of {recheck.runs:,} runs, so threads race.")
            details["switch"], recheck.fault.learnt.cure = switch.as_json(), switch
            break
        if symptom.comparison is not None:
            evidence.append(f"With {switch.name} it {'still varies' if symptom.unstable else 'is steady, and wrong'}.")
    return Explanation(tuple(evidence), details=details)
