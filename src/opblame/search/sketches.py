"""Clearing tensors without fetching them. A sketch gives accumulated error only, so it can never convict."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from opblame.judge.compare import nearly_equal, norm
from opblame.judge.thresholds import SINGLE, SKETCH_EPSILONS
from opblame.judge.truth import Truth
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors, is_float
from opblame.search.bench import Bench
from opblame.worker.sketch import BUCKETS, NANS, SUM_OF_SQUARES

# Below this, fetching the tensors costs less than a second trial might.
_WORTH_SKETCHING = 8 * 2**20


@dataclass(frozen=True)
class SketchErrors:
    """Each sketched tensor's error, which clears it up to 1. The model's own `outputs` come whole."""

    errors: dict[str, float]
    outputs: Tensors

    @property
    def uncleared(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= 1]


def is_worth_sketching(bench: Bench, truth: Truth) -> bool:
    survey, replay = truth.survey, bench.replay
    exact = survey.is_single_precision and not replay.arithmetic.lowered and not replay.loans
    return exact and bench.runs == 1 and not truth.piece.earlier and survey.size > _WORTH_SKETCHING


def sketch_piece(
    bench: Bench, truth: Truth, piece: Piece, hold: Collection[str] = (), held: Collection[str] = ()
) -> SketchErrors | None:
    survey = truth.survey
    names = [name for name in piece.graph.outputs if name in survey.sketches and name not in survey.outputs]
    outcome = bench.run(piece, sketch=names, hold=hold, held=held)
    if outcome.status != "ran" or bench.replay.arithmetic.lowered:
        return None
    errors = {name: _error(truth, outcome, name) for name in piece.graph.outputs}
    return SketchErrors(errors, {name: array for name, array in outcome.tensors.items() if name in survey.outputs})


def sketch_everything(bench: Bench, truth: Truth) -> Iterator[SketchErrors | None]:
    """Window by window. What one window hands the next stays on the target."""
    topology, windows = truth.topology, truth.survey.windows
    held: Collection[str] = ()
    for window, following in zip(windows, [*windows[1:], []], strict=True):
        piece = truth.exposing(window)
        if piece is None:
            yield None
            return
        held = [name for name in held if name in piece.feeds]
        hold = {*piece.graph.outputs, *held}.intersection(topology.needs(following))
        yield sketch_piece(bench, truth, piece, hold, held)
        held = hold


def _error(truth: Truth, outcome: Outcome, name: str) -> float:
    survey = truth.survey
    if name not in outcome.sketches:
        true = survey.outputs if name in survey.outputs else truth.values([name]) or {}
        return 0.0 if name in true and nearly_equal(outcome.tensors[name], true[name]) else math.inf
    found, expected, (dtype, shape) = outcome.sketches[name], survey.sketches[name], survey.types[name]
    if outcome.sketched_shapes[name] != shape or not np.array_equal(found[NANS:], expected[NANS:]):
        return math.inf
    distance = norm(found[:BUCKETS] - expected[:BUCKETS])
    allowed = SKETCH_EPSILONS * SINGLE * math.sqrt(expected[SUM_OF_SQUARES]) * is_float(dtype)
    return distance / allowed if allowed else math.inf if distance else 0.0
