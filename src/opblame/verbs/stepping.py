"""`diagnose --steps`: the truth's run, the target's, and an ordinary search of the first step that stands out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opblame.causes import steps as words
from opblame.causes.conclusion import verdict_of
from opblame.causes.frozen import cannot_go_on, with_what_froze
from opblame.causes.later_steps import built_up, first_showing, unrepeated
from opblame.dossier import Dossier
from opblame.errors import TargetError, UsageError
from opblame.judge.thresholds import NEGLIGIBLE
from opblame.model.graph import Graph
from opblame.model.load import Model
from opblame.model.trace import trace_of
from opblame.model.trial import Piece, Runner
from opblame.samples.beside import Beside
from opblame.samples.course import Course
from opblame.samples.load import Sample
from opblame.samples.roles import carry_of
from opblame.search.bench import Bench
from opblame.search.calls import with_fewest_calls
from opblame.search.case import Case
from opblame.search.outputs import distance
from opblame.search.sealed import Ruling
from opblame.search.steps.case import SteppedCase
from opblame.search.steps.glance import glance_of, worst
from opblame.search.steps.oracles import Oracle, Running, oracle_of
from opblame.search.steps.scan import Scan, Step, Steps
from opblame.search.steps.script import Script, steps_of, write_script

# The diagnosis of samples, as without --steps.
Searcher = Callable[[list[Sample], list[Piece]], Case | Ruling]


def step_through(
    dossier: Dossier,
    bench: Bench,
    model: Model,
    samples: Sequence[Sample],
    first: Graph,
    search: Searcher,
    original: Oracle | None = None,
) -> Case | Ruling:
    """`first` is the model's graph for the first sample."""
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
    oracle = original or oracle_of(first, bench.replay)
    script = write_script(course, oracle, request.steps or 1, request.progress)
    if reference is not None and original is None:
        script, oracle = _as_on(reference, bench, script, graph), Running(reference, graph)
    allow = request.allow if original is not None and request.metric == "l2" else math.inf
    steps = Steps(script, oracle, request.progress, allow)
    scan = Scan(steps, bench.target, graph, untouched)
    stepping = _Stepping(dossier, bench, model, samples[0], search, steps, scan, untouched)
    try:
        return stepping.conclude()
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


