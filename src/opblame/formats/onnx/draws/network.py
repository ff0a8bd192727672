"""Dice whose choices can be changed one at a time, and which build models of several nodes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper, shape_inference

from opblame.formats.onnx.draws.dice import FLOATS, Dice, OpCase, Stored
from opblame.formats.onnx.subject import ir_version_of
from opblame.model.draws import Recipe

OPSETS = (17, 13, 11, 18, 20, 21, 23)
SEEDS_A_ROUND = 16
_MOST_CHOICES, _LONGEST_CHOICE, _MOST_OTHERS = 256, 8, 4
_WIDE, _WIDEST = 64, 4096


class Network(Dice):
    """A draw in the making. A tensor is an array (fed), a `Stored` (a weight), or the name of a node's output.

    In the first round, whatever is drawn `mostly` has its usual value. So it has in a family's first draw of the
    second round, which has the most channels.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.random = np.random.default_rng([zlib.crc32(recipe.family.encode()), recipe.seed])
        self._thrown = self.random.integers(2**30, size=_MOST_CHOICES).tolist()
        self._changes, self._made = dict(recipe.changes), 0
        self._is_usual, self._is_widest = recipe.seed <= SEEDS_A_ROUND, recipe.seed == SEEDS_A_ROUND
        self.others: list[tuple[int, int]] = []
        self.tag = f"d{zlib.crc32(repr(tuple(recipe)).encode()):08x}"
        self.nodes: list[NodeProto] = []
        self._given: dict[int, tuple[str, Any]] = {}
        self.opset, self.newest, self.dtype, self.plain = recipe.version, recipe.version, np.dtype("float32"), False
        self.style = self.mostly("normal", "tied", "offset", "large", "negative", "wide")

    def _choose(self, span: int, *, mostly_first: bool = False, last: bool = False) -> int:
        place, self._made = self._made, self._made + 1
        thrown = span - 1 if last else self._thrown[place % _MOST_CHOICES]
        if mostly_first:
            thrown = 0 if self._is_usual or thrown % 3 else 1 + thrown // 3 % max(span - 1, 1)
        chosen = self._changes.get(place, thrown) % span
        others = range(span) if span <= _MOST_OTHERS + 2 else (0, (chosen + 1) % span, chosen // 2, span - 1)
        self.others += [(place, other) for other in dict.fromkeys(others) if other != chosen]
        return int(chosen)

    def pick(self, *options: Any) -> Any:
        return options[self._choose(len(options))]

    def mostly(self, *options: Any) -> Any:
        """The first, two times in three."""
        return options[self._choose(len(options), mostly_first=True)]

    def between(self, low: int, high: int, count: Any = None) -> Any:
        if count is None:
            return low + self._choose(high - low + 1)
        if isinstance(count, int) and count <= _LONGEST_CHOICE:
            return [self.between(low, high) for _ in range(count)]
        return super().between(low, high, count)

    def use(self, opsets: Sequence[int], dtypes: Sequence[str] = FLOATS) -> None:
        """The round's opset where the op has it, so that many draws fit in one model."""
        if max(opsets) < min(OPSETS):
            self.opset = max(opsets)
        elif self.opset < min(opsets):
            self.opset = min(opset for opset in OPSETS if opset >= min(opsets))
        self.dtype = np.dtype(self.mostly(*dict.fromkeys([dtypes[0], *dtypes])))

    def tensor(self, *shape: int, dtype: Any = None) -> Any:
        x = super().tensor(*shape, dtype=dtype)
        if self.style == "tied" and x.dtype.kind == "f":  # at the extremes too, as after a Relu6
            return np.asarray(np.clip(x, -1, 1))
        return np.asarray(x + np.float32(1000)) if self.style == "offset" and x.dtype == np.float32 else x

    def channels(self) -> int:
        few = self.pick(8, 3, 16, 1, 4, 6, 32, 13)
        many = _WIDE + 1 + self._choose(_WIDEST - _WIDE, last=self._is_widest)
        return many if self._choose(5, last=self._is_widest) == 4 else int(few)

    def image(self) -> list[int]:
        """Channels first."""
        channels, height = self.channels(), self.between(5, 14)
        sizes = [height, self.pick(height, self.between(5, 14))]
        return [self.mostly(1, 2), channels, *([5, 5] if channels > _WIDE else sizes)]

    def activation(self) -> list[int]:
        """An image, a row of tokens, or a batch of vectors."""
        image, rows, width = self.image(), self.between(2, 12), self.pick(16, 24, 64, 7, 768)
        return list(self.mostly(image, [image[0], rows, width], [rows, width], [image[0], rows, width]))

    def op(self, op: str, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> str:
        """Adds a node, and returns its first output."""
        names, name = [self._name_of(each) for each in inputs], f"{self.tag}_n{len(self.nodes)}"
        while names and not names[-1]:
            names.pop()
        results = [f"{name}_y{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name=name, domain=domain or None, **attributes))
        return results[0]

    def along(self, op: str, x: Any, axes: Sequence[int], **attributes: Any) -> str:
        """An op whose axes became an input in some opset."""
        if self.opset >= (13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18):
            return self.op(op, x, Stored(np.array(axes, np.int64)), **attributes)
        return self.op(op, x, axes=list(axes), **attributes)

    def number(self, value: float) -> Stored:
        return Stored(np.array(value, self.dtype))

    def node(self, op: str, *operands: Any, outputs: int = 1, domain: str = "", **attributes: Any) -> OpCase:
        self.op(op, *operands, outputs=outputs, domain=domain, **attributes)
        return self.case()

    def _name_of(self, tensor: Any) -> str:
        if tensor is None or isinstance(tensor, str):
            return tensor or ""
        return self._given.setdefault(id(tensor), (f"{self.tag}_x{len(self._given)}", tensor))[0]

    def shape_of(self, tensor: str) -> list[int]:
        graph = shape_inference.infer_shapes(self.case().model).graph
        known = next((each for each in (*graph.output, *graph.value_info) if each.name == tensor), ValueInfoProto())
        return [dim.dim_value for dim in known.type.tensor_type.shape.dim]

    def case(self) -> OpCase:
        """The model so far. Whatever no node reads is an output."""
        given, read = dict(self._given.values()), {name for node in self.nodes for name in node.input}
        feeds = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Stored)}
        model = empty_model(self.opset)
        model.opset_import.extend(helper.make_opsetid(each, 1) for each in {node.domain for node in self.nodes} if each)
        graph = model.graph
        graph.node.extend(self.nodes)
        graph.input.extend(declared(name, x.dtype, x.shape) for name, x in feeds.items())
        graph.output.extend(ValueInfoProto(name=y) for node in self.nodes for y in node.output if y not in read)
        graph.initializer.extend(
            numpy_helper.from_array(np.asarray(x.array), name) for name, x in given.items() if name not in feeds
        )
        return OpCase(model, feeds, "")


def empty_model(opset: int) -> ModelProto:
    model = ModelProto(ir_version=max(4, ir_version_of(opset)), opset_import=[helper.make_opsetid("", opset)])
    model.graph.name = "draws"
    return model


def declared(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
