"""Trying a located fault again: on other settings, or on a changed piece."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from opblame.judge.truth import Truth
from opblame.model.trial import Outcome, Piece, Runner
from opblame.search.bench import Bench, runs_to_see_again
from opblame.search.symptom import Fault, Symptom

# Bytes that make huge, finite numbers in every float type.
MARKERS = (0x5A, 0x6B)
_FEWEST_RUNS_OF_A_RACE = 20


@dataclass(frozen=True)
class Recheck:
    """A located fault, with the bench to try it again on."""

    bench: Bench
    fault: Fault

    @staticmethod
    def of(bench: Bench, fault: Fault) -> Recheck:
        """On a copy of the replay, so that experiments teach the diagnosis nothing about the real model."""
        replay = bench.replay
        private = replace(replay, readings=dict(replay.readings), loans=dict(replay.loans), hearsay={})
        return Recheck(replace(bench, replay=private, notes=[]), fault)

    @property
    def marker(self) -> int | None:
        """With one, every trial runs on marked memory, where a lucky zero cannot pass for a result."""
        return MARKERS[0] if self.fault.learnt.unwritten else None

    @property
    def is_race(self) -> bool:
        return self.fault.symptom.unstable and self.marker is None

    @property
    def runs(self) -> int:
        outcome = self.fault.symptom.outcome
        if not self.is_race:
            return 1 if outcome.status == "ran" else 2
        return max(_FEWEST_RUNS_OF_A_RACE, runs_to_see_again(outcome))

    def run(self, piece: Piece, on: Runner | None = None, runs: int | None = None) -> Outcome:
        if self.marker is not None:
            return self.run_marked(piece, self.marker, on)
        return self.bench.run(piece, on=on, runs=runs or self.runs)

    def run_marked(self, piece: Piece, marker: int, on: Runner | None = None, runs: int = 1) -> Outcome:
        types = Truth(piece, self.bench.replay).survey.types
        outputs = [_buffer(*types[name]) if name in types else None for name in piece.graph.outputs]
        outcome = self.bench.run(piece, on=on, runs=runs, options={"marker": marker, "outputs": outputs})
        if outcome.status == "refused":  # a runtime may take no buffer for some output, or expect another shape
            return self.bench.run(piece, on=on, runs=runs, options={"marker": marker})
        return outcome

    @cached_property
    def shows(self) -> bool:
        """The control of every claim: with nothing changed, the same trial has the symptom."""
        if self.fault.symptom.outcome.status == "hung":  # seen on this very piece, and slow to see again
            return True
        return (symptom := self.symptom(self.fault.piece)) is not None and self.is_same(symptom)

    def symptom(self, piece: Piece, on: Runner | None = None, runs: int | None = None) -> Symptom | None:
        """None means right."""
        bench = self.bench.of_reference(on) if on is not None and on is self.bench.replay.reference else self.bench
        return bench.judge(piece, self.run(piece, on, runs), self.fault.measure)

    def is_same(self, symptom: Symptom) -> bool:
        first, found = self.fault.symptom.comparison, symptom.comparison
        if first is None or found is None:
            return symptom.is_like(self.fault.symptom)
        return (first.wrong is None) == (found.wrong is None)


def _buffer(dtype: np.dtype[Any], shape: tuple[int, ...]) -> dict[str, Any] | None:
    plain = dtype.kind in "biuf" and dtype.isbuiltin == 1 and math.prod(shape) > 0
    return {"shape": list(shape), "dtype": dtype.name} if plain else None
