"""Ops that rescale by statistics. Their budgets grow with the input's conditioning."""

from __future__ import annotations

import math

import numpy as np

from opblame.judge.kernels.call import Call, kernel, radius_of, spread
from opblame.judge.kernels.contraction import per_channel
from opblame.judge.kernels.reduction import log_sum_exp
from opblame.judge.thresholds import FORGIVEN, MARGIN, SINGLE
from opblame.model.values import Array, NotReplayable, Value


def standardize(call: Call, x: Value, axes: tuple[int, ...], epsilon: float, *, centred: bool = True) -> list[Value]:
    """The standardised tensor, the mean and the reciprocal of the deviation."""
    terms = math.prod(x.shape[axis] for axis in axes)

    def average(array: Array) -> Array:
        return np.asarray(array.sum(axis=axes, keepdims=True) / terms)

    mean = average(x.wide) * centred
    offsets = x.wide - mean
    inverse = 1 / np.sqrt(average(offsets * offsets) + epsilon)
    result = offsets * inverse
    if not call.bounded:
        return [Value(array, x.dtype) for array in (result, mean, inverse)]
    drift, size = call.arithmetic.drift(terms), np.abs(result)
    mean_radius = average(spread(x, call.arithmetic.summation(terms))) * centred + drift * np.abs(mean)
    offset_radius = (spread(x, SINGLE) + mean_radius) * inverse
    one_pass_variance = np.minimum(drift * np.square(mean * inverse), FORGIVEN)
    relative = average(size * spread(x, SINGLE)) * inverse + np.square(mean_radius * inverse) + one_pass_variance
    relative += drift + call.slack(x.dtype, 8, 1)
    return [
        call.rounded(result, x.dtype, offset_radius + size * relative),
        call.rounded(mean, x.dtype, mean_radius),
        call.rounded(inverse, x.dtype, inverse * relative),
    ]


def affine(call: Call, x: Value, scale: Value | None, bias: Value | None) -> Value:
    scaled = x if scale is None else call.calculator.op("Mul", x, scale)
    if bias is None:
        return scaled
    total = call.calculator.op("Add", scaled, bias)
    return call.calculator.loosen(total, call.slack(x.dtype, 2, 0.25) * np.abs(bias.wide))


@kernel("LayerNormalization", "RMSNormalization")
def layer_normalization(call: Call) -> list[Value]:
    x = call[0]
    axes = tuple(range(call.get("axis", -1) % x.array.ndim, x.array.ndim))
    result, *statistics = standardize(call, x, axes, call.get("epsilon", 1e-5), centred=call.name.startswith("Layer"))
    stashed = [Value(value.array, np.dtype("float32"), value.radius) for value in statistics]
    return [affine(call, result, call.optional(1), call.optional(2)), *stashed]


@kernel("InstanceNormalization", "GroupNormalization")
def group_normalization(call: Call) -> Value:
    x, op = call[0], call.calculator.op
    if not x.array.size:
        return x
    groups = call.get("num_groups", x.shape[1])
    grouped = op("Reshape", x, [x.shape[0], groups, -1])
    result = op("Reshape", standardize(call, grouped, (2,), call.get("epsilon", 1e-5))[0], x.shape)
    # Before opset 21 the scale and bias are per group.
    channels = np.arange(x.shape[1]) // (x.shape[1] // call[1].array.size)
    scale, bias = (per_channel(op("Gather", call[index], channels), x.array.ndim) for index in (1, 2))
    return affine(call, result, scale, bias)


@kernel("BatchNormalization")
def batch_normalization(call: Call) -> list[Value]:
    x, op, epsilon = call[0], call.calculator.op, call.get("epsilon", 1e-5)
    scale, bias, mean, variance = (
        value if value.array.ndim > 1 else per_channel(value, x.array.ndim) for value in call.given[1:]
    )
    if call.get("training_mode") or call.outputs > 1:
        return _training(call, scale, bias)
    factor = scale.wide / np.sqrt(variance.wide + epsilon)
    result = x.wide * factor
    result += bias.wide - mean.wide * factor
    if not call.bounded:
        return [Value(result, x.dtype)]
    if any(value.radius is not None for value in (scale, variance)):
        factor_radius = radius_of(op("Div", scale, op("Sqrt", op("Add", variance, epsilon))))
    else:
        factor_radius = np.zeros(())
    # Kernels fold the four parameters into two, so each term's size counts and not only the result's.
    slack = call.slack(x.dtype, 4, 0.3)
    radius = np.abs(factor) * (spread(x, slack) + spread(mean, slack)) + spread(bias, slack)
    if factor_radius.any():
        radius += factor_radius * np.abs(x.wide - mean.wide)
    return [call.rounded(result, x.dtype, radius)]


