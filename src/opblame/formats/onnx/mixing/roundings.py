"""Finds where a model rounds: its quantised activations and weights, and the nodes that are narrow as a whole."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from onnx import helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.mixing.operators import MOVERS, in_pairs
from opblame.formats.onnx.mixing.twins import UNBOUNDED, Twins, plain_name
from opblame.formats.onnx.nodes import subgraphs
from opblame.model.graph import Node
from opblame.model.mixing import Grid, Rounding, Types
from opblame.model.topology import Topology
from opblame.model.values import Array, is_float

QUANTIZE, DEQUANTIZE = PAIR = ("QuantizeLinear", "DequantizeLinear")
_QUANTIZES_BY_ITSELF = re.compile("Integer$|NBits$|BlockQuantized$|Bnb4$|^DynamicQuantize(?!Linear)")
# The original's weight is taken for a quantised one's if it is this near.
_SAME_WEIGHT = 0.5
# A convolution with so few is a fixed formula, such as the mean in a box's decoding.
_FEW_WEIGHTS = 32
# Outside these ranges a function is constant, to within 0.003.
_FELT = {"Relu": (0.0, np.inf), "Sigmoid": (-8.0, 8.0), "Tanh": (-4.0, 4.0), "HardSwish": (-3.0, np.inf)}
_FELT |= {"Gelu": (-4.0, np.inf)}


@dataclass
class Stored:
    """A quantised constant. `real` is what its levels stand for, and `true` what they were made from."""

    grid: Grid
    dtype: np.dtype[np.generic]
    real: Array
    true: Array
    rounding: Rounding | None = None


@dataclass
class Tied:
    """Quantisers with one scale, and only ops between them that move values. `nodes` make or read their tensors."""

    quantizers: list[Node]
    nodes: list[Node] = field(default_factory=list)


class Roundings:
    """`graph` is the model in QDQ form, whose nodes have the keys of the model's own."""

    def __init__(self, given: OnnxGraph, types: Types, original: OnnxGraph | None) -> None:
        self.graph = graph = in_pairs(given)
        self.topology, self.twins = Topology(graph), Twins(graph, original)
        self.is_respelled = graph is not given
        self._own = {node: node for node in given.nodes}
        self._dtypes = {each.name: each.dtype for each in graph.inputs} | {name: t[0] for name, t in types.items()}
        self.tied: dict[Rounding, Tied] = {}
        # By the output of its DequantizeLinear: an activation's rounding, and a constant.
        self.activations: dict[str, Rounding] = {}
        self.stored: dict[str, Stored] = {}
        # The original's node that takes the place of a node and of those that finish its work.
        self.restorable: dict[Node, Node] = {}
        self._tie()
        found = [*self.tied, *self._weights(), *self._nodes()]
        places = {node: place for place, node in enumerate(graph.nodes)}
        self.all = sorted(found, key=lambda each: (places.get(each.node, 0), each.kind != "weight"))

    def half_type(self, name: str) -> int | None:
        dtype = self.graph.constants[name].dtype if name in self.graph.constants else self._dtypes.get(name)
        is_half = dtype is not None and is_float(dtype) and dtype.itemsize == 2
        return helper.np_dtype_to_tensor_dtype(dtype) if dtype is not None and is_half else None

    def readers(self, node: Node) -> list[Node]:
        return self.topology.consumers.get(node.outputs[0], [])

    def levels_type(self, node: Node) -> np.dtype[np.generic]:
        """Of a QuantizeLinear."""
        if any(node.inputs[2:]):
            return self.graph.constants[node.inputs[2]].dtype
        return np.dtype(helper.tensor_dtype_to_np_dtype(node.attributes.get("output_dtype") or 2))

    def _grid(self, node: Node, dtype: np.dtype[np.generic], shape: tuple[int, ...] | None = None) -> Grid | None:
        """None unless it is a constant one of integers, with a single scale for an activation."""
        scale, *zero = (self.graph.constants[name] for name in node.inputs[1:] if name)
        if scale.dtype != np.float32 or is_float(dtype) or (shape is None and scale.size > 1):
            return None

        def spread(array: Array) -> Array:
            array, axis = array.astype(np.float32), node.attributes.get("axis", 1)
            if array.size == 1 or shape is None:
                return array.reshape(())
            if block := node.attributes.get("block_size"):
                return np.repeat(array, block, axis)[tuple(map(slice, shape))]
            return array.reshape([-1 if each == axis % len(shape) else 1 for each in range(len(shape))])

        ends = ml_dtypes.iinfo(dtype)
        return Grid(spread(scale), spread(zero[0] if zero else np.zeros(())), int(ends.min), int(ends.max))

    def _is_fixed(self, node: Node) -> bool:
        return all(name in self.graph.constants for name in node.inputs[1:] if name)

    def _tie(self) -> None:
        groups: dict[tuple[str, float, float], tuple[Grid, Tied]] = {}
        roots: dict[str, str] = {}
        for node in self.graph.nodes:
            if node.op != QUANTIZE or node.inputs[0] in self.graph.constants or not self._is_fixed(node):
                continue
            is_paired = node.outputs[0] not in self.graph.outputs and {r.op for r in self.readers(node)} == {DEQUANTIZE}
            if not is_paired or (grid := self._grid(node, self.levels_type(node))) is None:
                continue
            maker, values = self.topology.producers.get(node.inputs[0]), (float(grid.scale), float(grid.zero))
            root = roots.get(maker.inputs[0], "") if maker is not None and maker.op in MOVERS else ""
            root = root if (root, *values) in groups else node.inputs[0]
            tied = groups.setdefault((root, *values), (grid, Tied([])))[1]
            tied.quantizers.append(node)
            tied.nodes += filter(None, [maker])
            for reader in self.readers(node):
                roots[reader.outputs[0]] = root
                tied.nodes += self.readers(reader)
        for grid, tied in groups.values():
            self.tied[rounding := self._activation(grid, tied)] = tied
            self.activations |= {r.outputs[0]: rounding for node in tied.quantizers for r in self.readers(node)}

    def _activation(self, grid: Grid, tied: Tied) -> Rounding:
        first = tied.quantizers[0]
        maker, parts = self.topology.producers.get(first.inputs[0]), None
        if maker is not None and maker.op == "Concat":
            used = [node for node in tied.quantizers if self.is_computed_with(node)]
            parts = None if first in used else tuple(self.readers(node)[0].outputs[0] for node in used)
        return Rounding(
            "activation",
            plain_name(first.inputs[0]),
            self._own.get(maker or first, maker or first),
            grid,
            probe=self.readers(first)[0].outputs[0],
            is_input=all(node.op in MOVERS for node in self.topology.ancestors(first.inputs[:1])),
            is_output=any(r.outputs[0] in self.graph.outputs for q in tied.quantizers for r in self.readers(q)),
            bounds=self.twins.lost_activation(maker, grid.span) if maker else UNBOUNDED,
            joins=maker is not None and maker.op == "Concat",
            parts=parts,
            felt=self._felt(tied),
            wider=16 if grid.highest - grid.lowest == 255 else None,
        )

    def _felt(self, tied: Tied) -> tuple[float, float]:
        reals = [reader for quantizer in tied.quantizers for reader in self.readers(quantizer)]
        users = [user for real in reals for user in self.readers(real) if not user.reads_only_shapes]
        if not users or any(real.outputs[0] in self.graph.outputs for real in reals):
            return UNBOUNDED
        ops = sorted(user.op for user in users)
        if ops == ["Mul", "Sigmoid"]:
            product, gate = sorted(users, key=lambda user: user.op)
            while len(readers := self.readers(gate)) == 1 and readers[0].op in PAIR:
                gate = readers[0]
            return (_FELT["Sigmoid"][0], np.inf) if readers == [product] else UNBOUNDED
        return _FELT.get(ops[0], UNBOUNDED) if len(set(ops)) == 1 else UNBOUNDED

    def is_computed_with(self, quantizer: Node) -> bool:
        users = (user for reader in self.readers(quantizer) for user in self.readers(reader))
        return any(user.op not in (*MOVERS, "Concat") and not user.reads_only_shapes for user in users)

    def _weights(self) -> Iterator[Rounding]:
        for node in self.graph.nodes:
            if node.op != DEQUANTIZE or not self._is_fixed(node) or not self.readers(node):
                continue
            if (stored := self._stored(node, user := self.readers(node)[0])) is None:
                continue
            self.stored[node.outputs[0]] = stored
            if stored.dtype != np.int32:
                is_known, is_usual = stored.true is not stored.real, stored.dtype.name in ("int8", "uint8")
                is_second = user.inputs[1:2] == node.outputs and not node.attributes.get("block_size")
                stored.rounding = Rounding(
                    "weight",
                    node.inputs[0].removesuffix("_quantized"),
                    self._own.get(user, user),
                    stored.grid,
                    is_product=user.op in ("Conv", "ConvTranspose", "Gemm", "MatMul")
                    and stored.real.size > _FEW_WEIGHTS,
                    weight=stored.true if is_known else None,
                    axis=self._channels(user, stored.real.ndim) if is_known and is_usual and is_second else None,
                )
                if stored.rounding.axis is not None and stored.real.shape[stored.rounding.axis] == 1:
                    stored.rounding = replace(stored.rounding, axis=None)
                has_bias = user.op in ("Conv", "Gemm") and any(user.inputs[2:]) and not user.attributes.get("transA")
                if has_bias and stored.rounding.axis is not None and user.inputs[0] in self.activations:
                    stored.rounding = replace(stored.rounding, meets=user.inputs[0])
                yield stored.rounding

    def _stored(self, node: Node, user: Node) -> Stored | None:
        constants, maker = self.graph.constants, self.topology.producers.get(node.inputs[0])
        if maker is not None and maker.op == QUANTIZE and maker.inputs[0] in constants and self._is_fixed(maker):
            given, dtype = constants[maker.inputs[0]], self.levels_type(maker)
            return (
                Stored(grid, dtype, grid.rounded(given), given)
                if (grid := self._grid(node, dtype, given.shape))
                else None
            )
        if (levels := constants.get(node.inputs[0])) is None or not (
            grid := self._grid(node, levels.dtype, levels.shape)
        ):
            return None
        real = np.asarray((levels.astype(np.float32) - grid.zero) * grid.scale)
        true = None if self.twins.is_folded_into(user) else self.twins.weight(user, user.inputs.index(node.outputs[0]))
        if true is None or true.shape != real.shape:
            return Stored(grid, levels.dtype, real, real)
        reach = _SAME_WEIGHT * np.linalg.norm(true) + grid.step * np.sqrt(true.size) / 2
        return Stored(grid, levels.dtype, real, true if np.linalg.norm(real - true) <= reach else real)

    def _channels(self, user: Node, rank: int) -> int | None:
        if self.graph.opsets.get("", 0) < 13:
            return None
        if user.op in ("Gemm", "MatMul"):
            return (0 if user.attributes.get("transB") else 1) if rank == 2 else None
        return {"Conv": 0, "ConvTranspose": 1}.get(user.op)

    def _nodes(self) -> Iterator[Rounding]:
        for node in self.graph.nodes:
            whole = Rounding("node", next(filter(None, node.outputs), ""), node)
            if _QUANTIZES_BY_ITSELF.search(node.op) and (twin := self._restoration(node)):
                self.restorable[node] = twin
                can_widen = node.op == "MatMulNBits" and node.attributes.get("bits") == 4 and twin.op == "MatMul"
                yield replace(whole, wider=8 if can_widen and self.twins.constant(twin.inputs[1]) is not None else None)
            elif node.op not in PAIR and any(map(self.half_type, node.outputs)):
                yield from () if any(subgraphs(self.graph.protos[node])) else [whole]

    def _restoration(self, last: Node) -> Node | None:
        """The original's node that makes the same tensor from the same ones."""
        while self.twins.maker_of(last.outputs[0]) is None and len(self.readers(last)) == 1:
            last = self.readers(last)[0]
        if (twin := self.twins.maker_of(last.outputs[0])) is None:
            return None
        known = (name in self._dtypes or self.twins.constant(name) is not None for name in twin.inputs if name)
        return twin if all(known) else None
