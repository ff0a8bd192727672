"""From a draw that failed among others to a flaw: alone, at its fewest nodes, and against other runtimes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from opblame.errors import UsageError
from opblame.judge.thresholds import COARSEST_ARITHMETIC
from opblame.judge.truth import Truth
from opblame.model.draws import VALUES, Draw
from opblame.model.graph import Graph
from opblame.model.plugins import runtime_named
from opblame.model.trial import Outcome, Runner
from opblame.search.locate import Search
from opblame.search.reference import sides_with_target
from opblame.search.symptom import Fault
from opblame.sweep.batches import Batches, result_of
from opblame.sweep.matching import part_of, traits_at
from opblame.sweep.profile import FAILING, Flaw, Row

_RUNS_OF_A_RACE, _LONGEST_MESSAGE = 100, 300
_PATH = re.compile(r"(?<![\w.])(?:[A-Za-z]:)?[/\\](?:[^\s/\\]+[/\\])+")


@dataclass
class Confirmer:
    """`witness` gives another runtime for a graph, if there is one."""

    batches: Batches
    witness: Callable[[Graph], Runner | None]

    def search(self, draw: Draw, row: Row) -> Search:
        """The draw alone. One node that is plainly wrong needs no more than that one trial."""
        bench = self.batches.bench()
        outcome = bench.run(draw.piece, runs=_RUNS_OF_A_RACE if row.unsteady else 2)
        search, symptom = Search(bench, Truth(draw.piece, bench.replay), outcome), bench.judge(draw.piece, outcome)
        row.alone, row.result = True, result_of(symptom)
        if symptom is None or row.result not in FAILING:
            return search
        error = symptom.comparison.deviation.relative_l2 if symptom.comparison else math.inf
        if len(draw.outline) == 1 and error > COARSEST_ARITHMETIC:
            search.faults = [Fault.shown_by(draw.piece, symptom)]
        else:
            search.run()
            self.batches.arithmetic = bench.replay.arithmetic
        search.faults = [fault for fault in search.faults if fault.nodes and result_of(fault.symptom) in FAILING][:1]
        if not search.faults:
            row.result = "unclear" if search.doubts or outcome.status != "ran" else "imprecise"
        return search

    def flaw(self, draw: Draw, search: Search) -> Flaw:
        (fault,) = search.faults
        nodes, comparison = list(draw.piece.graph.nodes), fault.symptom.comparison
        places = tuple(sorted(map(nodes.index, fault.outermost)))
        error = comparison.deviation.relative_l2 if comparison else math.inf
        right_on, doubt = self._second_opinions(search, fault) if comparison else ("", "")
        message = " ".join(fault.symptom.outcome.message.split()) if comparison is None else ""
        traits, is_refused = traits_at(draw.outline, places), fault.symptom.verdict == "refused"
        return Flaw(
            pattern=part_of(draw.outline, places),
            result=result_of(fault.symptom),
            cause=fault.cause,
            witness=draw.recipe,
            places=places,
            traits={name: x for name, x in traits.items() if VALUES not in name or not is_refused},
            error=error if math.isfinite(error) else None,
            message=_PATH.sub("", message)[:_LONGEST_MESSAGE],
            right_on=right_on,
            doubt=doubt,
        )

    def _second_opinions(self, search: Search, fault: Fault) -> tuple[str, str]:
        """Who gives the true result, or else the doubt. Another release may share a fault, and so cannot dispute it."""
        bench, piece = search.bench, fault.piece
        judge = replace(bench, replay=replace(bench.replay, readings=dict(bench.replay.readings)))
        if (other := self.witness(piece.graph)) is not None:
            outcome = other.run(piece.graph, piece.feeds)
            judge.replay.arithmetic = judge.replay.arithmetic.lowering(outcome.precision)
            if outcome.status == "ran" and judge.judge(piece, outcome, fault.measure) is None:
                return other.label, ""
            if other.runtime != bench.target.runtime and sides_with_target(other, fault):
                return "", f"{other.label} gives the target's result"
        is_hearsay = any(node in bench.replay.hearsay for node in piece.graph.nodes)
        if not is_hearsay and (evaluated := self.batches.drawer.evaluated(piece)) is not None:
            name, tensors = evaluated
            if judge.judge(piece, Outcome(status="ran", tensors=tensors), fault.measure) is None:
                return name, ""
        if len(fault.nodes) > 1 and (off := runtime_named(bench.target.runtime).everything_off):
            with suppress(UsageError):  # an old release may lack the setting
                outcome = bench.run(piece, on=bench.target.changed(off))
                if outcome.status == "ran" and judge.judge(piece, outcome, fault.measure) is None:
                    return "the same target with its optimisations off", ""
        return "", "no other runtime was seen to give the true result"