def _training(call: Call, scale: Value, bias: Value) -> list[Value]:
    x, op, momentum = call[0], call.calculator.op, call.get("momentum", 0.9)
    axes = (0, *range(2, x.array.ndim))
    result, mean, _ = standardize(call, x, axes, call.get("epsilon", 1e-5))
    offsets = op("Sub", x, mean)
    batch = [op("Reshape", mean, [-1]), op("ReduceMean", op("Mul", offsets, offsets), axes, keepdims=0)]
    running = [op("Add", op("Mul", call[3 + i], momentum), op("Mul", batch[i], 1 - momentum)) for i in (0, 1)]
    return [affine(call, result, scale, bias), *(call.calculator.loosen(value, 8 * SINGLE) for value in running)]


@kernel("Softmax", "LogSoftmax")
def softmax(call: Call) -> Value:
    x = call[0]
    first = call.get("axis", -1 if call.opset >= 13 else 1) % max(x.array.ndim, 1)
    axes = (first,) if call.opset >= 13 else tuple(range(first, x.array.ndim))
    shifted = x.wide - np.max(x.wide, axis=axes, keepdims=True, initial=-np.inf)
    logs = shifted - log_sum_exp(shifted, axes)
    result = np.exp(logs) if call.name == "Softmax" else logs
    if not call.bounded:
        return Value(result, x.dtype)
    distance = np.nan_to_num(np.abs(shifted), posinf=0)
    reach = radius_of(x) + call.slack(x.dtype, 2, 0.1) * distance
    terms = math.prod(x.shape[axis] for axis in axes)
    log_radius = reach + log_sum_exp(logs + reach, axes) + call.arithmetic.drift(terms) + call.slack(x.dtype, 32, 1)
    if call.name == "LogSoftmax":  # some kernels add the maximum back to the logarithm, and round there
        return call.rounded(result, x.dtype, log_radius + np.fmin(SINGLE * np.abs(x.wide) / 2, FORGIVEN))
    raised = np.exp(np.minimum(logs + MARGIN * log_radius, math.log(2)))
    # Fused with its quantisation, it is scaled by a whole number of levels: 254 for a step of 1/255.
    coarse = result / 255 / 3 if x.step else 0.0
    return call.rounded(result, x.dtype, (raised - result) / MARGIN + SINGLE / 16 + coarse)


@kernel("LRN")
def local_response(call: Call) -> Value:
    x, size, op = call[0], call.get("size"), call.calculator.op
    share, beta = call.get("alpha", 1e-4) / size, call.get("beta", 0.75)

    def window_sums(array: Array) -> Array:
        padded = np.pad(array, [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (array.ndim - 2))
        return np.asarray(sum(padded[:, start : start + x.shape[1]] for start in range(size)))

    squares = op("Mul", x, x)
    base = call.get("bias", 1.0) + share * window_sums(squares.wide)
    radius = None
    if call.bounded:
        # A sum that slides along the channels keeps the rounding of the largest that it has been.
        sliding = SINGLE * math.sqrt(x.shape[1]) * np.maximum.accumulate(np.abs(base), axis=1)
        radius = abs(share) * window_sums(spread(squares, call.arithmetic.summation(size)))
        radius += np.minimum(sliding, FORGIVEN * np.abs(base))
    return op("Mul", x, op("Pow", call.rounded(base, x.dtype, radius), -beta))


@kernel("LpNormalization")
def lp_normalization(call: Call) -> Value:
    x, op = call[0], call.calculator.op
    norm = op("ReduceL1" if call.get("p", 2) == 1 else "ReduceL2", x, [call.get("axis", -1)])
    divisor = np.where(norm.array == 0, 1.0, norm.array)
    # Some kernels add an epsilon under the root.
    guarded = np.minimum(SINGLE / 2 / np.square(divisor), FORGIVEN) * divisor
    return op("Div", x, call.calculator.loosen(Value(divisor, norm.dtype, norm.radius), guarded))


@kernel("ai.onnx.ml::Normalizer")
def normalizer(call: Call) -> Value:
    op = call.calculator.op
    x = op("Cast", call[0], to="FLOAT")
    norm = op({"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[call.get("norm", "MAX")], x, [-1])
    return op("Div", x, op("Where", op("Equal", norm, np.float32(0)), np.float32(1), norm))


@kernel("MeanVarianceNormalization")
def mean_variance_normalization(call: Call) -> Value:
    x, op = call[0], call.calculator.op
    if call.opset < 9:
        raise NotReplayable("MeanVarianceNormalization as it was before opset 9")
    axes = tuple(axis % x.array.ndim for axis in call.get("axes", (0, 2, 3))) or tuple(range(x.array.ndim))
    result, mean, inverse = standardize(call, x, axes, 1e-300)
    shrunk = op("Div", result, 1 + call.get("epsilon", 1e-9) * inverse.wide)  # its epsilon is outside the root
    shrunk = call.calculator.loosen(shrunk, np.abs(result.wide - shrunk.wide))  # and kernels may leave it out
    if call.opset >= 29 or not call.bounded:
        return shrunk
    # Until then the specification itself takes the variance in one pass.
    slack = call.arithmetic.drift(x.array.size // max(mean.array.size, 1)) + call.slack(x.dtype, 1, 0.5)
    lost = slack * np.square(mean.wide * inverse.wide)
    return call.calculator.loosen(shrunk, np.where(MARGIN * lost < 0.5, lost * np.abs(shrunk.wide), np.inf))
