"""`selftest`: what a target gets wrong, learnt from drawn models."""

from __future__ import annotations

import shutil
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from opblame import outdir
from opblame.clock import Clock
from opblame.errors import OutOfTime, TargetError, UsageError
from opblame.findings import Report
from opblame.model.draws import Drawer, Recipe
from opblame.model.load import Model, read_graph
from opblame.model.plugins import format_named
from opblame.request import Progress, Side
from opblame.samples.load import load_samples
from opblame.sweep import telling
from opblame.sweep.profile import DRAWS, FILE, SOUND, Profile, read_profile, write_profile
from opblame.sweep.sweeper import Sweeper
from opblame.targets.connect import connect
from opblame.targets.stand_in import StandIns
from opblame.targets.target import Target
from opblame.text import counted, listed

# The shares of the time left by which drawing, and then inquiring, are to have ended, twice over.
_TURNS = ((0.35, 0.48), (0.72, 0.88))
# A long sweep goes in laps, so that reproducers are not all left to the end.
_SECONDS_A_LAP = 120.0
_LEAST_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The arguments of `selftest`. `earlier` is a profile to go on from."""

    target: Side
    witness: Side | None = None
    ops: Sequence[str] = ()
    like: Path | None = None
    inputs: Sequence[str] = ()
    earlier: Path | None = None


def selftest(wanted: Wanted, out: Path, clock: Clock, progress: Progress = lambda doing: None) -> Report:
    """Writes the profile and the reproducers into `out`, a draft's folder."""
    earlier = read_profile(wanted.earlier) if wanted.earlier else None
    for name in (FILE, DRAWS):
        if outdir.claim(out, name).name != name:
            raise UsageError(f"The folder has a {name} that this command did not leave there. Give another --out.")
    with ExitStack() as stack:
        target = stack.enter_context(connect(wanted.target, clock, progress))
        format, drawer = _drawer_for(target, wanted)
        plan = list(drawer.plan(wanted.ops))
        if not plan:
            raise UsageError("None of those ops is in that model. Leave --ops or --like out.")
        profile = _new_profile(target, format, plan)
        if earlier and wanted.earlier:
            profile = _resumed(earlier, profile, wanted.earlier, out)
        named = stack.enter_context(connect(wanted.witness, clock, progress)) if wanted.witness else None
        if named is not None:
            named.require_format(format)
        witness = (lambda graph: named) if named else StandIns(target, clock, stack)
        sweeper = Sweeper(profile, plan, target, drawer, witness, clock, progress)
        try:
            _work(sweeper, clock, out)
        except OutOfTime:
            pass
        except (KeyboardInterrupt, TargetError) as error:  # what was learnt is kept
            if not profile.rows:
                raise
            sweeper.notes.insert(0, f"The sweep was stopped. {error}".strip())
        cost = target.cost
    sweeper.ledger.settle()
    _drop_stray_reproducers(profile, out)
    profile.seconds += clock.spent
    write_profile(profile, out)
    return replace(_report(sweeper, plan), cost=replace(cost, seconds=clock.spent))


def _work(sweeper: Sweeper, clock: Clock, out: Path) -> None:
    unfinished = True
    while unfinished and clock.left > _LEAST_SECONDS:
        start, is_first = clock.spent, not sweeper.profile.rows
        span = clock.left if clock.left < 1.5 * _SECONDS_A_LAP else _SECONDS_A_LAP
        for drawn, inquired in _TURNS:
            share = span if is_first else 0.75 * span  # by then there is more to follow up
            unfinished = sweeper.draw(start + drawn * share)
            unfinished |= sweeper.inquire(start + inquired * share)
        unfinished |= sweeper.follow_up(start + span, out)


def _drawer_for(target: Target, wanted: Wanted) -> tuple[str, Drawer]:
    declared = next(((name, part) for name in target.formats if (part := format_named(name).drawer)), None)
    if declared is None:
        raise UsageError(f"selftest draws ONNX models, which {target.runtime} does not read. Use diagnose on a model.")
    format, drawer = declared[0], declared[1].get()()
    target.require_format(format)
    if wanted.like is not None:
        if (graph := read_graph(wanted.like)) is None or graph.format != format:
            raise UsageError(
                f"{wanted.like} is not {format_named(format).title}. Give --like the model that you deploy."
            )
        drawer.like(graph, load_samples(wanted.inputs, graph.inputs, Model.of(graph).first_reader)[0].feeds)
    return format, drawer


