"""ONNX's own node tests, as graphs with their feeds and expected outputs."""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: ModelProto
    feeds: dict
    expected: dict
    rtol: float
    atol: float


def _plain(value):
    if isinstance(value, TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return None if value is None else np.asarray(value)


def _named(infos, values):
    return {info.name: _plain(value) for info, value in zip(infos, values, strict=False)}


@cache
def node_cases():
    from onnx.backend.test.case import node

    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = node.collect_testcases(None)
    return [
        NodeCase(
            case.name,
            case.model,
            _named(case.model.graph.input, case.data_sets[0][0]),
            _named(case.model.graph.output, case.data_sets[0][1]),
            case.rtol,
            case.atol,
        )
        for case in found
    ]
