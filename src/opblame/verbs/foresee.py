"""`check --profile`: which nodes of a model meet a condition under which the target failed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opblame import outdir
from opblame.clock import Clock
from opblame.errors import OutOfTime, UsageError
from opblame.findings import Cost, Finding, Fix, Op, Report
from opblame.model.graph import Graph, Node
from opblame.model.load import Model
from opblame.model.plugins import format_named
from opblame.remedies.porting.equivalence import Unported
from opblame.samples.load import load_samples
from opblame.sweep import telling
from opblame.sweep.foresight import Foresight, Hit, Mender
from opblame.sweep.ledger import Ledger
from opblame.sweep.profile import FAILING, Flaw, Profile
from opblame.text import counted, listed

_MOST_NAMED = 5


def foresee(
    model: str, graph: Graph | None, profile: Profile, inputs: Sequence[str], fix_into: Path | None, clock: Clock
) -> Report:
    declared = format_named(graph.format).drawer if graph and graph.format == profile.format else None
    if graph is None or declared is None:
        raise UsageError(f"The profile is of {profile.format} models, and {model} is none. Give the exported model.")
    samples = [sample.feeds for sample in load_samples(inputs, graph.inputs, Model.of(graph).first_reader)]
    sights = [Foresight(profile, declared.get()(), graph, feeds) for feeds in samples]
    sight = max(sights, key=lambda each: len(each.hits))
    groups = _by_flaw([hit for each in sights for hit in each.hits])
    findings, fix = [_finding(flaw, nodes) for flaw, nodes in groups.items()], None
    gaps, notes = _gaps(sight, groups), _remarks(sight, made_up=not inputs)
    if groups and fix_into is not None:
        mender = Mender(sight, Unported(graph, samples), clock)
        try:
            mender.run()
        except OutOfTime:
            notes.append("The time ran out while rewriting. Give a larger --budget for the rest.")
        afterwards = (replace(each, graph=mender.now.graph) for each in sights)
        left = _by_flaw([hit for each in afterwards for hit in each.hits])
        findings = [_after(each, flaw, mender, left) for each, flaw in zip(findings, groups, strict=True)]
        fix = _fix(mender, fix_into, len(left)) if mender.steps else None
    met = len({node for nodes in groups.values() for node in nodes})
    if groups:
        summary = f"{counted(len(groups), 'flaw')} of {profile.target} at {counted(met, 'node')}."
    else:
        summary = f"None of its {counted(len(graph.nodes), 'node')} meets a flaw of {profile.target}"
        summary += ", but the profile does not cover them all." if gaps else "."
    return Report(
        verb="check",
        verdict=telling.verdict_of(list(groups)) or ("inconclusive" if gaps else "agrees"),
        summary=summary,
        model=model,
        target=profile.target,
        findings=tuple(findings),
        fix=fix,
        notes=(*gaps, *notes),
        next_step=_next_step(model, bool(groups), fix, asked=fix_into is not None),
        environments={"target": profile.environment},
        cost=Cost(seconds=clock.spent),
        details={"untried": _untried(sight)},
    )


def _by_flaw(hits: Sequence[Hit]) -> dict[Flaw, dict[Node, None]]:
    groups: dict[Flaw, dict[Node, None]] = defaultdict(dict)
    for hit in hits:
        groups[hit.flaw] |= dict.fromkeys(hit.nodes)
    return dict(groups)


def _finding(flaw: Flaw, nodes: dict[Node, None]) -> Finding:
    finding = telling.finding_of(flaw)
    shown = [f"The profile's folder has a reproducer: {flaw.reproducer}."] if flaw.reproducer else []
    return replace(
        finding,
        nodes=tuple(dict.fromkeys(node.name for node in nodes)),
        ops=tuple(Op(name=node.name, type=node.op) for node in nodes),
        evidence=(*finding.evidence, *shown),
        reproducer=None,
    )


def _untried(sight: Foresight) -> list[str]:
    return sorted(set(sight.matcher.by_op).difference(use.op for row in sight.profile.rows for use in row.outline))


def _gaps(sight: Foresight, groups: dict[Flaw, dict[Node, None]]) -> list[str]:
    """Why the lack of a finding would not be a pass."""
    untried, gaps = _untried(sight), []
    if untried:
        gaps.append(f"The sweep never tried {listed(untried, 20)}.")
    if unproven := sorted(sight.never_right.difference(untried, (op for flaw in groups for op in flaw.ops))):
        gaps.append(f"No draw of {listed(unproven, 20)} was right, and no flaw that fits this model says why.")
    uses = zip(sight.graph.nodes, sight.matcher.outline, strict=True)
    if blind := [node.name for node, use in uses if node.inputs and "type of input 0" not in use.traits]:
        gaps.append(
            f"The replay does not reach {listed(blind, _MOST_NAMED)}, so their shapes and values were not checked."
        )
    unsure = [flaw for flaw in sight.profile.flaws if not flaw.is_established]
    unsure += Ledger(sight.profile).suspected(sight.matcher.by_op)
    for flaw, nodes in _by_flaw(sight.hits_of(unsure)).items():
        why = flaw.doubt or "the sweep ended before its condition was sure"
        gaps.append(
            f"{listed((node.name for node in nodes), _MOST_NAMED)} may meet {flaw.title}. It is in doubt: {why}."
        )
    return gaps


def _remarks(sight: Foresight, *, made_up: bool) -> list[str]:
    profile, notes = sight.profile, []
    if bodies := [node.name for node in sight.graph.nodes if node.bodies]:
        notes.append(f"The nodes inside {listed(bodies, _MOST_NAMED)} were not checked.")
    single = (row for row in profile.rows if len(row.outline) == 1 and row.result in FAILING)
    open_ops = {row.outline[0].op for row in single if not any(flaw.is_in(row.matcher) for flaw in profile.flaws)}
    if open_ops := open_ops.intersection(sight.matcher.by_op):
        notes.append(f"Some draws of {listed(sorted(open_ops), 20)} failed, and the sweep ended before it knew why.")
    rough = {row.outline[0].op for row in profile.rows if row.result == "imprecise" and len(row.outline) == 1}
    if rough := rough.intersection(sight.matcher.by_op):
        notes.append(f"Some draws of {listed(sorted(rough), 20)} were off by more than rounding, and by under 0.2%.")
    if profile.settings:
        notes.append(f"The profile holds for {', '.join(f'{key}={x}' for key, x in profile.settings.items())}.")
    if made_up:
        notes.append("Conditions on values and on open sizes were checked on made-up inputs. Give yours with --inputs.")
    return notes


def _after(finding: Finding, flaw: Flaw, mender: Mender, left: dict[Flaw, dict[Node, None]]) -> Finding:
    details, steps = {**finding.details, "rewritten": flaw not in left}, mender.steps.get(flaw, ["with another flaw"])
    if flaw not in left:
        return replace(finding, advice=(f"Rewritten: {'; '.join(steps)}.",), details=details)
    where = listed((node.name for node in left[flaw]), _MOST_NAMED)
    return replace(finding, advice=(f"No rewrite was found for {where}.", *finding.advice), details=details)


def _fix(mender: Mender, out: Path, left: int) -> Fix:
    seen, unseen = "it cured the flaw's own draw on the target", "not run on the target, where its ops were right"
    steps = (step for each in mender.steps.values() for step in each.items())
    state = f"but {counted(left, 'flaw')} {'is' if left == 1 else 'are'} left" if left else "and meets no flaw"
    return Fix(
        model=mender.now.graph.save(outdir.claim(out, "fixed")).name,
        summary=f"Equivalent in a float64 replay, {state}. It has not been run on the device.",
        evidence=tuple(
            dict.fromkeys(f"{text[0].upper()}{text[1:]}: {seen if was else unseen}." for text, was in steps)
        ),
    )


def _next_step(model: str, found: bool, fix: Fix | None, *, asked: bool) -> str:
    if not found:
        return f"A sweep is a sample. On the device, `opblame diagnose` or `selftest --like {model}` shows more."
    if not asked:
        return "Run it again with --fix, which rewrites what it can."
    if fix:
        return "Try the fixed model on the device, with `opblame diagnose`."
    return "Run `opblame diagnose` on the device, which tries more rewrites and the runtime's settings."
