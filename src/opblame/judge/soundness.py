"""How far sound executions of a piece land from the truth. Budgets, summed over a deep model, would excuse anything."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opblame.judge.alterations import RandomRounding
from opblame.judge.compare import relative_error
from opblame.judge.drift import Drift, drifts
from opblame.judge.thresholds import BEYOND, SCATTER
from opblame.judge.truth import Truth
from opblame.model.values import Tensors, is_float

# Replays come in pairs. More than one pair is made only while the outputs are within this of being explained.
_MOST_PAIRS, _CLOSE_CALL = 3, 3.0
_FEW_VALUES = 64


class Soundness:
    """The sound executions seen so far: a `checked` run, whose every op was cleared, and replays as they are needed."""

    def __init__(self, truth: Truth, checked: Tensors | None = None) -> None:
        self._truth, self._replays = truth, 0
        self._furthest: dict[str, float] = {}
        self._admit(checked or {})

    def excess(self, result: Tensors, floor: float) -> Drift | None:
        """The output that is furthest beyond every sound execution, if any is. Numbers must also be past `floor`."""
        found = list(self._drifts(result, floor))
        while (worst := max(map(self._against_sound, found), key=lambda each: each.excess, default=None)) is not None:
            if worst.excess <= 1:
                break
            undecided = worst.excess < _CLOSE_CALL or self._size(worst) < _FEW_VALUES
            if self._replays >= 2 * (_MOST_PAIRS if undecided else 1):
                return worst
            self._admit(self._replay())
        return None

    def admits(self, result: Tensors, floor: float) -> bool:
        """By the executions seen so far, with no further replay."""
        drifts = list(self._drifts(result, floor))
        return all(math.isfinite(each.error) and self._against_sound(each).excess <= 1 for each in drifts)

    def furthest(self, drift: Drift) -> float:
        return self._furthest.get(drift.where, 0.0)

    def _replay(self) -> Tensors:
        truth, (seed, is_second) = self._truth, divmod(self._replays, 2)
        self._replays += 1
        exact = truth.topology.static_nodes | truth.replay.roundings
        rounding = RandomRounding(truth.replay.arithmetic, exact, seed, -1 if is_second else 1)
        return truth.outputs_if(rounding, bounded=True)

    def _admit(self, result: Tensors) -> None:
        for drift in self._drifts(result, 0.0):
            self._furthest[drift.where] = max(drift.error, self.furthest(drift))

    def _against_sound(self, drift: Drift) -> Drift:
        reach = self.furthest(drift) * (BEYOND + SCATTER / math.sqrt(max(self._size(drift), 1)))
        if math.isinf(reach):
            return replace(drift, error=0.0)
        return replace(drift, allowed=max(drift.allowed, reach))

    def _size(self, drift: Drift) -> int:
        true = self._truth.survey.outputs[drift.output]
        return int(np.size(true[drift.part])) if isinstance(true, np.ndarray) else 1

    def _drifts(self, result: Tensors, floor: float) -> Iterator[Drift]:
        for name, true in self._truth.survey.outputs.items():
            if name not in result:
                continue
            if not isinstance(true, np.ndarray) or true.dtype.kind in "OSUc" or np.shape(result[name]) != true.shape:
                yield Drift(name, name, relative_error(result[name], true), floor, 0.0)
            elif is_float(true.dtype) or (true.dtype.kind in "iu" and true.dtype.itemsize == 1):
                yield from (replace(each, allowed=floor) for each in drifts(name, result[name], true, floor))
            elif true.size:  # a label or an index is not less wrong for being near
                yield Drift(name, name, float(np.mean(result[name] != true)), 0.5 / true.size, 0.0)
