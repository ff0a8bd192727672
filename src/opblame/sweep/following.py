"""What `diagnose` does with a located fault, done with a flaw's witness: shrinking, a reproducer and a cure."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opblame import outdir
from opblame.causes import unwritten
from opblame.causes.describe import describe
from opblame.causes.experiments import survived
from opblame.clock import Clock
from opblame.model.draws import SIZE
from opblame.model.trial import Runner
from opblame.remedies.choice import Chooser
from opblame.remedies.plan import Task
from opblame.reproducer.stage import reproduce
from opblame.request import Request, Side
from opblame.search.case import Case
from opblame.search.locate import Search
from opblame.search.recheck import Recheck
from opblame.sweep.profile import Cure, Flaw
from opblame.targets.target import Target


class _Allowance(Clock):
    """The time that shrinking plans with. Overrunning it must not cost the reproducer."""

    def __init__(self, seconds: float, whole: Clock) -> None:
        super().__init__(seconds)
        self._whole = whole

    def check(self) -> None:
        self._whole.check()


def follow_up(
    flaw: Flaw, search: Search, target: Target, witness: Runner | None, out: Path, seconds: float
) -> list[str]:
    """Takes about `seconds`, and returns its notes."""
    (fault,), notes, said = search.faults, list[str](), list[str]()
    whole, finding = search.bench.replay.clock, describe(fault, search.truth.known_types)
    if witness is not None and flaw.right_on == witness.label:  # the shrinker's control
        search.bench.replay.stand_in, fault.learnt.right_on = lambda graph: witness, witness.label
    with survived("The test for unwritten memory", notes, whole):
        if fault.measure is None and (found := unwritten.explain(Recheck.of(search.bench, fault))) and found.cause:
            flaw.cause = found.cause
            finding = replace(finding, cause=found.cause, summary=found.summary or finding.summary)
    with tempfile.TemporaryDirectory(prefix="opblame-") as scratch:
        request = Request(model="", target=Side(spec=target.runtime), out=Path(scratch), until="shrink")
        findings = [finding]
        reproduce(Case(request, _Allowance(seconds, whole), target, None, [search.truth.piece], search), findings, said)
        if made := findings[0].reproducer:
            folder = outdir.claim(
                out, f"repro-{'-'.join(dict.fromkeys(flaw.ops))[:60].replace('.', '_').replace(':', '')}"
            )
            flaw.reproducer = Path(shutil.move(Path(scratch, made), folder)).name
        elif flaw.result == "wrong" and any("has no reproducer" in note for note in said):
            flaw.doubt = "it did not show in a script of its own"
    flaw.floors = _floors(flaw, search, findings[0].details.get("thresholds", ()))
    with survived("The search for a cure", [], whole):
        flaw.cure = _cure(search, target, Clock(seconds / 2))
    flaw.followed_up = True
    return notes


def _cure(search: Search, target: Target, clock: Clock) -> Cure | None:
    task = Task(search.faults[0], search.truth, target)
    chooser = Chooser(replace(search.bench, progress=lambda doing: clock.check()), target)
    for remedy in chooser.cures_of(task):
        if (task, remedy) in chooser.shown:
            made = remedy.at(task.site(task.fault.piece.graph))
            return Cure(
                summary=remedy.summary,
                rule=remedy.name,
                variant="" if remedy.is_setting else repr(remedy.variant),
                settings=dict(made.settings),
                env=dict(made.env),
            )
    return None


def _floors(flaw: Flaw, search: Search, thresholds: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """The shrinker's thresholds, by the traits that they are about."""
    floors, nodes = {}, search.faults[0].outermost
    for each in thresholds:
        axes = {0: "first axis", len(each["shape"]) - 1: "last axis", **({1: "channels"} if each["shape"][2:] else {})}
        for number, node in enumerate(nodes, 1):
            if each["axis"] in axes and each["tensor"] in node.inputs:
                name = f"{SIZE}{axes[each['axis']]} of input {node.inputs.index(each['tensor'])}"
                floors[name if len(flaw.pattern) == 1 else f"node {number}: {name}"] = min(each["wrong"])
    return floors
