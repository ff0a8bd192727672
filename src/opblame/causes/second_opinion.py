"""What another runtime makes of the same nodes."""

from __future__ import annotations

from opblame.causes.experiments import Explanation
from opblame.formats.trial import Runner
from opblame.search.recheck import Recheck
from opblame.search.reference import sides_with_target


def other_runtime(recheck: Recheck) -> Runner | None:
    replay = recheck.bench.replay
    return replay.reference or replay.stand_in(recheck.fault.piece.graph)


def explain(recheck: Recheck) -> Explanation | None:
    fault = recheck.fault
    if not fault.nodes or recheck.is_race or (other := other_runtime(recheck)) is None:
        return None
    symptom = recheck.symptom(fault.piece, other, runs=2)
    name = other.label + (" with the same nodes" if len(fault.nodes) > 1 else "")
    if symptom is None:
        side, evidence = "replay", f"{other.label} gives the true result."
    elif sides_with_target(other, fault):
        side = "target"
        evidence = (
            f"{name} gives the target's result, not the replay's: both have the fault, or they read the specification "
            "another way. If that result is the one you want, name a runtime that gives it with --reference."
        )
    elif symptom.comparison is not None:
        side, evidence = "neither", f"{name} is wrong too, in another way."
    elif fault.symptom.comparison is None:
        side, evidence = "target", f"{other.label} cannot run it either."
    else:
        return None
    return Explanation((evidence,), details={"second_opinion": {"runtime": other.label, "sides_with": side}})
