"""Models that can be judged by their outputs alone: a runtime's own file, or one quantised outside its graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opblame.findings import Cause, Finding, Verdict
from opblame.judge.drift import worst_drift
from opblame.judge.thresholds import AMONG_KERNELS, NOTICEABLE
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Sealed
from opblame.model.plugins import format_named
from opblame.model.trial import Outcome, Piece, Runner
from opblame.model.values import Tensors
from opblame.search.bench import Bench
from opblame.search.misread import misread_inputs
from opblame.search.outputs import distance, how_far, matches, output_error
from opblame.text import counted


@dataclass(frozen=True)
class Ruling:
    """A verdict reached without a search."""

    verdict: Verdict
    summary: str
    next_step: str = ""
    findings: tuple[Finding, ...] = ()
    output_error: float | None = None


def judge_built(bench: Bench, built: Sealed, pieces: Sequence[Piece]) -> Ruling | None:
    """None if a fresh build of the original is no better, so that the original is what needs a diagnosis."""
    shared: list[float] = []  # the errors that a fresh build has too
    worst, it = 0.0, _noun(built)
    for piece in pieces:
        bench.progress(f"Running the {it}")
        ran = bench.target.run(built, piece.feeds, runs=max(bench.runs, 2))
        truth, outcome = Truth(piece, bench.replay), _noted(bench, ran)
        if ruling := by_layout(bench, built, truth, outcome) or _failure(outcome, it) or _without_truth(truth, outcome):
            return ruling
        worst = max(worst, error := output_error(truth, outcome))
        if matches(outcome, truth.survey.outputs):
            continue
        bench.progress("Making a fresh build of the original")
        fresh = bench.run(piece)
        fresh_error = output_error(truth, fresh) if fresh.status == "ran" else math.inf
        if error <= AMONG_KERNELS * fresh_error:
            shared.append(error)
            continue
        seen = f"The {it}'s outputs are {how_far(error)} the original's, and a fresh build's {fresh_error:.1e}."
        settings = "the settings that it was built with, given by --set"
        if error <= bench.allow:
            doubt = f"{seen} Less precision would explain that."
            return Ruling("inconclusive", doubt, f"Run it again with {settings}.", output_error=worst)
        summary = f"The {it} is not what the original builds: it is stale, or was built with other settings."
        advice = f"Build the {it} again, or run this again with {settings}."
        return replace(_fault("differs", "export", summary, seen, advice), output_error=worst)
    if shared:
        bench.note(
            f"The {it}'s outputs are {how_far(max(shared))} the original's, and a fresh build is no better. "
            "This report is about the fresh build."
        )
        return None
    summary = f"The {it} gives the original's outputs on {counted(len(pieces), 'sample')}. No op was judged."
    return Ruling("agrees", summary, output_error=worst)


def by_layout(bench: Bench, model: Graph | Sealed, truth: Truth, outcome: Outcome) -> Ruling | None:
    if (finding := misread_inputs(bench, model, truth, outcome)) is None:
        return None
    error = output_error(truth, outcome) if outcome.status == "ran" else None
    verdict: Verdict = "refused" if error is None else "differs"
    return Ruling(verdict, f"{finding.summary} No op was judged.", "Mend that, and run it again.", (finding,), error)


def judge_by_reference(
    target: Runner, reference: Runner, built: Sealed, samples: Sequence[Tensors], allow: float
) -> Ruling:
    worst, it, to_locate = 0.0, _noun(built), "To find the nodes, give the ONNX model that it was built from instead."
    for feeds in samples:
        true, outcome = reference.run(built, feeds), target.run(built, feeds, runs=2)
        if true.status != "ran":
            summary = f"The reference does not run the {it}: {true.message}"
            return Ruling("inconclusive", summary, "Check --inputs, or name a reference that runs it.")
        if ruling := _failure(outcome, it):
            return ruling
        worst = max(worst, *(distance(result, true.tensors) for result in (outcome.tensors, *outcome.variants)))
    seen = f"The outputs are {how_far(worst)} the reference's, on {counted(len(samples), 'sample')}."
    if worst > allow:
        ruling = _fault("differs", "unknown", f"The {it} gives other outputs than on the reference.", seen, to_locate)
        return replace(ruling, output_error=worst)
    if worst > NOTICEABLE and not (outcome.precision or true.precision):
        doubt = f"{seen} That is within --allow, and more than float32 rounding explains."
        return Ruling("inconclusive", doubt, to_locate, output_error=worst)
    return Ruling("agrees", f"{seen} No op was judged.", output_error=worst)


def _noun(built: Sealed) -> str:
    return format_named(built.contents.format).title.rpartition(" ")[2]


def judge_quantized(bench: Bench, pieces: Sequence[Piece], why: str) -> Ruling:
    bench.note(f"Only the outputs were judged: {why}.")
    worst = 0.0
    for piece in pieces:
        truth, outcome = Truth(piece, bench.replay), _noted(bench, bench.run(piece, runs=max(bench.runs, 2)))
        if ruling := _failure(outcome, "model") or _without_truth(truth, outcome):
            return ruling
        drift, error = worst_drift(outcome.tensors, truth.survey.outputs, bench.allow), output_error(truth, outcome)
        worst = max(worst, error)
        if error > bench.allow or (drift and drift.excess > 1):
            where, error = (drift.where, drift.error) if drift and drift.excess > 1 else ("an output", error)
            ruling = _fault(
                "differs",
                "quantization",
                "In int8 the outputs are not the float model's.",
                f"With the cache's scales, {where} is {how_far(error)} its true value.",
                "Run it without int8 to rule out other faults. To find the nodes that lose most, give a model with "
                "QuantizeLinear nodes, and the float one as --original.",
            )
            return replace(ruling, output_error=worst)
    summary = f"In int8 the outputs are within {worst:.2%} of the float model's. No op was judged."
    return Ruling("agrees", summary, output_error=worst)


def _noted(bench: Bench, outcome: Outcome) -> Outcome:
    for note in outcome.notes:
        bench.note(note)
    return outcome


def _fault(verdict: Verdict, cause: Cause, summary: str, evidence: str, next_step: str) -> Ruling:
    return Ruling(verdict, summary, next_step, (Finding(nodes=(), cause=cause, summary=summary, evidence=(evidence,)),))


def _failure(outcome: Outcome, it: str) -> Ruling | None:
    said, again = f"The target says: {outcome.message}", "Build it again from the original, on the target itself."
    if outcome.status == "ran":
        return None
    if outcome.status == "built":
        return Ruling("inconclusive", f"The target cannot run the {it}: {outcome.message}", "Run it on the device.")
    if outcome.status != "refused":
        return _fault("crashed", "crash", f"The {it} crashes or hangs.", said, again)
    if outcome.stage == "run":
        return _fault("refused", "export", f"The {it} does not run on these inputs and outputs.", said, again)
    summary = f"The target cannot load the {it}, which may need the release and the device that built it."
    return _fault("refused", "unsupported", summary, said, again)


def _without_truth(truth: Truth, outcome: Outcome) -> Ruling | None:
    nodes = truth.piece.graph.nodes
    known = all(name in truth.survey.outputs for name in outcome.tensors)
    if known and all(truth.replay.judges(node) and not node.random for node in nodes):
        return None
    summary = "The true outputs are not known: the model has ops that are random, or that nothing here can compute."
    return Ruling("inconclusive", summary, "Name a runtime that runs the model with --reference.")
