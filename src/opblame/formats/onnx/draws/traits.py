"""What may decide whether a kernel goes wrong, read off a node of a drawn model or of a real one."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, defs

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import attribute_value, subgraphs
from opblame.knowledge.platforms.evaluation import evaluate
from opblame.model.draws import CONTEXT, SIZE, VALUES, Trait, Use
from opblame.model.graph import Node
from opblame.model.topology import Topology
from opblame.model.values import Array, Tensors

Found = Iterator[tuple[str, Trait]]
# Inputs that are attributes in all but form, by the specification's names for them.
STEERING = {
    "axes",
    "axis",
    "pads",
    "scales",
    "sizes",
    "starts",
    "ends",
    "steps",
    "split",
    "shape",
    "repeats",
    "K",
    "roi",
}
# Past this, Exp overflows float32 soon, and two products of bytes overflow 16 bits.
_LARGE, _FEWEST_VALUES = 64, 8
_UNSTATED = {"strides": [1], "dilations": [1], "pads": [0], "steps": [1], "output_padding": [0]}
_MOST_INPUTS, _MOST_VALUES, _MOST_SIBLINGS = 6, 4096, 16


def outline(graph: OnnxGraph, feeds: Tensors, made: dict[str, Array] | None = None) -> list[Use]:
    """`made` is given every tensor that the replay reaches."""
    topology, places = Topology(graph), {node: place for place, node in enumerate(graph.nodes)}
    readers = defaultdict(list)
    for node in graph.nodes:
        for name in dict.fromkeys(node.inputs):
            readers[name].append(places[node])
    uses, live = [], {name: array for name, array in feeds.items() if isinstance(array, np.ndarray)}
    for node, values in evaluate(graph, feeds):
        with np.errstate(all="ignore"):
            results = {name: np.asarray(value.stored()) for name, value in values.items() if value.items is None}
            inputs = [live.get(name, graph.constants.get(name)) for name in node.inputs]
            traits = dict(_traits(graph, topology, node, inputs, results.get(node.outputs[0])))
        live |= results
        if made is not None:
            made |= results
        place, varying = places[node], [name for name in node.inputs if name and name not in graph.constants]
        traits[f"{CONTEXT}output has several readers"] = len(readers[node.outputs[0]]) > 1
        traits[f"{CONTEXT}an input has other readers"] = any(len(readers[name]) > 1 for name in varying)
        traits |= _of_scales(graph, node, topology.producers.get(node.inputs[0]) if node.inputs else None)
        reads = {places[topology.producers[name]] for name in varying if name in topology.producers}
        beside = {other for name in varying for other in readers[name][:_MOST_SIBLINGS] if other < place}
        domain = graph.protos[node].domain
        op = node.op if domain in ("", "ai.onnx") or "::" in node.op else f"{domain}::{node.op}"
        uses.append(Use(op, sorted(reads), sorted(beside), traits))
        for name in (name for name in varying if readers[name][-1] == place):
            live.pop(name, None)
    return uses


@cache
def signature(op: str, opset: int) -> tuple[list[str], dict[str, Any]]:
    """The names of an op's inputs, and its attributes with their defaults."""
    if not defs.has(op, opset):
        return [], {}
    schema = defs.get_schema(op, opset)
    stated = {name: each.default_value for name, each in schema.attributes.items()}
    defaults = {name: None if x.type == AttributeProto.UNDEFINED else attribute_value(x) for name, x in stated.items()}
    return [each.name for each in schema.inputs], defaults


def _traits(graph: OnnxGraph, topology: Topology, node: Node, inputs: Sequence[Any], result: Array | None) -> Found:
    yield "opset", (opset := graph.opsets.get("", 0))
    yield "outputs", sum(map(bool, node.outputs))
    formal, defaults = signature(node.op, opset)
    settings, first = {**defaults, **node.attributes}, inputs[0] if inputs else None
    for place in range(min(max(len(formal), len(inputs)), _MOST_INPUTS)):
        name, array = (node.inputs[place], inputs[place]) if place < len(inputs) else ("", None)
        is_fixed = name in graph.constants or topology.producers.get(name) in topology.constant_nodes
        if place and place < len(formal) and formal[place] in STEERING:
            if array is not None or not name:
                settings[formal[place]] = array.tolist() if array is not None and array.size else None
            yield f"{formal[place]} is computed", bool(name) and not is_fixed
            continue
        yield f"input {place}", "omitted" if not name else "constant" if is_fixed else "fed"
        if array is not None:
            yield from _of_tensor(f"input {place}", array)
            if place and first is not None:
                yield from _beside_the_first(f"input {place}", array.shape, first.shape)
    yield from _of_settings(settings, defaults, None if first is None else first.shape)
    if inner := sorted({each.op_type for body in subgraphs(graph.protos[node]) for each in body.node}):
        yield "ops inside", ",".join(inner)
    if first is not None and result is not None:
        yield "rank of the output", result.ndim
        if settings.get("kernel_shape") and len(settings["kernel_shape"]) == first.ndim - 2:
            yield from _of_window(first.shape[2:], settings)
        if node.op in ("Resize", "Upsample") and first.size:
            yield from _of_resizing(first.shape, result.shape, settings.get("scales"))


