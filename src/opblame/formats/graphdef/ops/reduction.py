"""Reductions, running totals, matrix products and normalisations."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from opblame.formats.graphdef.ops.use import MEANINGS, Use, meaning, number
from opblame.formats.tensor_ops import channels_first, channels_last, moved
from opblame.model.values import NotReplayable, Value

_REDUCTIONS = {
    "All": "ReduceMin",
    "Any": "ReduceMax",
    "EuclideanNorm": "ReduceL2",
    "Max": "ReduceMax",
    "Mean": "ReduceMean",
    "Min": "ReduceMin",
    "Prod": "ReduceProd",
    "Sum": "ReduceSum",
}


def _reduce(name: str, use: Use) -> Value:
    axes = np.array([range(len(use[0].shape))[axis] for axis in use.integers(1)], np.int64)
    return use.op(name, use[0], axes, keepdims=use.get("keep_dims", False), noop_with_empty_axes=1)


MEANINGS.update({ours: partial(_reduce, theirs) for ours, theirs in _REDUCTIONS.items()})
MEANINGS.update(
    {
        "L2Loss": lambda use: use.op("Mul", use.op("ReduceSumSquare", use[0], keepdims=0), 0.5),
        "LogSoftmax": lambda use: use.op("LogSoftmax", use[0], axis=-1),
        "Softmax": lambda use: use.op("Softmax", use[0], axis=-1),
    }
)


@meaning("Cumsum")
def running_sum(use: Use) -> Value:
    return use.op("CumSum", use[0], use.integer(1), exclusive=use.get("exclusive"), reverse=use.get("reverse"))


@meaning("Cumprod", "CumulativeLogsumexp")
def running_product(use: Use) -> Value:
    x, axis = use[0], use.integer(1)
    steps = [use.op("Gather", x, [index], axis=axis) for index in range(x.shape[axis])]
    if not steps:
        return x
    totals = [number(np.full(steps[0].shape, 1 if use.name == "Cumprod" else -np.inf), x)]
    for step in steps[:: -1 if use.get("reverse") else 1]:
        if use.name == "Cumprod":
            totals.append(use.op("Mul", step, totals[-1]))
        else:
            totals.append(use.op("ReduceLogSumExp", use.op("Concat", step, totals[-1], axis=axis), [axis]))
    totals = totals[:-1] if use.get("exclusive") else totals[1:]
    return use.op("Concat", *totals[:: -1 if use.get("reverse") else 1], axis=axis)


@meaning("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "SparseMatMul")
def matrix_product(use: Use) -> Value:
    flags = ("adj_x", "adj_y") if use.name.startswith("Batch") else ("transpose_a", "transpose_b")
    a, b = (
        moved(partial(np.swapaxes, axis1=-1, axis2=-2), value) if use.get(flag) else value
        for value, flag in zip(use.inputs, flags, strict=True)
    )
    dtype = np.dtype("float32") if use.name == "SparseMatMul" else use.get("Tout", a.dtype)
    return use.op("MatMul", use.cast(a, dtype), use.cast(b, dtype))


@meaning("Einsum")
def einsum(use: Use) -> Value:
    equation = use.attributes["equation"]
    result = equation.partition("->")[2].replace(".", "")
    if len(set(result)) < len(result):
        raise NotReplayable("Einsum that repeats an axis in its result")
    return use.op("Einsum", *use.inputs, equation=equation)


@meaning("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_normalization(use: Use) -> list[Value]:
    x = use[0] if use.has_channels_first else channels_first(use[0])
    _, scale, offset, mean, variance = use.inputs
    epsilon, training = use.get("epsilon", 1e-4), use.get("is_training", True)
    if any(value.shape != x.shape[1:2] for value in use.inputs[1 : 3 if training else 5]):
        raise ValueError(f"its parameters do not fit {x.shape[1]} channels")
    if training:
        result = use.op("BatchNormalization", x, scale, offset, scale, scale, epsilon=epsilon, training_mode=1)
        mean, variance = _running_statistics(use, use.cast(x, scale.dtype))
    else:
        result = use.op("BatchNormalization", x, scale, offset, mean, variance, epsilon=epsilon)
    return [result if use.has_channels_first else channels_last(result), mean, variance]


def _running_statistics(use: Use, x: Value) -> list[Value]:
    """The variance that is handed out is the unbiased one."""
    axes, count = [0, *range(2, len(x.shape))], math.prod(x.shape) // max(x.shape[1], 1)
    mean = use.op("ReduceMean", x, axes)
    squares = use.op("ReduceSumSquare", use.op("Sub", x, mean), axes, keepdims=0)
    # Some kernels take the variance in one pass.
    lost = np.square(mean.wide.ravel()) * float(np.finfo(np.float32).eps)
    batch = [use.reshape(mean, [-1]), use.calculator.loosen(use.op("Div", squares, float(max(count - 1, 1))), lost)]
    if (share := use.get("exponential_avg_factor", 1.0)) == 1:
        return batch
    pairs = zip(batch, use.inputs[3:], strict=True)
    return [use.op("Add", use.op("Mul", new, share), use.op("Mul", old, 1 - share)) for new, old in pairs]


@meaning("BatchNormWithGlobalNormalization")
def global_normalization(use: Use) -> Value:
    x, mean, variance, offset, scale = use.inputs
    scale = scale if use.get("scale_after_normalization") else number(np.ones(mean.shape), x)
    epsilon = use.attributes["variance_epsilon"]
    return channels_last(
        use.op("BatchNormalization", channels_first(x), scale, offset, mean, variance, epsilon=epsilon)
    )


@meaning("LRN")
def local_response(use: Use) -> Value:
    size = 2 * use.get("depth_radius", 5) + 1
    given = {"alpha": use.get("alpha", 1.0) * size, "beta": use.get("beta", 0.5), "bias": use.get("bias", 1.0)}
    return channels_last(use.op("LRN", channels_first(use[0]), size=size, **given))


@meaning("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits")
def cross_entropy(use: Use) -> list[Value]:
    logits, labels = use.inputs
    if use.name.startswith("Sparse"):
        labels = number(np.eye(logits.shape[-1])[use.exactly(1)], logits)
    terms = use.op("Mul", use.op("LogSoftmax", logits, axis=-1), labels)
    loss = use.op("Neg", use.op("ReduceSum", terms, [-1], keepdims=0))
    return [loss, use.op("Sub", use.op("Softmax", logits, axis=-1), labels)]


@meaning("BiasAddGrad")
def bias_gradient(use: Use) -> Value:
    x = use.channels_last(0)
    return use.op("ReduceSum", x, np.arange(len(x.shape) - 1), keepdims=0)
