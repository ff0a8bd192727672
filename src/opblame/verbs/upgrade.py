"""`compare` on two profiles: what going from one target to the other mends and breaks."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from pathlib import Path

from opblame.errors import UsageError
from opblame.findings import Chart, Report
from opblame.sweep import telling
from opblame.sweep.profile import FAILING, SOUND, Flaw, Profile, is_profile, read_profile
from opblame.targets import fingerprint
from opblame.text import counted


def compare_profiles(old_path: Path, new_path: Path) -> Report:
    """Each flaw is looked up in the other side's draws: a sweep that never met its condition says nothing of it."""
    if not (is_profile(old_path) and is_profile(new_path)):
        raise UsageError("Only one side is a profile. Give two folders from `opblame selftest`, or two recordings.")
    old, new = read_profile(old_path), read_profile(new_path)
    fates = [(flaw, _fate(flaw, new, "mended", "untried after")) for flaw in telling.gravest_first(old.established)]
    later = ((flaw, _fate(flaw, old, "broken", "untried before")) for flaw in telling.gravest_first(new.established))
    fates += [(flaw, fate) for flaw, fate in later if fate != "unchanged"]
    broken, counts = [flaw for flaw, fate in fates if fate.endswith("broken")], Counter(fate for _, fate in fates)
    told = ", ".join(f"{count} {fate}" for fate, count in sorted(counts.items()))
    return Report(
        verb="compare",
        verdict=telling.verdict_of(broken) or ("inconclusive" if counts["untried before"] else "agrees"),
        summary=f"From {old.target} to {new.target}, {counted(len(fates), 'flaw')}" + (f": {told}." if told else "."),
        findings=tuple(replace(telling.finding_of(flaw), reproducer=None) for flaw in broken),
        notes=tuple(f"{fate.capitalize()}: {flaw.title} ({flaw.result})." for flaw, fate in fates if "mended" in fate),
        next_step=f"See which of these your model meets: opblame check MODEL --profile {new_path}",
        environments={"good": old.environment, "bad": new.environment},
        differences=fingerprint.differences(old.environment, new.environment),
        details={"flaws": [{"title": flaw.title, "result": flaw.result, "fate": fate} for flaw, fate in fates]},
        charts=(
            Chart(
                title="Every flaw",
                columns=("flaw", "result", "fate"),
                rows=tuple((flaw.title, flaw.result, fate) for flaw, fate in fates),
            ),
        )
        if fates
        else (),
    )


def _fate(flaw: Flaw, other: Profile, if_sound: str, if_untried: str) -> str:
    """A larger draw that fails there may have failed at other nodes."""
    rows = [row for row in other.rows if flaw.is_in(row.matcher)]
    sound = sum(row.result in SOUND for row in rows)
    failing = sum(row.result in FAILING and len(row.outline) == len(flaw.pattern) for row in rows)
    failing += sum(each.ops == flaw.ops and any(each.is_in(row.matcher) for row in rows) for each in other.established)
    if not failing:
        return if_sound if sound > flaw.sound else if_untried
    return f"partly {if_sound}" if sound > flaw.sound + failing else "unchanged"
