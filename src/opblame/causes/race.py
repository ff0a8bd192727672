"""Results that change from run to run: how often, and whether one thread is steady."""

from __future__ import annotations

from collections.abc import Sequence

from opblame.causes.experiments import Explanation
from opblame.errors import UsageError
from opblame.knowledge.switches import Switch
from opblame.search.recheck import Recheck


def explain(recheck: Recheck, switches: Sequence[Switch]) -> Explanation | None:
    if not recheck.is_race:
        return None
    outcome = recheck.fault.symptom.outcome
    evidence = [f"{outcome.unlike_first:,} of {outcome.runs:,} runs on the same inputs differed from the first."]
    details: dict[str, object] = {"unstable": {"runs": outcome.runs, "unlike_first": outcome.unlike_first}}
    for switch in (switch for switch in switches if switch.kind == "threads"):
        try:
            symptom = recheck.symptom(recheck.fault.piece, recheck.bench.target.changed(switch.settings, switch.env))
        except UsageError:
            continue
        if symptom is None:
            evidence.append(f"With {switch.name} it was right in all of {recheck.runs:,} runs, so threads race.")
            details["switch"] = switch.as_json()
            break
        if symptom.comparison is not None:
            evidence.append(f"With {switch.name} it {'still varies' if symptom.unstable else 'is steady, and wrong'}.")
    return Explanation(tuple(evidence), details=details)
