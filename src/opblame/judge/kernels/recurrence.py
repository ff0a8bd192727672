"""RNN, GRU and LSTM. Intervals would grow without limit from step to step, so the budget is measured: the recurrence
is run again with a rounding error injected at every step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opblame.judge.kernels.call import Call, anything, kernel, radius_of
from opblame.judge.kernels.elementwise import RULES
from opblame.model.values import Array, NotReplayable, Value

Activation = Callable[[Array], Array]

_PROBES = 2
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_PLAIN = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")
# Each function, and the parameters that it takes from the node's lists.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    **{name.lower(): (RULES[name].function, ()) for name in _PLAIN},
    **{name.lower(): (RULES[name].function, ("alpha",)) for name in ("LeakyRelu", "ThresholdedRelu", "Elu")},
    "hardsigmoid": (RULES["HardSigmoid"].function, ("alpha", "beta")),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
}


@dataclass(frozen=True)
class Rounding:
    """Arithmetic that is exact without a generator, and with one errs by about a radius in each step."""

    call: Call
    generator: np.random.Generator | None = None

    def _off(self, array: Array, radius: Array) -> Array:
        assert self.generator is not None
        return np.asarray(array + radius * (2.0 * self.generator.integers(0, 2, array.shape, np.int8) - 1))

    def operand(self, value: Value) -> Array:
        return value.wide if self.generator is None or value.radius is None else self._off(value.wide, value.radius)

    def product(self, x: Array, w: Array) -> Array:
        result = np.asarray(x @ w.T)
        if self.generator is None:
            return result
        arithmetic = self.call.arithmetic
        slack = arithmetic.summation(x.shape[-1]) + 0.5 * arithmetic.operands(self.call[0].dtype)
        return self._off(result, slack * (np.abs(result) + np.sqrt(np.square(x) @ np.square(w).T)))

    def result(self, array: Array) -> Array:
        if self.generator is None:
            return array
        dtype = self.call[0].dtype
        return self._off(array, self.call.slack(dtype, 8, 0.4) * np.abs(array) + self.call.slack(dtype, 4, 0.1))


@dataclass(frozen=True)
class Cell:
    """One direction. Each step takes the input's product with its bias, and the state, and gives the next state."""

    call: Call
    rounding: Rounding
    activations: Sequence[Activation]
    r: Array
    bias: Array
    peepholes: Array

    def activate(self, index: int, x: Array, *, clipped: bool = True) -> Array:
        limit = self.call.get("clip") if clipped else None
        return self.rounding.result(self.activations[index](x if limit is None else np.clip(x, -limit, limit)))

    def rnn(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return self.activate(0, fed + self.rounding.product(h, self.r) + self.bias), c

    def gru(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        product, gates = self.rounding.product, 2 * h.shape[-1]
        both = self.activate(0, fed[:, :gates] + product(h, self.r[:gates]) + self.bias[:gates])
        update, reset = np.split(both, 2, axis=1)
        if self.call.get("linear_before_reset"):
            recalled = reset * (product(h, self.r[gates:]) + self.bias[gates:])
        else:
            recalled = product(reset * h, self.r[gates:]) + self.bias[gates:]
        return self.rounding.result((1 - update) * self.activate(1, fed[:, gates:] + recalled) + update * h), c

    def lstm(self, fed: Array, h: Array, c: Array) -> tuple[Array, Array]:
        i, o, f, candidate = np.split(fed + self.rounding.product(h, self.r) + self.bias, 4, axis=1)
        peep_i, peep_o, peep_f = np.split(self.peepholes, 3)
        admit = self.activate(0, i + peep_i * c)
        keep = 1 - admit if self.call.get("input_forget") else self.activate(0, f + peep_f * c)
        c = self.rounding.result(keep * c + admit * self.activate(1, candidate))
        clipped = "clip" in self.call.attributes and self.call.disputed("whether an LSTM's clip bounds its cell state")
        return self.activate(0, o + peep_o * c) * self.activate(2, c, clipped=clipped), c


def _activations(call: Call, directions: int) -> list[list[Activation]]:
    each = len(DEFAULT_ACTIVATIONS[call.name])
    unused = {name: list(call.get(f"activation_{name}") or ()) for name in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in call.get("activations") or DEFAULT_ACTIVATIONS[call.name] * directions:
        if name.lower() not in _ACTIVATIONS:
            raise NotReplayable(f"{call.name} has no activation {name!r}")
        function, parameters = _ACTIVATIONS[name.lower()]
        functions.append(partial(function, **{key: unused[key].pop(0) for key in parameters if unused[key]}))
    return [functions[index * each : (index + 1) * each] for index in range(directions)]


def _run(call: Call, rounding: Rounding) -> list[Array]:
    """Y, Y_h and Y_c, with time or direction first."""

    def operand(index: int, *absent: int) -> Array:
        if call.optional(index) is None:
            return np.zeros(absent)
        array = rounding.operand(call[index])
        return array.swapaxes(0, 1) if call.get("layout") and index in (0, 5, 6) else array

    x, w, r = operand(0), operand(1), operand(2)
    (steps, batch), (directions, rows, hidden) = x.shape[:2], r.shape
    biases, peepholes = operand(3, directions, 2 * rows), operand(7, directions, 3 * hidden)
    hs, cs = (operand(index, directions, batch, hidden).copy() for index in (5, 6))
    lengths = np.full(batch, steps) if call.optional(4) is None else call[4].array
    y = np.zeros((steps, directions, batch, hidden))
    for side, activations in enumerate(_activations(call, directions)):
        cell = Cell(call, rounding, activations, r[side], biases[side, rows:], peepholes[side])
        advance = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[call.name]
        fed = rounding.product(x, w[side]) + biases[side, :rows]
        for step in range(steps)[:: -1 if side or call.get("direction") == "reverse" else 1]:
            live = step < lengths
            h, c = advance(fed[step], hs[side], cs[side])
            y[step, side, live], hs[side, live], cs[side, live] = h[live], h[live], c[live]
    return [y, hs, cs]


@kernel("RNN", "GRU", "LSTM")
def recur(call: Call) -> list[Value]:
    dtype, results = call[0].dtype, _run(call, Rounding(call))
    values = [Value(result, dtype) for result in results]
    if call.bounded:
        generator = np.random.default_rng(0)
        probes = [_run(call, Rounding(call, generator)) for _ in range(_PROBES)]
        radii = [_radius(result, [probe[index] for probe in probes]) for index, result in enumerate(results)]
        lengths = call.optional(4) or Value.exact(np.full(results[0].shape[2], len(results[0])))
        for radius in radii[1:]:  # an empty sequence's state is zero or the initial one
            radius[:, lengths.array == 0] = np.inf
        values = [call.rounded(result, dtype, radius) for result, radius in zip(results, radii, strict=True)]
        if radius_of(lengths).any():
            values = [anything(value) for value in values]
    if not call.get("layout"):
        return values
    orders = ([2, 0, 1, 3], [1, 0, 2], [1, 0, 2])
    return [call.calculator.op("Transpose", value, perm=order) for value, order in zip(values, orders, strict=True)]


def _radius(result: Array, probes: Sequence[Array]) -> Array:
    """Injected errors can cancel by chance, so each element gets its neighbours' typical movement too."""
    moved = np.max([np.abs(probe - result) for probe in probes], axis=0)
    typical = np.sqrt(np.square(moved).mean(axis=-1, keepdims=True))
    return np.asarray(moved + typical + (moved.mean() if moved.size else 0.0) * (typical > 0))
