"""A run of steps in words: how it was made, its error by step, and where the texts part."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opblame.findings import Chart
from opblame.samples.beside import Beside
from opblame.search.steps.glance import worst
from opblame.search.steps.scan import Scan
from opblame.search.steps.script import Script
from opblame.text import counted, listed

_TOKENS_BEFORE, _TOKENS_AFTER, _MOST_TOKENS = 12, 8, 80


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


def texts_of(script: Script, scan: Scan, beside: Beside, whose: str) -> tuple[list[str], dict[str, object]]:
    """Notes and details on the batch's first sequence. The target's choices are each made after the truth's text."""
    course = script.course
    ran = [each for each in scan.outcomes[: len(script.tokens)] if course.logits in each.tensors]
    own = [int(chosen[0]) for each in ran if (chosen := course.choice(each.tensors)) is not None]
    if not own:
        return [], {}
    true = [int(chosen[0]) for chosen in script.tokens[: len(own)]]
    others = [index for index, token in enumerate(own) if token != true[index]]
    details: dict[str, object] = {"true_text": beside.text_of(true), "other_tokens": [index + 1 for index in others]}
    if not others:
        return [f"The target chooses {whose} token in each step: {_quoted(beside, true, 0, _MOST_TOKENS)}"], details
    at = others[0]
    start, details["target_text"] = max(at - _TOKENS_BEFORE, 0), beside.text_of(own[: at + 1])
    note = (
        f"The texts part at step {at + 1:,}. "
        f"{whose.capitalize()} is {_quoted(beside, true, start, at + _TOKENS_AFTER)}, "
        f"and the target's {_quoted(beside, own[: at + 1], start, at + 1)}. "
        f"Kept to {whose} text, it chooses another token in {len(others):,} of {counted(len(own), 'step')}."
    )
    return [note], details


def _quoted(beside: Beside, tokens: Sequence[int], start: int, end: int) -> str:
    text = beside.text_of(tokens[start:end]).replace("\n", "\\n")
    return f'"{"..." if start else ""}{text}{"..." if end < len(tokens) else ""}"'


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
