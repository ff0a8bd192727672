"""The first stage: start the targets, read the model and its inputs, and find the nodes at fault."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from opblame.boundary.export.check import check_export
from opblame.boundary.export.samples import load_export_samples
from opblame.boundary.export.source import original_format
from opblame.causes.conclusion import verdict_of
from opblame.causes.invalid import refuse_invalid
from opblame.dossier import Dossier
from opblame.errors import Settled, UsageError
from opblame.judge.replay import Replay
from opblame.judge.truth import Truth
from opblame.model.load import format_of, load_model, split_function
from opblame.model.plugins import format_named
from opblame.model.trial import Outcome, Piece
from opblame.request import Request
from opblame.samples.load import Sample, load_samples
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.drift import find_drift
from opblame.search.first_look import searches
from opblame.search.locate import Search
from opblame.search.original import Original, SameFormat
from opblame.search.outputs import measured_error
from opblame.search.reference import calibrate
from opblame.search.sealed import Ruling, judge_engine, judge_quantized
from opblame.search.whole_run import remaining_doubts
from opblame.targets.connect import connect
from opblame.targets.stand_in import StandIns
from opblame.targets.target import Target


def locate(dossier: Dossier, stack: ExitStack) -> Case:
    request, clock = dossier.request, dossier.clock
    path = split_function(request.model)[0]
    sealed = format_named(format_of(path)).sealed  # before a target is started, which can take minutes
    target = dossier.target = stack.enter_context(connect(request.target, clock, request.progress))
    reference = stack.enter_context(connect(request.reference, clock, request.progress)) if request.reference else None
    exported_from, home = original_format(request), None
    if reference is not None and exported_from in reference.formats:  # it runs the original, and not the model
        home, reference = reference, None
    built_from = request.original if request.original and sealed else None
    model = load_model(built_from or request.model, request.outputs, target, reference)
    if model.findings:
        dossier.introduce(target, reference)
        dossier.findings = list(model.findings)
        raise Settled
    if exported_from:
        samples = load_export_samples(request, model)
    else:
        samples = load_samples(request.inputs, model.inputs, model.first_reader)
    pieces = [Piece(model.graph_for(sample.feeds), sample.feeds) for sample in samples]
    target.require_format(pieces[0].graph.format)
    dossier.introduce(target, reference)

    replay = Replay(target, reference, StandIns(target, clock, stack), clock)
    original: Original | None = (
        None if built_from or exported_from else _original(request, pieces[0], replay, target, reference)
    )
    bench = Bench(target, replay, request.runs or 1, request.progress, dossier.notes, request.allow)
    dossier.notes += [*model.notes, *dict.fromkeys(note for sample in samples for note in sample.notes)]
    export_doubts: list[str] = []
    if exported_from:
        original = checked = check_export(dossier, stack, model, samples, replay, home)
        export_doubts = checked.doubts
    if sealed and (ruling := judge_engine(bench, sealed.get()(path, pieces[0].graph), pieces)):
        dossier.settle(ruling)
    search = _search(dossier, bench, samples, pieces, original, export_doubts)
    dossier.finish("locate")
    return Case(request, clock, target, reference, pieces, search, original)


def _search(
    dossier: Dossier,
    bench: Bench,
    samples: Sequence[Sample],
    pieces: Sequence[Piece],
    original: Original | None,
    export_doubts: Sequence[str],
) -> Search:
    """Sample by sample, up to the first that does not agree."""
    reference = bench.replay.reference
    assert dossier.target is not None

    def measure(index: int, truth: Truth, outcome: Outcome) -> None:
        dossier.errors[index] = measured_error(truth, outcome, original)

    for index, search in searches(bench, pieces, dossier.request.runs, every=original is not None, seen=measure):
        if misfit := search.untouched.details.get("misfit"):
            raise UsageError(str(misfit))
        if search.untouched.status == "ran" and (why := search.untouched.details.get("outputs_only")):
            ruling = judge_quantized(bench, pieces, why)
            dossier.settle(
                Ruling("inconclusive", export_doubts[0]) if export_doubts and not ruling.findings else ruling
            )
        refuse_invalid(search, dossier.target, made_up=samples[index].generated)
        dossier.search = search
        dossier.sample = f"{index + 1} of {len(samples)}, {samples[index].name}" if len(samples) > 1 else None
        on_reference = calibrate(bench, reference, search.truth) if reference else None
        search.run()
        measure(index, search.truth, search.untouched)  # the search may have changed what is true
        if not search.faults and (drift := find_drift(search, original, made_up=samples[index].generated)):
            search.faults = [drift]
        if not search.faults:
            search.doubts += [*export_doubts, *remaining_doubts(search, on_reference)]
        if verdict_of(search) != "agrees":
            break
    return search


def _original(
    request: Request, piece: Piece, replay: Replay, target: Target, reference: Target | None
) -> Original | None:
    if request.original is None:
        return None
    graph = load_model(request.original, request.outputs, target, reference).graph_for(piece.feeds)
    return SameFormat(graph, Replay(target, reference, replay.stand_in, replay.clock))
