"""Pairing calls that do not depend on one another, by their inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opblame.boundary.departures import output_finding
from opblame.boundary.digests import digest_pairs
from opblame.boundary.following import SKETCH_MARGIN, Course, unlike_digests
from opblame.boundary.inputs import Inputs, are_equal, compare_inputs
from opblame.samples.recording import RecordedCall
from opblame.samples.trail import BriefCall
from opblame.text import counted, listed

_MOST_SEARCHED, _MOST_STRANGERS = 4, 16
# Inputs must be this near, as a share of the outputs' noise, before outputs that differ say anything of the runtime.
_SAME_INPUT = 0.01


def paired_calls(good: Sequence[RecordedCall], bad: Sequence[RecordedCall], notes: list[str]) -> Iterator[Inputs]:
    """Either side may begin with a warm-up, or read its files in another order."""
    ours, theirs, matched = list(good), list(bad), False
    for call in bad:
        if partner := next((each for each in ours if are_equal(each, call)), None):
            ours.remove(partner)
            theirs.remove(call)
            matched = True
            yield compare_inputs(partner, call)
    strangers = []
    for call in theirs[:_MOST_SEARCHED]:
        tried = []
        for partner in ours[:_MOST_SEARCHED]:
            tried.append(inputs := compare_inputs(partner, call))
            if not inputs.unrelated and all(finding.cause != "unknown" for finding in inputs.findings):
                ours.remove(partner)
                matched = True
                yield inputs
                break
        else:
            strangers += tried
    strangers = [each for each in strangers if each.good in ours]
    rank = ["", "photographs", "unrelated"].index
    best = min(strangers, key=lambda each: rank(each.unrelated.kind if each.unrelated else ""), default=None)
    if best and not (matched and _is_warm_up(best, good, bad)):
        yield best
    elif ours or theirs:
        notes.append(f"Left out: {counted(len(ours) + len(theirs), 'call')} with no partner, such as a warm-up.")


def _is_warm_up(inputs: Inputs, good: Sequence[RecordedCall], bad: Sequence[RecordedCall]) -> bool:
    """Unrelated floats in both sides' first calls, as from randn."""
    are_floats = all(each.array.dtype.kind == "f" for each in (*inputs.good.inputs, *inputs.bad.inputs))
    are_first = inputs.good is good[0] and inputs.bad is bad[0]
    return are_first and are_floats and inputs.unrelated is not None and inputs.unrelated.kind == "unrelated"


def compare_later_calls(good: Sequence[BriefCall], bad: Sequence[BriefCall], agreed: Sequence[Inputs]) -> Course:
    """By their digests, the calls that are in no pair that `agreed` whole."""
    briefs = {call.whole: call for call in (*good, *bad)}
    judged = [(briefs[each.good], briefs[each.bad]) for each in agreed if each.good in briefs and each.bad in briefs]
    unlike = {name for calls in judged for name in unlike_digests(*calls)}
    course, met, strangers, place = Course(), {call for calls in judged for call in calls}, list[BriefCall](), 0
    later = [call for call in bad if call not in met]
    if not all(_have_same_inputs(*calls) for calls in judged):
        if later := [call for call in later if call.whole is None]:
            course.notes.append(
                f"Not compared, as the inputs are not quite equal: {counted(len(later), 'later call')}."
            )
        return course
    for call in later:
        partner = next((each for each in (*good[place:], *good[:place]) if _have_same_inputs(each, call)), None)
        if partner is None:
            strangers.append(call)
            if len(strangers) > _MOST_STRANGERS and len(strangers) > course.agreeing:
                break
            continue
        place = good.index(partner) + 1
        met |= {partner, call}
        if _departs(partner, call, unlike, course):
            return course
    if unlike and course.agreeing:
        course.notes.append(f"Compared only in the calls that were kept whole: {listed(map(repr, sorted(unlike)))}.")
    _tell_of_strangers(course, _new(good, met), _new(bad, met))
    return course


def _have_same_inputs(good: BriefCall, bad: BriefCall) -> bool:
    pairs = digest_pairs(good.inputs, bad.inputs)
    return bool(pairs) and all(pair.error() <= _SAME_INPUT * pair.noise for pair in pairs)


def _departs(good: BriefCall, bad: BriefCall, unlike: set[str], course: Course) -> bool:
    errors = {pair: pair.error() for pair in digest_pairs(good.outputs, bad.outputs) if pair.name not in unlike}
    course.errors.append(max(errors.values(), default=0.0))
    if wrong := [pair for pair, error in errors.items() if error > SKETCH_MARGIN * pair.noise]:
        course.findings = [output_finding(wrong, f"call {bad.number:,}")]
    if wrong or (bad.outputs is None and good.outputs):
        course.calls, course.inputs_agree = (good, bad), True
    course.agreeing += bool(errors) and not wrong
    return course.inputs_agree


def _new(calls: Sequence[BriefCall], met: set[BriefCall]) -> list[BriefCall]:
    """The calls with no partner, but for those kept whole, and repeats."""
    keys = [tuple(each.key for each in call.inputs) for call in calls]
    known = {key for key, call in zip(keys, calls, strict=True) if call.whole or call in met}
    return [call for key, call in zip(keys, calls, strict=True) if key not in known]


def _tell_of_strangers(course: Course, ours: Sequence[BriefCall], theirs: Sequence[BriefCall]) -> None:
    if ours and theirs:
        course.doubt = (
            f"The first calls agree, but the inputs of the bad side's call {theirs[0].number:,} are those of no call "
            "on the good side, and too little was kept of them to say why."
        )
        course.advice = f"Record both sides again with --calls {max(ours[0].number, theirs[0].number)}."
    elif ours or theirs:
        side = "good" if ours else "bad"
        course.notes.append(f"Left out: {counted(len(ours or theirs), 'later call')} that only the {side} side makes.")