@dataclass
class _Stepping:
    dossier: Dossier
    bench: Bench
    model: Model
    first: Sample
    search: Searcher
    steps: Steps
    scan: Scan
    untouched: Graph | None
    searched: int = 0
    found: Case | Ruling | None = None

    def conclude(self) -> Case | Ruling:
        scan, script, untouched = self.scan, self.steps.script, self.untouched
        if untouched is not None and not scan.outcomes:
            return self.search([self.first], [Piece(untouched, self.first.feeds)])
        for step in scan.suspects():
            if not self._is_right(step):
                return self._faulty(step)
        if scan.unrepeated is not None:
            return self._ruled(*unrepeated(scan, script, scan.unrepeated, has_variables=untouched is not None))
        if len(scan.errors) < len(script.feeds):
            why = scan.failure.message if scan.failure else "its true outputs are not known"
            summary = f"Step {len(scan.errors) + 1:,} could not be judged, though it is right by itself: {why}"
            return Ruling("inconclusive", summary, f"Run it again with --steps {max(len(scan.errors), 1)}.")
        if (last := scan.likeliest()) is not None and not self._is_right(last):
            return self._faulty(last)
        assert self.found is not None
        if isinstance(self.found, Case) and (ruled := built_up(self.found, self.steps, scan)):
            return self._ruled(*ruled)
        return self.found

    def _is_right(self, step: Step) -> bool:
        piece = Piece(self.model.graph_for(step.feeds), step.feeds)
        if self._search(step, piece) and not self._is_as_in_the_run(step):
            piece = replace(piece, earlier=self.scan.with_earlier_calls(step))
            if self._search(step, with_fewest_calls(self.bench, piece, step.outcome)[0]):
                self.found = Ruling("inconclusive", *words.not_seen_again(step.index))
        if is_right := _agrees(self.found):
            self.scan.clear(step)
        return is_right

    def _search(self, step: Step, piece: Piece) -> bool:
        self.steps.oracle.release()
        self.dossier.reopen()
        self.searched, self.found = step.index, None
        sample = Sample(f"step {step.index + 1:,}", dict(step.feeds), generated=self.first.generated)
        if (
            step.outcome.status != "ran"
            and self.dossier.request.original
            and 0 < step.index < len(self.steps.script.true)
        ):
            self.found = cannot_go_on(self.bench.replay, piece, step)
        try:
            self.found = self.found or self.search([sample], [piece])
        except UsageError as error:
            if not step.index:
                raise
            before = f"The first {step.index:,} steps ran, so --steps {step.index} will do."
            raise UsageError(f"In step {step.index + 1:,}: {error}\n{before}") from error
        return _agrees(self.found)

    def _is_as_in_the_run(self, step: Step) -> bool:
        """The search loads the model anew, and so clears only a step whose result owes nothing to earlier calls."""
        if not isinstance(self.found, Case) or any(node.random for node in self.found.search.truth.piece.graph.nodes):
            return True
        fresh = self.found.search.untouched.tensors
        return step.outcome.status == "ran" and distance(step.outcome.tensors, fresh) <= max(NEGLIGIBLE, step.error / 2)

    def _faulty(self, step: Step) -> Case | Ruling:
        found, index = self.found, step.index
        assert found is not None
        if isinstance(found, Ruling):
            if index and [finding.cause for finding in found.findings] == ["export"]:
                graph, replay = self.model.graph_for(step.feeds), self.bench.replay
                found = replace(
                    found, findings=(with_what_froze(found.findings[0], replay, graph, self.steps, self.scan, step),)
                )
            return self._ruled(found, index)
        if self.untouched is not None and found.search.untouched.status != "ran":
            summary = (
                f"The target runs the model, and not with its variables as inputs: {found.search.untouched.message}"
            )
            return Ruling("inconclusive", summary, "Export it with its state as inputs and outputs.")
        if found.search.proven:
            self.dossier.first_bad_step = index + 1
            self.dossier.first_bad_step = first_showing(found, self.model, self.scan, index) + 1
        return SteppedCase(**vars(found), steps=self.steps, index=index, untouched=self.untouched)

    def _ruled(self, ruling: Ruling, index: int) -> Ruling:
        if ruling.findings:
            self.dossier.first_bad_step = index + 1
        errors = [worst(each) for each in self.scan.errors]
        return replace(ruling, output_error=max(errors, default=ruling.output_error))

    def tell(self) -> None:
        """Also when time has run out."""
        dossier, scan, script = self.dossier, self.scan, self.steps.script
        self.steps.oracle.release()
        if self.found is None and dossier.search is not None and dossier.search.proven:
            dossier.first_bad_step = self.searched + 1
        whose = "the original's" if dossier.request.original else "the truth's"
        texts, details = words.texts_of(script, scan, Beside.of(dossier.request), whose)
        searched = words.what_was_searched(scan, self.searched, dossier.first_bad_step)
        dossier.notes[:0] = [
            *searched,
            *texts,
            words.how_it_ran(script, len(scan.outcomes), has_variables=self.untouched is not None),
        ]
        dossier.details["steps"] = {"run": len(scan.outcomes), "carry": dict(script.course.carry.inputs), **details}
        dossier.samples = min(len(script.course.samples), len(script.feeds))
        if scan.errors and dossier.errors.get(0, 0.0) is not None:  # which it is where the truth owes the target much
            dossier.errors = {index: worst(errors) for index, errors in enumerate(scan.errors)}
            dossier.charts.append(words.chart_of(scan, dossier.first_bad_step))


def _agrees(found: Case | Ruling | None) -> bool:
    if found is None:
        return False
    return (found.verdict if isinstance(found, Ruling) else verdict_of(found.search)) == "agrees"
