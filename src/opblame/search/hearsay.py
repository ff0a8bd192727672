"""Ops whose truth is another program's result. One such program can clear an op, and it takes two to convict it."""

from __future__ import annotations

from opblame.search.bench import Bench
from opblame.search.reference import sides_with_target
from opblame.search.symptom import Fault


def second_witness(bench: Bench, fault: Fault) -> str | None:
    """None if the fault stands. Otherwise a doubt, which is empty where the second witness clears the op."""
    replay = bench.replay
    if len(fault.nodes) != 1 or fault.symptom.comparison is None or fault.symptom.unstable:
        return None  # the target contradicts itself, or says no
    (node,) = fault.nodes
    if (first := replay.hearsay.get(node)) is None or replay.reference is not None:
        return None
    if (other := replay.stand_in(fault.piece.graph)) is not None and other.label != first:
        outcome = bench.run(fault.piece, on=other, runs=1)
        if outcome.status == "ran" and bench.judge(fault.piece, outcome) is None:
            return None
        if sides_with_target(other, fault):
            bench.note(f"{node.name} ({node.op}) was cleared by {other.label}, though {first} gives other values.")
            return ""
    return (
        f"The target and {first} disagree on {node.name} ({node.op}), and opblame has no kernel of its own to decide. "
        "Name a runtime that is known to run the model right with --reference."
    )
