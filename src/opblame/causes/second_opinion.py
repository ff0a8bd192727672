"""What another runtime makes of the same nodes."""

from __future__ import annotations

from opblame.causes.experiments import Explanation
from opblame.errors import UsageError
from opblame.model.trial import Runner
from opblame.search.recheck import Recheck
from opblame.search.reference import sides_with_target
from opblame.targets.transport import portable
from opblame.text import listed


def other_runtime(recheck: Recheck) -> Runner | None:
    """Another release of the target's runtime is set up as the target is, or the release would not be what differs."""
    replay, target = recheck.bench.replay, recheck.bench.target
    if replay.reference is not None or (other := replay.stand_in(recheck.fault.piece.graph)) is None:
        return replay.reference
    if other.runtime != target.runtime:
        return other
    alike = other.set_up_with(target.settings, portable(target.env))
    try:
        return alike if alike.settings.keys() == target.settings.keys() else None
    except UsageError:  # that release lacks a setting
        return None


def _told(other: Runner, target: Runner) -> str:
    """Its name, with whatever else is not as on the target."""
    ours, theirs = {**target.settings, **portable(target.env)}, {**other.settings, **portable(other.env)}
    unlike = [f"with {key}={value}" for key, value in theirs.items() if ours.get(key) != value]
    if other.runtime == target.runtime:
        unlike += [f"without {key}" for key in ours if key not in theirs]
    return f"{other.label}, {listed(unlike)}," if unlike else other.label


def explain(recheck: Recheck) -> Explanation | None:
    fault = recheck.fault
    if not fault.nodes or recheck.is_race or (other := other_runtime(recheck)) is None or not recheck.shows:
        return None
    symptom, label = recheck.symptom(fault.piece, other, runs=2), _told(other, recheck.bench.target)
    name = label + (" with the same nodes" if len(fault.nodes) > 1 else "")
    if symptom is None:
        side, evidence = "replay", f"{label} gives the true result."
        fault.learnt.right_on = other.label
    elif sides_with_target(other, fault):
        side = "target"
        evidence = (
            f"{name} gives the target's result, not the replay's: both have the fault, or they read the specification "
            "another way. If that result is the one you want, name a runtime that gives it with --reference."
        )
    elif symptom.comparison is not None:
        side, evidence = "neither", f"{name} is wrong too, in another way."
    elif fault.symptom.comparison is None:
        side, evidence = "target", f"{label} cannot run it either."
    else:
        return None
    return Explanation((evidence,), details={"second_opinion": {"runtime": other.label, "sides_with": side}})
