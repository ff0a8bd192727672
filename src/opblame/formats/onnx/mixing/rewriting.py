"""A model with its roundings changed as a plan says."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.mixing.assembly import Assembly, Shelf
from opblame.formats.onnx.mixing.roundings import DEQUANTIZE, PAIR, QUANTIZE, Roundings, Stored
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.weights import Weight
from opblame.model.graph import Node
from opblame.model.mixing import Apart, Centred, Grid, Plan, Rounding, Wider
from opblame.model.values import Array

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_LARGEST_BIAS = 2.0**30


class Rewriting:
    """`floats` are the nodes to have in float32. With `simulated`, what stays quantised is rounded by float ops."""

    def __init__(self, found: Roundings, shelf: Shelf, plan: Plan, floats: Collection[Node], simulated: bool) -> None:
        self._found, self._plan, self._floats, self._simulated = found, plan, floats, simulated
        self._out, self._shelf = Assembly(found.graph, shelf), shelf
        restored = (twin for node, twin in found.restorable.items() if node in floats)
        self._restored = {twin.outputs[0]: twin for twin in restored}
        self._widened = {each.node for each, change in plan.items() if isinstance(change, Wider) and each.grid is None}
        self._wide: dict[str, str] = {}

    def finish(self) -> OnnxGraph:
        for node in self._found.graph.nodes:
            if node.op == DEQUANTIZE and node.outputs[0] in self._found.activations:
                self._activation(node)
            elif node.outputs[0] in self._restored:
                self._restore(self._restored[node.outputs[0]])
            elif node.op in PAIR:
                self._out.protos.append(self._found.graph.protos[node])
            else:
                self._computing(node, copied(self._found.graph.protos[node]))
        return self._out.finish()

    def _grid_at(self, tensor: str) -> Grid | None:
        """What a dequantised activation is now rounded to."""
        found = self._found
        change = self._plan.get(rounding := found.activations[tensor], rounding.grid)
        if isinstance(change, Apart):
            siblings = found.topology.consumers[found.topology.producers[tensor].inputs[0]]
            return change.grids.get(siblings[0].outputs[0])
        if isinstance(change, Wider):
            narrow = change.grid or rounding.grid
            assert narrow is not None
            lowest, highest = (-(2**15), 2**15 - 1) if narrow.lowest < 0 else (0, 2**16 - 1)
            return replace(narrow, lowest=lowest, highest=highest).over(*narrow.span)
        return change

    def _activation(self, node: Node) -> None:
        found, out, result = self._found, self._out, node.outputs[0]
        rounding, grid, quantizer = (
            found.activations[result],
            self._grid_at(result),
            found.topology.producers[node.inputs[0]],
        )
        source, opset = quantizer.inputs[0], found.graph.opsets.get("", 0)
        if grid is None:
            self._bypass(source, result, rounding)
        elif self._simulated and opset >= 11:
            ends = (out.small(f"{result}_{end}", end - grid.zero) for end in (grid.lowest, grid.highest))
            scale = out.small(f"{result}_step", grid.scale)
            steps = out.add("Round", [out.add("Div", [source, scale], f"{result}_steps")], f"{result}_whole")
            out.add("Mul", [out.add("Clip", [steps, *ends], f"{result}_kept"), scale], result)
        elif grid is rounding.grid:
            out.protos.append(found.graph.protos[node])
        else:
            is_wide, levels = grid.highest > 255, f"{quantizer.outputs[0]}_changed"
            dtype = np.dtype("i2" if grid.lowest else "u2") if is_wide else found.levels_type(quantizer)
            domain = "com.microsoft" if is_wide and opset < 21 else found.graph.protos[node].domain or None
            given = out.small(f"{levels}_scale", grid.scale), out.small(f"{levels}_zero_point", grid.zero, dtype)
            if node is found.readers(quantizer)[0]:
                out.add(QUANTIZE, [source, *given], levels, domain=domain)
                out.protos[-1].name = found.graph.protos[quantizer].name
            out.add(DEQUANTIZE, [levels, *given], result, domain=domain)
            out.protos[-1].name = found.graph.protos[node].name

    def _bypass(self, source: str, result: str, rounding: Rounding) -> None:
        low, high = rounding.bounds
        if np.isfinite(high):
            source = self._out.add("Min", [source, self._out.small(f"{result}_high", high)], f"{result}_capped")
        if low and np.isfinite(low):
            self._out.add("Max", [source, self._out.small(f"{result}_low", low)], result)
        else:
            self._out.add("Identity" if low else "Relu", [source], result)

    def _restore(self, twin: Node) -> None:
        twins = self._found.twins
        assert twins.original is not None
        proto = copied(twins.original.protos[twin])
        for place, name in enumerate(twin.inputs):
            if (weight := twins.constant(name)) is not None:
                proto.input[place] = self._out.large(f"{name}_float32", weight.view)
        self._out.protos.append(proto)

    def _computing(self, node: Node, proto: NodeProto) -> None:
        stored = {
            place: self._found.stored[name] for place, name in enumerate(node.inputs) if name in self._found.stored
        }
        if (bias := self._centred_bias(node, stored)) is not None:
            proto.input[2] = self._out.small(f"{node.key}_bias_centred", bias)
            if (was := stored.pop(2, None)) is not None and not self._simulated and node not in self._floats:
                stored[2] = replace(was, true=bias)
        if node in self._widened:
            self._in_eight_bits(node, proto)
        if self._simulated or node in self._floats:
            for place, each in stored.items():
                proto.input[place] = self._as_floats(node.inputs[place], each)
        elif 1 in stored and stored[1].rounding is not None:
            self._requantize(node, proto, stored[1], stored.get(2))
        if node in self._floats and node not in self._found.restorable:
            self._out_of_half(node, proto)
        else:
            self._out.protos.append(proto)

    def _centred_bias(self, node: Node, stored: dict[int, Stored]) -> Array | None:
        weight = stored.get(1)
        grid = self._plan.get(weight.rounding) if weight and weight.rounding and node not in self._floats else None
        if weight is None or not isinstance(grid, Centred):
            return None
        if (bias := stored[2].true if 2 in stored else self._found.graph.constants.get(node.inputs[2])) is None:
            return None
        if (key := ("shift", node, grid)) not in self._shelf:
            self._shelf[key] = Weight.from_array(
                "", _mean_error(node, weight.true - grid.rounded(weight.true), grid.means)
            )
        return np.asarray(bias + self._shelf[key].array, np.float32)

    def _as_floats(self, name: str, stored: Stored) -> str:
        grid = self._plan.get(stored.rounding, stored.grid) if self._simulated and stored.rounding else None
        if not isinstance(grid, Grid):
            return self._out.large(f"{name}_float32", stored.true.view)
        return self._out.large(
            f"{name}_rounded", lambda: grid.rounded(stored.true).astype(np.float32, copy=False), grid
        )

    def _requantize(self, node: Node, proto: NodeProto, weight: Stored, bias: Stored | None) -> None:
        """Integer kernels take a bias to be in units of the input's scale times the weight's, whatever it says."""
        assert weight.rounding is not None
        grid = change if isinstance(change := self._plan.get(weight.rounding), Grid) else weight.grid
        before = self._found.activations.get(node.inputs[0])
        now = self._grid_at(node.inputs[0]) if before else None
        ratio = now.step / before.grid.step if now and before and before.grid and now.highest <= 255 else 1.0
        if bias is not None and bias.dtype == np.int32 and (ratio != 1 or grid is not weight.grid):
            unit = ratio * bias.grid.scale.ravel() / weight.grid.scale.ravel()
            least = np.abs(bias.true).ravel() / unit / _LARGEST_BIAS
            least = least.reshape(grid.scale.shape) if least.size == grid.scale.size else least.max()
            if (grid.scale < least).any():
                grid = replace(grid, scale=np.maximum(grid.scale, least).astype(np.float32))
            scale = (unit * grid.scale.ravel()).astype(np.float32)
            scale = scale[:1].reshape(()) if grid.scale.size == 1 else scale
            of_sums = replace(bias.grid, scale=scale, zero=np.zeros(scale.shape))
            proto.input[2] = self._dequantized(f"{node.key}_bias", bias, of_sums, bias.true.ndim - 1)
        if grid is not weight.grid:
            axis = int(np.argmax(grid.scale.shape)) if grid.scale.ndim else 0
            proto.input[1] = self._dequantized(f"{node.key}_weight", weight, grid, axis)

    def _dequantized(self, name: str, stored: Stored, grid: Grid, axis: int) -> str:
        def flat(array: Array) -> Array:
            return np.broadcast_to(array, grid.scale.shape).reshape(-1 if grid.scale.size > 1 else ())

        def levels() -> Array:
            return grid.levels(stored.true).astype(stored.dtype)

        out, version = self._out, (grid.scale.tobytes(), grid.zero.tobytes(), grid.highest)
        is_bias = stored.dtype == np.int32
        inputs = (
            out.small(f"{name}_levels", levels(), np.int32)
            if is_bias
            else out.large(f"{name}_levels", levels, version),
            out.small(f"{name}_scale", flat(grid.scale)),
            out.small(f"{name}_zero_point", flat(grid.zero), stored.dtype),
        )
        return out.add(DEQUANTIZE, inputs, f"{name}_dequantized", axis=axis if grid.scale.size > 1 else None)

    def _in_eight_bits(self, node: Node, proto: NodeProto) -> None:
        """A MatMulNBits, in the same blocks."""
        weight, size = self._found.twins.constant(self._found.restorable[node].inputs[1]), node.attributes["block_size"]
        assert weight is not None
        blocks = np.pad(weight.T, ((0, 0), (0, -len(weight) % size))).reshape(weight.shape[1], -1, size)
        scales = np.maximum(np.abs(blocks).max(-1, keepdims=True) / 127, np.finfo(weight.dtype).tiny)
        proto.input[1] = self._out.large(f"{node.key}_Q8", lambda: (np.rint(blocks / scales) + 128).astype(np.uint8))
        proto.input[2] = self._out.large(f"{node.key}_Q8_scales", lambda: scales[..., 0])
        proto.input[3:5] = [""] * len(proto.input[3:5])
        next(each for each in proto.attribute if each.name == "bits").i = 8

    def _out_of_half(self, node: Node, proto: NodeProto) -> None:
        found, out = self._found, self._out
        for place, name in enumerate(node.inputs):
            if name and found.half_type(name):
                proto.input[place] = self._widen(node, place, name)
        for attribute in proto.attribute:
            if attribute.name in ("to", "dtype") and attribute.i in _HALVES:
                attribute.i = TensorProto.FLOAT
            if attribute.t.data_type in _HALVES:
                attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(np.float32)))
        out.protos.append(proto)
        for place, name in enumerate(node.outputs):
            if half := found.half_type(name):
                proto.output[place] = self._wide[name] = f"{name}_float32"
                out.add("Cast", [self._wide[name]], name, to=half)

    def _widen(self, node: Node, place: int, name: str) -> str:
        found, constants = self._found, self._found.graph.constants
        is_stored = name in constants or found.topology.producers.get(name) in found.topology.constant_nodes
        weight = found.twins.weight(node, place) if is_stored and not found.twins.is_folded_into(node) else None
        if weight is not None:
            return self._out.large(f"{node.key}_{place}_float32", weight.view)
        if name not in self._wide and name in constants:
            self._wide[name] = self._out.large(f"{name}_float32", lambda: constants[name].astype(np.float32))
        elif name not in self._wide:
            self._wide[name] = self._out.add("Cast", [name], f"{name}_float32", to=TensorProto.FLOAT)
        return self._wide[name]


def _mean_error(node: Node, lost: Array, means: Array) -> Array:
    """What each output channel lacks on average, in units of the bias."""
    if node.op == "Gemm":
        rows = lost if node.attributes.get("transB") else lost.T
        return np.asarray(rows @ means * node.attributes.get("alpha", 1) / (node.attributes.get("beta", 1) or np.inf))
    groups = node.attributes.get("group", 1)
    by_group = lost.reshape(groups, len(lost) // groups, lost.shape[1], -1).sum(-1)
    return np.asarray(np.einsum("goi,gi->go", by_group, means.reshape(groups, -1)).ravel())
