"""Seeded one-node models over ops, attributes, opsets, types and awkward values."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

Family = Callable[["Dice", str], "OpCase"]
FAMILIES: dict[str, Family] = {}
FLOATS = ("float32", "float32", "float32", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "uint8", "int8")
WORDS = (*FLOATS, "int32", "int64")
SINGLE = ("float32",)
MICROSOFT = "com.microsoft"
STYLES = ("normal", "normal", "normal", "large", "tiny", "negative", "tied", "offset", "wide")


@dataclass(frozen=True)
class OpCase:
    model: ModelProto
    feeds: dict[str, Any]
    summary: str


@dataclass(frozen=True)
class Stored:
    """An input that is a weight of the model."""

    array: Any


def ints(values: Any) -> Stored:
    return Stored(np.array(values, np.int64))


def floats(values: Any, dtype: Any = "float32") -> Stored:
    return Stored(np.array(values, dtype))


class Dice:
    """With `plain`, tensors are float32 and normally distributed."""

    def __init__(self, family: str, seed: int, newest: int, plain: bool) -> None:
        self.random = np.random.default_rng([zlib.crc32(family.encode()), seed])
        self.newest, self.plain = newest, plain
        self.style = "normal" if plain else self.pick(*STYLES)
        self.opset = newest
        self.dtype: np.dtype[Any] = np.dtype("float32")

    def pick(self, *options: Any) -> Any:
        return options[self.random.integers(len(options))]

    def flag(self) -> Any:
        return self.pick(0, 1)

    def between(self, low: int, high: int, count: Any = None) -> Any:
        return np.asarray(self.random.integers(low, high + 1, count)).tolist()

    def use(self, opsets: Sequence[int], dtypes: Sequence[str] = FLOATS) -> None:
        self.opset = self.pick(*[opset for opset in opsets if opset <= self.newest] or [min(opsets)])
        self.dtype = np.dtype("float32" if self.plain and "float32" in dtypes else self.pick(*dtypes))

    def shape(self, low: int = 1, high: int = 4) -> Any:
        return self.between(1 + self.plain, 7, self.between(low, high))

    def axis(self, rank: int) -> Any:
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def normal(self, *shape: int, scale: float = 1.0) -> Any:
        return np.asarray(self.random.normal(0, scale, shape), self.dtype)

    def tensor(self, *shape: int, dtype: Any = None) -> Any:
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

    def weight(self, array: Any) -> Any:
        return Stored(array) if self.pick(0, 1, 1) else array

    def maybe(self, **attributes: Any) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if self.pick(0, 1, 1)}

    def node(self, op: str, *operands: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> OpCase:
        inputs = list(operands)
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


def _spell(value: Any) -> str:
    if value is None:
        return "-"
    array = np.asarray(value.array if isinstance(value, Stored) else value)
    small = isinstance(value, Stored) and array.ndim < 2 and array.size < 9
    return "=" + str(array).replace("\n", "") if small else "x".join(map(str, array.shape)) or "()"


def family(*ops: str) -> Callable[[Family], Family]:
    """Registers a function of the dice and an op's name that returns a case."""

    def register(function: Family) -> Family:
        FAMILIES.update(dict.fromkeys(" ".join(ops).split(), function))
        return function

    return register
