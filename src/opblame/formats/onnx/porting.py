"""Whole-model changes to ONNX: its opset, its functions and its wide types."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import ModelProto, TensorProto, inliner, numpy_helper

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.nodes import graphs_in
from opblame.formats.onnx.packing import copied
from opblame.formats.onnx.rewrites.rewrite import Op, Result, rewrite
from opblame.formats.onnx.rewrites.tensor import END
from opblame.formats.onnx.rewrites.versions import in_opset
from opblame.formats.onnx.subject import OnnxSubject, ir_version_of
from opblame.knowledge.platforms.platform import Platform
from opblame.remedies.rule import Candidate, Declined, Rank, Site, rule_named

_NEGATIVE_AXES_SINCE = 11


@rewrite("narrow-bounds", Rank.RESPELL, "Slice", "clamp the Slice's bounds to int32")
def _narrow_bounds(op: Op) -> Result:
    return op.again(**{name: np.clip(op.get(name), -END, END).tolist() for name in ("starts", "ends")})


@rewrite("plain-reshape", Rank.RESPELL, "Reshape", "drop allowzero")
def _plain_reshape(op: Op) -> Result:
    """The two readings of a zero differ only for empty tensors, which the numeric check would meet."""
    return op.again(allowzero=None) if op.get("allowzero") else None


@rewrite("whole-shape", Rank.RESPELL, "Shape", "slice the whole shape")
def _whole_shape(op: Op) -> Result:
    if not op.node.attributes:
        return None
    return op.x.Shape().Slice(starts=[op.get("start", 0)], ends=[op.get("end", END)], axes=[0])


def lower_opset(subject: OnnxSubject, site: Site, platform: Platform) -> Iterator[Candidate]:
    assert platform.opsets
    opset = platform.opsets[1]
    before = ((14, _plain_reshape), (15, _whole_shape), (_NEGATIVE_AXES_SINCE, rule_named("onnx", "explicit-axes")))
    first = [rule for since, rule in before if opset < since]
    if subject.graph.functions:
        site = replace(site, graph=_inlined(subject.graph))
    for rule in first:
        for candidate in rule.propose(replace(site, nodes=site.graph.nodes)):
            site = replace(site, graph=candidate.graph or site.graph)
    lowered = in_opset(site, opset)
    model = copied(lowered.skeleton)
    model.ir_version = min(model.ir_version, ir_version_of(opset))
    graph = OnnxGraph(model, lowered.weights, lowered.protos, lowered.types)
    yield Candidate(f"convert the model to opset {opset}", graph)


def inline_functions(subject: OnnxSubject, site: Site, platform: Platform) -> Iterator[Candidate]:
    yield Candidate("put each function's body in the place of its calls", _inlined(subject.graph))


def _inlined(graph: OnnxGraph) -> OnnxGraph:
    try:
        return OnnxGraph(inliner.inline_local_functions(graph.skeleton, convert_version=True), graph.weights)
    except (RuntimeError, ValueError) as error:
        raise Declined(f"its functions cannot be inlined: {str(error)[:200]}") from error


def narrow_float64(subject: OnnxSubject, site: Site, platform: Platform) -> Iterator[Candidate]:
    model: ModelProto = subject.graph.to_proto()
    edge = [each.name for each in (*model.graph.input, *model.graph.output) if _is_double(each.type.tensor_type)]
    edge = [name for name in edge if name not in subject.graph.weights]
    for graph in graphs_in(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if _is_double(info.type.tensor_type):
                info.type.tensor_type.elem_type = TensorProto.FLOAT
        attributes = [each for node in graph.node for each in node.attribute]
        for tensor in (*graph.initializer, *(each.t for each in attributes if each.HasField("t"))):
            _narrow(tensor)
        for each in attributes:
            if each.name in ("to", "dtype", "stash_type") and each.i == TensorProto.DOUBLE:
                each.i = TensorProto.FLOAT
    also = f", which changes the type of {', '.join(edge)}" if edge else ""
    yield Candidate(f"compute in float32 in place of float64{also}", OnnxGraph.from_proto(model))


def _is_double(tensor_type: object) -> bool:
    return getattr(tensor_type, "elem_type", None) == TensorProto.DOUBLE


def _narrow(tensor: TensorProto) -> None:
    if tensor.data_type != TensorProto.DOUBLE:
        return
    wide = numpy_helper.to_array(tensor)
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
    if (np.isfinite(wide) != np.isfinite(narrow)).any():
        raise Declined(f"{tensor.name or 'a constant'} has values beyond float32's range")
    tensor.CopyFrom(numpy_helper.from_array(narrow, tensor.name))


REWRITES = {
    "inline-functions": inline_functions,
    "lower-opset": lower_opset,
    "narrow-bounds": lambda subject, site, platform: _narrow_bounds.propose(site),
    "narrow-float64": narrow_float64,
    "opset-17": lambda subject, site, platform: lower_opset(subject, site, replace(platform, opsets=(1, 17))),
    "whole-shape": lambda subject, site, platform: _whole_shape.propose(site),
}
# Tried on every blocker, after those that its rule names.
GENERAL = ("fold-constants", "fold-inputs")
