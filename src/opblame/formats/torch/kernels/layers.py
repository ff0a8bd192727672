"""Matrix products, normalisations, attention and recurrence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from opblame.formats.tensor_ops import moved
from opblame.formats.torch.kernels.elementwise import add, mul
from opblame.formats.torch.kernels.table import KERNELS, TorchCall, decline, each, kernel
from opblame.model.values import InvalidOperands, Value

Weight = Value | None

# Where each of ONNX's gates lies in PyTorch's weights.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}


def _transposed(value: Value) -> Value:
    return moved(lambda array: array.swapaxes(-1, -2) if array.ndim > 1 else array, value)


@kernel("matmul", "mm", "bmm", "mv", "dot", "__matmul__")
def matmul(c: TorchCall, input: Value, other: Value) -> Value:
    return c.op("MatMul", input, other)


@kernel("linear")
def linear(c: TorchCall, input: Value, weight: Value, bias: Weight = None) -> Value:
    decline(weight.array.ndim != 2, "a vector as the weight")
    return c.op("Gemm", input, weight, bias, transB=1)


@kernel("addmm", "baddbmm")
def addmm(c: TorchCall, input: Value, mat1: Value, mat2: Value, *, beta: float = 1, alpha: float = 1) -> Value:
    return c.op("Gemm", mat1, mat2, input, alpha=float(alpha), beta=float(beta))


@kernel("einsum")
def einsum(c: TorchCall, equation: str, *operands: Any) -> Value:
    return c.op("Einsum", *(operands if isinstance(operands[0], Value) else operands[0]), equation=equation)


def _affine(x: Value, count: int, weight: Weight, bias: Weight) -> list[Value]:
    if any(value is not None and value.array.size != count for value in (weight, bias)):
        raise InvalidOperands(f"its weights do not fit {count} channels")
    return [weight or Value.exact(np.ones(count, x.dtype)), bias or Value.exact(np.zeros(count, x.dtype))]


@kernel("F.batch_norm")
def batch_norm(
    c: TorchCall,
    input: Value,
    running_mean: Weight,
    running_var: Weight,
    weight: Weight = None,
    bias: Weight = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Value:
    scale, shift = _affine(input, input.shape[1], weight, bias)
    variance, mean = _affine(input, input.shape[1], running_var, running_mean)
    return c.op("BatchNormalization", input, scale, shift, mean, variance, epsilon=eps, training_mode=int(training))


@kernel("F.instance_norm")
def instance_norm(
    c: TorchCall,
    input: Value,
    running_mean: Weight = None,
    running_var: Weight = None,
    weight: Weight = None,
    bias: Weight = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Value:
    if use_input_stats:
        return group_norm(c, input, input.shape[1], weight, bias, eps)
    return batch_norm(c, input, running_mean, running_var, weight, bias, eps=eps)


def _weights_first(function: Any, c: TorchCall, input: Value, weight: Weight, bias: Weight, *rest: Any) -> Any:
    mean, variance, from_input, momentum, eps, _ = rest
    return function(c, input, mean, variance, weight, bias, from_input, momentum, eps)


KERNELS["torch.batch_norm"] = partial(_weights_first, batch_norm)
KERNELS["torch.instance_norm"] = partial(_weights_first, instance_norm)


@kernel("group_norm")
def group_norm(
    c: TorchCall,
    input: Value,
    num_groups: int,
    weight: Weight = None,
    bias: Weight = None,
    eps: float = 1e-5,
    *cudnn: bool,
) -> Value:
    if input.shape[1] % num_groups:
        raise InvalidOperands(f"{input.shape[1]} channels do not make {num_groups} groups")
    scale, shift = _affine(input, input.shape[1], weight, bias)
    return c.op("GroupNormalization", input, scale, shift, num_groups=num_groups, epsilon=eps)


def _first_normalised_axis(input: Value, normalized_shape: Any) -> int:
    shape = tuple(each(normalized_shape, 1))
    if input.shape[-len(shape) :] != shape:
        raise InvalidOperands(f"{list(input.shape)} does not end in {list(shape)}")
    return -len(shape)


@kernel("layer_norm")
def layer_norm(
    c: TorchCall,
    input: Value,
    normalized_shape: Any,
    weight: Weight = None,
    bias: Weight = None,
    eps: float = 1e-5,
    *_: bool,
) -> Value:
    axis = _first_normalised_axis(input, normalized_shape)
    return c.op("LayerNormalization", input, weight, bias, axis=axis, epsilon=eps)


@kernel("rms_norm")
def rms_norm(
    c: TorchCall, input: Value, normalized_shape: Any, weight: Weight = None, eps: float | None = None
) -> Value:
    decline(eps is None and input.dtype.itemsize < 4, "releases differ in the default epsilon of coarse types")
    epsilon = float(ml_dtypes.finfo(input.dtype).eps) if eps is None else eps
    return c.op(
        "RMSNormalization", input, weight, axis=_first_normalised_axis(input, normalized_shape), epsilon=epsilon
    )


@kernel("scaled_dot_product_attention")
def attention(
    c: TorchCall,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Weight = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    if enable_gqa:
        repeats = query.shape[-3] // key.shape[-3]
        key, value = (moved(lambda array: array.repeat(repeats, -3), part) for part in (key, value))
    causal = Value.exact(np.tri(query.shape[-2], key.shape[-2], dtype=bool)) if is_causal else None
    return matmul(c, attention_weights(c, query, key, [attn_mask, causal], scale), value)


def attention_weights(
    c: TorchCall, query: Value, key: Value, masks: Sequence[Weight], scale: float | None = None
) -> Value:
    scores = mul(c, matmul(c, query, _transposed(key)), 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    for mask in masks:
        if mask is not None and mask.dtype == np.bool_:
            scores = c.op("Where", mask, scores, np.array(-np.inf, c.dtype))
        elif mask is not None:
            scores = add(c, scores, mask)
    return c.op("Softmax", scores, axis=-1)


def _recurrence(
    op: str,
    activation: str | None,
    c: TorchCall,
    input: Value,
    hx: Any,
    params: Sequence[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    decline(not isinstance(has_biases, bool), "a packed sequence")
    sides, count = 1 + bidirectional, 4 if has_biases else 2
    decline(len(params) != num_layers * sides * count, "projections")
    attributes: dict[str, Any] = {"direction": "bidirectional" if bidirectional else "forward"}
    attributes |= {"activations": [activation] * sides} if activation else {"linear_before_reset": 1}

    def stacked(layer: int, part: int) -> Value:
        def regated(array: Any) -> Any:
            return array.reshape(len(_GATES[op]), -1)[list(_GATES[op])].reshape(1, *array.shape)

        chosen = (params[(layer * sides + side) * count + part] for side in range(sides))
        return c.op("Concat", *(moved(regated, weight) for weight in chosen), axis=0)

    x, finals = c.op("Transpose", input, perm=[1, 0, 2]) if batch_first else input, []
    states = [hx] if isinstance(hx, Value) else list(hx)
    for layer in range(num_layers):
        bias = c.op("Concat", stacked(layer, 2), stacked(layer, 3), axis=1) if has_biases else None
        initial = [c.op("Slice", state, [layer * sides], [(layer + 1) * sides], [0]) for state in states]
        operands = [x, stacked(layer, 0), stacked(layer, 1), bias, None, *initial]
        y, *last = c.calculator.apply(op, operands, attributes, outputs=1 + len(states))
        x = moved(lambda array: array.swapaxes(1, 2).reshape(len(array), array.shape[2], -1), y)
        finals.append(last)
    ends = [c.op("Concat", *(last[index] for last in finals), axis=0) for index in range(len(states))]
    return [c.op("Transpose", x, perm=[1, 0, 2]) if batch_first else x, *ends]


KERNELS["lstm"], KERNELS["gru"] = partial(_recurrence, "LSTM", None), partial(_recurrence, "GRU", None)
KERNELS.update({f"rnn_{name.lower()}": partial(_recurrence, "RNN", name) for name in ("Tanh", "Relu")})
