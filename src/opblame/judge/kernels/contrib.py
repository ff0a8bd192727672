"""ONNX Runtime's own ops, which optimised and quantised models hold, spelled as the standard ops that they fuse."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from opblame.judge.kernels.call import Call, kernel, radius_of
from opblame.judge.thresholds import MARGIN
from opblame.model.values import NotReplayable, Value


def _microsoft(*names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names]


def decline_others(call: Call, inputs: Collection[int], attributes: Collection[str], outputs: int = 1) -> None:
    """These ops gain options with each release. One that is not known here is not guessed at."""
    others = [f"input {index}" for index, value in enumerate(call.inputs) if value and index not in inputs]
    others += [name for name, value in call.attributes.items() if value and name not in attributes]
    if call.outputs > outputs:
        others.append(f"{call.outputs} outputs")
    if others:
        raise NotReplayable(f"{call.name} with {others[0]}")


def _plus(call: Call, x: Value, *addends: Value | None) -> Value:
    given = [addend for addend in addends if addend is not None]
    return call.calculator.op("Sum", x, *given) if given else x


@kernel(*_microsoft("Gelu", "BiasGelu", "FastGelu"))
def gelu(call: Call) -> Value:
    approximate = "tanh" if call.name == "FastGelu" else "none"
    return call.calculator.op("Gelu", _plus(call, call[0], call.optional(1)), approximate=approximate)


@kernel(*_microsoft("QuickGelu"))
def quick_gelu(call: Call) -> Value:
    return call.calculator.op("Swish", call[0], alpha=call.get("alpha", 1.702))


def _activated(call: Call, x: Value, parameters: Sequence[float | None]) -> Value:
    name = call.get("activation")
    if not name:
        return x
    if name not in ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Clip", "Elu", "Softplus", "Softsign"):
        raise NotReplayable(f"{call.name} with the activation {name}")
    names = {"Clip": ["min", "max"], "HardSigmoid": ["alpha", "beta"], "LeakyRelu": ["alpha"], "Elu": ["alpha"]}
    given = {key: value for key, value in zip(names.get(name, ()), parameters, strict=False) if value is not None}
    return call.calculator.op(name, x, **given)


@kernel(*_microsoft("FusedConv"))
def fused_conv(call: Call) -> Value:
    result = call.calculator.apply("Conv", call.inputs[:3], call.attributes)[0]
    return _activated(call, _plus(call, result, call.optional(3)), call.get("activation_params", ()))


@kernel(*_microsoft("FusedGemm"))
def fused_gemm(call: Call) -> Value:
    result = call.calculator.apply("Gemm", call.inputs, call.attributes)[0]
    return _activated(call, result, [call.get("activation_alpha"), call.get("activation_beta")])


@kernel(*_microsoft("FusedMatMul", "TransposeMatMul"))
def fused_matmul(call: Call) -> Value:
    op = call.calculator.op

    def operand(x: Value, side: str) -> Value:
        order = list(range(x.array.ndim))
        if call.get(f"transBatch{side}"):
            order = [*order[1:-1], order[0], order[-1]]
        if call.get(f"trans{side}"):
            order[-2:] = order[-2:][::-1]
        return op("Transpose", x, perm=order)

    return op("Mul", op("MatMul", operand(call[0], "A"), operand(call[1], "B")), call.get("alpha", 1.0))


@kernel("SimplifiedLayerNormalization")
def simplified_normalization(call: Call) -> list[Value]:
    result, _, inverse = call.calculator.apply("RMSNormalization", call.inputs, call.attributes)
    return [result, inverse]


@kernel(*_microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"))
def skip_normalization(call: Call) -> list[Value]:
    centred = call.name == "SkipLayerNormalization"
    total = _plus(call, call[0], call[1], call.optional(4 if centred else 3))
    result, *statistics = call.calculator.apply(
        "LayerNormalization" if centred else "RMSNormalization",
        [total, call[2], call.optional(3) if centred else None],
        {"epsilon": call.get("epsilon", 1e-12)},
    )
    # The statistics are outputs for training, which inference kernels leave unwritten.
    return [result, *(Value(value.array, value.dtype, any_shape=True) for value in statistics), total]


def _real(call: Call, index: int, axis: int = 1) -> Value:
    """The quantised tensor at `index`, which its scale and zero point follow."""
    return call.calculator.op("DequantizeLinear", call[index], call[index + 1], call.optional(index + 2), axis=axis)


def _quantized(call: Call, x: Value, index: int, like: Value) -> Value:
    zero = call.optional(index + 1) or Value.exact(np.zeros((), like.dtype))
    return call.calculator.op("QuantizeLinear", x, call[index], zero)


@kernel(*_microsoft("QLinearAdd", "QLinearMul"))
def quantized_pair(call: Call) -> Value:
    result = call.calculator.op(call.name.removeprefix("QLinear"), _real(call, 0), _real(call, 3))
    return _quantized(call, result, 6, call[0])


@kernel(*_microsoft("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"))
def quantized_single(call: Call) -> Value:
    op, x, attributes = call.calculator.op, _real(call, 0), dict(call.attributes)
    rank, turned = x.array.ndim, attributes.pop("channels_last", 0)
    x = op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)]) if turned else x
    result = call.calculator.apply(call.name.removeprefix("QLinear"), [x], attributes)[0]
    return _quantized(call, op("Transpose", result, perm=[0, *range(2, rank), 1]) if turned else result, 3, call[0])


@kernel(*_microsoft("QLinearSoftmax"))
def quantized_softmax(call: Call) -> Value:
    attributes = {"axis": call.get("axis", -1)}
    result = call.calculator.apply("Softmax", [_real(call, 0)], attributes, opset=call.get("opset", 13))[0]
    return call.calculator.loosen(_quantized(call, result, 3, call[0]), 1 / MARGIN)  # it works from a table


@kernel(*_microsoft("QLinearConcat"))
def quantized_concat(call: Call) -> Value:
    parts = (_real(call, index) for index in range(2, len(call.inputs), 3))
    return _quantized(call, call.calculator.op("Concat", *parts, axis=call.get("axis")), 0, call[2])


def _scaled(call: Call, sums: Value, *scales: Value | float) -> Value:
    """Some kernels dequantise first, and so sum in floats."""
    wide = sums.array.astype(np.float64)
    summed = call.arithmetic.summation(call[0].shape[-1]) * (np.abs(wide) + np.abs(wide).sum() / max(wide.size, 1))
    result = call.rounded(wide, call[2 if call.name != "QGemm" else 1].dtype, radius_of(sums) + 2 * summed)
    for scale in scales:
        result = call.calculator.op("Mul", result, scale)
    return result


@kernel(*_microsoft("QGemm"))
def quantized_gemm(call: Call) -> Value:
    op = call.calculator.op
    a, b = (op("Transpose", call[i]) if call.get(flag) else call[i] for i, flag in ((0, "transA"), (3, "transB")))
    sums = op("MatMulInteger", a, b, call.optional(2), call.optional(5))
    sums = sums if call.optional(6) is None else op("Add", sums, call[6])
    result = _scaled(call, sums, call[1], call[4], call.get("alpha", 1.0))
    return result if call.optional(7) is None else _quantized(call, result, 7, a)


@kernel(*_microsoft("MatMulIntegerToFloat"))
def integer_matmul_to_float(call: Call) -> Value:
    sums = call.calculator.op("MatMulInteger", call[0], call[1], call.optional(4), call.optional(5))
    return _plus(call, _scaled(call, sums, call[2], call[3]), call.optional(6))


@kernel(*_microsoft("DynamicQuantizeMatMul"))
def dynamic_matmul(call: Call) -> Value:
    if call.disputed("whether DynamicQuantizeMatMul must quantise its activations"):
        return _plus(call, call.calculator.op("MatMul", call[0], _real(call, 1, axis=-1)), call.optional(4))
    a, scale, zero = call.calculator.apply("DynamicQuantizeLinear", [call[0]], {}, outputs=3)
    sums = call.calculator.op("MatMulInteger", a, call[1], zero, call.optional(3))
    return _plus(call, _scaled(call, sums, scale, call[2]), call.optional(4))
