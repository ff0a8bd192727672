"""A GraphDef in the few ops that the UFF parser takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.knowledge.platforms.platform import Platform
from opblame.knowledge.platforms.subject import Shape, Subject
from opblame.model.graph import Node
from opblame.remedies.rule import Candidate, Declined, Site

Rewrite = Callable[[Subject, Site, Platform], Iterator[Candidate]]
# Puts something in the node's place, and says whether it did.
Change = Callable[[Subject, GraphEdit, Node], bool]

REWRITES: dict[str, Rewrite] = {}
# Tried on every blocker, after those that its rule names.
GENERAL = ("fold-constants", "fold-shapes", "as-reshape")
_MOST_COPIES = 256


def _rewrite(name: str, summary: str) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        def propose(subject: Subject, site: Site, platform: Platform) -> Iterator[Candidate]:
            assert isinstance(subject.graph, GraphDefGraph)
            editor, changed, refusal = GraphEdit(subject.graph, name.replace("-", "_")), [], None
            for node in site.nodes:
                try:
                    if change(subject, editor, node):
                        changed.append(node.op)
                except Declined as declined:
                    refusal = declined
            if changed:
                yield Candidate(summary.format(op=changed[0]), editor.finish())
            elif refusal:
                raise refusal

        REWRITES[name] = propose
        return change

    return register


def _shape(subject: Subject, tensor: str) -> Shape:
    if (shape := subject.shape(tensor)) is None:
        raise Declined("the shape of one of its tensors is not known")
    return shape


def _reshape(editor: GraphEdit, tensor: str, shape: Sequence[int | None], dtype: Any) -> str:
    if list(shape).count(None) > 1:
        raise Declined("more than one of its dimensions is dynamic")
    return editor.add("Reshape", [tensor, [-1 if size is None else size for size in shape]], T=dtype)


@_rewrite("fold-constants", "store the {op}'s constant result in the model")
def _fold_constants(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    """A result that depends on shapes is constant if it is the same at two sizes."""
    if node not in subject.topology.static_nodes or len(node.outputs) > 1:
        return False
    values = [probe.constants.get(node.outputs[0]) for probe in subject.probes]
    if not values or values[0] is None or not np.array_equal(values[0], values[-1]):  # type: ignore[arg-type]
        return False
    editor.replace(node, editor.constant(values[0]))
    return True


@_rewrite("fold-shapes", "give each Reshape that the {op} feeds a constant shape")
def _fold_shapes(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    pending, reshapes = [node], {}
    while pending:
        if (current := pending.pop()) in subject.topology.static_nodes:
            pending += [reader for name in current.outputs for reader in subject.topology.consumers.get(name, ())]
        elif current.op == "Reshape" and current is not node:
            reshapes[current] = _shape(subject, current.outputs[0])
        else:
            return False
    for reshape, shape in reshapes.items():
        editor.replace(reshape, _reshape(editor, reshape.inputs[0], shape, reshape.attributes["T"]))
    return bool(reshapes)


@_rewrite("as-reshape", "make the {op} a Reshape")
def _as_reshape(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    if node.op not in ("EnsureShape", "ExpandDims", "Snapshot", "Squeeze", "StopGradient"):
        return False
    editor.replace(node, _reshape(editor, node.inputs[0], _shape(subject, node.outputs[0]), node.attributes["T"]))
    return True


@_rewrite("plain-slice", "write out every axis of the {op}")
def _plain_slice(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    bounds = [subject.stored(name) for name in node.inputs[1:]]
    if any(each is None for each in bounds):
        raise Declined("its bounds are not constant")
    rank, dtype = len(_shape(subject, node.inputs[0])), node.attributes["T"]
    rows: list[tuple[int, int, int, bool, bool] | None] = []  # None stands for the ellipsis.
    for place, (begin, end, stride) in enumerate(np.stack(bounds, axis=1).tolist()):  # type: ignore[arg-type]
        masks = ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        flags = {mask for mask in masks if node.attributes.get(f"{mask}_mask", 0) >> place & 1}
        if "ellipsis" in flags:
            rows.append(None)
        elif "shrink_axis" in flags and "new_axis" not in flags:
            rows.append((begin, begin + 1, 1, False, begin == -1))
        elif "new_axis" not in flags:
            rows.append((begin, end, stride, "begin" in flags, "end" in flags))
    gap = rows.index(None) if None in rows else len(rows)
    rows[gap : gap + 1] = [(0, 0, 1, True, True)] * (rank - len(rows) + (None in rows))
    begins, ends, strides, *opens = zip(*filter(None, rows), strict=True)
    begin_mask, end_mask = (sum(flag << axis for axis, flag in enumerate(flags)) for flags in opens)
    inputs = [node.inputs[0], begins, ends, strides]
    sliced = editor.add("StridedSlice", inputs, T=dtype, Index=np.int32, begin_mask=begin_mask, end_mask=end_mask)
    editor.replace(node, _reshape(editor, sliced, _shape(subject, node.outputs[0]), dtype))
    return True


@_rewrite("broadcast-by-channel", "repeat the {op}'s tensor with Concat, and apply its constant by channel")
def _broadcast_by_channel(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    """x[n,h,w,256,1] + c[256,16] becomes concat(16 x)[n,h,w,4096] + c[4096], and is reshaped back."""
    (place,) = (place for place, name in enumerate(node.inputs) if subject.stored(name) is None)
    x, constant, dtype = node.inputs[place], subject.stored(node.inputs[1 - place]), node.attributes["T"]
    assert constant is not None
    shape, result = _shape(subject, x), _shape(subject, node.outputs[0])
    constant = constant.reshape((1,) * (len(result) - constant.ndim) + constant.shape)
    first = next(axis for axis, size in enumerate(constant.shape) if size > 1)
    sizes = [size or 0 for size in result[1:]]
    if first == 0 or len(shape) < len(result):
        raise Declined("its constant differs along the batch axis")
    if not all(sizes):
        raise Declined("a dimension other than the batch is dynamic")
    for axis, size in enumerate(sizes, 1):
        if shape[axis] == 1 and size > _MOST_COPIES:
            raise Declined(f"it would take more than {_MOST_COPIES} copies of the tensor")
        if shape[axis] == 1 and size > 1:
            x = editor.add("ConcatV2", [*[x] * size, axis], T=dtype, N=size)
    leading, channels = sizes[: first - 1], sizes[first - 1 :]
    image = leading if len(leading) == 2 else [math.prod(leading), 1]
    flat = _reshape(editor, x, [None, *image, math.prod(channels)], dtype)
    weights = np.broadcast_to(constant.reshape(constant.shape[first:]), channels).flatten()
    applied = editor.like(node, [flat, weights] if place == 0 else [weights, flat])
    editor.replace(node, _reshape(editor, applied, [None, *sizes], dtype))
    return True


@_rewrite("softmax-as-one-op", "make the spelled-out softmax one Softmax")
def _softmax(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    """exp(x - max(x)) / sum(exp(x - max(x))), with or without the maximum."""
    readers = subject.topology.consumers.get(node.outputs[0], ())
    total = next((each for each in readers if each.op == "Sum"), None)
    if node.op != "Exp" or total is None or (axis := _only_axis(subject, total)) is None:
        return False
    operands = (node.outputs[0], total.outputs[0])
    quotient = next((each for each in readers if each.op in ("Div", "RealDiv") and each.inputs == operands), None)
    if quotient is None:
        return False
    x, dtype, producers = node.inputs[0], node.attributes["T"], subject.topology.producers
    if (shift := producers.get(x)) and shift.op == "Sub":
        peak = producers.get(shift.inputs[1])
        if peak and peak.op == "Max" and peak.inputs[0] == shift.inputs[0] and _only_axis(subject, peak) == axis:
            x = shift.inputs[0]
    order = list(range(len(_shape(subject, node.inputs[0]))))
    order[axis], order[-1] = order[-1], order[axis]

    def swapped(tensor: str) -> str:
        return tensor if order == sorted(order) else editor.add("Transpose", [tensor, order], T=dtype)

    editor.replace(quotient, swapped(editor.add("Softmax", [swapped(x)], T=dtype)))
    return True


def _only_axis(subject: Subject, reduction: Node) -> int | None:
    axes = subject.stored(reduction.inputs[1])
    if axes is None or axes.size != 1 or not reduction.attributes.get("keep_dims"):
        return None
    return int(axes.item()) % len(_shape(subject, reduction.inputs[0]))


@_rewrite("rsqrt-by-power", "compute the {op} as a Pow of -0.5, which a Scale layer can do")
def _rsqrt(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    if node.op == "Rsqrt":
        dtype = node.attributes["T"]
        editor.replace(node, editor.add("Pow", [node.inputs[0], np.array(-0.5, dtype)], T=dtype))
    return node.op == "Rsqrt"


@_rewrite("maximum-by-relu", "compute the {op} with a constant c as Relu(x - c) + c")
def _maximum(subject: Subject, editor: GraphEdit, node: Node) -> bool:
    floor, dtype = subject.stored(node.inputs[1]), node.attributes["T"]
    if floor is None:
        raise Declined("its second operand is not a constant")
    if (floor < 0).any():
        raise Declined("its constant is negative, and adding it back would round small values away")
    raised = editor.add("Relu", [editor.add("Add", [node.inputs[0], np.asarray(-floor)], T=dtype)], T=dtype)
    editor.replace(node, editor.add("Add", [raised, node.inputs[1]], T=dtype))
    return True
