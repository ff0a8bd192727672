"""Recurrent layers in float, starting from their state tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opblame.formats.tflite.ops.use import CLAMPS, Use, means
from opblame.model.values import Array, NotReplayable, Value

# Where an LSTM's inputs begin. Each group has the input, forget, cell and output gates in turn.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {0: 9, 1: 10, 3: 11}
_PROJECTION, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19


def _activation(use: Use) -> Callable[[Array], Array]:
    name = use.get("fused_activation_function", "NONE")
    if name in CLAMPS:
        return lambda x: np.clip(x, *CLAMPS[name])
    return np.tanh if name == "TANH" else np.asarray


def _over_time(use: Use, x: Array, step: Callable[[Array], Array]) -> Array:
    if "SEQUENCE" not in use.op:
        return step(x)
    axis = 0 if use.get("time_major") else 1
    return np.stack([step(row) for row in np.moveaxis(x, axis, 0)], axis)


def _in_float(use: Use, function: Callable[..., Sequence[Array]]) -> list[Value]:
    if any(value is not None and value.dtype != np.float32 for value in use.values):
        raise NotReplayable("it is a quantised recurrent layer")
    return use.c.opaque(function, use.values)


@means("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(use: Use) -> list[Value]:
    def run(x: Array, weights: Array, recurrent: Array, bias: Array, state: Array) -> list[Array]:
        def step(row: Array) -> Array:
            nonlocal state
            state = _activation(use)(row @ weights.T + state @ recurrent.T + bias)
            return state

        return [_over_time(use, x, step), state][: len(use.operator.outputs)]

    return _in_float(use, run)


@means("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(use: Use) -> list[Value]:
    if not use.has(_CELL_STATE) or not all(use.tensors[name].is_update for name in use.operator.outputs[1:]):
        raise NotReplayable("it is an LSTM of an early form")
    activate = _activation(use)

    def clipped(x: Array, option: str) -> Array:
        return np.clip(x, -use.get(option), use.get(option)) if use.get(option) > 0 else x

    def run(*inputs: Any) -> list[Array]:
        given: list[Any] = [*inputs, *[None] * 4]
        units = len(given[_BIASES + 1])
        cell = given[_CELL_STATE].reshape(-1, units)
        state = given[_OUTPUT_STATE].reshape(len(cell), -1)

        def gate(index: int, row: Array) -> Array:
            recurrent = given[_RECURRENT_WEIGHTS + index]
            total = row @ given[_INPUT_WEIGHTS + index].T
            total = total + (state * recurrent if recurrent.ndim == 1 else state @ recurrent.T)
            if index in _PEEPHOLES and given[_PEEPHOLES[index]] is not None:
                total = total + cell * given[_PEEPHOLES[index]]
            if given[_NORMS + index] is not None:
                centred = total - total.mean(-1, keepdims=True)
                total = centred / np.sqrt(total.var(-1, keepdims=True) + 1e-8) * given[_NORMS + index]
            total = total + given[_BIASES + index]
            return activate(total) if index == 2 else np.asarray(1 / (1 + np.exp(-total)))

        def step(row: Array) -> Array:
            nonlocal cell, state
            forget = gate(1, row)
            admit = 1 - forget if given[_INPUT_WEIGHTS] is None else gate(0, row)
            cell = clipped(forget * cell + admit * gate(2, row), "cell_clip")
            result = gate(3, row) * activate(cell)
            if given[_PROJECTION] is not None:
                bias = 0 if given[_PROJECTION_BIAS] is None else given[_PROJECTION_BIAS]
                result = clipped(result @ given[_PROJECTION].T + bias, "proj_clip")
            state = result
            return np.asarray(result)

        result = _over_time(use, given[0], step)
        updated = [state.reshape(given[_OUTPUT_STATE].shape), cell.reshape(given[_CELL_STATE].shape)]
        return [result, *updated][: len(use.operator.outputs)]

    return _in_float(use, run)
