"""The remedies that cure one fault on its own small piece, the narrowest first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from opblame.errors import TargetError, UsageError
from opblame.knowledge.switches import switches
from opblame.model.graph import Graph
from opblame.model.learnt import Switch
from opblame.model.plugins import runtime_named
from opblame.remedies.fresh import agrees_on_other_values
from opblame.remedies.plan import Remedy, Task
from opblame.remedies.rule import Candidate, Declined, Rank, Rule, candidates, rules_for
from opblame.remedies.settings import setting_rules
from opblame.remedies.verify import complaint
from opblame.search.bench import Bench
from opblame.search.recheck import Recheck
from opblame.targets.target import Target


def sentence(clause: str) -> str:
    return clause[:1].upper() + clause[1:]


@dataclass
class Chooser:
    """The trials of remedies on faults' pieces.

    `dropped` tells the user what was tried, and why it was not kept. `shown` has what cured a fault's piece, which
    without it had the fault in the same trial.
    """

    bench: Bench
    target: Target
    dropped: list[str] = field(default_factory=list)
    shown: set[tuple[Task, Remedy]] = field(default_factory=set)
    _rechecks: dict[Task, Recheck] = field(default_factory=dict)

    def drop(self, what: str, why: str) -> None:
        if (line := f"{sentence(what)}: {why.rstrip('.')}.") not in self.dropped:
            self.dropped.append(line)

    def cures_of(self, task: Task) -> Iterator[Remedy]:
        postponed: list[Remedy] = []
        for rule in self._rules(task):
            if rule.rank == Rank.EVERYTHING_OFF:
                yield from (remedy for remedy in postponed if self.cures(task, remedy))
                postponed = []
            for candidate, on_piece in self._proposals(task, rule):
                remedy = Remedy(rule.name, candidate.variant, rule, candidate.summary)
                if not on_piece:
                    yield remedy
                elif _may_only_hide_a_race(task, candidate):
                    postponed.append(remedy)
                elif self._tried(task, remedy, candidate, fresh=True):
                    yield remedy
        yield from (remedy for remedy in postponed if self.cures(task, remedy))

    def cures(self, task: Task, remedy: Remedy) -> bool:
        try:
            return self._tried(task, remedy, remedy.at(task.site(task.fault.piece.graph)), fresh=False)
        except Declined:
            return False

    def _rules(self, task: Task) -> Iterator[Rule]:
        """The runtime is asked for its switches only once the rewrites have failed."""
        own = rules_for(task.fault.piece.graph.format)
        if task.fault.is_drift:  # another spelling would lose as much
            own = tuple(rule for rule in own if Rank.MOVE <= rule.rank < Rank.COSTLY)
        yield from (rule for rule in own if rule.rank < Rank.ONE_PASS)
        settings = setting_rules(task.fault.learnt.cure, self._switches, runtime_named(self.target.runtime))
        blunter = [*(rule for rule in own if rule.rank >= Rank.ONE_PASS), *settings]
        yield from sorted(blunter, key=lambda rule: rule.rank)

    @cached_property
    def _switches(self) -> Sequence[Switch]:
        return switches(self.target)

    def _proposals(self, task: Task, rule: Rule) -> Iterator[tuple[Candidate, bool]]:
        """A rule that needs the culprits' neighbours has nothing for the piece, and is asked on the whole model."""
        graphs: list[Graph] = [task.fault.piece.graph, task.truth.piece.graph]
        refusal, proposed = None, False
        for graph in graphs:
            try:
                for candidate in candidates(rule.propose, task.site(graph)):
                    proposed = True
                    yield candidate, graph is graphs[0]
            except Declined as declined:
                refusal = declined
            if proposed:
                return
        if refusal is not None:
            self.drop(f"the rewrite {rule.name} does not apply", str(refusal))

    def _tried(self, task: Task, remedy: Remedy, candidate: Candidate, *, fresh: bool) -> bool:
        self.bench.progress(f"Trying a fix: {candidate.summary}")
        original = task.fault.piece
        piece = original.with_graph(candidate.graph or original.graph)
        recheck = self._rechecks.setdefault(task, Recheck(self.bench, task.fault))
        try:
            outcome = recheck.run(piece, self.target.changed(candidate.settings, candidate.env))
        except UsageError:
            self.drop(candidate.summary, "this release has no such setting")
            return False
        except TargetError as error:  # such as a costly rewrite that runs out of memory
            self.drop(candidate.summary, str(error))
            return False
        if (symptom := self.bench.judge(original, outcome, task.fault.measure)) is not None:
            self.drop(candidate.summary, complaint(symptom))
            return False
        if fresh and candidate.graph and agrees_on_other_values(self.bench, original, candidate.graph) is False:
            self.drop(candidate.summary, "on fresh inputs it departs from the original")
            return False
        if recheck.shows:
            self.shown.add((task, remedy))
        return True


def _may_only_hide_a_race(task: Task, candidate: Candidate) -> bool:
    """With the same kernel still there, clean runs may mean only that the timing has changed."""
    if not task.fault.symptom.unstable or candidate.graph is None or candidate.patch is not None:
        return False
    return {node.op for node in task.fault.nodes} <= {node.op for node in candidate.graph.nodes}
