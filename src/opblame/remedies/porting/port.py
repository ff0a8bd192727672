"""Applies rewrites until a graph passes a platform's rules, or none helps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opblame.clock import Clock
from opblame.knowledge.platforms.blockers import Blocker, blockers_of
from opblame.knowledge.platforms.platform import Platform
from opblame.knowledge.platforms.subject import Probe, Subject
from opblame.model.plugins import format_named
from opblame.remedies.porting.equivalence import Agreement, Unported
from opblame.remedies.rule import Candidate, Declined, Site, candidates, rules_for
from opblame.request import Progress

# A rewrite may bring in blockers of other kinds, if this many further rewrites remove them.
_DEPTH = 2
# These renew every node, so a blocker that was there before may come back under another name.
_WHOLE_MODEL = ("float64", "functions", "opset")
_MOST_SINGLE_FAILURES = 3


@dataclass(frozen=True)
class Change:
    summary: str
    cured: Sequence[Blocker]


@dataclass(frozen=True)
class Ported:
    """A graph after some rewrites. `blockers` are those that are left."""

    subject: Subject
    blockers: Sequence[Blocker]
    steps: Sequence[Change] = ()


@dataclass
class Porter:
    """A search for rewrites. `declined` keeps, by rule, why a rewrite that was meant for it could not be used."""

    platform: Platform
    original: Unported
    clock: Clock = field(default_factory=Clock)
    progress: Progress = lambda doing: None
    declined: dict[str, str] = field(default_factory=dict)
    _check_each: bool = False
    _probe: Probe | None = None

    def port(self, subject: Subject) -> tuple[Ported, Agreement | None]:
        """The result is compared with the original once. Only if that fails is every step compared."""
        start = Ported(subject, blockers_of(subject, self.platform))
        for check_each in (False, True):
            self._check_each = check_each
            ported = self._cure_all(start)
            if not ported.steps:
                break
            self.progress("Comparing the rewritten model with the original")
            agreement = self.original.compared_with(ported.subject.graph)
            if agreement.differing is None:
                return ported, agreement
        return start, None

    def _cure_all(self, state: Ported) -> Ported:
        hopeless = {each.key for each in state.blockers if each.rule.by_hand}
        while waiting := [each for each in state.blockers if each.key not in hopeless]:
            # The opset goes last: an op is best spelled out in the opset that defines it.
            group = _alike(waiting, min(waiting, key=lambda each: (each.node is None, each.rule.id != "functions")))
            self.progress(f"Rewriting {group[0].node.name if group[0].node else 'the model'}")
            singles = [[each] for each in group[:_MOST_SINGLE_FAILURES]] if len(group) > 1 else []
            cured = next(filter(None, (self._cure(state, some, _DEPTH) for some in (group, *singles))), None)
            if cured is None:
                hopeless.update(each.key for each in group)
            state = cured or state
        return state

    def _cure(self, state: Ported, group: Sequence[Blocker], depth: int) -> Ported | None:
        rule, before = group[0].rule, {each.key for each in state.blockers}
        tolerated = {each.rule.id for each in state.blockers} - {rule.id} if rule.id in _WHOLE_MODEL else set()
        for candidate in self._candidates(state.subject, group):
            assert candidate.graph
            subject = state.subject.rewritten(candidate.graph)
            blockers = blockers_of(subject, self.platform)
            left = {each.key for each in blockers}
            cured = [each for each in state.blockers if each.key not in left]
            new = [each for each in blockers if each.key not in before and each.rule.id not in tolerated]
            if all(each.key in left for each in group) or any(each.rule.id == rule.id for each in new):
                continue
            after: Ported | None = Ported(subject, blockers, [*state.steps, Change(candidate.summary, cured)])
            while after and new:
                after = self._cure(after, _alike(new, new[0]), depth - 1) if depth else None
                new = [each for each in new if after and each.key in {other.key for other in after.blockers}]
            if after and self._check_each and self.original.compared_with(after.subject.graph).differing:
                self.declined[rule.id] = f'"{candidate.summary}" changes the outputs'
            elif after:
                return after
        return None

    def _candidates(self, subject: Subject, group: Sequence[Blocker]) -> Iterator[Candidate]:
        rule, format = group[0].rule, subject.graph.format
        porting = format_named(format).porting
        assert porting is not None
        own = porting.get()
        shared = {each.name: each for each in rules_for(format)}
        site = self._site(subject, group)
        for name in dict.fromkeys((*rule.rewrites, *((*own.GENERAL, *shared) if site.nodes else ()))):
            self.clock.check()
            mine = own.REWRITES.get(name)
            propose = partial(mine, subject, platform=self.platform) if mine else shared[name].propose
            try:
                proposed = candidates(propose, site)
                yield from (each for each in proposed if each.graph and not (each.settings or each.env or each.patch))
            except Declined as declined:
                self.declined.setdefault(rule.id, str(declined))

    def _site(self, subject: Subject, group: Sequence[Blocker]) -> Site:
        site = Site(subject.graph, list(dict.fromkeys(each.node for each in group if each.node)))
        # Rewrites keep the names and shapes of the tensors that they leave, so an earlier replay mostly serves.
        made = [name for node in site.nodes for name in node.inputs if name in subject.topology.producers]
        if self._probe is None or not all(name in self._probe.seen for name in made):
            self._probe = subject.first_probe
        return replace(site, seen=self._probe.seen, value=self._probe.constants.get) if self._probe else site


def _alike(blockers: Sequence[Blocker], first: Blocker) -> list[Blocker]:
    return [each for each in blockers if (each.rule.id, each.reason) == (first.rule.id, first.reason)]
