"""The few roundings that matter, and the cause that they add up to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opblame.findings import Chart
from opblame.model.graph import Node
from opblame.search.precision.inquiry import Inquiry
from opblame.search.precision.ranking import Effect
from opblame.search.precision.reasons import MISCALIBRATED, Kind

_MOST_NAMED, _TRIALS, _MOST_CHARTED = 3, 10, 8
# Chosen: calibration is the cause only if the samples' own ranges take away this much of the error.
_CURED = 0.25
ADVICE: dict[Kind, str] = {
    "clips": "Calibrate on samples that are prepared exactly as the application prepares them.",
    "clips peaks": "Calibrate by minimum and maximum there: the largest values matter to the outputs.",
    "too wide": "Calibrate on samples that are prepared exactly as the application prepares them.",
    "unlike slices": "Leave the node that joins the slices out of the quantisation, or make them separate outputs.",
    "outliers": "Calibrate by percentile or entropy there, or give that tensor 16 bits.",
    "per-tensor": "Quantise the weights with a scale for each channel.",
    "few levels": "Give those weights 8 bits. Seven are needed only for x86 CPUs without VNNI.",
}


@dataclass(frozen=True)
class Blame:
    nodes: Sequence[Node]
    evidence: Sequence[str]
    advice: Sequence[str]
    is_calibration: bool
    chart: Chart
    # A row of JSON for every rounding.
    table: Sequence[dict[str, Any]]


def blame(inquiry: Inquiry) -> Blame | None:
    """None unless the roundings explain the loss."""
    if (given := inquiry.score({}, "as given")) is None or not inquiry.is_all_rounding():
        return None
    effects = inquiry.effects = inquiry.ranked({}, wanted=_MOST_NAMED, trials=_TRIALS)
    if not (named := _named(inquiry)):
        return None
    reasons = inquiry.reasons
    evidence = [_told(inquiry, effect) for effect in named]
    is_calibration = False
    if reasons[named[0].rounding].kind in MISCALIBRATED and (
        again := inquiry.score(inquiry.recalibration, "recalibrated")
    ):
        is_calibration = again.distance < (1 - _CURED) * given.distance
        if off := sum(reason.kind in MISCALIBRATED for reason in reasons.values()) if is_calibration else 0:
            evidence.append(
                f"The range is wrong at {off:,} of {sum(each.kind == 'activation' for each in reasons):,} quantised "
                f"activations. With the samples' own ranges, {again.words}."
            )
    if sum(effect.distance**2 for effect in named) < sum(effect.distance**2 for effect in effects) / 2:
        evidence.append(f"Most of the loss is spread over the other {len(effects) - len(named):,} roundings.")
    advice = dict.fromkeys(ADVICE[kind] for effect in named if (kind := reasons[effect.rounding].kind) in ADVICE)
    nodes = inquiry.truth.topology.ordered(effect.rounding.node for effect in named)
    return Blame(nodes, evidence, list(advice), is_calibration, _chart(inquiry), [_row(inquiry, e) for e in effects])


def _named(inquiry: Inquiry) -> list[Effect]:
    """A wrong range at the input comes first: it makes every later one wrong."""
    own = set(inquiry.truth.piece.graph.nodes)
    effects = [effect for effect in inquiry.effects if effect.measured and effect.rounding.node in own]
    heavy = [effect for effect in effects if effect.distance > effects[0].distance / 4]
    at_the_input = [e for e in heavy if e.rounding.is_input and inquiry.reasons[e.rounding].kind in MISCALIBRATED]
    return (at_the_input or heavy)[:_MOST_NAMED]


def _told(inquiry: Inquiry, effect: Effect) -> str:
    rounding = effect.rounding
    alone = f"With all else in float32, it moves the outputs by {effect.distance:.2%}."
    if rounding.kind == "node":
        return f"{rounding.node.name} is in less precision. {alone}"
    whose = "weight of" if rounding.kind == "weight" else "output of"
    subject = f"The input {rounding.tensor}" if rounding.is_input else f"The {whose} {rounding.node.name}"
    return f"{subject} {inquiry.reasons[rounding].words}. {alone}"


def _row(inquiry: Inquiry, effect: Effect) -> dict[str, Any]:
    rounding, reason = effect.rounding, inquiry.reasons[effect.rounding]
    named = {"node": rounding.node.name, "tensor": rounding.tensor, "kind": rounding.kind, "reason": reason.kind}
    return {**named, "effect": effect.distance, "measured": effect.measured, "noise": reason.noise, **reason.facts}


def _chart(inquiry: Inquiry) -> Chart:
    rows = [_row(inquiry, effect) for effect in inquiry.effects if effect.measured][:_MOST_CHARTED]
    return Chart(
        title="What each rounding costs the outputs by itself",
        columns=("rank", "effect (%)", "clipped (%)", "levels used", "reason", "tensor"),
        rows=tuple(
            (
                place,
                100 * row["effect"],
                100 * row["clipped"] if "clipped" in row else None,
                row.get("levels_used"),
                row["reason"],
                row["tensor"],
            )
            for place, row in enumerate(rows, 1)
        ),
    )
