"""Refusals, crashes and hangs."""

from __future__ import annotations

from opblame.errors import UsageError
from opblame.formats.trial import Outcome
from opblame.judge.truth import Piece, Truth
from opblame.search.bench import Bench
from opblame.search.narrow import Narrowing
from opblame.search.symptom import Fault, Symptom

_DOES = {"refused": "refuses", "crashed": "crashes on", "hung": "hangs on"}


def find_failure(bench: Bench, truth: Truth, outcome: Outcome) -> Fault:
    symptom, does = Symptom(outcome), _DOES[outcome.status]
    if (blank := truth.piece.graph.blank()) is not None and outcome.details.get("stage") != "run":
        control = Piece(*blank)
        seen = bench.judge(control, bench.run(control, runs=1))
        if seen is not None and seen.is_like(symptom):
            evidence = f"The target {does} even a one-node model with the same format and opset versions."
            return Fault((), control, seen, "crash" if seen.verdict == "crashed" else "unsupported", (evidence,))
    found = Narrowing(bench, truth, symptom).run()
    nodes = found.piece.graph.nodes
    if len(nodes) > 1:
        if (upstream := _wrong_upstream(bench, found.piece, does)) is not None:
            return upstream
        evidence = f"The target {does} these nodes together, and not when any one of them is left out."
        return Fault.shown_by(found.piece, found.symptom, evidence)
    if outcome.status == "refused" and outcome.details.get("stage") == "run":
        _blame_bad_inputs(bench, found.piece)
    return Fault.shown_by(found.piece, found.symptom, f"The target {does} it when it is run alone.")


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


def _blame_bad_inputs(bench: Bench, piece: Piece) -> None:
    for node in Truth(piece, bench.replay).survey.out_of_reach:
        if (loan := bench.replay.loans.get(node)) is not None and loan.invalid:
            raise UsageError(
                f"The model has no result for these inputs on any runtime: {node.name} fails with {loan.reason}. "
                "Give --inputs with the shapes and ranges of values that the model was made for."
            )