def _new_profile(target: Target, format: str, plan: Sequence[Recipe]) -> Profile:
    """It is meant to be shared, so it has no host's name, and no setting that may be a path or a command."""
    settings = {key: "(set)" if set("/\\ ") & set(str(x)) else x for key, x in target.settings.items()}
    return Profile(
        target=f"{target.runtime} {target.version}".strip() + f" ({target.device})",
        format=format,
        settings=settings,
        environment={key: value for key, value in target.fingerprint.items() if not value.startswith("/")},
        scope=f"{zlib.crc32(repr(plan).encode()):08x}",
        planned=len(plan),
    )


def _resumed(earlier: Profile, new: Profile, folder: Path, out: Path) -> Profile:
    if (earlier.target, earlier.settings) != (new.target, new.settings):
        raise UsageError(
            f"{folder} is a profile of {earlier.target} with {earlier.settings or 'no settings'}, and this is "
            f"{new.target} with {new.settings or 'none'}. Name the same target, or leave --resume out."
        )
    for flaw in (flaw for flaw in earlier.flaws if flaw.reproducer):
        kept, flaw.reproducer = folder / Path(flaw.reproducer or "").name, None
        flaw.followed_up = kept.name.startswith("repro-") and kept.is_dir()
        if flaw.followed_up:
            flaw.reproducer = Path(shutil.copytree(kept, outdir.claim(out, kept.name))).name
    return replace(
        earlier, scope=new.scope, planned=new.planned, reached=earlier.reached if earlier.scope == new.scope else 0
    )


def _drop_stray_reproducers(profile: Profile, out: Path) -> None:
    """Those of flaws that turned out to be part of another."""
    for folder in set(out.glob("repro-*")) - {out / flaw.reproducer for flaw in profile.flaws if flaw.reproducer}:
        with suppress(OSError):
            shutil.rmtree(folder)


def _report(sweeper: Sweeper, plan: Sequence[Recipe]) -> Report:
    profile = sweeper.profile
    flaws, table, left = (
        telling.gravest_first(profile.established),
        telling.table_of(profile),
        _unfinished(sweeper, plan),
    )
    found = f"{counted(len(flaws), 'flaw')} ({telling.tally(flaws)})" if flaws else "No flaw"
    doubts = [f"Not held against it, as {flaw.doubt}: {flaw.title}." for flaw in profile.flaws if flaw.doubt]
    if refused := sorted(int(version) for version, takes in profile.versions.items() if not takes):
        doubts.insert(0, f"It takes no model of opset {listed(map(str, refused))}.")
    is_open = any(row.result not in SOUND for row in profile.rows) or not any(
        row.result == "right" for row in profile.rows
    )
    return Report(
        verb="selftest",
        verdict=telling.verdict_of(flaws) or ("inconclusive" if is_open else "agrees"),
        summary=f"{found} in {counted(len(profile.rows), 'draw')} of {counted(len(table.rows), 'op')}.",
        target=profile.target,
        findings=tuple(map(telling.finding_of, flaws)),
        notes=(*dict.fromkeys(sweeper.notes), *left, *doubts),
        next_step=("Add --resume to go on from here. " if left else "")
        + "Hold a model against this profile: opblame check MODEL --profile DIR",
        environments={"target": profile.environment},
        details={"draws": len(profile.rows), "finished": not left},
        charts=(table,),
    )


def _unfinished(sweeper: Sweeper, plan: Sequence[Recipe]) -> list[str]:
    profile, notes = sweeper.profile, []
    if left := sweeper.left:
        tried = {row.recipe.family for row in profile.rows}
        never = dict.fromkeys(recipe.family for recipe in plan[profile.reached :] if recipe.family not in tried)
        among = f" These families had none: {'; '.join(list(never)[:6])} ({len(never):,} in all)." if never else ""
        notes.append(f"Not reached: {left:,} of {counted(profile.planned, 'planned draw')}.{among}")
    unsure = [flaw for flaw in profile.flaws if not flaw.doubt and not flaw.is_established]
    ops = {use.op for row in sweeper.ledger.unexplained() for use in row.outline[-1:]}
    if ops := ops.union(flaw.ops[-1] for flaw in unsure):
        notes.append(f"Failures that have no condition yet: {listed(sorted(ops), 20)}.")
    if waiting := sum(not flaw.followed_up for flaw in profile.established):
        notes.append(f"Not yet shrunk, reproduced or cured: {counted(waiting, 'flaw')}.")
    return notes
