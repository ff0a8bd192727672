"""What a diagnosis says of the user's metric, and of the roundings behind it."""

from __future__ import annotations

import math
from dataclasses import replace

from opblame.dossier import Dossier
from opblame.findings import Finding
from opblame.judge.metrics import L2, Score, suggested
from opblame.request import ALLOW
from opblame.search.outputs import distance
from opblame.search.precision.blame import Blame
from opblame.search.precision.scoring import Scorer
from opblame.search.sealed import Ruling
from opblame.text import counted

_Z = 1.96
_CALIBRATION = "The calibrated ranges do not fit these samples."


def tell(dossier: Dossier, scorer: Scorer, blame: Blame | None) -> None:
    metric, score = scorer.metric, scorer.score
    dossier.details["metric"] = {"name": metric.name, "allow": metric.allow, "loss": score.loss}
    if metric.name != L2:
        dossier.measured = f"{score.words}, and {100 * metric.allow:.3g}% is allowed."
        dossier.notes += _caveats(scorer, score)
    elif blame is not None and (fitting := suggested([true for _, true in scorer.given])):
        dossier.notes.append(f"These outputs fit --metric {fitting}, which counts changed decisions and not digits.")
    if blame is not None:
        finding = dossier.findings[0]
        summary = _CALIBRATION if blame.is_calibration else finding.summary
        details = {**finding.details, "roundings": list(blame.table)}
        dossier.findings[0] = replace(finding, summary=summary, advice=tuple(blame.advice), details=details)
        dossier.charts.append(blame.chart)


def by_outputs(dossier: Dossier, scorer: Scorer, why: str) -> Ruling:
    """For a target that quantises outside the graph, so that no op can be judged."""
    tell(dossier, scorer, None)
    dossier.notes.append(f"Only the outputs were judged: {why}.")
    error = max(distance(*pair) for pair in scorer.given)
    if scorer.score.passes:
        return Ruling("agrees" if scorer.score.decisions else "inconclusive", dossier.measured, output_error=error)
    finding = Finding(nodes=(), cause="quantization", summary="In int8 the outputs are not the float model's.")
    next_step = "To find the nodes, give a model with its quantisers in the graph, and the float one as --original."
    return Ruling("differs", dossier.measured, next_step, (finding,), error)


def unless_unmeasured(dossier: Dossier, ruling: Ruling) -> Ruling:
    """A share of decisions that is allowed must not pass for a relative error that is."""
    if (name := dossier.request.metric) == L2 or "metric" in dossier.details or ruling.verdict != "agrees":
        return ruling
    dossier.notes.append(f"--metric {name} was not measured for this kind of model.")
    if (ruling.output_error or 0.0) <= ALLOW:
        return ruling
    return replace(ruling, verdict="inconclusive", next_step="Give the model's source, or run this without --metric.")


def _caveats(scorer: Scorer, score: Score) -> list[str]:
    metric, samples = scorer.metric, counted(len(scorer.every), "sample")
    notes = [f"--metric {metric.name} reads {metric.reads}."] if metric.reads else []
    if scorer.original is None:
        notes.append("With no --original, the metric compares the target with this same model in exact arithmetic.")
    # The pixels of one mask, and the terms of a user's loss, are not independent draws.
    count = score.decisions if metric.name in ("top1", "boxes") else len(scorer.every)
    if metric.name in ("top1", "boxes") and count:
        low, high = _interval(score.loss, count)
        if low <= metric.allow <= high:
            notes.append(
                f"With only {samples}, the true share may be anywhere from {low:.1%} to {high:.1%} (95% interval). "
                "Give more --inputs to be sure."
            )
    elif count < 30:
        notes.append(f"The loss is that of only {samples}. Give more --inputs to be sure of it.")
    return notes


def _interval(share: float, count: float) -> tuple[float, float]:
    """Wilson's."""
    middle, width = share + _Z**2 / (2 * count), _Z * math.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
    return max(middle - width, 0) / (1 + _Z**2 / count), (middle + width) / (1 + _Z**2 / count)
