"""Uses whose result ONNX leaves open, or on which its text and its authors' runtimes differ. A sweep draws none."""

from __future__ import annotations

import numpy as np

from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.calculator import Float64Calculator
from opblame.model.graph import Node
from opblame.model.values import NotReplayable, Tensors, Value

_ARITHMETIC = ("Abs", "Add", "CumSum", "Gemm", "MatMul", "Mul", "Neg", "Pow", "PRelu", "Reduce", "Sub")


def is_unspecified(graph: OnnxGraph, node: Node, tensors: Tensors) -> bool:
    get = node.attributes.get
    if node.op == "RoiAlign":  # the largest of the samples, or of their weighted corners
        return get("mode") == "max"
    if node.op == "LSTM":  # the coupling has no formula
        return bool(get("input_forget"))
    if node.op == "Pad":  # whether to crop first
        pads = tensors[node.inputs[1]] if node.inputs[1:] else np.asarray(get("pads"))
        return get("mode", "constant") != "constant" and bool((pads < 0).any())
    is_on_integers = node.op.startswith(_ARITHMETIC) and "Integer" not in node.op
    return is_on_integers and tensors[node.outputs[0]].dtype.kind in "iu" and _overflows_or_rounds(graph, node, tensors)


def _overflows_or_rounds(graph: OnnxGraph, node: Node, tensors: Tensors) -> bool:
    """Some runtimes wrap around and truncate, and others saturate and round."""
    inputs = [Value.exact(tensors[name].astype(np.float64)) if name else None for name in node.inputs]
    try:
        exact = graph.meaning(node, inputs, Float64Calculator(bounded=False))[0].array
    except NotReplayable:
        return False
    return not np.array_equal(exact, tensors[node.outputs[0]])
