"""Ops as deployed models use them. Each function adds its nodes to a network and returns the last one's output."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opblame.formats.onnx.draws.dice import Stored, floats, ints
from opblame.formats.onnx.draws.network import Network, declared
from opblame.formats.onnx.draws.plain import PARAMETERS, SINCE

Layer = Callable[[Network, str], str]
# By op: how to draw it, and how many draws it gets in a round.
LAYERS: dict[str, tuple[Layer, int]] = {}


def layer(ops: str, draws: int) -> Callable[[Layer], Layer]:
    def register(function: Layer) -> Layer:
        LAYERS.update(dict.fromkeys(ops.split(), (function, draws)))
        return function

    return register


def window(d: Network, *, dilates: bool = True, sizes: tuple[int, ...] = (3, 1, 2, 3, 5)) -> dict[str, Any]:
    size, stride, dilation = d.pick(*sizes), d.pick(1, 2), d.pick(1, 1, 2)
    kernel = d.mostly([size, size], [1, size], [size, 1])
    half = [each // 2 for each in kernel]
    explicit = {"pads": d.pick(half * 2, half * 2, [0] * 4, [0, 0, *half])}
    padding = d.pick(explicit, explicit, explicit, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"})
    dilated = {"dilations": [dilation] * 2} if dilates and dilation > 1 else {}
    return {"kernel_shape": kernel, "strides": [stride] * 2, **dilated, **padding}


def convolve(d: Network, x: Any, reads: int, makes: int, op: str = "Conv", group: int = 1, **options: Any) -> str:
    kernel = options["kernel_shape"]
    shape = [makes, reads // group] if op == "Conv" else [reads, makes // group]
    weight = Stored(d.normal(*shape, *kernel, scale=(reads // group * math.prod(kernel)) ** -0.5))
    bias = Stored(d.normal(makes))
    return d.op(op, x, weight, d.pick(bias, bias, None), group=group, **options)


@layer("Conv", 16)
@layer("ConvTranspose", 4)
def convolution(d: Network, op: str) -> str:
    shape, makes = d.image(), d.pick(8, 4, 16, 5)
    group, makes = d.pick((1, makes), (1, makes), (shape[1], shape[1]), (math.gcd(shape[1], makes), makes))
    return convolve(d, d.tensor(*shape), shape[1], makes, op, group, **window(d))


@layer("Relu Sigmoid Tanh Erf LeakyRelu HardSigmoid HardSwish Gelu Exp Sqrt Neg Abs Elu Softplus Log Floor", 2)
@layer("Identity Dropout Reciprocal Round Ceil Sign Sin Cos Acos Asin Atanh Acosh", 1)
def activation(d: Network, op: str) -> str:
    d.use([SINCE.get(op, 11)])
    x, options = d.tensor(*d.activation()), PARAMETERS.get(op, {})
    if op in ("Acos", "Asin", "Atanh"):
        x = np.sin(x) * d.dtype.type(0.95)
    elif op in ("Sqrt", "Log", "Acosh"):
        x = np.abs(x) + d.dtype.type(1 if op == "Acosh" else 0.01)
    return d.op(op, x, **d.pick({}, options))


@layer("Add Mul Sub Div PRelu", 5)
@layer("Max Min Pow Greater Less", 2)
def arithmetic(d: Network, op: str) -> str:
    shape = d.activation()
    by_channel = [shape[1], *[1] * (len(shape) - 2)]
    other = d.tensor(*d.pick(shape, by_channel, [1, *by_channel], shape[-1:], [], [*shape[:-1], 1]))
    x, y = d.tensor(*shape), d.number(d.pick(2, 3)) if op == "Pow" else d.weight(other)
    return d.op(op, *((x, y) if op in ("PRelu", "Pow") else d.mostly((x, y), (y, x))))


@layer("MaxPool AveragePool", 8)
def pool(d: Network, op: str) -> str:
    options = window(d, dilates=op == "MaxPool" or d.opset >= 19, sizes=(3, 2)) | {"ceil_mode": d.pick(0, 0, 1)}
    return d.op(op, d.tensor(*d.image()), **options, **({"count_include_pad": d.flag()} if op != "MaxPool" else {}))


@layer("Resize", 12)
def resize(d: Network, op: str) -> str:
    shape, factor = d.image(), d.pick(2, 1.5, 0.5, 2, 3, 0.75, 2.5)
    factors = [1, 1, factor, factor]
    if d.mostly(False, True):  # channels last
        shape, factors = [shape[0], *shape[2:], shape[1]], [1, factor, factor, 1]
    options = {"mode": d.pick("linear", "nearest", "linear", "cubic")}
    transformation = d.pick("half_pixel", "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    rounding = d.pick({"nearest_mode": "floor"}, {})
    options |= {"coordinate_transformation_mode": transformation, **(rounding if options["mode"] == "nearest" else {})}
    absent = floats([]) if d.opset < 13 else None
    sizes = ints([int(size * each) for size, each in zip(shape, factors, strict=True)])
    return d.op(op, d.tensor(*shape), absent, *d.pick([floats(factors)], [absent, sizes]), **options)


@layer("Gemm MatMul", 4)
def product(d: Network, op: str) -> str:
    rows, depth, width = d.pick(1, 6, 17), d.channels() * 2, d.pick(10, 16, 33)
    if op == "MatMul":
        batch = d.pick([], [1], [1, 4])
        other = d.pick(Stored(d.normal(depth, width)), d.normal(*batch, depth, width))
        return d.op(op, d.tensor(*batch, rows, depth), other)
    turned, scaling = d.flag(), d.mostly({}, {"alpha": 2.0}, {"beta": 0.5})
    weight = Stored(d.normal(*([width, depth] if turned else [depth, width])))
    return d.op(op, d.tensor(rows, depth), weight, Stored(d.normal(width)), transB=turned, **scaling)


@layer("GlobalAveragePool GlobalMaxPool BatchNormalization InstanceNormalization", 2)
def by_channel(d: Network, op: str) -> str:
    shape = d.image()
    count = {"BatchNormalization": 4, "InstanceNormalization": 2}.get(op, 0)
    return d.op(op, d.tensor(*shape), *(Stored(np.abs(d.normal(shape[1])) + 0.5) for _ in range(count)))


@layer("LayerNormalization", 4)
def layer_normalization(d: Network, op: str) -> str:
    d.use([17])
    shape, axis = d.activation(), d.mostly(-1, -2)
    d.style = d.pick(d.style, d.style, "offset")
    return d.op(op, d.tensor(*shape), *(Stored(d.normal(*shape[axis:])) for _ in range(2)), axis=axis)


@layer("Softmax ReduceMean", 5)
@layer("ReduceSum ReduceMax ArgMax ArgMin LogSoftmax CumSum", 3)
@layer("ReduceMin ReduceL2 TopK", 1)
def along_axes(d: Network, op: str) -> str:
    shape = d.activation()
    d.style = d.pick(d.style, "tied", "tied") if op.startswith("Arg") else d.style
    x, axis = d.tensor(*shape), d.pick(1, -1, d.between(1, len(shape) - 1))
    if op.startswith("Reduce"):
        return d.along(op, x, d.pick([axis], [axis], list(range(len(shape)))[-2:]), keepdims=d.pick(1, 1, 0))
    if op == "CumSum":
        return d.op(op, x, ints(axis))
    if op == "TopK":
        return d.op(op, x, ints([min(3, shape[axis])]), outputs=2, axis=axis)
    return d.op(op, x, axis=axis, **({"keepdims": d.flag()} if op.startswith("Arg") else {}))


def view(d: Network, op: str, x: Any, shape: list[int]) -> str:
    """The same elements, or some of them, in another arrangement."""
    rank = len(shape)
    axis = d.between(min(1, rank - 1), rank - 1)
    if op == "Reshape":
        merged, parted = [*shape[:-2], math.prod(shape[-2:])], [*shape[:-1], math.gcd(shape[-1], 12), -1]
        return d.op(op, x, ints(d.pick(merged, [shape[0], -1], parted, [0, -1, shape[-1]])))
    if op == "Transpose":
        inner = list(range(1, rank))
        turned = d.pick([0, *inner[1:], *inner[:1]], [0, *inner[-1:], *inner[:-1]], [0, *inner[::-1]])
        return d.op(op, x, perm=turned if rank > 2 else list(range(rank))[::-1])
    if op == "Slice":
        start, end, step = d.pick(0, 1, -3), d.pick(shape[axis], -1, 2**63 - 1), d.pick(1, 1, 2)
        return d.op(op, x, ints([start]), ints([end]), ints([axis]), ints([step]))
    if op == "Concat":
        other = d.tensor(*shape[:axis], d.pick(shape[axis], 3), *shape[axis + 1 :])
        return d.op(op, x, other, axis=d.pick(axis, axis - rank))
    if op == "Gather":
        return d.op(op, x, ints(d.pick(0, -1, [shape[axis] - 1, 0, 0])), axis=axis)
    if op == "Split":
        parts = [shape[axis] // 2, shape[axis] - shape[axis] // 2]
        if d.opset < 13:
            return d.op(op, x, outputs=2, axis=axis, split=parts)
        return d.op(op, x, ints(parts), outputs=2, axis=axis)
    return d.along(op, x, [axis]) if op == "Unsqueeze" else d.op(op, x, axis=d.mostly(1, axis))


@layer("Reshape Transpose Concat Slice Flatten Split Gather Unsqueeze", 3)
def movement(d: Network, op: str) -> str:
    shape = d.activation()
    return view(d, op, d.tensor(*shape), shape)


@layer("Pad Clip Squeeze", 3)
def bordered(d: Network, op: str) -> str:
    shape = d.image()
    if op == "Squeeze":
        return d.along(op, d.tensor(*shape[:2], 1, 1), d.pick([2, 3], [-1]))
    if op == "Clip":
        return d.op(op, d.tensor(*shape), d.number(d.pick(0, -1)), d.pick(d.number(6), d.number(0.5), None))
    before, after = d.between(0, 2), d.between(1, 2)
    pads = ints([0, 0, before, before, 0, 0, after, after])
    return d.op(op, d.tensor(*shape), pads, mode=d.pick("constant", "reflect", "edge"))


@layer("Shape", 3)
def shape_of(d: Network, op: str) -> str:
    ends = d.maybe(start=d.pick(1, 2, -1), end=d.pick(-1, 2, 4))
    return d.op(op, d.tensor(*d.activation()), **(ends if d.opset >= 15 else {}))


@layer("If", 2)
def branch(d: Network, op: str) -> str:
    shape, inner = d.activation(), d.pick("Constant", "Neg", "Identity")
    x = None if inner == "Constant" else d.op("Abs", d.tensor(*shape))
    branches: dict[str, Any] = {}
    for side in ("then_branch", "else_branch"):
        name = f"{d.tag}_{side}"
        value: dict[str, Any] = {} if x else {"value": numpy_helper.from_array(d.normal(*shape))}
        node = helper.make_node(inner, [x] if x else [], [name], **value)
        branches[side] = helper.make_graph([node], name, [], [declared(name, d.dtype, shape)])
    return d.op(op, np.array(bool(d.flag())), **branches)


@layer("MatMulInteger ConvInteger", 2)
def integer_product(d: Network, op: str) -> str:
    """Quantisers use the whole range of a byte, or seven bits of it."""
    depth, kind, reach = d.channels(), d.pick(np.int8, np.uint8), d.pick(127, 63)
    shapes = ([6, 4 * depth], [4 * depth, 16]) if op == "MatMulInteger" else ([1, depth, 6, 6], [4, depth, 3, 3])
    middle = 0 if kind == np.int8 else 128
    x, weight = d.random.integers(0, 256, shapes[0]), d.random.integers(middle - reach, middle + reach + 1, shapes[1])
    zeros = d.pick(Stored(np.uint8(120)), None), d.pick(Stored(kind(middle)), Stored(kind(middle)), None)
    return d.op(op, x.astype(np.uint8), Stored(weight.astype(kind)), *zeros)


@layer("ScatterND", 1)
def scatter(d: Network, op: str) -> str:
    """Some are large enough to be split over threads."""
    d.use([16])
    count, reduction = d.pick(6, 20_000), d.pick("add", "none")
    rows = d.random.integers(0, 12, count) if reduction == "add" else d.random.permutation(12)[:6]
    return d.op(op, d.tensor(12, 16), rows[:, None], d.tensor(len(rows), 16), reduction=reduction)


@layer("Cast Where Equal Expand Tile", 1)
def glue(d: Network, op: str) -> str:
    shape = d.activation()
    x = d.tensor(*shape)
    if op == "Cast":
        return d.op(op, x, to=d.pick(TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT16, TensorProto.FLOAT))
    if op == "Where":
        return d.op(op, d.tensor(*shape, dtype=bool), x, d.pick(d.tensor(*shape), d.number(-1e4)))
    if op == "Equal":
        return d.op(op, np.round(x), d.number(0))
    return d.op(op, d.tensor(*shape[:-1], 1), ints(shape if op == "Expand" else [*[1] * len(shape[1:]), 3]))


@layer("And Or Xor Not", 1)
def logic(d: Network, op: str) -> str:
    shape = d.activation()
    return d.op(op, *(d.tensor(*shape, dtype=bool) for _ in range(1 if op == "Not" else 2)))
