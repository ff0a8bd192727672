"""The choice among the plans that pass, its verification, and the fix in files and words."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opblame import outdir
from opblame.dossier import Dossier
from opblame.findings import Fix
from opblame.judge.metrics import Score
from opblame.model.graph import Graph
from opblame.model.mixing import Centred, Grid
from opblame.model.trial import Outcome
from opblame.remedies.all_steps import AllSteps, over_all_steps
from opblame.remedies.choice import sentence
from opblame.remedies.precision.ladder import Ladder, Rung
from opblame.remedies.precision.tradeoff import Point, chart, time_in_turns
from opblame.remedies.verify import has_same_ends
from opblame.search.case import Case
from opblame.search.outputs import distance
from opblame.search.precision.inquiry import Inquiry
from opblame.search.precision.reasons import is_reduced
from opblame.text import counted, listed

_NOT_RECOMMENDED = "The fix that meets --allow is not recommended: it is no smaller and no faster than the original."


def mend_precision(case: Case, dossier: Dossier) -> bool:
    """False where the faults are not of this kind, or where no change of the model's roundings cures them."""
    faults = case.search.faults
    if not faults or not all(fault.is_drift or fault.cause == "overflow" for fault in faults):
        return False
    if (inquiry := case.drifting.inquire(case.search)) is None or (faults[0].is_drift and not case.drifting.blame):
        return False
    return inquiry.mixer.makes_fixes and _Mending(case, dossier, inquiry).run()


@dataclass(frozen=True)
class _Tried:
    """A plan's model on every sample. `unseen` is its score on those that were held back."""

    rung: Rung
    point: Point
    output_error: float
    score: Score
    unseen: Score | None
    steps: AllSteps

    @property
    def passes(self) -> bool:
        return self.score.passes and not self.steps.problem and (self.unseen is None or self.unseen.passes)


