"""A run of steps in words: how it was made, its error by step, and what was searched."""

from __future__ import annotations

import math

from opblame.findings import Chart
from opblame.search.steps.glance import worst
from opblame.search.steps.scan import Scan
from opblame.search.steps.script import Script
from opblame.text import counted, listed


def how_it_ran(script: Script, ran: int, *, has_variables: bool) -> str:
    course = script.course
    pairs = listed((f"{name} as {fed}" for name, fed in course.carry.inputs.items()), 2)
    said = [f"{counted(ran, 'step')} ran in one session" + (f", each with the last one's {pairs}." if pairs else ".")]
    if has_variables:
        said = [f"{counted(ran, 'step')} ran in one session, which kept its variables."]
    if course.tokens is not None:
        said.append(f"{course.tokens.name} took the truth's likeliest token in {course.logits}.")
    if 1 < (given := len(course.samples)) != len(script.feeds):
        fewer = given < len(script.feeds)
        said.append(f"Of the {given:,} samples, " + ("the last was repeated." if fewer else "the rest were not used."))
    elif given == 1 < len(script.feeds) and course.tokens is None:
        said.append("The one sample was repeated.")
    return " ".join(said)


def chart_of(scan: Scan, first_bad_step: int | None) -> Chart:
    errors = [worst(each) for each in scan.errors]
    return Chart(
        title="The outputs' distance from the truth, by step",
        columns=("step", "relative error"),
        rows=tuple((step, error if math.isfinite(error) else None) for step, error in enumerate(errors, 1)),
        marked=first_bad_step - 1 if first_bad_step and first_bad_step <= len(errors) else None,
        logarithmic=True,
    )


def what_was_searched(scan: Scan, last: int, first_bad_step: int | None) -> list[str]:
    if first_bad_step is not None:
        later = f"The fault is there from step {first_bad_step:,} on. The figures are of step {last + 1:,}."
        return [later] if last >= first_bad_step else []
    if last not in scan.cleared:
        return []
    searched = listed(f"{index + 1:,}" for index in sorted(scan.cleared))
    return [f"The outputs were judged in every step, and each op in step{'s' if scan.cleared[1:] else ''} {searched}."]


def not_seen_again(index: int) -> tuple[str, str]:
    """A summary, and what to do next."""
    summary = f"Step {index + 1:,} went wrong among the others, and is right when it is run again."
    return summary, f"Run it again with --steps {index + 1} --runs 200."
