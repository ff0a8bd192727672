"""What must hold before any kernel is suspected: eval mode, and the same weights on both sides."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opblame.findings import Finding
from opblame.text import counted, listed

Description = Mapping[str, Any]


def state_findings(own: Description, other: Description | None) -> list[Finding]:
    return [finding for finding in (_weights(own, other), _train_mode(own, other)) if finding is not None]


def state_notes(own: Description) -> list[str]:
    if not own["training"] or own["root_is_training"]:
        return []
    return [f"The model is in eval mode, but for {listed(own['training'])}. They were judged as in training."]


def _train_mode(own: Description, other: Description | None) -> Finding | None:
    """One module left training in a model that is in eval mode is taken as meant, if both sides agree on it."""
    unlike = sorted(set(own["training"]) ^ set(other["training"])) if other else []
    modules = unlike or (own["training"] if own["root_is_training"] else [])
    if not modules:
        return None
    where = " on one side only" if unlike else ""
    return Finding(
        nodes=tuple(modules),
        cause="train-mode",
        summary=f"The model is in training mode{where}.",
        evidence=(
            f"In training, dropout is random and batch norm uses the batch's own statistics: {listed(modules)}.",
        ),
        advice=("Call model.eval() after loading the weights, in the application and in the function given here.",),
    )


def _weights(own: Description, other: Description | None) -> Finding | None:
    if other is None:
        return None
    ours, theirs = own["digests"], other["digests"]
    # Releases differ in which buffers they store, so a name on one side only proves nothing.
    unlike = [name for name in ours if name in theirs and ours[name] != theirs[name]]
    if not unlike:
        return None
    return Finding(
        nodes=tuple(dict.fromkeys(name.rpartition(".")[0] or name for name in unlike)),
        cause="weights",
        summary="The target and the reference hold different weights.",
        evidence=(f"{len(unlike):,} of {counted(len(ours), 'stored tensor')} differ: {listed(unlike)}.",),
        advice=(
            "Check that both sides load the same checkpoint, and with strict=True. Weights that are never loaded are "
            "drawn at random, and releases draw them differently.",
        ),
    )
