"""For a machine with an NVIDIA GPU and TensorRT: `pytest -m gpu tests/tensorrt`. Its authors have never run it.

OPBLAME_TEST_PYTHON names a Python with TensorRT, and OPBLAME_TEST_SSH a board. OPBLAME_TRTEXEC forces that program.
"""

import os

import numpy as np
import pytest
from support.networks import Network, noise

import opblame
from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.targets.connect import connect

pytestmark = pytest.mark.gpu
TARGET = Side(
    spec="tensorrt",
    python=os.environ.get("OPBLAME_TEST_PYTHON"),
    ssh=os.environ.get("OPBLAME_TEST_SSH"),
    env={name: os.environ[name] for name in ["OPBLAME_TRTEXEC"] if name in os.environ},
)


def test_an_engine_gives_its_outputs_at_two_batch_sizes():
    with connect(TARGET, Clock()) as target:
        for batch in (1, 3):
            x = noise(batch, 16)
            network = Network(opset=11, x=x)
            outputs = network.add("Relu", "x"), network.add("ArgMax", "x", axis=1)
            graph = OnnxGraph.from_proto(network.model(*outputs, shapes={"x": ["batch", 16]}))
            outcome = target.run(graph, network.feeds, runs=2, options={"marker": 0xA5})
            assert (outcome.status, outcome.unlike_first) == ("ran", 0), outcome.message
            np.testing.assert_allclose(outcome.tensors["t0"], np.maximum(x, 0), rtol=1e-5)
            np.testing.assert_array_equal(outcome.tensors["t1"], x.argmax(1, keepdims=True), strict=True)


def test_a_healthy_network_agrees(tmp_path):
    network = Network(opset=11, x=noise(1, 8, 16, 16))
    features = network.add("Relu", network.add("Conv", "x", noise(8, 8, 3, 3, seed=1) / 8))
    network.add("Softmax", network.add("Flatten", network.add("GlobalAveragePool", features)))
    report = opblame.diagnose(network.save(tmp_path), target=TARGET, inputs=network.feeds)
    assert report.verdict == "agrees", report.summary
