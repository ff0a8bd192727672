"""Seeded one-node models over ops, attributes, opsets, types and awkward values."""

import zlib
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

FAMILIES = {}
FLOATS = ("float32", "float32", "float32", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "uint8", "int8")
WORDS = (*FLOATS, "int32", "int64")
SINGLE = ("float32",)
MICROSOFT = "com.microsoft"
STYLES = ("normal", "normal", "normal", "large", "tiny", "negative", "tied", "offset", "wide")


@dataclass(frozen=True)
class OpCase:
    model: ModelProto
    feeds: dict
    summary: str


@dataclass(frozen=True)
class Stored:
    """An input that is a weight of the model."""

    array: np.ndarray


def ints(values):
    return Stored(np.array(values, np.int64))


def floats(values, dtype="float32"):
    return Stored(np.array(values, dtype))


class Dice:
    """With `plain`, tensors are float32 and normally distributed."""

    def __init__(self, family, seed, newest, plain):
        self.random = np.random.default_rng([zlib.crc32(family.encode()), seed])
        self.newest, self.plain = newest, plain
        self.style = "normal" if plain else self.pick(*STYLES)
        self.opset, self.dtype = newest, np.dtype("float32")

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def flag(self):
        return self.pick(0, 1)

    def between(self, low, high, count=None):
        return np.asarray(self.random.integers(low, high + 1, count)).tolist()

    def use(self, opsets, dtypes=FLOATS):
        self.opset = self.pick(*[opset for opset in opsets if opset <= self.newest] or [min(opsets)])
        self.dtype = np.dtype("float32" if self.plain and "float32" in dtypes else self.pick(*dtypes))

    def shape(self, low=1, high=4):
        return self.between(1 + self.plain, 7, self.between(low, high))

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.normal(0, scale, shape), self.dtype)

    def tensor(self, *shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.kind in "iu":
            reach = {"tied": 2, "large": 3000}.get(self.style, 100)
            low, high = max(np.iinfo(dtype).min, -reach), min(np.iinfo(dtype).max, reach)
            return np.asarray(self.random.integers(low, high + 1, shape), dtype)
        x, half = self.random.normal(size=shape), dtype == np.float16
        styles = {
            "normal": x,
            "large": x * (10 if half else 300),
            "tiny": x * (1e-2 if half else 1e-6),
            "negative": -np.abs(x) * 5,
            "tied": np.round(x * 2) / 2,
            "offset": x + (5 if half else 30),
            "wide": x * np.exp(self.random.normal(size=shape) * (1 if half else 2)),
        }
        return np.asarray(styles[self.style], dtype)

    def weight(self, array):
        return Stored(array) if self.pick(0, 1, 1) else array

    def maybe(self, **attributes):
        return {name: value for name, value in attributes.items() if self.pick(0, 1, 1)}

    def node(self, op, *inputs, outputs=1, domain="", **attributes):
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
        results = [f"y{index}" for index in range(outputs)]
        given = dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in given.items() if name and not isinstance(value, Stored)}
        graph = helper.make_graph(
            [helper.make_node(op, names, results, name="op", domain=domain, **attributes)],
            op,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for n, a in feeds.items()
            ],
            [ValueInfoProto(name=name) for name in results],
            [numpy_helper.from_array(np.asarray(v.array), n) for n, v in given.items() if isinstance(v, Stored)],
        )
        opsets = [helper.make_opsetid("", self.opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8 if self.opset < 19 else 9)
        spelled = " ".join(map(_spell, inputs))
        return OpCase(model, feeds, f"{op}-{self.opset} {self.dtype} {self.style} {spelled} {attributes}")


def _spell(value):
    if value is None:
        return "-"
    array = np.asarray(value.array if isinstance(value, Stored) else value)
    small = isinstance(value, Stored) and array.ndim < 2 and array.size < 9
    return "=" + str(array).replace("\n", "") if small else "x".join(map(str, array.shape)) or "()"


def family(*ops):
    """Registers a function of the dice and an op's name that returns a case."""

    def register(function):
        FAMILIES.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return register


def draw(op, seed, newest=22, plain=False):
    return FAMILIES[op](Dice(op, seed, newest, plain), op)


def roughened(case):
    """The same case with real rounding errors in its float32 inputs, which the op's budget must carry."""
    model = ModelProto()
    model.CopyFrom(case.model)
    graph, before = model.graph, []
    for name, array in case.feeds.items():
        if array.dtype == np.float32 and array.size:
            graph.initializer.append(numpy_helper.from_array(np.float32(77.7 * np.abs(array).mean()), f"{name}_shift"))
            before.append(helper.make_node("Add", [name, f"{name}_shift"], [f"{name}_raised"]))
            before.append(helper.make_node("Sub", [f"{name}_raised", f"{name}_shift"], [f"{name}_rough"]))
            graph.node[0].input[list(graph.node[0].input).index(name)] = f"{name}_rough"
    for node in reversed(before):
        graph.node.insert(0, node)
    return OpCase(model, case.feeds, f"rough {case.summary}")
