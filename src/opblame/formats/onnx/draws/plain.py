"""Arithmetic, reductions and data movement."""

from typing import Any

import numpy as np
from onnx import helper

from opblame.formats.onnx.draws.dice import (
    FLOATS,
    MICROSOFT,
    NUMBERS,
    SINGLE,
    WORDS,
    Dice,
    OpCase,
    Stored,
    family,
    ints,
)

PARAMETERS: dict[str, dict[str, Any]] = {
    "Celu": {"alpha": 2.0},
    "Elu": {"alpha": 0.3},
    "Gelu": {"approximate": "tanh"},
    "HardSigmoid": {"alpha": 0.4, "beta": 0.3},
    "LeakyRelu": {"alpha": 1.5},
    "Selu": {"alpha": 2.0, "gamma": 3.0},
    "Shrink": {"lambd": 1.0, "bias": 0.25},
    "ThresholdedRelu": {"alpha": 0.5},
}
SINCE = {"Celu": 12, "Gelu": 20, "HardSwish": 14, "Mish": 18}


@family(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu",
    "Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh",
    "ThresholdedRelu",
)
def unary(d: Dice, op: str) -> OpCase:
    d.use([opset for opset in (11, 14, 18, 20) if opset >= SINCE.get(op, 0)], SINGLE if op == "Celu" else FLOATS)
    return d.node(op, d.tensor(d.between(1, 9), 67), **d.maybe(**PARAMETERS.get(op, {})))


@family("Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu Equal Less GreaterOrEqual")
def binary(d: Dice, op: str) -> OpCase:
    d.use((13, 14, 16), FLOATS if op in ("Sum", "Mean", "PRelu") else WORDS if op == "Pow" else NUMBERS)
    shape = d.shape()
    a, b = d.tensor(*shape), d.tensor(*[d.pick(size, size, 1) for size in shape[d.between(0, len(shape)) :]])
    if op in ("Div", "Mod") and d.dtype.kind != "f":
        b = np.where(b == 0, 3, b).astype(d.dtype)
    if op == "Pow" and (d.dtype.kind != "f" or d.flag()):
        a = a if d.dtype.kind == "f" else a % 200 - 100
        b = np.asarray(d.pick(2, 3, 0, 1, *([0.5, -1, -0.5] if d.dtype.kind == "f" else [])), d.dtype)
    operand = d.weight(b)
    options: dict[str, Any] = {"fmod": int(d.dtype.kind == "f" or d.flag())} if op == "Mod" else {}
    return d.node(op, a, operand, **options)


@family("Cast")
def cast(d: Dice, op: str) -> OpCase:
    d.use((11, 13, 19), (*NUMBERS, "bool"))
    return d.node(op, d.tensor(5, 9), to=helper.np_dtype_to_tensor_dtype(np.dtype(d.pick(*NUMBERS, "bool"))))


@family("Clip")
def clip(d: Dice, op: str) -> OpCase:
    d.use((12, 13), WORDS)
    return d.node(op, d.tensor(4, 9), *(d.pick(None, d.weight(d.tensor())) for _ in range(2)))


@family(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp",
    "ReduceSumSquare",
)
def reduction(d: Dice, op: str) -> OpCase:
    d.use((11, 13, 18), FLOATS if "Log" in op or op == "ReduceProd" else WORDS)
    d.style = "negative" if d.plain and op in ("ReduceSum", "ReduceMean") else d.style  # sums that do not cancel
    shape = [2, 3] if op == "ReduceProd" else d.pick(d.shape(), d.shape(), [3, 700])
    if not d.plain and d.between(0, 9) == 0:
        shape[0] = 0
    axes = [axis - len(shape) * d.flag() for axis in range(len(shape)) if d.flag()]
    if d.opset >= (13 if op == "ReduceSum" else 18):
        options = d.maybe(keepdims=d.flag(), noop_with_empty_axes=d.flag())
        return d.node(op, d.tensor(*shape), ints(axes) if axes or d.flag() else None, **options)
    return d.node(op, d.tensor(*shape), **d.maybe(keepdims=d.flag(), **({"axes": axes} if axes else {})))


