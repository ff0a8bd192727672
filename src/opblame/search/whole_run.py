"""The last check before "agrees": an independent run of the whole model, where the replay alone cannot vouch."""

from __future__ import annotations

import numpy as np

from opblame.judge.thresholds import HALF_PRECISION_DRIFT, NEARER, NOTICEABLE
from opblame.model.trial import Outcome
from opblame.search.locate import Search
from opblame.search.outputs import distance, matches, output_error
from opblame.text import counted


def remaining_doubts(search: Search, on_reference: Outcome | None) -> list[str]:
    replay, piece, untouched = search.bench.replay, search.truth.piece, search.untouched
    if untouched.status != "ran":
        return []
    if search.exposure is None:
        return ["No op could be judged, as the model is random throughout. Diagnose the part of it that is not."]
    if _is_all_undefined(search):
        return [
            "Every true output is NaN for these inputs, so any answer would pass. "
            "Give --inputs in the range that the model was made for, and check its weights for NaN."
        ]
    deterministic = not any(node.random for node in piece.graph.nodes)
    if unjudged := [node for node in piece.graph.nodes if not node.random and not replay.judges(node)]:
        other = on_reference
        if other is None and (stand_in := replay.stand_in(piece.graph)) is not None:
            other = stand_in.run(piece.graph, piece.feeds)
        if not (deterministic and other is not None and other.status == "ran" and matches(untouched, other.tensors)):
            return [
                f"{counted(len(unjudged), 'op')} could not be judged. "
                "Name a runtime that is known to run the model right with --reference."
            ]
    elif on_reference is not None and deterministic:
        gap = distance(untouched.tensors, on_reference.tensors)
        lowered = replay.arithmetic.lowered or replay.reference_arithmetic.lowered
        allowed = NOTICEABLE if search.truth.survey.is_single_precision and not lowered else HALF_PRECISION_DRIFT
        if gap > max(allowed, NEARER * output_error(search.truth, untouched)):
            return [
                f"The target follows the reference op by op, yet their outputs are {gap:.2%} apart: the reference's "
                "untouched run departs from its own ops. Diagnose the reference as a target."
            ]
    return []


def _is_all_undefined(search: Search) -> bool:
    """The judge excuses an element whose truth is NaN, so it has seen nothing of the ops from the first NaN on."""
    outputs = search.truth.survey.outputs.values()
    return bool(outputs) and all(
        isinstance(true, np.ndarray) and true.dtype.kind == "f" and true.size > 1 and np.isnan(true).all()
        for true in outputs
    )
