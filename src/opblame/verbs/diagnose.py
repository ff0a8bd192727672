"""The order of questions: is it wrong, where, why, how small, and what fixes it.

Each stage is imported when it is reached, and the search while the target imports its runtime.
"""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from opblame.clock import Clock
from opblame.dossier import Dossier
from opblame.errors import OutOfTime, TargetError, UsageError
from opblame.findings import Report
from opblame.judge.metrics import check_name
from opblame.model.load import format_of, split_function
from opblame.model.plugins import format_named
from opblame.request import Request
from opblame.shortage import shortage
from opblame.targets.connect import connect

if TYPE_CHECKING:
    from opblame.search.case import Case


def run(request: Request) -> Report:
    _check(request)
    dossier = Dossier(request, Clock(request.budget_seconds))
    with ExitStack() as stack:
        try:
            _ask(dossier, stack)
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


def _check(request: Request) -> None:
    """Before the target, which can take minutes to start."""
    check_name(request.metric)
    sealed = format_named(format_of(split_function(request.model)[0])).sealed
    if request.carry and request.steps is None:
        raise UsageError("--carry says what one step hands to the next. Add --steps N.")
    if sealed and (request.steps or request.prompt is not None):
        raise UsageError(
            "--steps and --prompt need a model whose graph can be read. Give the one that it was built from."
        )


def _ask(dossier: Dossier, stack: ExitStack) -> None:
    request, clock = dossier.request, dossier.clock
    target = dossier.target = stack.enter_context(connect(request.target, clock, request.progress))
    reference = stack.enter_context(connect(request.reference, clock, request.progress)) if request.reference else None
    from opblame.search.sealed import Ruling
    from opblame.verbs.locate import locate
    from opblame.verbs.scores import unless_unmeasured

    if isinstance(found := locate(dossier, stack, target, reference), Ruling):
        dossier.settle(unless_unmeasured(dossier, found))
    elif found.search.faults:
        _follow_up(found, dossier)


def _follow_up(case: Case, dossier: Dossier) -> None:
    from opblame.knowledge.advise import advise, sanitized

    request = case.request
    # Drift from an original has no runtime to blame, so nothing to experiment on or to reproduce.
    runtime_is_at_fault = case.original is None or not any(fault.is_drift for fault in case.search.faults)
    if request.reaches("explain") and runtime_is_at_fault:
        from opblame.causes.explain import explain
        from opblame.causes.saturation import with_saturation_tested

        explain(case, dossier.findings, dossier.notes)
        dossier.findings = list(map(partial(with_saturation_tested, case), case.search.faults, dossier.findings))
    dossier.findings = advise(case, dossier.findings)
    dossier.finish("explain")
    if request.reaches("shrink") and runtime_is_at_fault:
        from opblame.reproducer.stage import reproduce

        reproduce(case, dossier.findings, dossier.notes)
        dossier.findings = [sanitized(case, finding) for finding in dossier.findings]
    dossier.finish("shrink")
    if request.reaches("fix"):
        from opblame.remedies.engine import find_fix
        from opblame.remedies.precision.mending import mend_precision

        if not mend_precision(case, dossier):
            find_fix(case, dossier)
    dossier.finish("fix")
