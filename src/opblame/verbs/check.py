"""`check`: what a platform will refuse or get wrong in a model, and a rewrite that passes its rules."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opblame import outdir
from opblame.clock import Clock
from opblame.errors import OutOfTime, UsageError
from opblame.findings import Cost, Finding, Fix, Op, Report, Verdict
from opblame.knowledge.platforms.blockers import Blocker, objections, subject_of
from opblame.knowledge.platforms.evaluation import other_sizes
from opblame.knowledge.platforms.platform import Platform
from opblame.model.graph import Graph
from opblame.model.load import Model
from opblame.model.values import Tensors, spell
from opblame.remedies.porting.equivalence import Agreement, Unported
from opblame.remedies.porting.port import Ported, Porter
from opblame.request import Progress
from opblame.samples.load import load_samples
from opblame.shortage import shortage
from opblame.text import counted, listed
from opblame.verbs.half import FLOAT16, in_float16

_MOST_NAMED = 3


def check(
    model: str,
    graph: Graph,
    platform: Platform,
    *,
    inputs: Sequence[str] = (),
    fix_into: Path | None = None,
    clock: Clock | None = None,
    progress: Progress = lambda doing: None,
) -> Report:
    clock, notes = clock or Clock(), list(platform.remarks)
    samples = _samples(graph, inputs, notes)
    progress(f"Checking against {platform.name}")
    subject = subject_of(graph, samples[0] if samples else None)
    if platform is FLOAT16 and not inputs:
        raise UsageError("What overflows float16 depends on the values. Give real samples with --inputs.")
    found = [] if platform is FLOAT16 else objections(subject, platform)
    groups = _grouped([each for each in found if not each.rule.warning])
    notes += [_warning(group) for group in _grouped([each for each in found if each.rule.warning])]
    if subject.unknown_shapes and platform is not FLOAT16:
        unknown = listed(sorted(subject.unknown_shapes), _MOST_NAMED)
        notes.append(f"Rules on ranks and broadcasts were not applied where the shape is unknown: {unknown}.")
    findings, fix, cut_short = [_finding(group) for group in groups], None, ""
    if groups and fix_into is not None:
        progress("Replaying the original")
        porter = Porter(platform, Unported(graph, samples), clock, progress)
        try:
            ported, agreement = porter.port(subject)
            if agreement is not None:
                path = ported.subject.graph.save(outdir.claim(fix_into, "fixed"))
                fix = _fix(path.name, ported, agreement, porter.original, made_up=not inputs)
            findings = [_after(finding, group, ported, porter) for finding, group in zip(findings, groups, strict=True)]
        except OutOfTime:
            cut_short = "The time ran out while rewriting, and no fix was written. Give a larger --budget."
        except (OSError, MemoryError) as error:
            if (lack := shortage(error, fix_into)) is None:
                raise
            cut_short = f"No fix was written. {lack}"
    try:
        progress("Replaying in float16 storage")
        overflows, remarks = in_float16(graph, samples, platform, clock) if inputs else ([], [])
    except OutOfTime:
        overflows, remarks = [], []
        cut_short = cut_short or "The time ran out in the float16 replay. Give fewer --inputs or a larger --budget."
    findings, notes = [*findings, *overflows], [*notes, *remarks]
    refused = any(finding.cause == "unsupported" for finding in findings)
    verdict: Verdict = "refused" if refused else "differs" if findings else "agrees"
    count = sum(map(len, groups)) + sum(len(finding.nodes) for finding in overflows)
    summary = f"{counted(count, 'blocker')} of {counted(len(findings), 'kind')} for {platform.name}."
    if platform is FLOAT16 and not findings:
        verdict = "inconclusive" if cut_short or any("not checked" in remark for remark in remarks) else verdict
        summary = (
            "It was not replayed to its end."
            if verdict != "agrees"
            else "Nothing overflows or drifts in float16 on these samples."
        )
    elif not findings:
        summary = f"No rule for {platform.name} objects to its {counted(len(graph.nodes), 'node')}."
    return Report(
        verb="check",
        verdict=verdict,
        summary=summary,
        model=model,
        target=platform.title,
        findings=tuple(findings),
        fix=fix,
        notes=(*notes, cut_short) if cut_short else tuple(notes),
        next_step="Mend that, and run it again."
        if cut_short
        else _next_step(findings, fix, asked=fix_into is not None),
        environments={"target": platform.facts},
        cost=Cost(seconds=clock.spent),
        details={"platform": platform.name, **({"cut_short": cut_short} if cut_short else {})},
    )


def _samples(graph: Graph, inputs: Sequence[str], notes: list[str]) -> list[Tensors]:
    try:
        samples = load_samples(inputs, graph.inputs, Model.of(graph).first_reader)
    except UsageError as error:
        if inputs:
            raise
        notes.append(f"No input could be made up. {error}")
        return []
    if inputs:
        said = dict.fromkeys(note for sample in samples for note in sample.notes)
        notes += [f"--inputs gave {counted(len(samples), 'sample')}.", *said]
    return [sample.feeds for sample in samples]


def _grouped(blockers: Sequence[Blocker]) -> list[list[Blocker]]:
    groups = defaultdict(list)
    for blocker in blockers:
        groups[blocker.rule.id, blocker.reason].append(blocker)
    return list(groups.values())


def _warning(group: Sequence[Blocker]) -> str:
    rule, nodes = group[0].rule, [each.node.name for each in group if each.node]
    where = f"At {listed(nodes, _MOST_NAMED)}." if nodes else ""
    return " ".join(filter(None, ["Inferred:" if rule.inferred else "", group[0].reason, rule.instead, where]))


def _finding(group: Sequence[Blocker]) -> Finding:
    rule, nodes = group[0].rule, [each.node for each in group if each.node]
    evidence = ["This rule is inferred, and not documented."] if rule.inferred else []
    if rule.issue:
        evidence += rule.issue.releases()
    return Finding(
        nodes=tuple(dict.fromkeys(node.name for node in nodes)),
        cause=rule.cause,
        summary=group[0].reason,
        ops=tuple(Op(name=node.name, type=node.op) for node in nodes),
        evidence=(*evidence, f"Source: {rule.source}"),
        advice=tuple(filter(None, [rule.instead])),
        details={
            "rule": rule.id,
            "source": rule.source,
            "inferred": rule.inferred,
            **({"known_issues": [rule.issue.shown()]} if rule.issue else {}),
        },
    )


def _after(finding: Finding, group: Sequence[Blocker], ported: Ported, porter: Porter) -> Finding:
    """With what the fix did about it."""
    rule, keys = group[0].rule, {each.key for each in group}
    left = [each for each in ported.blockers if each.rule.id == rule.id]
    # A reason about the whole model names nodes, which the other rewrites change.
    left = [each for each in left if each.node is None or each.reason == group[0].reason]
    steps = dict.fromkeys(step.summary for step in ported.steps if any(each.key in keys for each in step.cured))
    details = {**finding.details, "rewritten": not left}
    if not left:
        return replace(finding, advice=(f"Rewritten: {'; '.join(steps)}.",), details=details)
    if rule.by_hand:
        return replace(finding, details=details)
    why = f", as {porter.declined[rule.id]}" if rule.id in porter.declined else ""
    nodes = listed((each.node.name for each in left if each.node), _MOST_NAMED)
    where = f" for {nodes}" if len(left) < len(group) else ""
    return replace(finding, advice=(f"No rewrite was found{where}{why}.", *finding.advice), details=details)


def _fix(name: str, ported: Ported, agreement: Agreement, original: Unported, *, made_up: bool) -> Fix:
    left = len(ported.blockers)
    rules = f"{counted(left, 'blocker')} {'is' if left == 1 else 'are'} left" if left else "passes the rules"
    if agreement.unreached or not agreement.samples:
        summary = f"Rewritten, and {rules}. Its outputs could not be compared with the original's."
        compared = "There was no input to compare them on. Give one with --inputs."
        if stop := original.stops_at:
            compared = (
                f"The original's replay stops at {stop.name} ({stop.op}), before some of the new nodes. Either that op "
                "is random or unknown, or the model does not take this input: then give a real one with --inputs."
            )
    else:
        summary = f"Equivalent, {'but' if left else 'and'} {rules}."
        shapes = dict.fromkeys(spell(x) for feeds, _ in original.runs for x in list(feeds.values())[:1])
        by = f"within {agreement.largest:.1g} of" if agreement.largest else "equal to"
        compared = (
            f"Replayed in float64 on {'made-up' if made_up else 'your'} inputs ({', '.join(shapes)}), "
            f"its outputs are {by} the original's."
        )
        if not original.at_other_sizes and other_sizes(original.graph, original.runs[0][0]):
            compared += " The original ran at no other size, so the rewrite may hold at this size only."
    nodes = Counter[str]()
    for step in ported.steps:
        nodes[step.summary] += sum(each.node is not None for each in step.cured)
    texts = (f"{text} ({count:,} blockers)" if count > 1 else text for text, count in nodes.items())
    steps = [f"{text[0].upper()}{text[1:]}." for text in texts]
    return Fix(model=name, summary=f"{summary} It has not been run on the device.", evidence=(*steps, compared))


def _next_step(findings: Sequence[Finding], fix: Fix | None, *, asked: bool) -> str:
    if not findings:
        return "The rules are not complete. Only `opblame diagnose` on the device shows that it is right there."
    if all("keep" in finding.details or finding.cause == "precision" for finding in findings):
        return "Convert it again with those nodes in float32, and run `opblame diagnose` on the device."
    if not asked:
        return "Run it again with --fix, which rewrites what it can."
    if fix and all(finding.details.get("rewritten") for finding in findings):
        return "Try the fixed model on the device, with `opblame diagnose` if it has Python."
    return "Change what has no rewrite in the model's source, as above, and check again."
