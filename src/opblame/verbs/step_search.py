"""An ordinary search of each step that stands out, up to the first that is not right."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from opblame.causes import steps as words
from opblame.causes.conclusion import verdict_of
from opblame.causes.frozen import cannot_go_on, with_what_froze
from opblame.causes.later_steps import built_up, first_showing, unrepeated
from opblame.causes.tokens import Choices
from opblame.dossier import Dossier
from opblame.errors import UsageError
from opblame.findings import Cause
from opblame.judge.thresholds import AMONG_KERNELS, NEGLIGIBLE
from opblame.model.graph import Graph
from opblame.model.load import Model
from opblame.model.trial import Piece
from opblame.samples.beside import Beside
from opblame.samples.load import Sample
from opblame.search.bench import Bench
from opblame.search.calls import with_fewest_calls
from opblame.search.case import Case
from opblame.search.sealed import Ruling
from opblame.search.steps.case import SteppedCase
from opblame.search.steps.glance import errors_of, worst
from opblame.search.steps.scan import Scan, Step, Steps

# The diagnosis of samples, as without --steps.
Searcher = Callable[[list[Sample], list[Piece]], Case | Ruling]


@dataclass
class StepSearch:
    """`untouched` is the user's graph, if `model` has its variables brought out. `changes` is --allow under top1."""

    dossier: Dossier
    bench: Bench
    model: Model
    first: Sample
    search: Searcher
    steps: Steps
    scan: Scan
    untouched: Graph | None
    changes: float | None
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
        return self._as_a_whole(self.found) if isinstance(self.found, Case) else self.found

    def _as_a_whole(self, case: Case) -> Case | Ruling:
        """No step is at fault by itself."""
        if self.changes is None or (choices := Choices.of(self.steps.script, self.scan.outcomes)) is None:
            return self._ruled(*ruled) if (ruled := built_up(case, self.steps, self.scan)) else case
        if choices.changed <= self.changes:
            self.bench.note(choices.measured(self.changes))
            return case
        weights = case.search.truth.piece.graph.constants.values()
        cause: Cause = "quantization" if any(each.itemsize == 1 and each.size > 1 for each in weights) else "precision"
        return self._ruled(choices.too_many(self.changes, cause), choices.others[0])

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
        fresh = errors_of(self.found.search.untouched.tensors, step.true)
        is_near = (step.own.get(name, 0.0) <= max(NEGLIGIBLE, AMONG_KERNELS * error) for name, error in fresh.items())
        return step.outcome.status == "ran" and all(is_near)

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

    def cut_short(self) -> None:
        """A step that is right says nothing for those that were not reached."""
        if _agrees(self.found):
            self.dossier.reopen()
        elif self.found is None and self.dossier.search is not None and self.dossier.search.proven:
            self.dossier.first_bad_step = self.searched + 1

    def tell(self) -> None:
        """Also when time has run out."""
        dossier, scan, script = self.dossier, self.scan, self.steps.script
        self.steps.oracle.release()
        whose = "the original's" if dossier.request.original else "the truth's"
        choices, beside = Choices.of(script, scan.outcomes), Beside.of(dossier.request)
        texts, details = ([choices.note(beside, whose)], choices.details(beside)) if choices else ([], {})
        if choices and self.changes is None and _drifts(self.found):
            texts.append("To count the tokens that change, and not digits, give --metric top1 and an --allow.")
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


def _drifts(found: Case | Ruling | None) -> bool:
    faults = found.search.faults if isinstance(found, Case) else found.findings if found else ()
    return any(each.cause in ("precision", "quantization") for each in faults)


def _agrees(found: Case | Ruling | None) -> bool:
    if found is None:
        return False
    return (found.verdict if isinstance(found, Ruling) else verdict_of(found.search)) == "agrees"
