"""The order of questions: is it wrong, where, why, how small, and what fixes it."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

from opblame.causes.explain import explain
from opblame.causes.saturation import with_saturation_tested
from opblame.clock import Clock
from opblame.dossier import Dossier
from opblame.errors import OutOfTime, TargetError
from opblame.findings import Report
from opblame.judge.metrics import check_name
from opblame.knowledge.advise import advise, sanitized
from opblame.remedies.engine import find_fix
from opblame.remedies.precision.mending import mend_precision
from opblame.reproducer.stage import reproduce
from opblame.request import Request
from opblame.search.case import Case
from opblame.search.sealed import Ruling
from opblame.shortage import shortage
from opblame.verbs.locate import locate
from opblame.verbs.scores import unless_unmeasured


def run(request: Request) -> Report:
    check_name(request.metric)
    dossier = Dossier(request, Clock(request.budget_seconds))
    with ExitStack() as stack:
        try:
            if isinstance(found := locate(dossier, stack), Ruling):
                dossier.settle(unless_unmeasured(dossier, found))
            else:
                _follow_up(found, dossier)
        except OutOfTime:
            dossier.cut_short("The time ran out")
        except KeyboardInterrupt:
            dossier.cut_short("Interrupted", interrupted=True)
        except (OSError, MemoryError, TargetError) as error:  # A full disk must not cost the faults that were found.
            why = str(error) if isinstance(error, TargetError) else shortage(error, request.out)
            if why is None or not dossier.findings:
                raise
            dossier.details["cut_short"] = why
            dossier.notes.insert(0, why)
            dossier.cut_short("Stopped")
    return dossier.report()


def _follow_up(case: Case, dossier: Dossier) -> None:
    request = case.request
    # Drift from an original has no runtime to blame, so nothing to experiment on or to reproduce.
    runtime_is_at_fault = case.original is None or not any(fault.is_drift for fault in case.search.faults)
    if request.reaches("explain") and runtime_is_at_fault:
        explain(case, dossier.findings, dossier.notes)
        dossier.findings = list(map(partial(with_saturation_tested, case), case.search.faults, dossier.findings))
    dossier.findings = advise(case, dossier.findings)
    dossier.finish("explain")
    if request.reaches("shrink") and runtime_is_at_fault:
        reproduce(case, dossier.findings, dossier.notes)
        dossier.findings = [sanitized(case, finding) for finding in dossier.findings]
    dossier.finish("shrink")
    if request.reaches("fix") and not mend_precision(case, dossier):
        find_fix(case, dossier)
    dossier.finish("fix")
