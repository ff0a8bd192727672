"""A profile and its flaws in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opblame.findings import Chart, Finding, Verdict
from opblame.sweep.profile import RESULTS, Flaw, Profile
from opblame.text import counted

_DOES = {"wrong": "Wrong", "refused": "Refused", "crashed": "Crashes"}
_GRAVITY = {"wrong": 0, "crashed": 1, "refused": 2}


def gravest_first(flaws: Sequence[Flaw]) -> list[Flaw]:
    return sorted(flaws, key=lambda flaw: _GRAVITY[flaw.result])


def verdict_of(flaws: Sequence[Flaw]) -> Verdict | None:
    results = {flaw.result for flaw in flaws}
    return "differs" if "wrong" in results else "crashed" if "crashed" in results else "refused" if results else None


def finding_of(flaw: Flaw) -> Finding:
    evidence = [
        f"{flaw.failing:,} of the {counted(flaw.failing + flaw.sound, 'draw')} that meet this condition failed."
    ]
    if flaw.right_on:
        how = "" if flaw.error is None else f" is {flaw.error:.2%} off, and"
        evidence.append(f"The one that was run alone{how} is right on {flaw.right_on}.")
    if flaw.message:
        evidence.append(f"The target says: {flaw.message}")
    if not flaw.varied:
        evidence.append("There was no time to vary it, so the condition may be too wide or too narrow.")
    advice = []
    if cure := flaw.cure:
        flags = [
            *(f"--set {k}={v}" for k, v in cure.settings.items()),
            *(f"--env {k}={v}" for k, v in cure.env.items()),
        ]
        advice.append(f"This cured it on the target: {cure.summary}" + (f" ({' '.join(flags)})." if flags else "."))
    return Finding(
        nodes=(),
        cause=flaw.cause,
        summary=f"{_DOES[flaw.result]}: {flaw.title}.",
        evidence=tuple(evidence),
        advice=tuple(advice),
        reproducer=flaw.reproducer,
        details={"op_types": flaw.ops, "result": flaw.result, "condition": list(map(str, flaw.condition))},
    )


def table_of(profile: Profile) -> Chart:
    rows: Any = tuple((op, *(counts[result] for result in RESULTS)) for op, counts in profile.table().items())
    return Chart(title="Draws by op", columns=("op", *RESULTS), rows=rows)


def tally(flaws: Sequence[Flaw]) -> str:
    counts = {result: sum(flaw.result == result for flaw in flaws) for result in _GRAVITY}
    return ", ".join(f"{count} {result}" for result, count in counts.items() if count)
