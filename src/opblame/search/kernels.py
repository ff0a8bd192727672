"""Suspects run alone, where their inputs are exact and nothing can be fused with them."""

from __future__ import annotations

from opblame.judge.truth import Truth
from opblame.model.values import is_finite
from opblame.search.bench import Bench, is_unstable
from opblame.search.effective_precision import infer_precision
from opblame.search.exposure import Exposure, Suspect, expose, without_wrong_copies
from opblame.search.fast_algorithms import excused_as_fast
from opblame.search.symptom import Fault, Symptom


def find_kernel_faults(bench: Bench, truth: Truth) -> tuple[list[Fault], Exposure]:
    """Suspects that were right alone stay in the exposure; the convicted are taken out of it."""
    exposure = expose(bench, truth)
    faults = []
    for suspect in list(exposure.suspects.values()):
        bench.progress(f"Running {suspect.node.name} alone")
        if (fault := _convict(bench, truth, suspect)) is None:
            if not (suspect.comparison.fails and _has_finite_inputs(suspect)):
                del exposure.suspects[suspect.node]
        elif infer_precision(bench, fault, widespread=len(exposure.suspects) > max(2, len(exposure.budgets) / 4)):
            return find_kernel_faults(bench, truth)
        elif excused_as_fast(bench, fault):
            del exposure.suspects[suspect.node]
            exposure.budgets[suspect.node] = 1.0
        else:
            faults.append(fault)
    for fault in faults:
        del exposure.suspects[fault.nodes[-1]]
    return faults, exposure if faults else without_wrong_copies(bench, truth, exposure)


def _convict(bench: Bench, truth: Truth, suspect: Suspect) -> Fault | None:
    node = suspect.node
    piece = truth.part([node], truth.topology.used_outputs(node), given=suspect.inputs)
    if piece is None:
        return None
    if _varies_by_itself(suspect):
        bench.expect_instability(suspect.outcome)
    nodes = tuple(piece.graph.nodes)  # more than one only where an input, such as a sequence, cannot be fed
    # Twice, since memory that is never written tends to hold zeros the first time and something else later.
    symptom = bench.judge(piece, bench.run(piece, runs=max(bench.runs, 2)))
    if symptom is not None and symptom.comparison is not None:
        evidence = ("It is wrong when run alone, on the inputs that the target gave it.",)
        return Fault(nodes, piece, symptom, "nondeterministic" if symptom.unstable else "kernel", evidence)
    if suspect.comparison.fails and _varies_by_itself(suspect):
        evidence = ("Inside the model it gave different results for the same inputs. Alone it was right each time.",)
        return Fault(nodes, piece, Symptom(suspect.outcome, suspect.comparison, True), "nondeterministic", evidence)
    return None


def _varies_by_itself(suspect: Suspect) -> bool:
    outcome = suspect.outcome
    changed = set(outcome.unstable)
    return is_unstable(outcome) and suspect.comparison.tensor in changed and changed.isdisjoint(suspect.node.inputs)


def _has_finite_inputs(suspect: Suspect) -> bool:
    """An infinity may be the overflowed copy of a finite value that the node really read."""
    return all(map(is_finite, suspect.inputs.values()))
