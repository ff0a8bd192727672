"""A spelled-out activation keeps its relative accuracy in float32, near zero too, in every format."""

import numpy as np
import pytest
from support import environments as pinned
from support.graphdefs import Fed, Net
from support.networks import Network
from support.tflite_cases import Case

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.calculator import Float64Calculator
from opblame.model.values import Value
from opblame.remedies.rule import Site, rule_named
from opblame.request import Side
from opblame.targets.connect import connect

SIZES = [1e-20, 1e-5, 1e-3, 0.24, 0.25, 1, 5, 30, 1e20]
X = np.array([0, *SIZES, *np.negative(SIZES)], np.float32)
TRUE = {
    "Tanh": np.tanh,
    "Sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "Elu": lambda x: np.expm1(np.minimum(x, 0)) + np.maximum(x, 0),
}


def onnx(op):
    network = Network(18, x=X)
    network.add(op, "x")
    return OnnxGraph.from_proto(network.model()), "spell-activation"


def graphdef(op):
    net = Net()
    net.add(op, Fed(X))
    return net.graph(), "spell-elementwise"


def tflite(op):
    case = Case("float32", 0)
    return case.graph([case.op({"Sigmoid": "LOGISTIC"}.get(op, op.upper()), case.input(X))]), "formula"


def in_float32(graph):
    """The result when every tensor is rounded to its type, as on a runtime."""
    known = {**graph.constants, graph.inputs[0].name: X}
    for node in graph.nodes:
        inputs = [Value.exact(known[name]) for name in node.inputs]
        known[node.outputs[0]] = graph.meaning(node, inputs, Float64Calculator(bounded=False))[0].stored()
    return known[graph.outputs[0]]


@pytest.mark.parametrize("op", TRUE)
@pytest.mark.parametrize("build", [onnx, graphdef, tflite])
def test_a_spelled_out_activation_is_accurate(build, op):
    graph, rule = build(op)
    (candidate,) = rule_named(graph.format, rule).propose(Site(graph, graph.nodes))
    assert graph.nodes[0].op not in {node.op for node in candidate.graph.nodes}
    np.testing.assert_allclose(in_float32(candidate.graph), TRUE[op](X.astype(np.float64)), rtol=1e-6, atol=0)


@pytest.mark.slow
def test_tensorflow_1_9_runs_them():
    python = pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2)
    with connect(Side(spec="tensorflow", python=str(python)), Clock(300)) as target:
        for op, true in TRUE.items():
            graph, rule = graphdef(op)
            (candidate,) = rule_named(graph.format, rule).propose(Site(graph, graph.nodes))
            (found,) = target.run(candidate.graph, {graph.inputs[0].name: X}).tensors.values()
            np.testing.assert_allclose(found, true(X.astype(np.float64)), rtol=2e-6, atol=0, err_msg=op)
