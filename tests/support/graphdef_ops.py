"""Random valid uses of TensorFlow's ops, with every attribute that changes their meaning."""

import ml_dtypes
import numpy as np
from support.graphdefs import Fed, Net

from opblame.formats.graphdef.protos import AttrValue, DataType, tensor_name

F, I32, I64 = np.float32, np.int32, np.int64
FAMILIES = {}


class Dice:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.generator.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def number(self, low, high):
        return int(self.generator.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def shape(self, low=1, high=4):
        return self.numbers(self.number(low, high), 2, 5)

    def floats(self, *shape, dtype=F):
        return np.asarray(self.generator.normal(size=shape) * 2).astype(dtype)

    def between(self, low, high, *shape):
        return np.asarray(self.generator.uniform(low, high, shape), F)

    def whole(self, low, high, *shape, dtype=I32):
        return np.asarray(self.generator.integers(low, high + 1, shape), dtype)

    def fed(self, *shape, dtype=F):
        return Fed(self.floats(*shape, dtype=dtype))


def family(names):
    """A family's function gives the inputs and attributes, with `outputs` among them if there are several."""

    def register(function):
        FAMILIES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def draw(op, seed, dynamic=False):
    """The graph and its feeds."""
    inputs, attributes = FAMILIES[op](op, Dice([seed, *op.encode()]))
    net, outputs = Net(dynamic), attributes.pop("outputs", 1)
    net.add(op, *inputs, name="op", **attributes)
    return net.graph(*(tensor_name("op", port) for port in range(outputs))), net.feeds


@family("Abs Atan Asinh Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor Identity IsFinite IsInf IsNan Neg OnesLike Relu")
@family("Relu6 Rint Round Selu Sigmoid Sign Sin Sinh Snapshot Softplus Softsign Square Tan Tanh ZerosLike")
@family("L2Loss Reciprocal Shape Size Rank StopGradient")
def _(op, d):
    dtype = d.pick(F, F, F, np.float16, np.float64)
    return [Fed(d.floats(*d.shape(), dtype=dtype) * d.pick(1, 4))], {"T": dtype}


@family("Acos Acosh Asin Atanh Digamma Lgamma Log Log1p Rsqrt Sqrt")
def _(op, d):
    low, high = {"Acos": (-1, 1), "Asin": (-1, 1), "Atanh": (-1, 1), "Acosh": (1, 9)}.get(op, (0, 9))
    return [Fed(d.between(low, high, *d.shape()))], {}


@family("LeakyRelu")
def _(op, d):
    return [d.fed(*d.shape())], {"alpha": d.pick(None, 0.1, 1.5, -0.5)}


def _pair(d):
    shape = d.shape()
    return d.pick(1, -1), [shape, [d.pick(1, size) for size in shape[d.number(0, len(shape)) :]]]


@family("Add AddV2 Div Equal FloorDiv FloorMod Greater GreaterEqual Less LessEqual Maximum Minimum Mod Mul NotEqual")
@family("SquaredDifference Sub TruncateDiv TruncateMod")
def _(op, d):
    order, shapes = _pair(d)
    if d.flag():
        return [Fed(d.whole(1, 9, *each) * d.pick(1, -1)) for each in shapes[::order]], {"T": I32}
    return [d.fed(*each) for each in shapes[::order]], {}


@family("Atan2 DivNoNan MulNoNan Pow RealDiv Xdivy Xlog1py Xlogy")
def _(op, d):
    order, shapes = _pair(d)
    zeros = op.startswith("X") or "NoNan" in op
    x, y = (d.between(0.1, 3, *each) for each in shapes[::order])
    return [Fed(x * (x > zeros)), Fed(y * (y > ("NoNan" in op)))], {}


@family("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift")
def _(op, d):
    return [Fed(d.whole(-99, 99, 7)), Fed(d.whole(0, 20, 7))], {"T": I32}


@family("LogicalAnd LogicalOr LogicalNot")
def _(op, d):
    return [Fed(d.floats(3, 4) > 0) for _ in range(2 - op.endswith("Not"))], {"T": None}


@family("AddN Pack ConcatV2")
def _(op, d):
    shape, count = d.shape(), d.number(2, 4)
    axis, parts = d.number(-len(shape), len(shape) - 1), [d.fed(*shape) for _ in range(count)]
    return parts + [axis] * (op == "ConcatV2"), {"N": count, "axis": axis if op == "Pack" else None}


@family("ClipByValue")
def _(op, d):
    return [d.fed(*d.shape()), -1.0, 0.5], {}


@family("Select SelectV2")
def _(op, d):
    shape = d.shape(2)
    condition = d.floats(*d.pick(shape, [], shape[:1] if op == "Select" else shape[1:])) > 0
    return [Fed(np.asarray(condition)), d.fed(*shape), d.fed(*(shape if op == "Select" else shape[-1:]))], {}


@family("Cast")
def _(op, d):
    source, goal = d.pick(F, I32, np.float16), d.pick(F, I32, I64, bool, np.float16, ml_dtypes.bfloat16)
    return [d.fed(40, dtype=source)], {"T": None, "SrcT": source, "DstT": goal, "Truncate": d.pick(None, None, True)}


@family("Bitcast")
def _(op, d):
    return [Fed(d.whole(0, 999, 3, 2))], {"T": I32, "type": d.pick(np.uint8, I64, np.int16)}


@family("All Any EuclideanNorm Max Mean Min Prod Sum")
def _(op, d):
    shape, logical = d.shape(), op in ("All", "Any")
    axes = [axis - d.pick(0, len(shape)) for axis in range(len(shape)) if d.pick(0, 1, 1)]
    x = d.floats(*shape, dtype=F if op == "EuclideanNorm" else d.pick(F, F, I32))
    return [Fed(x > 0 if logical else x), np.array(axes, I32)], {
        "keep_dims": d.flag(),
        "T": None if logical else x.dtype,
    }


@family("ArgMax ArgMin Cumsum Cumprod CumulativeLogsumexp")
def _(op, d):
    shape = d.shape()
    given = {"output_type": d.pick(I32, I64)} if "Arg" in op else {"exclusive": d.flag(), "reverse": d.flag()}
    return [d.fed(*shape), d.number(-len(shape), len(shape) - 1)], given


@family("Softmax LogSoftmax")
def _(op, d):
    return [Fed(d.floats(*d.shape(2)) * d.pick(1, 20))], {}


@family("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _(op, d):
    if op.startswith("Sparse"):
        return [d.fed(4, 6), Fed(d.whole(0, 5, 4, dtype=I64))], {"outputs": 2}
    return [d.fed(4, 6), Fed(d.between(0, 1, 4, 6))], {"outputs": 2}


@family("MatMul BatchMatMul BatchMatMulV2")
def _(op, d):
    (rows, terms, columns), flags = d.numbers(3, 2, 9), (d.flag(), d.flag())
    batch = [] if op == "MatMul" else d.shape(1, 2)
    other = batch if op != "BatchMatMulV2" else [d.pick(1, size) for size in batch[d.number(0, len(batch)) :]]
    a, b = (
        d.fed(*batch, *[rows, terms][:: -1 if flags[0] else 1]),
        d.fed(*other, *[terms, columns][:: -1 if flags[1] else 1]),
    )
    return [a, b], dict(
        zip(("transpose_a", "transpose_b") if op == "MatMul" else ("adj_x", "adj_y"), flags, strict=True)
    )


@family("Einsum")
def _(op, d):
    equation = d.pick("abc,cde->abde", "aecd,abcd->acbe", "ab,ab->a", "abc,bd->d", "a,b->ba")
    sizes = dict(zip("abcde", d.numbers(5, 2, 4), strict=True))
    return [d.fed(*map(sizes.get, each)) for each in equation.split("->")[0].split(",")], {"equation": equation, "N": 2}


def _layout(d, rank):
    """Its name, and a function that orders (batch, spatial, channels) for it."""
    spatial = "DHW"[-rank:]
    if d.pick(0, 0, 1):
        return f"NC{spatial}", lambda batch, middle, channels: [batch, channels, *middle]
    return f"N{spatial}C", lambda batch, middle, channels: [batch, *middle, channels]


@family("Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2 Conv2DBackpropFilter")
@family("DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter")
def _(op, d):
    rank, depthwise = 3 if "3D" in op else 2, op.startswith("Depthwise")
    layout, order = _layout(d, rank)
    sizes, kernel, channels, batch = d.numbers(rank, 7, 10), d.numbers(rank, 1, 3), d.pick(2, 4), d.number(1, 3)
    strides = [d.number(1, 3)] * rank if depthwise else d.numbers(rank, 1, 3)
    dilations = [1] * rank
    if d.pick(0, 0, 1) and op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput"):
        strides, dilations = dilations, d.numbers(rank, 2, 3)
    padding = d.pick("SAME", "SAME", "VALID", *["EXPLICIT"] * (rank == 2))
    pads = [d.numbers(2, 0, 2) if padding == "EXPLICIT" else [0, 0] for _ in sizes]
    filters = [*kernel, channels // d.pick(1, 1, 1 + (op == "Conv2D")), d.pick(1, 2) if depthwise else d.pick(2, 6)]
    counts = [
        -(-(size if padding == "SAME" else size + sum(pad) - (width - 1) * gap) // step)
        for size, pad, width, gap, step in zip(sizes, pads, kernel, dilations, strides, strict=True)
    ]
    image, result = order(batch, sizes, channels), order(batch, counts, filters[-1] * (channels if depthwise else 1))
    inputs = [d.fed(*image), d.floats(*filters)]
    if "Backprop" in op:
        inputs = [*([image, inputs[1]] if "Input" in op else [inputs[0], filters]), d.fed(*result)]
    explicit = np.ravel(order([0, 0], pads, [0, 0])).tolist() if padding == "EXPLICIT" else None
    given = {"strides": order(1, strides, 1), "dilations": order(1, dilations, 1), "explicit_paddings": explicit}
    return inputs, {**given, "padding": padding, "data_format": layout}


@family("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2")
def _(op, d):
    rank = 3 if "3D" in op else 2
    layout, order = _layout(d, rank)
    x = d.fed(*order(2, d.numbers(rank, 5, 8), 4))
    window, strides = order(1, d.numbers(rank, 2, 4), 1), order(1, d.numbers(rank, 1, 3), 1)
    given = {"padding": d.pick("SAME", "VALID", *["EXPLICIT"] * (op == "MaxPool")), "data_format": layout}
    if given["padding"] == "EXPLICIT":
        given["explicit_paddings"] = np.ravel(order([0, 0], [d.numbers(2, 0, 1), [1, 0]], [0, 0])).tolist()
    elif op == "MaxPool" and layout == "NHWC" and d.pick(0, 0, 1):
        window = strides = [1, 1, 1, 2]
    return ([x, window, strides], given) if op == "MaxPoolV2" else ([x], {**given, "ksize": window, "strides": strides})


@family("Dilation2D ExtractImagePatches MaxPoolWithArgmax")
def _(op, d):
    x, (window, strides, rates) = d.fed(2, 8, 9, 3), ([1, *d.numbers(2, 1, 3), 1] for _ in range(3))
    given = {"padding": d.pick("SAME", "VALID"), "strides": strides}
    if op == "Dilation2D":
        return [x, d.floats(*window[1:3], 3)], {**given, "rates": rates}
    if op == "ExtractImagePatches":
        return [x], {**given, "rates": rates, "ksizes": window}
    return [x], {**given, "ksize": window, "include_batch_in_index": d.flag(), "outputs": 2}


@family("BiasAdd FusedBatchNorm FusedBatchNormV3 SpaceToDepth DepthToSpace")
def _(op, d):
    layout, order = _layout(d, 2)
    x, given = Fed(d.floats(*order(2, [4, 6], 8)) + d.pick(0, 5)), {"data_format": layout}
    if op == "BiasAdd":
        return [x, d.floats(8)], given
    if "Depth" in op:
        return [x], {**given, "block_size": 2}
    given |= {"is_training": d.flag(), "epsilon": d.pick(None, 1e-3), "U": F if op.endswith("V3") else None}
    if given["is_training"]:
        given |= {"exponential_avg_factor": d.pick(None, 0.3), "outputs": d.pick(1, 3)}
    return [x, d.floats(8), d.floats(8), d.floats(8), d.between(0, 2, 8)], given


@family("LRN")
def _(op, d):
    given = {"depth_radius": d.number(1, 5), "alpha": d.pick(None, 1e-3), "beta": d.pick(None, 0.75, 1.0)}
    return [d.fed(2, 3, 3, 9)], {**given, "bias": d.pick(None, 2.0)}


@family("ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor")
def _(op, d):
    corners = d.pick(False, False, True)
    centres = None if op == "ResizeArea" else not corners and d.flag()
    x = d.fed(2, *d.numbers(2, 2, 14), 3, dtype=d.pick(F, F, I32))
    return [x, d.numbers(2, 1, 20)], {"align_corners": corners, "half_pixel_centers": centres, "T": x.array.dtype}


@family("ScaleAndTranslate")
def _(op, d):
    kind = d.pick("box", "gaussian", "keyscubic", "mitchellcubic", "triangle", "lanczos1", "lanczos3", "lanczos5")
    sizes = np.array(d.numbers(2, 3, 20), I32)
    inputs = [d.fed(2, 9, 11, 3), sizes, (sizes / [9, 11]).astype(F), d.between(-1, 1, 2) * d.flag()]
    return inputs, {"kernel_type": kind, "antialias": d.flag()}


@family("CropAndResize")
def _(op, d):
    inputs = [d.fed(2, 7, 9, 3), Fed(d.between(-0.2, 1.2, 4, 4)), d.whole(0, 1, 4), d.numbers(2, 1, 5)]
    return inputs, {"method": d.pick(None, "nearest"), "extrapolation_value": d.pick(None, 2.0)}


@family("AdjustContrastv2 AdjustHue AdjustSaturation HSVToRGB RGBToHSV")
def _(op, d):
    return [Fed(d.between(0, 1, 2, 4, 4, 3)), *[d.between(0, 1)] * op.startswith("Adjust")], {}


def _boxes(d, *shape):
    corners = d.between(0, 0.7, *shape, 2)
    return Fed(np.concatenate([corners, corners + d.between(0.2, 0.5, *shape, 2)], -1))


@family("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _(op, d):
    version = int(op[-1])
    inputs = [_boxes(d, 20), Fed(d.between(0, 1, 20)), d.number(3, 20), 0.3, 0.2, d.pick(0.0, 0.5)]
    given = {"pad_to_max_output_size": d.flag(), "outputs": version - 2} if version > 3 else {}
    return inputs[: {2: 4, 5: 6}.get(version, 5)], given


@family("CombinedNonMaxSuppression")
def _(op, d):
    inputs = [_boxes(d, 2, 12, d.pick(1, 3)), Fed(d.between(0, 1, 2, 12, 3)), d.number(2, 6), d.number(4, 20), 0.3, 0.3]
    return inputs, {"T": None, "pad_per_class": d.flag(), "clip_boxes": d.flag(), "outputs": 4}


@family("StridedSlice TensorStridedSliceUpdate")
def _(op, d):
    x, index = d.floats(4, 5, 6, 3), []
    masks = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    begin, end, strides = d.numbers(3, -3, 2), d.numbers(3, -7, 7), [d.pick(1, 1, 2, -1, -2) for _ in range(3)]
    for place in range(3):
        kind = d.pick(None, "begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask")
        kind = None if kind == "ellipsis_mask" and masks[kind] else kind
        if kind:
            masks[kind] |= 1 << place
        strides[place] = 1 if kind == "shrink_axis_mask" else strides[place]
        ends = (None if kind == "begin_mask" else begin[place], None if kind == "end_mask" else end[place])
        special = {"new_axis_mask": None, "ellipsis_mask": ..., "shrink_axis_mask": begin[place]}
        index.append(special.get(kind, slice(*ends, strides[place])))
    update = [d.fed(*x[tuple(index)].shape)] * op.endswith("Update")
    return [Fed(x), begin, end, strides, *update], {**masks, "Index": I32}


@family("BroadcastTo ExpandDims MatrixBandPart MirrorPad Pad PadV2 Reshape ReverseV2 Roll Slice Squeeze Tile")
@family("Transpose ReverseSequence MatrixDiag MatrixDiagPart MatrixSetDiag")
def _(op, d):
    pads = [[0, 0], *d.whole(0, 2, 2, 2).tolist(), [0, 0]]
    inputs, given = {
        "BroadcastTo": ([[2, 3, 4, 5, 2]], {}),
        "ExpandDims": ([d.number(-5, 4)], {}),
        "MatrixBandPart": ([I64(d.number(-1, 2)), I64(d.number(-1, 1))], {}),
        "MatrixSetDiag": ([d.fed(3, 4, 1)], {}),
        "MirrorPad": ([pads], {"mode": d.pick("REFLECT", "SYMMETRIC")}),
        "Pad": ([pads], {}),
        "PadV2": ([pads, 1.5], {}),
        "Reshape": ([[-1, d.pick(4, 10)]], {}),
        "ReverseSequence": ([d.whole(0, 5, 4, dtype=I64)], {"seq_dim": 2, "batch_dim": 1}),
        "ReverseV2": ([[1, d.pick(-2, 0)]], {}),
        "Roll": ([d.numbers(2, -6, 6), [1, 2]], {"Tshift": I32, "Taxis": I32}),
        "Slice": ([[0, *d.numbers(2, 0, 2), 0], [-1, 2, d.pick(-1, 1), 1]], {"Index": I32}),
        "Squeeze": ([], {"squeeze_dims": d.pick([], [-1], [3])}),
        "Tile": ([d.numbers(4, 1, 2)], {}),
        "Transpose": ([d.generator.permutation(4).astype(I32)], {}),
    }.get(op, ([], {}))
    return [d.fed(3, 4, 5, 1), *inputs], given


@family("Split SplitV Unpack")
def _(op, d):
    x, axis = d.fed(2, 6, 3), d.pick(1, -2)
    if op == "Unpack":
        return [x], {"axis": axis, "num": 6, "outputs": 6}
    return [axis, x] if op == "Split" else [x, np.array([1, -1, 3], I64), axis], {"num_split": 3, "outputs": 3}


@family("SpaceToBatchND BatchToSpaceND")
def _(op, d):
    block, rest = d.numbers(d.number(1, 3), 1, 3), d.shape(0, 2)
    edges = [[d.number(0, 1), d.number(0, 1)] for _ in block]
    if op == "BatchToSpaceND":
        return [d.fed(2 * int(np.prod(block)), *d.numbers(len(block), 3, 4), *rest), block, edges], {}
    return [d.fed(2, *(step * 3 - sum(pad) for step, pad in zip(block, edges, strict=True)), *rest), block, edges], {}


@family("Fill LinSpace Range")
def _(op, d):
    if op == "Range":
        return [Fed(d.between(0, 1)), 7.3, 0.5], {"T": None, "Tidx": F}
    return [d.shape(), d.fed()] if op == "Fill" else [d.fed(), d.fed(), d.number(1, 30)], {}


@family("GatherV2 GatherNd")
def _(op, d):
    x, given = d.fed(3, 4, 5), {"T": None, "Tparams": F, "Tindices": I32}
    if op == "GatherNd":
        return [x, Fed(d.whole(0, 2, *d.shape(0, 2), d.number(1, 3)))], given
    axis = d.number(0, 2)
    batches = d.number(0, axis)
    indices = Fed(d.whole(0, 2, *(3, 4)[:batches], *d.shape(0, 2)))
    return [x, indices, axis - d.pick(0, 3)], {**given, "Taxis": I32, "batch_dims": batches}


@family("ScatterNd TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
def _(op, d):
    depth = d.number(1, 3)
    inputs = [Fed(d.whole(0, 2, 6, depth)), d.fed(6, *(3, 4, 5)[depth:])]
    return [*inputs, [3, 4, 5]] if op == "ScatterNd" else [d.fed(3, 4, 5), *inputs], {"Tindices": I32}


@family("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN")
@family("SparseSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def _(op, d):
    x = d.fed(7, *d.shape(0, 2))
    if op.startswith("Unsorted"):
        return [x, Fed(d.whole(-1, 4, 7)), 6], {"Tindices": I32}
    ids = Fed(np.sort(d.whole(0, 5, 7)))
    return ([x, Fed(d.whole(0, 6, 7)), ids], {}) if op.startswith("Sparse") else ([x, ids], {"Tindices": I32})


@family("OneHot TopKV2 Where Unique UniqueWithCounts InTopKV2 LowerBound UpperBound Bincount DenseBincount")
@family("DynamicPartition DynamicStitch ListDiff InvertPermutation SparseToDense")
def _(op, d):
    ids, places = Fed(d.whole(0, 4, 9)), d.generator.permutation(6).astype(I32)
    bounds = ([Fed(np.sort(d.whole(0, 5, 2, 6))), Fed(d.whole(0, 5, 2, 3))], {"T": I32})
    return {
        "Bincount": ([ids, 4, d.fed(d.pick(0, 9))], {}),
        "DenseBincount": ([Fed(d.whole(0, 4, 2, 9)), 4, d.floats(0)], {"Tidx": I32, "binary_output": d.flag()}),
        "DynamicPartition": ([d.fed(9, 2), ids], {"num_partitions": 5, "outputs": 5}),
        "DynamicStitch": ([places[:2], places[2:], d.fed(2, 3), d.fed(4, 3)], {"N": 2}),
        "InTopKV2": ([d.fed(9, 5), ids, 2], {"T": I32}),
        "InvertPermutation": ([Fed(places)], {"T": I32}),
        "ListDiff": ([ids, [1, 3]], {"T": I32, "outputs": 2}),
        "LowerBound": bounds,
        "OneHot": ([Fed(d.whole(-1, 4, 2, 3, dtype=I64)), 4, 2.0, -1.0], {"axis": d.number(-1, 2)}),
        "SparseToDense": ([Fed(np.sort(places[:3])), [7], d.fed(3), 0.5], {"Tindices": I32}),
        "TopKV2": ([Fed(np.round(d.floats(3, 30))), d.number(1, 30)], {"outputs": 2}),
        "Unique": ([ids], {"T": I32, "outputs": 2}),
        "UniqueWithCounts": ([ids], {"T": I32, "outputs": 3}),
        "UpperBound": bounds,
        "Where": ([Fed(d.floats(*d.shape()) > 0)], {"T": bool}),
    }[op]


@family("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _(op, d):
    given = {"T": None, "num_bits": d.pick(None, 4, 12), "narrow_range": d.flag()}
    if op.endswith("Args"):
        return [d.fed(50, 4)], {**given, "min": d.pick(None, -1.0, 0.5), "max": d.pick(None, 1.0, 3.3)}
    shape = [4] * op.endswith("Channel")
    return [d.fed(50, 4), d.between(-3, 0.5, *shape), d.between(1, 3, *shape)], given


@family("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4")
def _(op, d):
    axis = d.pick(-1, -1, 1)
    given = {"signed_input": d.flag(), "range_given": d.flag(), "narrow_range": d.flag(), "num_bits": d.pick(4, 8)}
    shape, x = [4] * (axis > 0), d.floats(50, 4)
    low = d.between(-3, -1, *shape) * given["signed_input"]
    return [Fed(x if given["signed_input"] else abs(x)), low, d.between(1, 3, *shape)], {**given, "axis": axis}


@family("Dequantize QuantizeV2")
def _(op, d):
    dtype, code = d.pick((np.uint8, DataType.DT_QUINT8), (np.int8, DataType.DT_QINT8))
    given = {"T": AttrValue(type=code), "mode": d.pick("MIN_COMBINED", "MIN_FIRST", "SCALED")}
    limits = [d.between(-3, -1), d.between(1, 3)]
    if op == "QuantizeV2":
        return [d.fed(200), *limits], {**given, "outputs": 3}
    return [("Bitcast", Fed(d.whole(0, 255, 200).astype(dtype)), {"T": dtype, "type": given["T"]}), *limits], given


@family("Cholesky Cross Erfinv MatrixDeterminant MatrixInverse MatrixSolve MatrixTriangularSolve Ndtri NthElement")
def _(op, d):
    matrix = d.floats(2, 3, 3)
    if op in ("Erfinv", "Ndtri"):
        return [Fed(d.between(-(op == "Erfinv"), 1, 40))], {}
    if op == "Cholesky":
        return [Fed(matrix @ matrix.swapaxes(1, 2) + np.eye(3, dtype=F))], {}
    if op == "NthElement":
        return [Fed(matrix), d.number(0, 2)], {"reverse": d.flag()}
    given = {"adjoint": d.flag()} if op.endswith(("Inverse", "Solve")) else {}
    given |= {"lower": d.flag()} if "Triangular" in op else {}
    return [Fed(matrix), *[d.fed(2, 3, 3)] * op.endswith(("Cross", "Solve"))], given


@family("ImageProjectiveTransformV3")
def _(op, d):
    transforms = np.array([1, 0, 0, 0, 1, 0, 0, 0], F) + d.floats(2, 8) * np.array([0.1, 0.1, 1] * 2 + [0.003] * 2, F)
    given = {"interpolation": d.pick("NEAREST", "BILINEAR"), "fill_mode": d.pick("CONSTANT", "NEAREST")}
    return [d.fed(2, 7, 9, 3), Fed(transforms), [6, 8], 0.5], {**given, "T": None, "dtype": F}


@family("FusedPadConv2D FusedResizeAndPadConv2D")
def _(op, d):
    """One image: TensorFlow gets every later one wrong."""
    resizes = "Resize" in op
    inputs = [d.fed(1, 6, 7, 3), *[[9, 8]] * resizes, [[0, 0], [1, 2], [2, 0], [0, 0]], d.floats(3, 2, 3, 4)]
    given = {"mode": d.pick("REFLECT", "SYMMETRIC"), "padding": d.pick("SAME", "VALID")}
    return inputs, {
        **given,
        "strides": [1, *d.numbers(2, 1, 2), 1],
        "resize_align_corners": d.flag() if resizes else None,
    }
