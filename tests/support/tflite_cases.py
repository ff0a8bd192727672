"""Seeded one-op TFLite models, built directly, in each kind of arithmetic that an op has.

graph, feeds = draw("CONV_2D", "int8", seed)
"""

import struct
from dataclasses import replace

import numpy as np
from flatbuffers import flexbuffers
from support.judging import Nobody

from opblame.formats.tflite.building import Builder
from opblame.formats.tflite.parts import Operator, Quantization, Tensor
from opblame.judge.calculator import Float64Calculator
from opblame.judge.replay import Replay

FLOAT = ("float32",)
BYTES = (*FLOAT, "uint8", "int8")
SIGNED = (*FLOAT, "int8", "int16")
ALL = (*BYTES, "int16")
WEIGHTED = (*ALL, "hybrid")
WHOLE = (*FLOAT, "int32")
FAMILIES = {}


def family(kinds, *ops):
    def register(function):
        FAMILIES.update(dict.fromkeys(ops, (function, kinds)))
        return function

    return register


def draw(op, kind, seed):
    case = Case(kind, seed)
    FAMILIES[op][0](case, op)
    return case.graph(case.operators[-1].outputs), case.feeds


def typed(kind, quantization=None):
    return Tensor("", kind.upper(), (), quantization)


class Case(Builder):
    def __init__(self, kind, seed):
        super().__init__(Float64Calculator(bounded=False))
        self.kind, self.random = kind, np.random.default_rng(seed)
        self.is_quantized = kind in ALL[1:]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def sizes(self, rank=None, low=1, high=6):
        return [self.number(low, high) for _ in range(self.number(1, 4) if rank is None else rank)]

    def activation(self):
        return {"fused_activation_function": self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")}

    def window(self, axes="hw"):
        return {"padding": self.pick("SAME", "VALID"), **{f"stride_{axis}": self.number(1, 3) for axis in axes}}

    def covering(self, values):
        low, high = min(np.min(values), 0), max(np.max(values), 0.01)
        if self.kind == "int16":
            return Quantization.of(max(-low, high) / 32767)
        return Quantization.of((high - low) / 255, round(-255 * low / (high - low)) + np.iinfo(self.kind).min)

    def stored(self, values, quantization, dtype):
        scale, zero = quantization.along(values.ndim)
        return np.asarray(np.clip(np.rint(values / scale + zero), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)

    def x(self, shape, positive=False, like=None, constant=False):
        make = self.constant if constant else self.input
        values = self.random.uniform(0.3, 4, shape) if positive else self.random.normal(0.3, 2, shape)
        if self.kind == "int32":
            return make(np.asarray(np.ceil(values * 3), np.int32))
        if not self.is_quantized:
            return make(np.asarray(values, np.float32))
        quantization = self.tensors[like].quantization if like else self.covering(np.append(values, 4))
        return make(self.stored(values, quantization, self.kind), quantization)

    def weights(self, shape, axis):
        values = self.random.normal(0, 0.4, shape)
        if self.kind == "float32":
            return self.constant(values.astype(np.float32))
        if self.kind == "uint8":
            return self.constant(self.stored(values, self.covering(values), np.uint8), self.covering(values))
        others = None if axis is None else tuple(other for other in range(len(shape)) if other != axis)
        quantization = Quantization.of(np.abs(values).max(axis=others) / 127, 0, axis or 0)
        return self.constant(self.stored(values, quantization, np.int8), quantization)

    def bias(self, count, x, w):
        values = self.random.normal(0, 1, count)
        if not self.is_quantized:
            return self.constant(values.astype(np.float32))
        quantization = Quantization.of(self.tensors[x].quantization.scale * self.tensors[w].quantization.scale)
        dtype = np.int64 if self.kind == "int16" else np.int32
        return self.constant(self.stored(values, quantization, dtype), quantization)

    def computed(self, op, *inputs, **options):
        """With the output's scale calibrated on this sample, as a converter would."""
        if not self.is_quantized:
            return self.op(op, *inputs, **options)
        quantization = self.covering(self.value(self.op(op, *inputs, like=typed("float32"), **options)))
        self.operators.pop()
        return self.op(op, *inputs, like=typed(self.kind, quantization), **options)

    def indices(self, high, shape):
        return self.input(np.asarray(self.random.integers(0, high, shape), np.int32))

    def broadcastable(self):
        shape = self.sizes()
        a, b = ([self.pick(size, size, size, 1) for size in shape] for _ in "ab")
        return self.pick((shape, shape), (a, b), (a, b[self.number(0, len(b)) :]), (a[self.number(0, len(a)) :], b))


@family(WEIGHTED, "CONV_2D", "DEPTHWISE_CONV_2D")
def _conv(g, op):
    channels, count, kernel = g.number(1, 6), g.number(1, 3), g.sizes(2, 1, 4)
    options = {**g.window(), **g.activation(), **{f"dilation_{axis}_factor": g.pick(1, 1, 2, 3) for axis in "hw"}}
    if op == "CONV_2D":
        groups = g.pick(1, 1, 1, 2) if g.kind != "hybrid" else 1
        w, outputs, channels = g.weights([2 * count, *kernel, channels], 0), 2 * count, channels * groups
    else:
        w, outputs = g.weights([1, *kernel, channels * count], 3), channels * count
        options["depth_multiplier"] = count
    x = g.x([g.number(1, 2), *g.sizes(2, 10, 14), channels])
    g.computed(op, x, w, g.bias(outputs, x, w), **options)


@family(WEIGHTED, "TRANSPOSE_CONV")
def _transposed_conv(g, op):
    options, kernel, (count, channels), sizes = g.window(), g.sizes(2, 1, 5), g.sizes(2), g.sizes(2, 5, 11)
    spans = kernel if options["padding"] == "VALID" else (1, 1)
    small = [(n - k) // options[f"stride_{axis}"] + 1 for n, k, axis in zip(sizes, spans, "hw", strict=True)]
    x, w = g.x([g.number(1, 2), *small, channels]), g.weights([count, *kernel, channels], 0)
    bias = g.pick([], [g.bias(count, x, w)])
    g.computed(op, [g.shape(x)[0], *sizes, count], w, x, *bias, **options, **(g.activation() if bias else {}))


@family(FLOAT, "Convolution2DTransposeBias")
def _mediapipe_transposed_conv(g, code):
    (count, channels), strides = g.sizes(2), g.sizes(2, 1, 3)
    x, w = g.x([g.number(1, 2), *g.sizes(2, 3, 8), channels]), g.weights([count, *g.sizes(2, 3, 5), channels], 0)
    y, packed = g.add(replace(typed("float32"), name="y")), struct.pack("<3i", g.pick(1, 2), *strides)
    g.append(Operator(y, "CUSTOM", (x, w, g.bias(count, x, w)), (y,), custom_code=code, custom_options=packed))


@family(FLOAT, "CONV_3D", "CONV_3D_TRANSPOSE")
def _conv_3d(g, op):
    options, w = {**g.window("dhw"), **g.activation()}, g.weights([*g.sizes(3, 1, 3), 2, 3], None)
    shape = [1, *g.sizes(3, 4, 6), 2]
    y = g.op("CONV_3D", x := g.x(shape), w, g.bias(3, x, w), **options)
    if op == "CONV_3D_TRANSPOSE":
        g.op(op, shape, w, y, like=typed("float32"), **options)


@family(WEIGHTED, "FULLY_CONNECTED")
def _fully_connected(g, op):
    count, depth = g.number(1, 9), g.pick(3, 16, 70, 300)
    x, w = g.x([*g.sizes(g.number(1, 2)), depth]), g.weights([count, depth], g.pick(None, 0))
    options = {"keep_num_dims": g.pick(False, True), "asymmetric_quantize_inputs": g.pick(False, g.kind == "hybrid")}
    g.computed(op, x, w, g.pick("", g.bias(count, x, w), g.bias(count, x, w)), **options, **g.activation())


@family((*SIGNED, "hybrid"), "BATCH_MATMUL")
def _batch_matmul(g, op):
    (m, n), k, batch, adj_x, adj_y = g.sizes(2), g.number(1, 40), g.sizes(g.number(0, 2)), *g.sizes(2, 0, 1)
    a = g.x([*batch, *((k, m) if adj_x else (m, k))])
    shape = [*g.pick(batch, batch[1:], [1] * len(batch)), *((n, k) if adj_y else (k, n))]
    b = g.weights(shape, None) if g.kind == "hybrid" else g.x(shape, constant=g.pick(False, False, True))
    g.computed(op, a, b, adj_x=bool(adj_x), adj_y=bool(adj_y))


@family(FLOAT, "L2_POOL_2D")
@family(ALL, "AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(g, op):
    x, (height, width) = g.x([g.number(1, 2), *g.sizes(2, 4, 9), g.number(1, 9)]), g.sizes(2, 1, 4)
    g.op(op, x, filter_height=height, filter_width=width, **g.window(), **g.activation())


@family(ALL, "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(g, op):
    x = g.x([g.number(1, 2), *g.sizes(2, 1, 12), g.pick(1, 3, 8)])
    sizes = g.pick(g.sizes(2, 1, 30), [2 * size for size in g.shape(x)[1:3]])
    g.op(op, x, sizes, **g.pick({}, {"align_corners": True}, {"half_pixel_centers": True}))


_FIXED_OUTPUTS = {  # the scale and the zero point in int8
    "SOFTMAX": (1 / 256, -128),
    "LOGISTIC": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


@family(BYTES, "L2_NORMALIZATION", "LOG_SOFTMAX")
@family(ALL, "SOFTMAX", "LOGISTIC", "TANH")
def _saturating(g, op):
    scale, zero = _FIXED_OUTPUTS[op]
    fixed = {"int8": (scale, zero), "uint8": (scale, zero + 128), "int16": (2.0**-15, 0)}
    like = typed(g.kind, Quantization.of(*fixed[g.kind]) if g.is_quantized else None)
    x = g.x([*g.sizes(g.pick(0, 1, 3)), g.pick(2, 10, 100)])
    g.op(op, x, like=like, **({"beta": g.pick(1.0, 1.0, 0.5)} if op == "SOFTMAX" else {}))


@family(FLOAT, "LOCAL_RESPONSE_NORMALIZATION")
def _local_response(g, op):
    g.op(op, g.x(g.sizes(4)), radius=g.number(0, 3), bias=1.5, alpha=0.3, beta=g.pick(0.5, 0.75, 1.0))


@family(FLOAT, "CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE")
@family((*FLOAT, "int8"), "ELU")
@family(BYTES, "HARD_SWISH", "RELU_0_TO_1", "RELU_N1_TO_1")
@family(SIGNED, "ABS", "EXP", "GELU", "LOG", "RSQRT", "SQRT")
@family(ALL, "LEAKY_RELU", "RELU", "RELU6")
def _unary(g, op):
    options = {"GELU": {"approximate": g.pick(False, True)}, "LEAKY_RELU": {"alpha": g.pick(0.1, 0.3, 1.5)}}
    g.computed(op, g.x([*g.sizes(g.number(0, 3)), 20], positive=op in ("LOG", "RSQRT", "SQRT")), **options.get(op, {}))


@family(FLOAT, "ATAN2")
@family(WHOLE, "FLOOR_DIV", "FLOOR_MOD", "POW")
@family((*WHOLE, "uint8"), "DIV")
@family((*WHOLE, "int8"), "SQUARED_DIFFERENCE")
@family((*ALL, "int32"), "ADD", "MUL", "SUB")
def _binary(g, op):
    first, second = [g.sizes()] * 2 if op == "ATAN2" else g.broadcastable()
    a = g.x(first, positive=op == "POW")
    b = g.x(second, positive="DIV" in op or op == "FLOOR_MOD", constant=g.pick(False, True))
    b = g.constant(np.int32([2])) if (op, g.kind) == ("POW", "int32") else b
    options = g.activation() if op in ("ADD", "DIV", "MUL", "SUB") else {}
    g.computed(op, a, b, **options, **({"pot_scale_int16": False} if op in ("ADD", "SUB") else {}))


@family(BYTES, "PRELU")
def _prelu(g, op):
    shape = g.sizes(4)
    g.computed(op, g.x(shape), g.x(g.pick(shape[3:], [1, 1, shape[3]], shape[1:]), constant=True))


@family(ALL, "MAXIMUM", "MINIMUM")
def _extreme(g, op):
    first, second = g.broadcastable()
    g.op(op, a := g.x(first), g.x(second, like=a))


@family((*BYTES, "int32"), "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
def _comparison(g, op):
    first, second = g.broadcastable()
    g.op(op, a := g.x(first), g.x(second, like=g.pick(a, None)), like=typed("bool"))


@family(FLOAT, "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "REDUCE_ALL", "REDUCE_ANY", "WHERE")
def _logical(g, op):
    a, b = (g.input(np.asarray(g.random.random(shape or [1]) < 0.7)) for shape in g.broadcastable())
    rest = {"LOGICAL_AND": [b], "LOGICAL_OR": [b], "REDUCE_ALL": [[-1]], "REDUCE_ANY": [[0]]}.get(op, [])
    g.op(op, a, *rest, like=typed("int64" if op == "WHERE" else "bool"))


@family(WHOLE, "REDUCE_PROD")
@family((*ALL, "int32"), "MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")
def _reduction(g, op):
    x = g.x(g.sizes(g.pick(1, 2, 3, 4, 4), high=2 if op == "REDUCE_PROD" else 9))
    rank = len(g.shape(x))
    axes = g.pick([-1], [1, 2] if rank == 4 else [0], g.random.integers(-rank, rank, 2).tolist())
    (g.op if op in ("REDUCE_MAX", "REDUCE_MIN") else g.computed)(op, x, axes, keep_dims=g.pick(False, True))


@family(BYTES, "ARG_MAX", "ARG_MIN")
def _arg_extreme(g, op):
    x, (kind, code) = g.x(g.sizes(g.number(2, 4))), g.pick(("int32", 2), ("int64", 4))
    g.op(op, x, g.number(-1, len(g.shape(x)) - 1), like=typed(kind), output_type=code)


@family(BYTES, "TOPK_V2")
def _top_k(g, op):
    x = g.x([*g.sizes(g.number(0, 2)), 30])
    g.several(op, x, g.number(1, 9), like=[g.tensors[x], typed("int32")])


@family(ALL[1:], "QUANTIZE", "DEQUANTIZE")
def _conversion(g, op):
    if op == "DEQUANTIZE":
        g.op(op, g.x(g.sizes()), like=typed("float32"))
    else:
        g.computed(op, g.pick(g.x([50]), g.input(g.random.normal(0, 2, 50).astype(np.float32))))


@family(WHOLE, "CAST")
def _cast(g, op):
    g.op(op, g.x(g.sizes(), positive=True), like=typed(g.pick("float32", "int32", "int64", "uint8", "bool")))


@family(FLOAT, "FAKE_QUANT")
def _fake_quant(g, op):
    g.op(op, g.x([200]), min=g.pick(0.0, -1.3, -3.0), max=g.pick(1.0, 6.0), num_bits=g.pick(4, 8))


@family(ALL, "CONCATENATION", "PACK")
def _join(g, op):
    shape = g.sizes(g.number(1, 3))
    axis, first = g.number(-1, len(shape) - 1), g.x(shape)
    others = [g.x(shape, like=None if (op, g.kind) == ("CONCATENATION", "uint8") else first) for _ in g.sizes()]
    g.op(op, first, *others, axis=axis, **({"values_count": len(others) + 1} if op == "PACK" else {}))


@family(ALL, "SPLIT", "SPLIT_V", "UNPACK")
def _split(g, op):
    x = g.x([3 * size for size in g.sizes(high=2)])
    axis = g.number(-1, len(g.shape(x)) - 1)
    inputs = {"SPLIT": (axis, x), "SPLIT_V": (x, [1, -1, 1], axis), "UNPACK": (x,)}[op]
    count = g.shape(x)[axis] if op == "UNPACK" else 3
    options = {"num": count, "axis": axis} if op == "UNPACK" else {"num_splits": count}
    g.several(op, *inputs, like=[g.tensors[x]] * count, **options)


@family(ALL, "MIRROR_PAD", "PAD", "PADV2")
def _pad(g, op):
    x = g.x(g.sizes(g.pick(2, 3, 4, 4), low=3))
    pads = [g.sizes(2, 0, 2) for _ in g.shape(x)]
    rest = [g.x([], like=x, constant=True)] if op == "PADV2" else []
    g.op(op, x, pads, *rest, **({"mode": g.number(0, 1)} if op == "MIRROR_PAD" else {}))


@family(ALL, "STRIDED_SLICE")
def _strided_slice(g, op):
    x = g.x(g.sizes(low=5, high=7))
    bounds = [g.pick((1, 4, 1), (0, 9, 2), (-4, -1, 1), (-1, 0, -1), (4, -9, -2)) for _ in g.shape(x)]
    shrink = sum(1 << axis for axis, (_, _, step) in enumerate(bounds[1:], 1) if step == 1 and g.number(0, 1))
    options = {"shrink_axis_mask": shrink, **{f"{end}_mask": g.number(0, 15) & ~shrink for end in ("begin", "end")}}
    g.op(op, x, *zip(*bounds, strict=True), **options, **g.pick({}, {}, {"ellipsis_mask": 1}, {"new_axis_mask": 1}))


@family(ALL, "BROADCAST_TO", "EXPAND_DIMS", "RESHAPE", "REVERSE_V2", "SLICE", "SQUEEZE", "TILE", "TRANSPOSE")
def _movement(g, op):
    x = g.x([*g.sizes(g.number(1, 3), low=2), 1])
    shape, rank = g.shape(x), len(g.shape(x))
    second = {
        "BROADCAST_TO": [[2, *shape[:-1], 3]],
        "EXPAND_DIMS": [g.number(-rank - 1, rank)],
        "RESHAPE": [[-1, shape[0]]],
        "REVERSE_V2": [[g.number(0, rank - 1)]],
        "SLICE": [[g.number(0, size - 1) for size in shape], [g.pick(1, -1) for _ in shape]],
        "TILE": [g.sizes(rank, 1, 3)],
        "TRANSPOSE": [g.random.permutation(rank).tolist()],
    }
    options = {"RESHAPE": {"new_shape": [-1, shape[0]]}, "SQUEEZE": {"squeeze_dims": g.pick([], [-1])}}
    g.op(op, x, *second.get(op, ()), **options.get(op, {}))


@family(BYTES, "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH")
def _blocks(g, op):
    block = g.sizes(2, 2, 3)
    if "DEPTH" in op:
        g.op(op, g.x([2, 6, 12, block[0] ** 2 * 2]), block_size=block[0])
    elif op == "SPACE_TO_BATCH_ND":
        g.op(op, g.x([2, 5, 9, 3]), block, [g.pick([0, 1], [1, 0]), g.pick([2, 1], [0, 3])])
    else:
        g.op(op, g.x([36, 3, 4, 2]), block, [g.sizes(2, 0, 2), g.sizes(2, 0, 2)])


@family(ALL, "GATHER", "GATHER_ND")
def _gather(g, op):
    x = g.x(g.sizes(3, low=3))
    if op == "GATHER_ND":
        g.op(op, x, g.indices(3, [*g.sizes(2), g.number(1, 3)]))
    else:
        axis, shared = g.pick((0, 0), (1, 0), (-1, 0), (1, 1), (2, 1), (2, 2))
        g.op(op, x, g.indices(3, [*g.shape(x)[:shared], *g.sizes(g.number(1, 2))]), axis=axis, batch_dims=shared)


@family((*FLOAT, "hybrid"), "EMBEDDING_LOOKUP")
def _embedding(g, op):
    g.op(op, g.indices(9, [5]), g.weights([9, 4], g.pick(None, 0)), like=typed("float32"))


@family(ALL, "SELECT", "SELECT_V2")
def _select(g, op):
    shape = g.sizes(3)
    condition = g.input(g.random.random(g.pick(shape, shape[:1] if op == "SELECT" else shape[1:])) < 0.5)
    g.op(op, condition, a := g.x(shape), g.x(shape, like=a))


_RARE = {
    "ADD_N": lambda g: ([g.x([3, 4]) for _ in range(3)], {}),
    "BITCAST": lambda g: ([g.x([3, 4])], {"like": typed(g.pick("uint32", "uint8"))}),
    "BITWISE_XOR": lambda g: ([g.indices(99, [3, 4]), g.indices(99, [4])], {}),
    "BROADCAST_ARGS": lambda g: ([[3, 1, 2], [4, 1]], {}),
    "BUCKETIZE": lambda g: ([g.x([20])], {"boundaries": [-1.0, 0.0, 3.0], "like": typed("int32")}),
    "CUMSUM": lambda g: ([g.x([3, 4]), g.pick(0, -1)], {key: g.pick(False, True) for key in ("exclusive", "reverse")}),
    "DYNAMIC_UPDATE_SLICE": lambda g: ([g.x([5, 6]), g.x([2, 3]), g.indices(6, [2])], {}),
    "FILL": lambda g: ([[2, 3], g.x([])], {}),
    "MATRIX_DIAG": lambda g: ([g.x([2, 3])], {}),
    "MATRIX_SET_DIAG": lambda g: ([g.x([2, *g.pick((3, 4), (4, 3))]), g.x([2, 3])], {}),
    "ONE_HOT": lambda g: ([g.indices(5, [2, 3]), 4, 7, 2], {"axis": g.number(-1, 2)}),
    "RANGE": lambda g: ([g.indices(3, []), 11, 2], {}),
    "RANK": lambda g: ([g.x(g.sizes())], {"like": typed("int32")}),
    "REVERSE_SEQUENCE": lambda g: ([g.x([4, 3, 2]), g.indices(5, [3])], {"seq_dim": 0, "batch_dim": 1}),
    "RIGHT_SHIFT": lambda g: ([g.indices(999, [3, 4]), g.indices(5, [4])], {}),
    "SCATTER_ND": lambda g: ([g.indices(3, [5, 1]), x := g.x([5, 2]), [4, 2]], {"like": g.tensors[x]}),
    "SEGMENT_SUM": lambda g: ([g.x([4, 2]), [0, 0, 1, 2]], {}),
    "SHAPE": lambda g: ([g.x(g.sizes())], {"like": typed("int32"), "out_type": 2}),
    "SPARSE_TO_DENSE": lambda g: ([[[0, 1], [2, 2]], [3, 4], x := g.x([2]), g.x([])], {"like": g.tensors[x]}),
    "UNIQUE": lambda g: ([x := g.x([30])], {"like": [g.tensors[x], typed("int32")]}),
    **{
        f"UNSORTED_SEGMENT_{kind}": lambda g: ([g.x([4, 2]), [2, -1, 0, 2], 4], {})
        for kind in ("MAX", "MIN", "PROD", "SUM")
    },
}


@family(WHOLE, *_RARE)
def _rare(g, op):
    inputs, options = _RARE[op](g)
    g.several(op, *inputs, **options)


@family(FLOAT, "LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _recurrent(g, op):
    def state(size):
        return g.add(Tensor("state", "FLOAT32", (2, size), is_variable=True))

    def weights(count, *shape, present=True):
        return [g.weights(shape, None) if present else "" for _ in range(count)]

    options = {"fused_activation_function": g.pick("TANH", "RELU")}
    options |= {"time_major": g.pick(False, True)} if "SEQUENCE" in op else {}
    x = g.x([2, 3] if "SEQUENCE" not in op else [6, 2, 3] if options["time_major"] else [2, 6, 3])
    if "RNN" in op:
        return g.op(op, x, *weights(1, 5, 3), *weights(1, 5, 5), *weights(1, 5), state(5), **options)
    coupled, peephole, projected, normed = g.sizes(4, 0, 1)
    size = 4 if projected else 5
    inputs = [x, *weights(4, 5, 3), *weights(4, 5, size), *weights(3, 5, present=peephole), *weights(4, 5)]
    inputs += [*weights(1, 4, 5, present=projected), *weights(1, 4, present=projected), state(size), state(5)]
    inputs += weights(4, 5) if normed else []
    inputs = ["" if coupled and index in (1, 5, 9, 12, 20) else name for index, name in enumerate(inputs)]
    return g.op(op, *inputs, cell_clip=g.pick(0.0, 0.7), **options)


@family(FLOAT, "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _suppression(g, op):
    corners = g.random.random((30, 2))
    boxes = g.input(np.float32(np.hstack([corners, corners + 0.5])))
    inputs = [boxes, g.x([30]), 12, np.float32(0.4), np.float32(0.5), *[np.float32(0)] * op.endswith("5")]
    g.several(op, *inputs, like=[typed("int32"), *[typed("float32")] * op.endswith("5"), typed("int32")])


@family((*FLOAT, "uint8"), "TFLite_Detection_PostProcess")
def _postprocess(g, code):
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3, "detections_per_class": 4}
    options |= {
        "nms_score_threshold": g.pick(0.5, 4.0),
        "nms_iou_threshold": 0.4,
        "use_regular_nms": g.pick(False, True),
    }
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 6.0}
    inputs = (g.x([1, 20, 4]), g.x([1, 20, 4]), g.x([20, 4], positive=True, constant=True))
    outputs = tuple(g.add(replace(typed("float32"), name="y")) for _ in range(4))
    packed = bytes(flexbuffers.Dumps(options))
    g.append(Operator(outputs[0], "CUSTOM", inputs, outputs, custom_code=code, custom_options=packed))


def faults_in(graph, feeds, outcome):
    """What the replay has against an outcome, in words."""
    if outcome.status != "ran":
        return [f"{outcome.status}: {outcome.message}"]
    replay = Replay(Nobody())
    comparisons = [each for step in replay.sweep(graph, feeds, outcome.tensors) for each in step.comparisons]
    wrong = [f"{each.tensor} is {each.deviation.budgets:.3g} budgets off" for each in comparisons if each.fails]
    return [*wrong, *(loan.reason for loan in replay.loans.values())]


def tflite_example():
    """A graph, its feeds and its exact outputs."""
    g = Case("float32", 0)
    x, w = np.arange(-3, 3, dtype=np.float32).reshape(2, 3), np.arange(12, dtype=np.float32).reshape(4, 3)
    g.prefix = "/é:"
    product = g.op("FULLY_CONNECTED", g.input(x), w, np.zeros(4, np.float32))
    clamped = g.op("RELU", product)
    return g.graph([clamped, product]), g.feeds, {clamped: np.maximum(x @ w.T, 0), product: x @ w.T}
