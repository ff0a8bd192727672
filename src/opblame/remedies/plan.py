"""The remedies chosen so far, one for each fault, and the model and settings that they add up to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Node
from opblame.remedies.enclosed import opened
from opblame.remedies.rule import Candidate, Declined, Rule, Site, candidates
from opblame.remedies.settings import SETTING
from opblame.search.symptom import Fault
from opblame.targets.target import Target


@dataclass(frozen=True, eq=False)
class Task:
    """A fault to remedy. `truth` is that of the model in which it was found."""

    fault: Fault
    truth: Truth
    target: Target

    @property
    def kind(self) -> tuple[str, ...]:
        """Faults of one kind are likely to have one cure."""
        return (self.fault.cause, *(node.op for node in self.fault.nodes))

    def site(self, graph: Graph) -> Site:
        graph, truth, close = opened(graph, self.fault, self.truth)
        culprits = set(self.fault.nodes)
        fed = {name: (x.dtype, x.shape) for name, x in truth.piece.feeds.items() if hasattr(x, "shape")}
        return Site(
            graph,
            [node for node in graph.nodes if node in culprits],
            {**fed, **truth.survey.types},
            lambda name: (truth.values([name]) or {}).get(name),
            self.fault.learnt.limits,
            self.target,
            close,
        )


@dataclass(frozen=True)
class Remedy:
    """One of a rule's candidates, apart from any graph."""

    name: str
    variant: Hashable
    rule: Rule = field(compare=False)
    summary: str = field(compare=False)

    @property
    def is_setting(self) -> bool:
        return self.name == SETTING

    def at(self, site: Site) -> Candidate:
        for candidate in candidates(self.rule.propose, site):
            if candidate.variant == self.variant:
                return candidate
        raise Declined("it does not fit the whole model")


class Unfit(Exception):
    def __init__(self, task: Task, reason: str) -> None:
        super().__init__(reason)
        self.task = task


@dataclass
class Fixed:
    """A model with its remedies. `authors` says for which fault each node was added or touched."""

    graph: Graph
    rewritten: bool = False
    patch: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    authors: dict[Node, Task] = field(default_factory=dict)

    def take(self, task: Task, candidate: Candidate) -> None:
        self.authors |= dict.fromkeys(task.fault.nodes, task)
        if candidate.graph is not None:
            self.authors |= dict.fromkeys(candidate.added, task)
            self.graph, self.rewritten = candidate.graph, True
        self.patch = candidate.patch or self.patch
        self.env |= candidate.env
        for key, value in candidate.settings.items():
            joined = isinstance(value, list) and key in self.settings
            self.settings[key] = list(dict.fromkeys([*self.settings[key], *value])) if joined else value


Plan = Mapping[Task, Remedy]


def carry_out(plan: Plan, graph: Graph) -> Fixed:
    """Raises Unfit."""
    fixed = Fixed(graph)
    for task, remedy in plan.items():
        site = task.site(fixed.graph)
        try:
            # With no nodes left, an earlier remedy has replaced them, or they lie on a branch that is not taken.
            if site.nodes or not task.fault.nodes or remedy.is_setting:
                fixed.take(task, remedy.at(site))
        except Declined as declined:
            raise Unfit(task, str(declined)) from declined
    return fixed


def for_each(plan: Plan, graphs: Sequence[Graph]) -> tuple[Fixed, list[Fixed]]:
    """The fix to hand over, and each sample's. Raises Unfit.

    Samples share one graph, unless each is traced or decides its branches. Such a graph has only the nodes that its
    sample runs, so the one to hand over must have those of every rewrite.
    """
    distinct = {id(graph): graph for graph in graphs}
    complete = list(distinct)
    for task, remedy in plan.items():
        if task.fault.nodes and not remedy.is_setting:
            complete = [key for key in complete if not set(task.fault.outermost).isdisjoint(distinct[key].nodes)]
            if not complete:
                raise Unfit(task, "no one sample runs both these nodes and those of the other faults")
    made = {key: carry_out(plan, graph) for key, graph in distinct.items()}
    return made[complete[0]], [made[id(graph)] for graph in graphs]
