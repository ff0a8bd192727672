"""How to draw a valid use of each op."""

import numpy as np
from onnx import helper
from support.op_cases import FAMILIES, FLOATS, NUMBERS, Stored, draw, family, floats, ints

__all__ = ["FAMILIES", "draw"]

MICROSOFT = "com.microsoft"
SINGLE = ("float32",)
WORDS = (*FLOATS, "int32", "int64")
PARAMETERS = {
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
def unary(d, op):
    d.use([opset for opset in (11, 14, 18, 20) if opset >= SINCE.get(op, 0)], SINGLE if op == "Celu" else FLOATS)
    return d.node(op, d.tensor(d.between(1, 9), 67), **d.maybe(**PARAMETERS.get(op, {})))


@family("Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu Equal Less GreaterOrEqual")
def binary(d, op):
    d.use((13, 14, 16), FLOATS if op in ("Sum", "Mean", "PRelu") else WORDS if op == "Pow" else NUMBERS)
    shape = d.shape()
    a, b = d.tensor(*shape), d.tensor(*[d.pick(size, size, 1) for size in shape[d.between(0, len(shape)) :]])
    if op in ("Div", "Mod") and d.dtype.kind != "f":
        b = np.where(b == 0, 3, b).astype(d.dtype)
    if op == "Pow" and (d.dtype.kind != "f" or d.flag()):
        a = a if d.dtype.kind == "f" else a % 200 - 100
        b = np.asarray(d.pick(2, 3, 0, 1, *([0.5, -1, -0.5] if d.dtype.kind == "f" else [])), d.dtype)
    return d.node(op, a, d.weight(b), **({"fmod": int(d.dtype.kind == "f" or d.flag())} if op == "Mod" else {}))


@family("Cast")
def cast(d, op):
    d.use((11, 13, 19), (*NUMBERS, "bool"))
    return d.node(op, d.tensor(5, 9), to=helper.np_dtype_to_tensor_dtype(np.dtype(d.pick(*NUMBERS, "bool"))))


@family("Clip")
def clip(d, op):
    d.use((12, 13), WORDS)
    return d.node(op, d.tensor(4, 9), *(d.pick(None, d.weight(d.tensor())) for _ in range(2)))


@family(
    "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp",
    "ReduceSumSquare",
)
def reduction(d, op):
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
def along_an_axis(d, op):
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


def window(d, rank, dilates=True):
    kernel = d.between(1, 4, rank)
    options = d.maybe(strides=d.between(1, 3, rank), **({"dilations": d.between(1, 2, rank)} if dilates else {}))
    if d.pick(0, 0, 1):
        return kernel, options | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return kernel, options | d.maybe(pads=[d.between(0, width - 1) for width in kernel * 2])


@family("Conv ConvTranspose FusedConv")
def convolution(d, op):
    d.use((10, 11, 13))
    rank, groups, reads, makes = d.pick(1, 2, 2, 3), d.pick(1, 1, 2, 8), d.pick(1, 3, 16), d.pick(1, 2, 8)
    kernel, options = window(d, rank)
    sizes = d.between(7, 10, rank)
    x, bias = d.tensor(d.pick(1, 2), groups * reads, *sizes), d.pick(None, d.weight(d.tensor(groups * makes)))
    if op == "FusedConv":
        options |= {"domain": MICROSOFT, "activation": "HardSigmoid", "activation_params": [0.1, 0.4]}
    if op != "ConvTranspose":
        return d.node(
            op, x, d.weight(d.normal(groups * makes, reads, *kernel, scale=0.3)), bias, group=groups, **options
        )
    strides, dilations = (np.array(options.get(name, [1] * rank)) for name in ("strides", "dilations"))
    if d.pick(0, 0, 0, 1):
        options.pop("pads", None)
        full = strides * (np.array(sizes) - 1) + (np.array(kernel) - 1) * dilations + 1
        options["output_shape"] = (full - d.between(0, 3, rank)).tolist()
    elif d.flag():
        options["output_padding"] = [d.between(0, stride - 1) for stride in strides]
    return d.node(op, x, d.weight(d.normal(groups * reads, makes, *kernel, scale=0.3)), bias, group=groups, **options)


@family("MaxPool AveragePool LpPool")
def pool(d, op):
    d.use((11, 12, 18, 19, 22))
    rank, since = d.pick(1, 2, 2, 3), {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op]
    kernel, options = window(d, rank, d.opset >= since and d.flag())
    if op != "LpPool" or d.opset >= 18:
        options |= d.maybe(ceil_mode=d.flag())
    own = {"MaxPool": {"storage_order": d.flag()}, "LpPool": {"p": d.pick(1, 2, 3)}}
    options |= d.maybe(**own.get(op, {"count_include_pad": d.flag()}))
    x = d.tensor(d.pick(1, 2), d.pick(2, 16), *d.between(7, 10, rank))
    return d.node(op, x, outputs=d.pick(1, 2) if op == "MaxPool" else 1, kernel_shape=kernel, **options)


@family("GlobalAveragePool GlobalMaxPool GlobalLpPool LRN MeanVarianceNormalization")
def whole_image(d, op):
    d.use((11, 13, 18))
    d.style = "negative" if d.plain else d.style
    options = {
        "GlobalLpPool": d.maybe(p=d.pick(1, 3)),
        "LRN": {"size": d.pick(1, 3, 5, 4), **d.maybe(alpha=0.3, beta=0.6, bias=2.0)},
        "MeanVarianceNormalization": d.maybe(axes=d.pick([2, 3], [1, 2, 3], [0, 2, 3])),
    }
    return d.node(op, d.tensor(2, d.between(1, 9), *d.between(2, 30, 2)), **options.get(op, {}))


@family("MaxUnpool")
def unpool(d, op):
    d.use((11,), SINGLE)
    indices = d.random.permutation(2 * 36)[:18].reshape(1, 2, 3, 3)
    shape = d.pick(None, ints([1, 2, 7, 6]))
    return d.node(op, d.tensor(1, 2, 3, 3), indices, shape, kernel_shape=[2, 2], strides=[2, 2])


@family("BatchNormalization InstanceNormalization GroupNormalization LayerNormalization")
def normalization(d, op):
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
def product(d, op):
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
def einsum(d, op):
    d.use((12,), WORDS)
    equations = "ij,jk->ik bij,bjk bhid,bhjd->bhij ii->i ii ij->j ji ij,ij->i i,j ...ij,...jk->...ik ij,jk,kl->il bA,Ac"
    equation, sizes = d.pick(*equations.split()), {}
    terms = equation.partition("->")[0].replace("...", "yz").split(",")
    shapes = [[sizes.setdefault(label, d.between(1, 9)) for label in term] for term in terms]
    return d.node(op, *(d.tensor(*shape) for shape in shapes), equation=equation)


@family("Resize")
def resize(d, op):
    d.use((10, 11, 13, 13, 18, 19), (*FLOATS, "uint8", "int32"))
    shape, mode = (
        [d.pick(1, 2), d.pick(1, 3), *d.pick(d.between(2, 12, 2), [5, 300])],
        d.pick("nearest", "linear", "cubic"),
    )
    scales = [1, 1, *(d.pick(0.5, 0.6, 0.7, 1, 1.5, 2, 3, 2.3, 7 / 3) for _ in range(2))]
    if d.opset == 10:
        return d.node(op, d.tensor(*shape), floats(scales), mode=d.pick("nearest", "linear"))
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    modes += {11: ["tf_half_pixel_for_nn"] * (mode == "nearest"), 19: ["half_pixel_symmetric"]}.get(d.opset, [])
    options = {"mode": mode, "coordinate_transformation_mode": d.pick(*modes)}
    if mode == "nearest":
        options |= d.maybe(nearest_mode=d.pick("round_prefer_ceil", "floor", "ceil"))
    elif d.opset >= 18:
        options |= d.maybe(antialias=d.flag())
    if mode == "cubic":
        options |= d.maybe(cubic_coeff_a=-0.5, exclude_outside=d.flag())
    sizes, roi, first = [*shape[:2], *d.between(1, 20, 2)], None, 0
    by_sizes = d.flag()
    if d.opset >= 18 and d.flag():
        options["axes"], first = [2, 3], 2
        if by_sizes:
            options |= d.maybe(keep_aspect_ratio_policy=d.pick("not_larger", "not_smaller"))
    if options["coordinate_transformation_mode"] == "tf_crop_and_resize":
        roi = floats([0, 0, d.pick(0, 0.3), -0.2][first:] + [1, 1, d.pick(1, 0.8), 1.1][first:])
        options |= d.maybe(extrapolation_value=9.0)
    absent = floats([]) if d.opset == 11 else None
    targets = (absent, ints(sizes[first:])) if by_sizes else (floats(scales[first:]),)
    return d.node(op, d.tensor(*shape), roi or absent, *targets, **options)


@family("Upsample")
def upsample(d, op):
    d.use((7, 9), SINGLE)
    x, scales, mode = d.tensor(1, 2, 5, 6), [1.0, 1.0, d.pick(2.0, 1.5), 3.0], d.pick("nearest", "linear")
    return d.node(op, x, mode=mode, scales=scales) if d.opset == 7 else d.node(op, x, floats(scales), mode=mode)


@family("RNN GRU LSTM")
def recurrent(d, op):
    d.use((11, 14), SINGLE)
    direction, steps, batch = d.pick("forward", "reverse", "bidirectional"), d.pick(1, 5, 40), d.between(1, 3)
    sides, width, hidden = 1 + (direction == "bidirectional"), d.pick(3, 40), d.pick(1, 4, 32)
    rows, options = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[op], {"direction": direction, "hidden_size": hidden}
    if d.pick(0, 0, 1):
        options["clip"] = 0.8
    if d.pick(0, 0, 1):
        first, second = d.pick("Sigmoid", "HardSigmoid"), d.pick("Relu", "Softsign", "Tanh")
        options["activations"] = {"RNN": [second], "GRU": [first, second], "LSTM": [first, second, "Tanh"]}[op] * sides
        if first == "HardSigmoid" and op != "RNN":
            options |= {"activation_alpha": [0.3] * sides, "activation_beta": [0.4] * sides}
    options |= d.maybe(
        **{"GRU": {"linear_before_reset": d.flag()}, "LSTM": {"input_forget": d.pick(0, 0, 1)}}.get(op, {})
    )
    inputs = [
        d.tensor(steps, batch, width),
        Stored(d.normal(sides, rows, width, scale=width**-0.5)),
        Stored(d.normal(sides, rows, hidden, scale=0.7 * hidden**-0.5)),
        d.pick(None, Stored(d.normal(sides, 2 * rows))),
        d.pick(None, np.array(d.between(1, steps, batch), np.int32)),
        d.pick(None, d.normal(sides, batch, hidden)),
    ]
    if op == "LSTM":
        inputs += [
            d.pick(None, d.normal(sides, batch, hidden)),
            d.pick(None, None, Stored(d.normal(sides, 3 * hidden))),
        ]
    return d.node(op, *inputs, outputs=2 + (op == "LSTM"), **options)


@family("GridSample")
def grid_sample(d, op):
    d.use((16, 20), SINGLE)
    mode = d.pick("linear", "nearest", "cubic")
    rank = d.pick(2, 3) if d.opset >= 20 and mode != "cubic" else 2
    grid = d.normal(2, *[6] * rank, rank, scale=d.pick(0.5, 2))
    return d.node(
        op,
        d.tensor(2, 3, *d.between(2, 20, rank)),
        np.round(grid * 4) / 4 if d.style == "tied" else grid,
        mode=f"bi{mode}" if d.opset < 20 and mode != "nearest" else mode,
        **d.maybe(padding_mode=d.pick("border", "reflection"), align_corners=d.flag()),
    )


@family("AffineGrid Det Col2Im DeformConv")
def geometry(d, op):
    d.use((20,), SINGLE)
    if op == "AffineGrid":
        return d.node(op, d.tensor(2, 2, 3), ints([2, 1, *d.between(2, 30, 2)]), align_corners=d.flag())
    if op == "Det":
        return d.node(op, d.tensor(3, *[d.between(1, 5)] * 2))
    if op == "Col2Im":
        return d.node(op, d.tensor(2, 12, 15), ints([5, 6]), ints([3, 2]), pads=[1, 0, 1, 0], strides=[2, 1])
    groups, parts = d.pick(1, 2), d.pick(1, 2)
    inputs = [d.tensor(2, 4, 7, 6), Stored(d.normal(6, 4 // groups, 3, 2)), d.normal(2, parts * 12, 4, 5, scale=2)]
    inputs += [d.pick(None, Stored(d.tensor(6))), d.pick(None, d.normal(2, parts * 6, 4, 5))]
    return d.node(op, *inputs, group=groups, offset_group=parts, pads=[1, 0, 1, 0], strides=[2, 1], kernel_shape=[3, 2])


def boxes(d, count, reach):
    corner = d.random.uniform(-0.1, 0.8, (count, 2)) * reach
    found = np.concatenate([corner, corner + d.random.uniform(0.02, 0.5, (count, 2)) * reach], axis=1)
    return (np.round(found) if d.style == "tied" else found).astype(d.dtype)


@family("RoiAlign MaxRoiPool")
def roi(d, op):
    d.use((11, 16), SINGLE)
    x, scale, images = d.tensor(2, 3, 12, 15), d.pick(1.0, 0.25, 0.3), np.array(d.between(0, 1, 5))
    if op == "MaxRoiPool":
        rois = np.column_stack([images, boxes(d, 5, 14 / scale)]).astype(d.dtype)
        return d.node(op, x, rois, pooled_shape=d.between(1, 4, 2), spatial_scale=scale)
    options = d.maybe(mode=d.pick("avg", "avg", "max"), output_height=3, output_width=4, sampling_ratio=d.pick(0, 2))
    if d.opset >= 16:
        options |= d.maybe(coordinate_transformation_mode=d.pick("half_pixel", "output_half_pixel"))
    return d.node(op, x, boxes(d, 5, 14 / scale), images, spatial_scale=scale, **options)


@family("NonMaxSuppression")
def suppression(d, op):
    d.use((11,), SINGLE)
    limits = [ints([d.pick(3, 50)]), floats([d.pick(0, 0.3, 0.5)]), d.pick(None, floats([0.5]))]
    return d.node(
        op, np.abs(boxes(d, 40, 20)).reshape(2, 20, 4), d.tensor(2, 3, 20), *limits, center_point_box=d.flag()
    )


@family("DFT STFT")
def fourier(d, op):
    d.use((17, 20), SINGLE)
    length, parts = d.pick(5, 16, 100, 400, 512), d.pick(1, 2)
    onesided = int(parts == 1 and d.flag())
    if op == "STFT":
        taper = d.pick(None, Stored(np.hanning(length).astype(d.dtype)))
        return d.node(op, d.tensor(2, 3 * length, parts), ints(length // 2), taper, ints(length), onesided=onesided)
    padded = d.pick(None, None, ints(length + d.pick(-2, 3)))
    return d.node(op, d.tensor(2, length, parts), padded, onesided=onesided, inverse=int(not onesided and d.flag()))


@family("Pad")
def pad(d, op):
    d.use((11, 13, 18, 19), NUMBERS)
    shape, mode = d.between(4, 7, d.between(1, 4)), d.pick("constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    axes = [d.axis(len(shape))] if d.opset >= 18 and d.flag() else None
    pads = d.between(d.pick(0, 0, -1), 3, 2 * len(axes or shape))
    return d.node(op, d.tensor(*shape), ints(pads), d.pick(None, Stored(d.tensor())), axes and ints(axes), mode=mode)


@family("Slice Gather GatherElements GatherND Split Tile Transpose Trilu Flatten Expand Compress Unique Where")
def movement(d, op):
    d.use((14, 18), NUMBERS)
    shape = d.shape(2)
    x, axis, rank = d.tensor(*shape), d.axis(len(shape)), len(shape)
    size = shape[axis]

    def places(*count):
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
def arrangement(d, op):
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
def scatter(d, op):
    d.use((13, 16, 18), WORDS)
    options = d.maybe(reduction=d.pick("add", "mul", *["max", "min"] * (d.opset >= 18))) if d.opset >= 16 else {}
    rows = np.array(d.between(-5, 4, 3)) if options else d.random.permutation(5)[:3] - 5 * d.flag()
    indices = rows[:, None] if op == "ScatterND" else np.tile(rows[:, None], 4)
    return d.node(op, d.tensor(5, 4), indices, d.tensor(3, 4), **options)


def quantized(d, *shape, dtype=None, scale=0.05):
    """A tensor, its scale and its zero point. Signed bytes have seven bits, which no kernel can saturate on."""
    dtype = np.dtype(dtype or d.dtype)
    low, high = (0, 255) if dtype == np.uint8 else (-64, 63)
    zero = np.array(d.between(100, 140) if dtype == np.uint8 else d.pick(0, 3), dtype)
    return [np.array(d.between(low, high, shape), dtype), floats(scale * d.pick(1, 0.625, 1.3)), Stored(zero)]


@family("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def quantization(d, op):
    d.use((13, 19), ("uint8", "int8"))
    (levels, scale, zero), x = quantized(d, 4, 3, 30), d.tensor(4, 3, 30, dtype="float32")
    if op == "DynamicQuantizeLinear":
        return d.node(op, x, outputs=3)
    if d.flag():
        scale, zero = floats([0.5, 0.1, 0.03]), Stored(np.array([0, 5, 9], d.dtype))
    return d.node(op, x if op == "QuantizeLinear" else levels, scale, zero)


@family("QLinearConv ConvInteger QLinearMatMul MatMulInteger QGemm MatMulIntegerToFloat DynamicQuantizeMatMul")
def quantized_product(d, op):
    d.use((13,), ("uint8",))
    kernel, options = window(d, 2) if "Conv" in op else ([], {})
    shapes = ([2, 4, 8, 9], [6, 4, *kernel]) if kernel else ([5, 40], [40, 6])
    a, b = quantized(d, *shapes[0]), quantized(d, *shapes[1], dtype=d.pick("uint8", "int8"))
    b[0], out, bias = Stored(b[0]), quantized(d, scale=2)[1:], d.pick(None, Stored(d.tensor(6, dtype="int32")))
    if d.flag():
        b[1:] = floats(d.random.uniform(0.02, 0.06, 6)), Stored(np.full(6, b[2].array))
    inputs = {
        "QLinearConv": [*a, *b, *out, bias],
        "QLinearMatMul": [*a, *b, *out],
        "QGemm": [*a, *b, bias, *d.pick(out, [])],
        "MatMulIntegerToFloat": [a[0], b[0], a[1], b[1], a[2], b[2], d.tensor(6, dtype="float32")],
        "DynamicQuantizeMatMul": [d.tensor(5, 40, dtype="float32"), *b],
    }.get(op, [a[0], b[0], a[2], b[2]])
    return d.node(op, *inputs, domain="" if op.startswith("QL") or op.endswith("Integer") else MICROSOFT, **options)


@family(
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearConcat QLinearAveragePool",
    "QLinearGlobalAveragePool",
)
def quantized_contrib(d, op):
    d.use((13,), ("uint8", "int8"))
    a, b = quantized(d, 2, 5, 6, 7), quantized(d, 2, 5, 6, 7)
    out = quantized(d, scale=1 / 256 if op in ("QLinearSigmoid", "QLinearSoftmax") else 0.05)[1:]
    inputs = [*out, *a, *b] if op == "QLinearConcat" else [*a, *b * (op in ("QLinearAdd", "QLinearMul")), *out]
    options = {
        "QLinearConcat": {"axis": 1},
        "QLinearLeakyRelu": {"alpha": 0.2},
        "QLinearSoftmax": {"axis": d.pick(1, -1), "opset": d.pick(11, 13)},
        "QLinearAveragePool": {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "channels_last": d.flag()},
        "QLinearGlobalAveragePool": {"channels_last": d.flag()},
    }
    return d.node(op, *inputs, domain=MICROSOFT, **options.get(op, {}))


@family(
    "BiasGelu FastGelu QuickGelu SkipLayerNormalization SkipSimplifiedLayerNormalization SimplifiedLayerNormalization"
)
def transformer_contrib(d, op):
    d.use((13,))
    x, vectors = d.tensor(2, 5, 48), [Stored(d.normal(48)) for _ in range(3)]
    inputs = {
        "QuickGelu": [],
        "SkipLayerNormalization": [d.tensor(2, 5, 48), *vectors[: d.between(1, 3)]],
        "SkipSimplifiedLayerNormalization": [d.tensor(2, 5, 48), *vectors[: d.between(1, 2)]],
    }
    return d.node(op, x, *inputs.get(op, vectors[:1]), domain="" if op.startswith("Simplified") else MICROSOFT)


@family("Attention RotaryEmbedding RMSNormalization")
def transformer(d, op):
    d.use((23,))
    if op == "RMSNormalization":
        return d.node(op, d.tensor(2, 5, 48), Stored(d.normal(48)), **d.maybe(epsilon=0.01))
    if op == "RotaryEmbedding":
        tables = [Stored(function(np.arange(40).reshape(10, 4)).astype(d.dtype)) for function in (np.cos, np.sin)]
        return d.node(op, d.tensor(2, 3, 5, 8), *tables, np.array(d.between(0, 9, (2, 5))), interleaved=d.flag())
    heads, mask = d.pick(2, 4), d.pick(None, d.normal(6, 6))
    options = d.maybe(is_causal=d.flag(), scale=0.2, softcap=d.pick(0.0, 3.0))
    return d.node(op, d.tensor(2, 4, 6, 16), d.normal(2, heads, 6, 16), d.tensor(2, heads, 6, 8), mask, **options)


@family("FusedAttention MultiHeadAttention EmbedLayerNormalization MatMulNBits")
def encoder(d, op):
    d.use((13,), SINGLE)
    lengths = np.array(d.between(1, 5, 2), np.int32)
    visible = (np.arange(5) < lengths[:, None]).astype(np.int32)
    if op == "MatMulNBits":
        weights, zeros = (Stored(np.array(d.between(0, 255, shape), np.uint8)) for shape in ((6, 3, 8), (6, 2)))
        inputs = [d.tensor(2, 5, 40), weights, Stored(d.normal(6, 3)), d.pick(None, zeros)]
        return d.node(op, *inputs, domain=MICROSOFT, K=40, N=6, bits=4, block_size=16)
    if op == "EmbedLayerNormalization":
        words, segments = (np.array(d.between(0, 6, (2, 5)), np.int32) for _ in range(2))
        tables = [*(d.tensor(7, 16) for _ in range(3)), d.normal(16), d.normal(16)]
        return d.node(op, words, segments, *map(Stored, tables), visible, domain=MICROSOFT, outputs=2)
    options = {"domain": MICROSOFT, "num_heads": 2, **d.maybe(scale=0.1, unidirectional=d.flag())}
    mask, bias, shift = d.pick(None, lengths, visible), d.pick(None, d.normal(2, 2, 5, 5)), Stored(d.normal(48))
    if op == "MultiHeadAttention":
        return d.node(op, d.normal(2, 5, 16), d.normal(2, 5, 16), d.tensor(2, 5, 16), shift, mask, bias, **options)
    return d.node(
        "Attention", d.normal(2, 5, 16), Stored(d.normal(16, 48, scale=0.3)), shift, mask, None, bias, **options
    )