def _of_scales(graph: OnnxGraph, node: Node, before: Node | None) -> dict[str, Trait]:
    """Of a quantisation that follows a dequantisation."""
    if before is None or (before.op, node.op) != ("DequantizeLinear", "QuantizeLinear"):
        return {}
    if not all(each.inputs[1] in graph.constants for each in (before, node)):
        return {}
    old, new = (float(graph.constants[each.inputs[1]].max()) for each in (before, node))
    return {f"{CONTEXT}scale is finer than the one before": new < old, f"{CONTEXT}scale is the one before": new == old}


def _of_tensor(name: str, array: Array) -> Found:
    yield f"type of {name}", array.dtype.name
    yield f"rank of {name}", array.ndim
    yield f"{SIZE}elements of {name}", array.size
    if array.ndim:
        yield f"{SIZE}last axis of {name}", array.shape[-1]
        yield f"{SIZE}first axis of {name}", array.shape[0]
    if array.ndim > 2:
        yield f"{SIZE}channels of {name}", array.shape[1]
        yield f"{SIZE}channels of {name} are a multiple of 4", array.shape[1] % 4 == 0
    if array.size == 1 and array.dtype.kind in "fiu":
        yield f"{VALUES}{name} is zero", not array.any()
    elif array.dtype.kind in "fiu":
        some = array.ravel()[:_MOST_VALUES].astype(np.float64)
        if (some := some[np.isfinite(some)]).size >= _FEWEST_VALUES:
            yield f"{VALUES}{name} has values past {_LARGE}", bool(np.abs(some).max() > _LARGE)
            yield f"{VALUES}{name} has negative values", bool(some.min() < 0)
            yield f"{VALUES}{name} has ties", np.unique(some).size < 0.9 * some.size
            yield f"{VALUES}{name} has a mean far above its spread", bool(abs(some.mean()) > _LARGE * some.std() > 0)


def _beside_the_first(name: str, shape: Sequence[int], first: Sequence[int]) -> Found:
    yield f"{name} has the shape of input 0", shape == first
    yield f"{name} has the rank of input 0", len(shape) == len(first)
    yield f"{name} has one element", math.prod(shape) == 1


def _of_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any], shape: Sequence[int] | None) -> Found:
    for name, given in settings.items():
        value = _UNSTATED.get(name) if given is None else given
        if name not in _UNSTATED:
            yield f"{name} is the default", isinstance(value, int | float | str | None) and value == defaults.get(name)
        if name in ("axis", "axes") and value is not None:
            yield from _of_axes(name, np.ravel(value).tolist(), shape)
        elif isinstance(value, str | int):
            yield name, value
        elif isinstance(value, float) and math.isfinite(value):
            yield name, _short(value)
        elif isinstance(value, list | tuple) and value:
            if name == "perm" or isinstance(value[0], str):
                yield name, ",".join(map(str, value))
            elif isinstance(value[0], int | float) and all(map(math.isfinite, value)):
                yield f"largest of {name}", _short(max(value))
                yield f"smallest of {name}", _short(min(value))
                yield f"{name} are all equal", max(value) == min(value)


def _of_axes(name: str, given: Sequence[int], shape: Sequence[int] | None) -> Found:
    if shape and given:
        axes = sorted(axis + len(shape) if axis < 0 else axis for axis in given)
        yield name, ",".join(map(str, axes))
        yield f"number of {name}", len(axes)
        yield f"{name} is negative", min(given) < 0
        yield f"{name} takes in the first", axes[0] == 0
        yield f"{name} takes in the last", axes[-1] >= len(shape) - 1
        yield f"{SIZE}length along {name}", math.prod(shape[axis] for axis in axes if 0 <= axis < len(shape))


def _of_window(sizes: Sequence[int], settings: Mapping[str, Any]) -> Found:
    kernel, ones = np.array(settings["kernel_shape"]), [1] * len(sizes)
    strides, dilations = (np.array(settings.get(name) or ones) for name in ("strides", "dilations"))
    span, pads = (kernel - 1) * dilations + 1, np.reshape(settings.get("pads") or [0, 0] * len(sizes), (2, -1))
    yield "a stride is longer than the window", bool((strides > span).any())
    yield "input is padded", bool(pads.any())
    yield "auto_pad is SAME", (is_same := str(settings.get("auto_pad")).startswith("SAME"))
    if is_same:
        needed = (-(-np.array(sizes) // strides) - 1) * strides + span - sizes
        yield "automatic padding is uneven", bool((needed % 2).any())
        yield "automatic padding is negative", bool((needed < 0).any())
    else:
        yield "last window is whole", not ((sizes + pads.sum(axis=0) - span) % strides).any()


def _of_resizing(before: Sequence[int], after: Sequence[int], scales: Sequence[float] | None) -> Found:
    ratios = [new / old for old, new in zip(before, after, strict=True)]
    yield "axis 1 is resized", len(ratios) > 1 and ratios[1] != 1
    yield "output is smaller", min(ratios) < 1
    yield "factors are whole", all(ratio.is_integer() for ratio in ratios)
    pairs = zip(before[::-1], (scales or ())[::-1], strict=False)
    yield "scaled sizes are whole", all(float(size * scale).is_integer() for size, scale in pairs)


def _short(number: float) -> float:
    return number if isinstance(number, int) else float(f"{number:.3g}")
