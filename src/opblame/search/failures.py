"""Refusals, crashes and hangs."""

from __future__ import annotations

from opblame.judge.truth import Truth
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.narrow import DOES, Narrowing
from opblame.search.symptom import Fault, Symptom


def find_failure(bench: Bench, truth: Truth, outcome: Outcome) -> Fault:
    symptom, does = Symptom(outcome), DOES[outcome.status]
    if (blank := truth.piece.graph.blank()) is not None and outcome.stage != "run":
        control = Piece(*blank)
        seen = bench.judge(control, bench.run(control, runs=1))
        if seen is not None and seen.is_like(symptom):
            evidence = f"The target {does} even a one-node model with the same format and opset versions."
            return Fault((), control, seen, "crash" if seen.verdict == "crashed" else "unsupported", (evidence,))
    found = Narrowing(bench, truth, symptom).run()
    if len(found.piece.graph.nodes) > 1 and (upstream := _wrong_upstream(bench, found.piece, does)) is not None:
        return upstream
    return found.fault()


def _wrong_upstream(bench: Bench, piece: Piece, does: str) -> Fault | None:
    """A node that is handed a wrong shape or index fails through no fault of its own."""
    truth = Truth(piece, bench.replay)
    *before, last = piece.graph.nodes
    feeding = truth.part(before, truth.topology.frontier(before))
    if feeding is None or (symptom := bench.examine(feeding)) is None or symptom.comparison is None:
        return None
    found = Narrowing(bench, Truth(feeding, bench.replay), symptom).run()
    evidence = f"The target {does} {last.name} only because of this wrong result: given the true one, it runs."
    return Fault.shown_by(found.piece, found.symptom, evidence)
