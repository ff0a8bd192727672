"""A real model against a profile: the nodes that meet a flaw's condition, and rewrites after which none does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from opblame.clock import Clock
from opblame.knowledge.platforms.subject import Probe
from opblame.model.draws import Drawer
from opblame.model.graph import Graph, Node
from opblame.model.values import Tensors
from opblame.remedies.porting.equivalence import Unported
from opblame.remedies.rule import Candidate, Declined, Rank, Site, candidates, rules_for
from opblame.sweep.matching import Matcher
from opblame.sweep.profile import SOUND, Flaw, Profile


@dataclass(frozen=True)
class Hit:
    flaw: Flaw
    nodes: tuple[Node, ...]


@dataclass
class Foresight:
    profile: Profile
    drawer: Drawer
    graph: Graph
    feeds: Tensors

    @cached_property
    def matcher(self) -> Matcher:
        return Matcher(self.drawer.outline(self.graph, self.feeds))

    def hits_of(self, flaws: Sequence[Flaw]) -> list[Hit]:
        """In graph order."""
        found = {(tuple(sorted(places)), flaw): None for flaw in flaws for places in flaw.found_in(self.matcher)}
        ordered = sorted(found, key=lambda pair: pair[0][-1])
        return [Hit(flaw, tuple(self.graph.nodes[place] for place in places)) for places, flaw in ordered]

    @cached_property
    def hits(self) -> list[Hit]:
        return self.hits_of(self.profile.established)

    @cached_property
    def never_right(self) -> set[str]:
        """The model's ops that no draw showed to be right."""
        sound = {use.op for row in self.profile.rows if row.result in SOUND for use in row.outline}
        return set(self.matcher.by_op) - sound


@dataclass
class Mender:
    """Rewrites one hit at a time. `steps` has what was done for each flaw, and whether that was seen to cure it."""

    now: Foresight
    original: Unported
    clock: Clock
    steps: dict[Flaw, dict[str, bool]] = field(default_factory=dict)

    def run(self) -> None:
        for hit in self.now.hits:
            if hit in self.now.hits:
                self._mend(hit)

    def _mend(self, hit: Hit) -> None:
        now = self.now
        for candidate, was_seen in self._candidates(hit):
            self.clock.check()
            if candidate.graph is None:
                continue
            after = Foresight(now.profile, now.drawer, candidate.graph, now.feeds)
            is_better = hit not in after.hits and set(after.hits) < set(now.hits)
            if is_better and (was_seen or after.never_right <= now.never_right):
                agreement = self.original.compared_with(candidate.graph)
                if agreement.differing is None and not agreement.unreached:
                    self.now = after
                    self.steps.setdefault(hit.flaw, {})[candidate.summary] = was_seen
                    return

    def _candidates(self, hit: Hit) -> Iterator[tuple[Candidate, bool]]:
        """The flaw's own cure first. Another may have to do, where that does not fit these nodes."""
        graph, cure, probe = self.now.graph, hit.flaw.cure, Probe(self.now.graph, self.now.feeds)
        site = Site(graph, [node for node in graph.nodes if node in hit.nodes], probe.seen, probe.constants.get)
        rules = [rule for rule in rules_for(graph.format) if rule.rank <= Rank.COSTLY]
        for own in (True, False):
            for rule in (rule for rule in rules if not own or (cure and rule.name == cure.rule)):
                with suppress(Declined):
                    for each in candidates(rule.propose, site):
                        if own == bool(cure and (rule.name, repr(each.variant)) == (cure.rule, cure.variant)):
                            yield each, own