class _Mending:
    def __init__(self, case: Case, dossier: Dossier, inquiry: Inquiry) -> None:
        self._case, self._dossier, self._inquiry = case, dossier, inquiry
        self._scorer, self._mixer, self._ladder = inquiry.scorer, inquiry.mixer, Ladder(inquiry)
        self._failed = 0

    def run(self) -> bool:
        if found := self._rescaled():
            return self._deliver([found])
        # An overflowed value must stay wide until it is back in range.
        region = {node for fault in self._case.search.faults if not fault.is_drift for node in fault.piece.graph.nodes}
        for rungs in self._ladder.candidates([each for each in self._mixer.roundings if each.node in region]):
            if verified := [each for rung in rungs if (each := self._try(rung)) and each.passes]:
                return self._deliver(verified)
            self._failed += 1
        return self._deliver([])

    def _rescaled(self) -> _Tried | None:
        truth = self._case.search.truth
        if self._case.search.faults[0].is_drift:
            return None
        if (found := self._mixer.rescaled({name: truth.survey.peaks[name] for name in truth.overflowing})) is None:
            self._ladder.dropped.append("Rescaling: an op that reads the large values does not let a factor through.")
            return None
        clause = f"scale the values by a power of two through {listed((node.name for node in found[1]), 6)}"
        if (tried := self._try(Rung({}, "rescaled", (clause,)), found[0])) is None or not tried.passes:
            self._ladder.dropped.append("Rescaling: the outputs are still too far off.")
            return None
        return tried

    def _try(self, rung: Rung, graph: Graph | None = None) -> _Tried | None:
        scorer, graph = self._scorer, graph or self._mixer.changed(rung.plan)
        scorer.bench.progress(f"Running on every sample: {rung.label}")
        pairs = scorer.run(graph, scorer.every, runs=scorer.bench.runs)
        if isinstance(pairs, Outcome) or not has_same_ends(graph, scorer.pieces[0].graph):
            return None
        score = scorer.metric.score(pairs)
        unseen = scorer.metric.score([pairs[index] for index in scorer.held_back]) if scorer.held_back else None
        point = Point(rung.label, scorer.pieces[0].with_graph(graph), score, len(self._mixer.in_float32(rung.plan)))
        steps = over_all_steps(self._case, graph, self._case.target) if score.passes else AllSteps()
        return _Tried(rung, point, max(steps.output_error, *(distance(*pair) for pair in pairs)), score, unseen, steps)

    def _on_the_way(self, verified: Sequence[_Tried]) -> list[_Tried]:
        """The last of the plans that stay small, and one halfway from there."""
        rungs = [each for each in self._ladder.climbed if all(each.plan != other.rung.plan for other in verified)]
        small = [each for each in rungs if not each.lifted]
        lifted = [
            each for each in rungs if each.lifted and all(each.lifted < other.rung.lifted for other in verified[-1:])
        ]
        return list(filter(None, map(self._try, [*small[-1:], *lifted[len(lifted) // 2 :][:1]])))

    def _deliver(self, verified: Sequence[_Tried]) -> bool:
        """Where nothing worth deploying is verified, the best small model is handed over as unverified."""
        case, scorer, dossier = self._case, self._scorer, self._dossier
        given, before = Point("as given", scorer.pieces[0], scorer.score, 0), self._on_the_way(verified)
        theirs = case.original.truth(scorer.pieces[0]) if case.original else None
        original = Point("the original", theirs.piece, None, len(theirs.piece.graph.nodes)) if theirs else None
        nearer = [each for each in before if each.score.distance < scorer.score.distance]
        if not verified and not (original and nearer):
            return False
        points = [given, *(each.point for each in (*before, *verified)), *filter(None, [original])]
        time_in_turns(case.bench, points)
        chosen, warning = nearer[0] if not verified else verified[0], []
        if verified and verified[-1].point.is_faster(chosen.point):
            chosen = verified[-1]
        if original and not (verified and chosen.point.gains_on(original)):
            warning = [_NOT_RECOMMENDED if verified else "Nothing that was tried meets --allow."]
            dossier.next_step = "Deploy the original: within this allowance, less precision gains nothing here."
            if worthy := next((each for each in nearer if each.point.gains_on(original)), None):
                chosen = worthy
                dossier.next_step = (
                    f"Deploy the original, or the smaller model above if a loss of {worthy.score.loss:.1%} will do. "
                    "To verify a small one, run this again with a larger --allow, or with the --metric of your task."
                )
        dossier.charts.append(chart(points, chosen.point, scorer.metric.name.rpartition(":")[2]))
        evidence = (*warning, self._measured(chosen), *chosen.steps.evidence, _compared(chosen.point, given, original))
        dossier.fix = replace(
            self._written(chosen),
            verified=any(each is chosen for each in verified),
            evidence=(*evidence, *self._caveats(chosen.rung)),
            dropped=tuple(self._ladder.dropped),
            latency_ms_before=given.latency,
            latency_ms_after=chosen.point.latency,
            output_error=chosen.output_error,
        )
        return True

    def _written(self, chosen: _Tried) -> Fix:
        out, (code, ranges) = self._case.request.out, self._mixer.recipe(chosen.rung.plan)
        if out and ranges:
            stored = json.dumps({"schema": 1, "ranges": ranges}, indent=1)
            (path := outdir.claim(out, "ranges.json")).write_text(stored, encoding="utf-8")
            code = [line.replace("ranges.json", path.name) for line in code]
        summary = f"{sentence('; '.join(chosen.rung.clauses))}."
        if count := chosen.point.in_float32:
            source = (self._case.original and self._case.original.graph) or self._scorer.pieces[0].graph
            summary += f" That leaves {count:,} of {len(source.nodes):,} nodes in float32."
        model = chosen.point.piece.graph.save(outdir.claim(out, "fixed")).name if out else None
        return Fix(model=model, summary=summary, code=tuple(code))

    def _measured(self, chosen: _Tried) -> str:
        whole = f"On the target, {chosen.score.words}."
        if chosen.unseen is None:
            return f"{whole} With so few, none was held back from the search: give more --inputs to test it on others."
        again = (
            f" They had turned down {counted(self._failed, 'earlier choice')}."
            if self._failed and chosen.passes
            else ""
        )
        return f"{whole} Of those that the search did not see, {chosen.unseen.words}.{again}"

    def _caveats(self, rung: Rung) -> list[str]:
        regridded = [(each, grid) for each, grid in rung.plan.items() if isinstance(grid, Grid)]
        caveats = list(self._mixer.remarks)
        if any(each.kind == "activation" or isinstance(grid, Centred) for each, grid in regridded):
            samples = counted(len(self._scorer.searched), "sample")
            caveats.append(f"The new values come from {samples}, and hold for inputs like those.")
        if any(is_reduced(each) and grid.highest - grid.lowest == 254 for each, grid in regridded):
            caveats.append(
                "With 8-bit weights, an x86 CPU without VNNI may saturate. Diagnose it there before using one."
            )
        return caveats


def _compared(point: Point, given: Point, original: Point | None) -> str:
    other, name = (original, "the original") if original else (given, "the model as given")
    return (
        f"It has {point.size / 1e6:.3g} MB and takes {point.timing}; {name} has {other.size / 1e6:.3g} MB "
        f"and takes {other.timing}."
    )
