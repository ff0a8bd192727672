"""The order of questions: is it wrong, where, why, how small, and what fixes it."""

from __future__ import annotations

from contextlib import ExitStack

from opblame.budget import Budget
from opblame.causes.conclusion import verdict_of
from opblame.causes.explain import explain
from opblame.dossier import Dossier
from opblame.errors import BudgetSpent
from opblame.findings import Report
from opblame.formats.load import load_model
from opblame.judge.replay import Replay
from opblame.judge.truth import Piece
from opblame.knowledge.advise import advise, sanitized
from opblame.reproducer.stage import reproduce
from opblame.request import Request
from opblame.samples.load import load_samples
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.drift import find_drift
from opblame.search.first_look import searches
from opblame.search.reference import calibrate
from opblame.search.whole_run import remaining_doubts
from opblame.targets.connect import connect
from opblame.targets.stand_in import StandIns


def run(request: Request) -> Report:
    dossier = Dossier(request, Budget(request.budget_seconds))
    with ExitStack() as stack:
        try:
            case = _locate(dossier, stack)
            if request.reaches("explain"):
                explain(case, dossier.findings, dossier.notes)
                dossier.finish("explain")
            dossier.findings = advise(case, dossier.findings)
            if request.reaches("shrink"):
                reproduce(case, dossier.findings, dossier.notes)
                dossier.findings = [sanitized(case, finding) for finding in dossier.findings]
                dossier.finish("shrink")
        except BudgetSpent:
            dossier.cut_short("The time budget ran out")
        except KeyboardInterrupt:
            dossier.cut_short("Interrupted", interrupted=True)
    return dossier.report()


def _locate(dossier: Dossier, stack: ExitStack) -> Case:
    request, budget = dossier.request, dossier.budget
    target = dossier.target = stack.enter_context(connect(request.target, budget, request.progress))
    reference = stack.enter_context(connect(request.reference, budget, request.progress)) if request.reference else None
    model = load_model(request.model, request.outputs, target, reference)
    samples = load_samples(request.inputs, model.inputs, model.first_reader)
    pieces = [Piece(model.graph_for(sample.feeds), sample.feeds) for sample in samples]
    target.require_format(pieces[0].graph.format)
    dossier.introduce(target, reference)

    replay = Replay(target, reference, StandIns(target, budget, stack), budget)
    bench = Bench(target, replay, request.runs or 1, request.progress, dossier.notes)
    dossier.notes += [*model.notes, *dict.fromkeys(note for sample in samples for note in sample.notes)]
    for index, search in searches(bench, pieces, request.runs):
        dossier.search, dossier.sample = (
            search,
            f"{index + 1} of {len(samples)}, {samples[index].name}" if len(samples) > 1 else None,
        )
        on_reference = calibrate(bench, reference, search.truth) if reference else None
        search.run()
        if not search.faults and (drift := find_drift(search)):
            search.faults, search.proven = [drift], "differs"
        if not search.faults:
            search.doubts += remaining_doubts(search, on_reference)
        if verdict_of(search) != "agrees":
            break
    dossier.finish("locate")
    return Case(request, budget, target, reference, pieces, search)
