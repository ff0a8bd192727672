"""A replay of a quantised model that keeps in step with the target.

One level that falls the other way at a tie soon moves many later ones. So the target tells the two lowest
bits of each level, from which the replay takes the target's own value, and no error is carried on.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from opblame.judge.alterations import Inputs
from opblame.judge.thresholds import TIED_SHARE
from opblame.model.graph import Node
from opblame.model.values import Tensors, Value
from opblame.worker.sketch import has_levels, unpacked_low_bits


@dataclass
class Following:
    """An alteration. `astray` is given the tensors that are further from the replay's than ties explain."""

    low_bits: Tensors
    whole: Tensors
    astray: set[str]
    _results: Counter[Node] = field(default_factory=Counter)

    def __call__(self, node: Node, inputs: Inputs, value: Value) -> Value:
        place = self._results[node]
        self._results[node] += 1
        name = node.outputs[place] if place < len(node.outputs) else ""
        if value.items is not None or not has_levels(own := value.stored()):
            return value
        if name in self.low_bits and self.low_bits[name].size == -(-own.size // 4):
            theirs = unpacked_low_bits(self.low_bits[name], own.size).reshape(own.shape)
        elif name in self.whole and np.shape(self.whole[name]) == own.shape:
            theirs = self.whole[name].astype(np.uint8)
        else:
            return value
        with np.errstate(over="ignore"):
            steps = np.asarray((theirs - own.view(np.uint8) + np.uint8(1)) & np.uint8(3)).view(np.int8) - np.int8(1)
            taken = np.asarray(own + steps.astype(own.dtype))
        has_wrapped = (taken > own) != (steps > 0)
        if np.count_nonzero(steps) > TIED_SHARE * own.size or (steps > 1).any() or has_wrapped.any():
            self.astray.add(name)
        return replace(value, array=taken)
