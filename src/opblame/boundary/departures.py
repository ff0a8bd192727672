"""What the digests say of the first input or output that departs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opblame.boundary.digests import DigestPair, digest_pairs, spelled
from opblame.boundary.loops import Steps, carried
from opblame.findings import Cause, Finding
from opblame.samples.trail import BriefCall, Digest
from opblame.text import listed

_MOST_TOLD = 3


def input_findings(wrong: Sequence[DigestPair], step: int, good: Steps, bad: Steps) -> list[Finding]:
    """One finding, since the inputs of one step, such as a cache's layers, seldom depart for several reasons."""
    names = listed((repr(pair.name) for pair in wrong), _MOST_TOLD)
    cause: Cause = "unknown"
    evidence, advice = list(map(_both, wrong[:_MOST_TOLD])), list[str]()
    for pair in wrong[:_MOST_TOLD]:
        for its_cause, seen, remedy in _readings(pair, good[max(step - 2, 0) : step], bad[max(step - 2, 0) : step]):
            cause = its_cause if cause == "unknown" else cause
            evidence.append(seen)
            advice.append(remedy)
    if step > 1:
        evidence.append("All inputs and outputs agree before that step. What differs after it is a consequence.")
    if bad[step - 1].number != step:
        evidence.append(f"That step is the bad side's call {bad[step - 1].number:,}.")
    finding = Finding(
        nodes=tuple(pair.name for pair in wrong),
        cause=cause,
        summary=f"At step {step:,} the application feeds another {names} than on the good side.",
        evidence=tuple(dict.fromkeys(evidence)),
        advice=tuple(dict.fromkeys(advice)) or (f"Look at how the application makes {names} for that step.",),
    )
    return [finding]


def _readings(pair: DigestPair, good: Steps, bad: Steps) -> Iterator[tuple[Cause, str, str]]:
    """`good` and `bad` are the step before, if there is one, and this one."""
    name, norms = repr(pair.name), (pair.good.norm, pair.bad.norm)
    if len(good) > 1 and (source := carried(*good).get(pair.good.name)):
        ours = f"The good side feeds it the step before's {source!r}"
        remedy = f"Feed each step's {source!r} to the next step's {name}."
        if other := carried(*bad).get(pair.name):
            if other == source:
                yield "layout", f"{ours}, and the bad side reshapes that.", remedy
            else:
                yield "binding-order", f"{ours}, and the bad side its {other!r}.", remedy
        elif any(each.name == pair.name and each.key == pair.bad.key for each in bad[0].inputs):
            yield "state", f"{ours}. The bad side feeds it what it fed it then.", remedy
        else:
            yield "state", f"{ours}. The bad side {'does not' if pair.bad.norm else 'has reset it'}.", remedy
    elif len(good) > 1 and _is_chosen(pair.good, good[0]) and not _is_chosen(pair.bad, bad[0]):
        seen = f"The good side's {name} is the likeliest by the step before's outputs, and the bad side's is not."
        yield "unknown", seen, "If the application samples, make it greedy on both sides. If not, check how it picks."
    elif pair.noise and pair.are_alike_in_shape and pair.good.size > 1 and 0 < min(norms) <= max(norms) < math.inf:
        factor = pair.bad.norm / pair.good.norm
        if np.allclose(pair.good.numbers * factor, pair.bad.numbers, rtol=0, atol=1e-4 * pair.bad.norm):
            yield "input-scale", f"{name} is {factor:.6g} times the good side's.", f"x = x / {factor:.6g}"


def is_a_near_tie(wrong: Sequence[DigestPair], good_before: BriefCall, bad_before: BriefCall) -> bool:
    """Whether each side took the likeliest token of outputs that agree."""
    tops = {(pair.good.top, pair.bad.top) for pair in digest_pairs(good_before.outputs, bad_before.outputs)}
    chosen = [(pair.good.last, pair.bad.last) for pair in wrong if pair.are_alike_in_shape]
    return len(chosen) == len(wrong) and all(ours != theirs and (ours, theirs) in tops for ours, theirs in chosen)


def _is_chosen(token: Digest, before: BriefCall) -> bool:
    """By the widest output: in a narrow one, a position may be the largest value's place by chance."""
    scores = max((each for each in before.outputs or () if each.shape), key=lambda each: each.shape[-1], default=None)
    return scores is not None and token.last is not None and token.last == scores.top


def output_finding(wrong: Sequence[DigestPair], where: str, grown_from: float | None = None) -> Finding:
    evidence = list(map(_both, wrong[:_MOST_TOLD]))
    if grown_from is not None:
        evidence.append(
            f"The error had grown to {grown_from:.2%} before. It may be rounding that the state gathers, and no fault."
        )
    summary = f"At {where} the inputs agree and the outputs do not."
    return Finding(nodes=tuple(pair.name for pair in wrong), cause="unknown", summary=summary, evidence=tuple(evidence))


def _both(pair: DigestPair) -> str:
    error = pair.error()
    off = (
        f" They are about {float(f'{100 * error:.2g}'):g}% apart."
        if pair.noise and pair.are_alike_in_shape and error < math.inf
        else ""
    )
    return f"{pair.name!r} is {spelled(pair.bad)}, and on the good side {spelled(pair.good)}.{off}"