@family("Softmax LogSoftmax Hardmax LpNormalization ArgMax ArgMin CumSum TopK")
def along_an_axis(d: Dice, op: str) -> OpCase:
    d.use((11, 12, 13, 14), WORDS if op in ("ArgMax", "ArgMin", "CumSum", "TopK") else FLOATS)
    shape = d.pick(d.shape(2), [2, 300])
    x, axis = d.tensor(*shape), d.axis(len(shape))
    if op == "CumSum":
        return d.node(op, x, ints(axis), **d.maybe(exclusive=d.flag(), reverse=d.flag()))
    if op == "TopK":
        return d.node(op, x, ints([d.between(1, shape[axis])]), outputs=2, axis=axis, **d.maybe(largest=d.flag()))
    options = {"p": d.pick(1, 2)} if op == "LpNormalization" else {}
    if op.startswith("Arg"):
        options = {"keepdims": d.flag(), **({"select_last_index": d.flag()} if d.opset >= 12 else {})}
    return d.node(op, x, **d.maybe(axis=axis, **options))


@family("BatchNormalization InstanceNormalization GroupNormalization LayerNormalization")
def normalization(d: Dice, op: str) -> OpCase:
    d.use({"LayerNormalization": (17,), "GroupNormalization": (18, 21)}.get(op, (11, 15)))
    shape, options = [2, 6, *d.between(2, 20, d.between(1, 3))], d.maybe(epsilon=d.pick(1e-3, 1e-12))
    each = [6]
    if op == "LayerNormalization":
        options["axis"] = d.axis(len(shape))
        each = shape[options["axis"] :]
    if op == "GroupNormalization":
        options["num_groups"] = d.pick(1, 2, 3, 6)
        each = [6 if d.opset >= 21 else options["num_groups"]]
    parameters = [d.normal(*each), d.normal(*each)]
    if op == "BatchNormalization":
        parameters += [d.tensor(6), np.abs(d.normal(6))]
    return d.node(op, d.tensor(*shape), *map(Stored, parameters), **options)


@family("MatMul Gemm FusedGemm FusedMatMul")
def product(d: Dice, op: str) -> OpCase:
    d.use((11, 13), WORDS if op == "MatMul" else FLOATS)
    m, k, n = d.between(1, 9), d.pick(1, 7, 64, 1000), d.between(1, 40)
    if op == "MatMul":
        a, b = d.pick([k], [m, k], [2, 1, m, k]), d.pick([k], [k, n], [3, k, n])
        return d.node(op, d.tensor(*a), d.weight(d.tensor(*b)))
    options = d.maybe(transA=d.flag(), transB=d.flag(), alpha=0.7)
    a, b = [m, k][:: -1 if options.get("transA") else 1], [k, n][:: -1 if options.get("transB") else 1]
    if op == "FusedMatMul":
        batch = d.flag()
        a = [a[0], 3, a[1]] if batch else [3, *a]
        return d.node(op, d.tensor(*a), d.tensor(3, *b), domain=MICROSOFT, transBatchA=batch, **options)
    if op == "FusedGemm":
        options |= {"domain": MICROSOFT, "activation": "LeakyRelu", "activation_alpha": 0.2}
    bias = d.pick(None, d.weight(d.tensor(*d.pick([n], [m, 1], [m, n], []))))
    return d.node(op, d.tensor(*a), d.weight(d.tensor(*b)), bias, **options, **d.maybe(beta=d.pick(0.0, -2.0)))


@family("Einsum")
def einsum(d: Dice, op: str) -> OpCase:
    d.use((12,), WORDS)
    equations = "ij,jk->ik bij,bjk bhid,bhjd->bhij ii->i ii ij->j ji ij,ij->i i,j ...ij,...jk->...ik ij,jk,kl->il bA,Ac"
    equation, sizes = d.pick(*equations.split()), dict[str, int]()
    terms = equation.partition("->")[0].replace("...", "yz").split(",")
    shapes = [[sizes.setdefault(label, d.between(1, 9)) for label in term] for term in terms]
    return d.node(op, *(d.tensor(*shape) for shape in shapes), equation=equation)


