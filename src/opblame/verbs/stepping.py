"""`diagnose --steps`: the truth's run, the target's, and an ordinary search of the first step that stands out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from opblame.dossier import Dossier
from opblame.errors import TargetError, UsageError
from opblame.judge.truth import is_narrow
from opblame.model.graph import Graph
from opblame.model.load import Model
from opblame.model.trace import trace_of
from opblame.model.trial import Runner
from opblame.request import ALLOW
from opblame.samples.course import Course
from opblame.samples.load import Sample
from opblame.samples.roles import carry_of
from opblame.search.bench import Bench
from opblame.search.case import Case
from opblame.search.sealed import Ruling
from opblame.search.steps.glance import glance_of
from opblame.search.steps.oracles import Oracle, Running, oracle_of
from opblame.search.steps.scan import Scan, Steps
from opblame.search.steps.script import Script, steps_of, write_script
from opblame.verbs.step_search import Searcher, StepSearch


def step_through(
    dossier: Dossier,
    bench: Bench,
    model: Model,
    samples: Sequence[Sample],
    first: Graph,
    search: Searcher,
    search_alone: Searcher,
    original: Oracle | None = None,
) -> Case | Ruling:
    """`first` is the model's graph for the first sample. `search_alone` leaves the original out."""
    request, reference = dossier.request, bench.replay.reference
    feeds, named, untouched = [sample.feeds for sample in samples], dict(request.carry), None
    if model.variables is not None:
        if original is not None:
            raise UsageError("The model's variables cannot be paired with an original's. Leave --original out.")
        variables, untouched = model.variables(), first
        model, first, named = Model.of(variables.graph), variables.graph, named | dict(variables.carry)
        feeds = [{**each, **variables.initial} for each in feeds]
    graph = trace_of(first).untraced or first
    course = Course.of(graph.inputs, graph.outputs, feeds, carry_of(graph.inputs, graph.outputs, named))
    changes = None
    if request.metric != "l2":
        if request.metric != "top1" or course.tokens is None:
            raise UsageError(
                "Over --steps, only l2 is measured, and top1 for a model that writes tokens. Use one of those."
            )
        # The metric is of all the steps together. One step by itself is asked only whether the runtime is right.
        changes, dossier.request, bench.allow = request.allow, replace(request, metric="l2", allow=ALLOW), ALLOW
        search = search_alone if any(is_narrow(array.dtype) for array in first.constants.values()) else search
    oracle = original or oracle_of(first, bench.replay)
    script = write_script(course, oracle, request.steps or 1, request.progress)
    if reference is not None and original is None:
        script, oracle = _as_on(reference, bench, script, graph), Running(reference, graph)
    allow = request.allow if original is not None and changes is None else math.inf
    steps = Steps(script, oracle, request.progress, allow)
    scan = Scan(steps, bench.target, graph, untouched)
    stepping = StepSearch(dossier, bench, model, samples[0], search, steps, scan, untouched, changes)
    try:
        return stepping.conclude()
    except BaseException:
        stepping.cut_short()
        raise
    finally:
        stepping.tell()


def _as_on(reference: Runner, bench: Bench, script: Script, graph: Graph) -> Script:
    """The same inputs, with the outputs that the reference gives for them."""
    bench.progress(f"Running the steps on the reference, {reference.label}")
    if (outcome := script.run(reference, graph, count := len(script.true) or 1, sketched=count)).status != "ran":
        why = (outcome.message or outcome.status).rstrip(". \n")
        raise TargetError(
            f"The reference, {reference.label}, cannot run the steps: {why}. "
            "Name a reference that runs them, or leave --reference out."
        )
    return replace(script, true=list(map(glance_of, steps_of(outcome)))[: len(script.true)])
