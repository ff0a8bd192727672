"""Everything in a graph that a platform will refuse or get wrong, where its parser stops at the first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from packaging.specifiers import SpecifierSet

from opblame.findings import Cause
from opblame.knowledge import issues
from opblame.knowledge.platforms.conditions import CONDITIONS
from opblame.knowledge.platforms.platform import Platform
from opblame.knowledge.platforms.subject import Subject
from opblame.knowledge.tables import table
from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named
from opblame.model.values import Tensors


@dataclass(frozen=True, kw_only=True)
class Restriction:
    """An entry of `rules.toml`, which describes the fields."""

    id: str
    reason: str
    source: str
    parser: str = ""
    releases: str = ""
    not_rtx: bool = False
    ops: str = "*"
    when: Mapping[str, Any] = field(default_factory=dict)
    cause: Cause = "unsupported"
    inferred: bool = False
    warning: bool = False
    by_hand: bool = False
    rewrites: Sequence[str] = ()
    instead: str = ""
    issue: issues.Issue | None = None

    def holds_on(self, platform: Platform) -> bool:
        if self.parser == "rtx":
            return platform.rtx_release is not None and platform.rtx_release in SpecifierSet(self.releases)
        if self.parser != platform.parser or platform.release is None or (self.not_rtx and platform.rtx_release):
            return False
        return platform.release in SpecifierSet(self.releases)


@dataclass(frozen=True)
class Blocker:
    """A rule that a node breaks. `node` is None for the model as a whole."""

    rule: Restriction
    node: Node | None
    reason: str

    @property
    def key(self) -> tuple[str, ...]:
        return (self.rule.id, self.node.key, self.node.op) if self.node else (self.rule.id,)


def subject_of(graph: Graph, feeds: Tensors | None = None) -> Subject:
    declared = format_named(graph.format).subject
    return declared.get()(graph, feeds) if declared else Subject(graph, feeds)


def blockers_of(subject: Subject, platform: Platform) -> list[Blocker]:
    """In graph order."""
    return [each for each in objections(subject, platform) if not each.rule.warning]


def objections(subject: Subject, platform: Platform) -> list[Blocker]:
    """The blockers and the warnings."""
    of_the_model = format_named(subject.graph.format).blockers
    found: list[Blocker] = list(of_the_model.get()(subject, platform)) if of_the_model else []
    rules = [rule for rule in bundled_rules() if rule.holds_on(platform)]
    known = [issue for issue in issues.known_issues() if issue.check and issue.is_about(platform.facts)]
    for node in subject.graph.nodes:
        missing = list(_missing_ops(subject, node, platform))
        found += missing
        for rule in rules:
            applies = rule.ops == "*" or (not missing and node.op in rule.ops.split())
            if applies and (words := _broken(rule, subject, node)) is not None:
                found.append(Blocker(rule, node, rule.reason.format_map({"op": node.op, **words})))
        found += [_known(issue, node) for issue in known if issue.fits([node])]
    return found


@cache
def bundled_rules() -> tuple[Restriction, ...]:
    rules = table("rules")
    entries = ({"parser": parser, **entry} for parser in rules["parsers"] for entry in rules[parser])
    return tuple(Restriction(**{**e, "source": rules["sources"].get(e["source"], e["source"])}) for e in entries)


def _broken(rule: Restriction, subject: Subject, node: Node) -> dict[str, Any] | None:
    words: dict[str, Any] = {}
    for name, argument in rule.when.items():
        if (more := CONDITIONS[name](subject, node, argument)) is None:
            return None
        words |= more
    return words


def _known(issue: issues.Issue, node: Node) -> Blocker:
    rule = Restriction(
        id=f"known: {issue.title}",
        reason=f"{issue.title.removesuffix('.')}.",
        source=issue.source,
        cause="kernel",
        warning=issue.check == "warning",
        instead=issue.advice,
        issue=issue,
    )
    return Blocker(rule, node, rule.reason)


def _missing_ops(subject: Subject, node: Node, platform: Platform) -> Iterator[Blocker]:
    if platform.ops is None or platform.absorbs(subject.topology, node):
        return
    for op in dict.fromkeys(subject.inner_ops(node)):
        if op in platform.ops:
            continue
        inside = "" if op.rpartition("::")[2] == node.op else f", which is inside this {node.op}"
        if platform.is_plugin(op):
            reason = f"{op} is taken to be a plugin, whose library must be loaded."
            yield Blocker(Restriction(id="plugin", reason=reason, source=platform.source, warning=True), node, reason)
            continue
        reason = f"{platform.title} has no {op}{inside}."
        instead = "Write it with other ops, supply a plugin, or end the graph before it with --outputs."
        yield Blocker(Restriction(id=f"op: {op}", reason=reason, source=platform.source, instead=instead), node, reason)
