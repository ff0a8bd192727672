"""Making a reference that the user named the truth."""

from __future__ import annotations

from dataclasses import replace

from opblame.errors import TargetError
from opblame.judge.thresholds import NEARER
from opblame.judge.truth import Truth
from opblame.model.trial import Outcome, Runner
from opblame.request import ALLOW
from opblame.search.bench import Bench
from opblame.search.kernels import find_kernel_faults
from opblame.search.outputs import distance
from opblame.search.symptom import Fault


def calibrate(bench: Bench, reference: Runner, truth: Truth) -> Outcome:
    """Finds the ops on which the reference departs from the replay. Elsewhere the replay is the same truth, exactly.

    Returns the reference's untouched run.
    """
    bench.progress(f"Running the reference, {reference.label}")
    own = bench.of_reference(reference)
    outcome = own.adopt_precision(own.run(truth.piece))
    if outcome.status != "ran":
        why = (outcome.message or outcome.status).rstrip(". \n")
        raise TargetError(
            f"The reference, {reference.label}, cannot run the model: {why}. "
            "Name a reference that runs it, or leave --reference out."
        )
    replay = bench.replay
    own.replay.readings_are_open, replay.readings_are_open = True, False
    faults, _ = find_kernel_faults(own, truth)
    replay.reference_arithmetic = own.replay.arithmetic
    for fault in faults:
        replay.deferred.update(fault.nodes)
        bench.note(
            f"At {fault.nodes[0].name} the reference departs from the op's specification, and is taken as right."
        )
    if faults or replay.readings:
        truth.forget()
    return outcome


def only_departs_from_reference(bench: Bench, fault: Fault) -> bool:
    """Whether the target's result is right by the specification, at nodes where the reference overrules that."""
    replay = bench.replay
    if replay.deferred.isdisjoint(fault.nodes) or fault.symptom.comparison is None or fault.symptom.unstable:
        return False
    by_specification = replace(replay, deferred=set(), loans={}, readings=dict(replay.readings))
    return replace(bench, replay=by_specification).judge(fault.piece, fault.symptom.outcome, fault.measure) is None


def sides_with_target(runner: Runner, fault: Fault) -> bool:
    """Whether another runtime gives the target's result for the piece, and not the replay's."""
    comparison = fault.symptom.comparison
    if comparison is None:
        return False
    outcome = runner.run(fault.piece.graph, fault.piece.feeds, earlier=fault.piece.earlier)
    if outcome.status != "ran":
        return False
    wrong = {comparison.tensor: comparison.actual}
    gap = distance({comparison.tensor: comparison.expected.stored()}, wrong)
    return comparison.tensor in outcome.tensors and distance(outcome.tensors, wrong) <= min(gap / NEARER, ALLOW)
