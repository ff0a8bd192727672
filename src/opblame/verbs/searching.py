"""The search of a loaded model over its samples."""

from __future__ import annotations

from collections.abc import Iterator

from opblame.causes.conclusion import verdict_of
from opblame.causes.invalid import refuse_invalid
from opblame.dossier import Dossier
from opblame.errors import UsageError
from opblame.judge.metrics import L2
from opblame.judge.truth import Truth, is_narrow
from opblame.model.trial import Outcome, Piece
from opblame.request import ALLOW
from opblame.samples.load import Sample
from opblame.search import placement
from opblame.search.bench import Bench
from opblame.search.calls import with_fewest_calls
from opblame.search.case import Case
from opblame.search.drift import Drifting
from opblame.search.examine import examine
from opblame.search.first_look import searches
from opblame.search.locate import Search
from opblame.search.original import Original
from opblame.search.outputs import distance, measured_error
from opblame.search.precision.scoring import Scorer
from opblame.search.sealed import Ruling, by_layout, judge_quantized
from opblame.targets.target import Target
from opblame.verbs.scores import by_outputs, tell

# The bytes of tensors after which no further sample is replayed.
_MOST_REPLAYED = 32 * 2**20
_ABOUT_AS_FAR = 0.7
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
    request = dossier.request
    if request.metric != L2:
        bench.allow = ALLOW  # the user's is a share of decisions, which says nothing of a runtime's faults
    scorer = Scorer(bench, pieces, original, request.metric, request.allow, is_near=target.is_local)
    drifting = Drifting(original, samples[0].generated, scorer)

    def measure(index: int, truth: Truth, outcome: Outcome) -> None:
        dossier.errors[index] = measured_error(truth, outcome, original)

    is_scored = (request.metric != L2 or (original and len(pieces) > 1 and _is_narrow(pieces[0]))) and scorer.can_score
    every = searches(bench, pieces, request.runs, every=original is not None, seen=measure)
    for index, search in _worst_first(dossier, scorer) if is_scored else every:
        if search.untouched.misfit:
            raise UsageError(search.untouched.misfit)
        if ruling := by_layout(bench, search.truth.piece.graph, search.truth, search.untouched):
            return ruling
        dossier.placement = placement.counts(search.truth.piece.graph, search.untouched, target.device)
        if why := placement.nothing_ran_there(search.untouched):
            return Ruling("inconclusive", why, _TO_REACH_THE_DEVICE)
        if search.untouched.status == "ran" and search.untouched.outputs_only:
            if is_scored and request.metric != L2:
                return by_outputs(dossier, scorer, search.untouched.outputs_only)
            ruling = judge_quantized(bench, pieces, search.untouched.outputs_only)
            doubts = original.doubts if original and not ruling.findings else ()
            return Ruling("inconclusive", doubts[0]) if doubts else ruling
        refuse_invalid(search, target, made_up=samples[index].generated)
        dossier.search = search
        dossier.sample = f"{index + 1} of {len(samples)}, {samples[index].name}" if len(samples) > 1 else None
        examine(search, original, drifting)
        measure(index, search.truth, search.untouched)  # the search may have changed what is true
        if verdict_of(search) != "agrees":
            break
    if request.metric != L2 and not search.faults:
        search.doubts += _unmeasured(scorer)
    dossier.finish("locate")
    if is_scored or drifting.inquiry:
        tell(dossier, scorer, drifting.blame)
    return Case(request, dossier.clock, target, reference, pieces, search, original, drifting)


def _is_narrow(piece: Piece) -> bool:
    return any(is_narrow(array.dtype) for array in piece.graph.constants.values())


def _worst_first(dossier: Dossier, scorer: Scorer) -> Iterator[tuple[int, Search]]:
    """All of the samples are scored. Of a large model, only the worst few are searched for faults of the runtime."""
    bench, replayed, searched = scorer.bench, 0, list[int]()
    errors = [distance(*pair) for pair in scorer.given]
    dossier.errors |= dict(enumerate(errors))
    for index in scorer.worst_first:
        # A fault of the runtime need not change a decision, but it stands out among the errors.
        if replayed > _MOST_REPLAYED and errors[index] <= 2 * max(errors[each] for each in searched):
            continue
        searched.append(index)
        piece, _ = with_fewest_calls(bench, *scorer.untouched[index])
        piece = piece if piece.earlier else scorer.pieces[index]
        ((_, search),) = searches(bench, [piece], dossier.request.runs)
        bench.is_lossy = _is_lossy(scorer, index, search.truth)
        yield index, search
        replayed += search.truth.survey.size
    if len(searched) < len(errors):
        bench.note(f"The outputs were measured on every sample, and the ops judged on the worst {len(searched):,}.")


def _is_lossy(scorer: Scorer, index: int, truth: Truth) -> bool:
    """Whether a large model is past the allowance, and about as far off with no runtime involved."""
    if scorer.score.passes or scorer.original is None or truth.survey.size <= _MOST_REPLAYED:
        return False
    exact = scorer.original.beside(scorer.pieces[index], truth.survey.outputs)
    replayed, ran = (scorer.metric.score([pair]).distance if pair else 0.0 for pair in (exact, scorer.given[index]))
    return replayed > _ABOUT_AS_FAR * ran


def _unmeasured(scorer: Scorer) -> list[str]:
    if not scorer.can_score:
        return [f"--metric {scorer.name} was not measured: not every sample ran and has true outputs."]
    if not scorer.score.decisions:
        return [
            f"By --metric {scorer.name} these samples hold nothing. Give --inputs in which the model finds something."
        ]
    return []
