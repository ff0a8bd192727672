"""The long tail of ONNX's ops, by onnx.reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ValueInfoProto, defs, helper, numpy_helper

from opblame.judge.kernels.call import Call
from opblame.judge.kernels.opaque import measure
from opblame.model.values import Array, NotReplayable, Value

# Decoders differ in their pixels, and the classifiers' scores are defined only by what one runtime does.
_UNTRUSTED = {"ImageDecoder", "LinearClassifier", "SVMClassifier", "SVMRegressor", "TreeEnsembleClassifier", "ZipMap"}


def by_reference(call: Call, *, widen: bool = True) -> Sequence[Value]:
    return measure(call, lambda *arrays: _evaluate(call, arrays), widen=widen)


def reference_outputs(call: Call) -> list[Array]:
    return _evaluate(call, [None if value is None else value.array for value in call.inputs])


def _evaluate(call: Call, arrays: Sequence[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models never get here

    if call.name in _UNTRUSTED:
        raise NotReplayable(f"the specification leaves too much of {call.name} to the runtime")
    if not defs.has(call.name, call.domain):
        raise NotReplayable(f"{call.domain or 'ONNX'} has no public specification of {call.name}")
    names = ["" if array is None else f"in{index}" for index, array in enumerate(arrays)]
    outputs = [f"out{index}" for index in range(call.outputs)]
    node = helper.make_node(call.name, names, outputs, domain=call.domain)
    for name, value in call.attributes.items():
        if not (isinstance(value, list) and not value):
            node.attribute.append(
                helper.make_attribute(name, numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value)
            )
    feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
    # Given a bare node, the evaluator would take the newest opset's meaning.
    inputs = [_declared(name, array) for name, array in feeds.items()]
    graph = helper.make_graph([node], "op", inputs, [ValueInfoProto(name=name) for name in outputs])
    try:
        evaluator = ReferenceEvaluator(graph, opsets={"": defs.onnx_opset_version(), call.domain: call.opset})
        return list(evaluator.run(None, feeds))
    except Exception as error:
        raise NotReplayable(f"onnx.reference failed on it: {error}") from error


def _declared(name: str, array: Any) -> ValueInfoProto:
    if not isinstance(array, np.ndarray) or array.dtype.kind in "SU":
        return ValueInfoProto(name=name)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
