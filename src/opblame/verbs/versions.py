"""Runs a reproducer on real releases of its runtime, to find those that have the fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

from packaging.version import Version

from opblame.clock import Clock
from opblame.errors import OpblameError, OutOfTime, UsageError
from opblame.findings import Cause, Cost, Finding, Report, Verdict
from opblame.knowledge.sanitizer import files_of
from opblame.reproducer.manifest import Manifest
from opblame.reproducer.script import INCONCLUSIVE
from opblame.request import Progress, Side
from opblame.targets.connect import connect
from opblame.targets.spec import release_in
from opblame.text import counted
from opblame.versions.bisection import Spell, next_to_try, spells
from opblame.versions.releases import releases_between


@dataclass
class ReleaseSearch:
    """The releases tried so far. `wrong` is None for a release that gave no answer, and `skipped` says why."""

    manifest: Manifest
    releases: Sequence[Version] = ()
    wrong: dict[Version, bool | None] = field(default_factory=dict)
    skipped: dict[Version, str] = field(default_factory=dict)
    stopped: str = ""


def survey_releases(
    folder: Path, first: Version, last: Version | None, clock: Clock, progress: Progress, *, every: bool = False
) -> Report:
    manifest = Manifest.read(folder)
    if not (folder / "repro.py").is_file():
        raise UsageError(f"{folder} has no repro.py. Give a whole repro-N folder that `opblame diagnose` wrote.")
    progress(f"Listing the releases of {manifest.runtime}")
    releases = releases_between(manifest.runtime, manifest.device, first, last, clock)
    if not releases:
        raise UsageError(
            f"The package index has no release of {manifest.runtime} from {first} to {last or 'the newest'}. "
            f"Give the older one first; the reproducer was made on {manifest.release}."
        )
    survey = ReleaseSearch(manifest, releases)
    try:
        while release := next_to_try(releases, survey.wrong, release_in(manifest.release), every):
            _try(survey, folder, release, clock, progress)
    except OutOfTime:
        survey.stopped = "The time ran out"
    except KeyboardInterrupt:
        survey.stopped = "Interrupted"
    return _report(survey, folder, clock)


def _try(survey: ReleaseSearch, folder: Path, release: Version, clock: Clock, progress: Progress) -> None:
    manifest = survey.manifest
    try:
        with connect(Side(spec=f"{manifest.runtime}=={release}:{manifest.device}"), clock, progress) as target:
            progress(f"Running the reproducer on {target.label}")
            lines = target.call("script", files_of(folder), entry="repro.py")["output"].strip().splitlines()
    except OpblameError as error:
        lines, why = [], " ".join(str(error).split())
    else:
        why = next((line for line in lines if line.startswith(INCONCLUSIVE)), "")
    # A runtime may still print while the process ends.
    answers = [line.strip() for line in lines if line.strip() in ("REPRODUCED", "NOT REPRODUCED")]
    if why or not answers:
        survey.wrong[release] = None
        survey.skipped[release] = (why or f"repro.py gave no answer: {lines[-1] if lines else 'no output'}")[:400]
    else:
        survey.wrong[release] = answers[-1] == "REPRODUCED"


def _report(survey: ReleaseSearch, folder: Path, clock: Clock) -> Report:
    manifest, found = survey.manifest, spells(survey.releases, survey.wrong)
    right = [release for release in survey.releases if survey.wrong.get(release) is False]
    untried = [str(release) for release in survey.releases if release not in survey.wrong]
    sentences = [_told(spell, survey.releases) for spell in found]
    verdict: Verdict = "agrees" if right and not survey.stopped else "inconclusive"
    if found:
        verdict = cast(Verdict, {"hung": "crashed"}.get(manifest.symptom, manifest.symptom))
    absent = (
        f"The fault shows on none of the {counted(len(right), 'release')} that ran." if right else "No release ran."
    )
    notes = [
        f"Skipped {release}: {survey.skipped[release]}" for release in survey.releases if release in survey.skipped
    ]
    if survey.stopped:
        notes.insert(0, f"{survey.stopped} after {clock.spent:.0f} s. Run it again: what was installed is kept.")
    elif untried:
        notes.append(f"Not tried, as the releases on both sides are alike: {', '.join(untried)}. --all tries them.")
    if not found and any(manifest.release.partition("+")[0] == str(release) for release in right):
        notes.append(f"It was made on {manifest.release}, which is right here: the fault needs that device or build.")
    states = {True: "wrong", False: "right", None: "skipped"}
    return Report(
        verb="versions",
        verdict=verdict,
        summary=" ".join(sentences) or absent,
        model=str(folder),
        target=f"{manifest.runtime} ({manifest.device})",
        findings=tuple(
            Finding(
                nodes=(),
                cause=cast(Cause, manifest.cause),
                summary=sentence,
                details={key: release and str(release) for key, release in asdict(spell).items()},
            )
            for spell, sentence in zip(found, sentences, strict=True)
        ),
        notes=tuple(notes),
        cost=Cost(target_runs=len(survey.wrong) - len(survey.skipped), seconds=clock.spent),
        details={
            "releases": {
                str(r): states[survey.wrong[r]] if r in survey.wrong else "not tried" for r in survey.releases
            },
            **({"interrupted": True} if survey.stopped == "Interrupted" else {}),
        },
    )


def _told(spell: Spell[Version], releases: Sequence[Version]) -> str:
    """Says "from" and "fixed in" only where the neighbouring release was run."""

    def adjoin(older: Version, newer: Version) -> bool:
        return releases.index(newer) - releases.index(older) == 1

    if spell.right_before is None:
        begins = f"Wrong in {spell.first}, the oldest that ran"
    elif adjoin(spell.right_before, spell.first):
        begins = f"Wrong from {spell.first}"
    else:
        begins = f"Right in {spell.right_before} and wrong by {spell.first}"
    if spell.right_after is None:
        return f"{begins}, and not fixed in {spell.last}, the newest that ran."
    if adjoin(spell.last, spell.right_after):
        return f"{begins}, fixed in {spell.right_after}."
    return f"{begins}, fixed after {spell.last} and by {spell.right_after}."
