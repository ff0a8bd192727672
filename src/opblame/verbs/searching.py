"""The search of a loaded model over its samples."""

from __future__ import annotations

from opblame.causes.conclusion import verdict_of
from opblame.causes.invalid import refuse_invalid
from opblame.dossier import Dossier
from opblame.errors import UsageError
from opblame.judge.truth import Truth
from opblame.model.trial import Outcome, Piece
from opblame.samples.load import Sample
from opblame.search import placement
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.examine import examine
from opblame.search.first_look import searches
from opblame.search.original import Original
from opblame.search.outputs import measured_error
from opblame.search.sealed import Ruling, judge_quantized
from opblame.targets.target import Target

_TO_REACH_THE_DEVICE = (
    "Check which ops, types and shapes the device takes: many need fixed shapes, or a quantised model. "
    "To judge the CPU's run, leave the device out of --target."
)


def search_samples(
    dossier: Dossier,
    target: Target,
    reference: Target | None,
    bench: Bench,
    samples: list[Sample],
    pieces: list[Piece],
    original: Original | None,
) -> Case | Ruling:
    """Sample by sample, up to the first that does not agree."""

    def measure(index: int, truth: Truth, outcome: Outcome) -> None:
        dossier.errors[index] = measured_error(truth, outcome, original)

    for index, search in searches(bench, pieces, dossier.request.runs, every=original is not None, seen=measure):
        if search.untouched.misfit:
            raise UsageError(search.untouched.misfit)
        dossier.placement = placement.counts(search.truth.piece.graph, search.untouched, target.device)
        if why := placement.nothing_ran_there(search.untouched):
            return Ruling("inconclusive", why, _TO_REACH_THE_DEVICE)
        if search.untouched.status == "ran" and search.untouched.outputs_only:
            ruling = judge_quantized(bench, pieces, search.untouched.outputs_only)
            doubts = original.doubts if original and not ruling.findings else ()
            return Ruling("inconclusive", doubts[0]) if doubts else ruling
        refuse_invalid(search, target, made_up=samples[index].generated)
        dossier.search = search
        dossier.sample = f"{index + 1} of {len(samples)}, {samples[index].name}" if len(samples) > 1 else None
        examine(search, original, made_up=samples[index].generated)
        measure(index, search.truth, search.untouched)  # the search may have changed what is true
        if verdict_of(search) != "agrees":
            break
    dossier.finish("locate")
    return Case(dossier.request, dossier.clock, target, reference, pieces, search, original)