@family("DFT STFT")
def fourier(d: Dice, op: str) -> OpCase:
    d.use((17, 20), SINGLE)
    length, parts = d.pick(5, 16, 100, 400, 512), d.pick(1, 2)
    onesided = int(parts == 1 and d.flag())
    if op == "STFT":
        taper = d.pick(None, Stored(np.hanning(length).astype(d.dtype)))
        return d.node(op, d.tensor(2, 3 * length, parts), ints(length // 2), taper, ints(length), onesided=onesided)
    padded = d.pick(None, None, ints(length + d.pick(-2, 3)))
    return d.node(op, d.tensor(2, length, parts), padded, onesided=onesided, inverse=int(not onesided and d.flag()))


@family("Pad")
def pad(d: Dice, op: str) -> OpCase:
    d.use((11, 13, 18, 19), NUMBERS)
    shape, mode = d.between(4, 7, d.between(1, 4)), d.pick("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    axes = [d.axis(len(shape))] if d.opset >= 18 and d.flag() else None
    pads = d.between(d.pick(0, 0, -1), 3, 2 * len(axes or shape))
    return d.node(op, d.tensor(*shape), ints(pads), d.pick(None, Stored(d.tensor())), axes and ints(axes), mode=mode)


@family("Slice Gather GatherElements GatherND Split Tile Transpose Trilu Flatten Expand Compress Unique Where")
def movement(d: Dice, op: str) -> OpCase:
    d.use((14, 18), NUMBERS)
    shape = d.shape(2)
    x, axis, rank = d.tensor(*shape), d.axis(len(shape)), len(shape)
    size = shape[axis]

    def places(*count: int) -> Any:
        return d.weight(np.array(d.between(-size, size - 1, count)))

    bounds = [ints([d.pick(d.between(-9, 9), d.between(-9, 9), 2**63 - 1, -(2**63))]) for _ in range(2)]
    step = d.pick(1, 2, -1, -3)
    if d.plain:
        bounds = [ints([0]), ints([size])] if step > 0 else [ints([-1]), ints([-size - 1])]
    inputs, options = {
        "Slice": ([*bounds, ints([axis]), ints([step])], {}),
        "Gather": ([places(*d.shape(0, 2))], {"axis": axis}),
        "GatherElements": ([places(*shape)], {"axis": axis}),
        "GatherND": ([np.array(d.between(-shape[1], shape[1] - 1, (shape[0], 3, 1)))], {"batch_dims": 1}),
        "Split": ([ints([size // 2, size - size // 2])], {"axis": axis, "outputs": 2}),
        "Tile": ([ints(d.between(1, 3, rank))], {}),
        "Transpose": ([], d.maybe(perm=d.random.permutation(rank).tolist())),
        "Trilu": ([ints(d.between(-3, 3))], d.maybe(upper=d.flag())),
        "Flatten": ([], d.maybe(axis=axis)),
        "Expand": ([ints([2, *[1] * rank])], {}),
        "Compress": ([d.tensor(size, dtype=bool)], d.maybe(axis=axis)),
        "Unique": ([], {"outputs": 4, **d.maybe(axis=axis, sorted=d.flag())}),
        "Where": ([], {}),
    }[op]
    if op == "Where":
        return d.node(op, d.tensor(shape[-1], dtype=bool), x, d.tensor(1))
    return d.node(op, x, *inputs, **options)


@family("DepthToSpace SpaceToDepth ReverseSequence OneHot Range")
def arrangement(d: Dice, op: str) -> OpCase:
    d.use((11, 13), WORDS)
    if op == "OneHot":
        return d.node(op, np.array(d.between(-6, 6, (3, 4))), ints(5), Stored(d.tensor(2)), **d.maybe(axis=d.axis(3)))
    if op == "Range":
        step = d.pick(1, -2, 3) if d.dtype.kind == "i" else d.pick(0.1, -0.3, 1.0)
        return d.node(op, *(np.array(value, d.dtype) for value in (1, 1 + step * d.pick(7, 30.5, 1000), step)))
    if op == "ReverseSequence":
        time = d.flag()
        return d.node(op, d.tensor(4, 4, 3), np.array(d.between(1, 4, 4)), time_axis=time, batch_axis=1 - time)
    options = d.maybe(mode=d.pick("DCR", "CRD")) if op == "DepthToSpace" else {}
    return d.node(op, d.tensor(2, 36, 6, 12), blocksize=d.pick(2, 3), **options)


@family("ScatterElements ScatterND")
def scatter(d: Dice, op: str) -> OpCase:
    d.use((13, 16, 18), WORDS)
    options = d.maybe(reduction=d.pick("add", "mul", *["max", "min"] * (d.opset >= 18))) if d.opset >= 16 else {}
    rows = np.array(d.between(-5, 4, 3)) if options else d.random.permutation(5)[:3] - 5 * d.flag()
    indices = rows[:, None] if op == "ScatterND" else np.tile(rows[:, None], 4)
    return d.node(op, d.tensor(5, 4), indices, d.tensor(3, 4), **options)
