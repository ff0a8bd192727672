"""RNN, GRU and LSTM unrolled over a fixed number of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import Tensor, concat
from opblame.judge.kernels.recurrence import DEFAULT_ACTIVATIONS
from opblame.remedies.rule import Declined, Rank

Activation = Callable[[Tensor], Tensor]

_PARAMETERS = {"HardSigmoid": 2, "Elu": 1, "LeakyRelu": 1, "ThresholdedRelu": 1}


def _activations(op: Op, sides: int) -> Iterator[Activation]:
    listed = {"alpha": iter(op.get("activation_alpha", ())), "beta": iter(op.get("activation_beta", ()))}
    for name in op.node.attributes.get("activations") or DEFAULT_ACTIVATIONS[op.type] * sides:
        keys = ("alpha", "beta")[: _PARAMETERS.get(name, 0)]
        if name in ("Affine", "ScaledTanh"):
            raise Declined(f"it uses the activation {name}")
        yield partial(getattr(op.builder, name), **{key: next(listed[key], None) for key in keys})


class _Direction:
    def __init__(self, op: Op, side: int, functions: Sequence[Activation]) -> None:
        self.op, self.functions, self.hidden = op, functions, op[2].size(2)
        w, r = (op[place].Gather(side, axis=0).transpose([1, 0]) for place in (1, 2))
        rows = r.size(1)
        biases = op[3].Gather(side, axis=0) if op.optional(3) else r.like(np.zeros(2 * rows))
        self.driven = op.x.move(op.get("layout", 0), 0).MatMul(w) + biases.part(0, 0, rows)
        self.r, self.r_bias = r, biases.part(0, rows)
        self.peepholes = self._gates(op[7].Gather(side, axis=0), 3) if op.optional(7) else None

    def _gates(self, x: Tensor, count: int) -> list[Tensor]:
        return [x.part(-1, gate * self.hidden, (gate + 1) * self.hidden) for gate in range(count)]

    def _fire(self, function: int, x: Tensor) -> Tensor:
        limit = self.op.get("clip")
        return self.functions[function](x if limit is None else x.Max(-limit).Min(limit))

    def step(self, time: int, state: list[Tensor]) -> list[Tensor]:
        x, h = self.driven.Gather(time, axis=0), state[0]
        recurrent = h.MatMul(self.r) + self.r_bias
        if self.op.type == "RNN":
            return [self._fire(0, x + recurrent)]
        if self.op.type == "GRU":
            update, reset = (self._fire(0, gate) for gate in self._gates(x + recurrent, 2))
            if self.op.get("linear_before_reset"):
                carried = reset * self._gates(recurrent, 3)[2]
            else:
                carried = (reset * h).MatMul(self._gates(self.r, 3)[2]) + self._gates(self.r_bias, 3)[2]
            return [(1 - update) * self._fire(1, self._gates(x, 3)[2] + carried) + update * h]
        gates, cell = self._gates(x + recurrent, 4), state[1]

        def gate(index: int, seen: Tensor) -> Tensor:
            return self._fire(0, gates[index] + self.peepholes[index] * seen if self.peepholes else gates[index])

        admitted = gate(0, cell)
        kept = 1 - admitted if self.op.get("input_forget") else gate(2, cell)
        cell = kept * cell + admitted * self._fire(1, gates[3])
        return [gate(1, cell) * self.functions[2](cell), cell]


@rewrite("unroll", Rank.COSTLY, "GRU LSTM RNN", "unroll the {op}")
def unroll(op: Op) -> Result:
    layout, direction, each = op.get("layout", 0), op.get("direction"), len(DEFAULT_ACTIVATIONS[op.type])
    sides, steps = 1 + (direction == "bidirectional"), range(op.x.size(layout))
    functions, lengths = list(_activations(op, sides)), op.optional(4)
    results = []
    for side in range(sides):
        cell = _Direction(op, side, functions[side * each :])
        zeros = op.builder.full([op.x.dim(1 - layout), cell.hidden], op.x.like(0))
        starts = (op.optional(place) for place in ((5, 6) if op.type == "LSTM" else (5,)))
        state, outputs = [zeros if start is None else start.Gather(side, axis=layout) for start in starts], {}
        for time in reversed(steps) if side or direction == "reverse" else steps:
            new = cell.step(time, state)
            if lengths is None:
                outputs[time], state = new[0], new
            else:
                active = lengths.unsqueeze(1) > time
                outputs[time] = active.where(new[0], 0)
                state = [active.where(now, before) for now, before in zip(new, state, strict=True)]
        sequence = concat([outputs[time].unsqueeze(0, 1) for time in steps], 0)
        results.append([sequence, *(last.unsqueeze(0) for last in state)])
    sequences, *states = zip(*results, strict=True)
    return [concat(sequences, 1).move(2, 0 if layout else 2), *(concat(last, 0).move(0, layout) for last in states)]
