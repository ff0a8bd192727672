"""Where OpenVINO ran a model. AUTO and HETERO are real, and the NPU is a stand-in."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from support import environments as pinned

import opblame
from opblame.clock import Clock
from opblame.model.plugins import format_named
from opblame.request import Side
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow
STAND_IN = {"PYTHONPATH": str(Path(__file__).parents[1] / "support" / "stand_in_npu")}
FEEDS = {"x": np.float32([[-1, 2], [3, 4]])}


@pytest.fixture(params=[pinned.OPENVINO_2024, pinned.OPENVINO_2026], ids=["2024", "2026"])
def python(request):
    return str(pinned.python_with(*request.param))


@pytest.fixture
def model(tmp_path):
    text = '<ir_version: 7, opset_import: ["": 13]> g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("device", ["auto", "hetero:cpu"])
def test_the_device_that_ran_is_named(device, python, model):
    report = opblame.diagnose(model, inputs=FEEDS, target=Side(spec=f"openvino:{device}", python=python))
    assert (report.verdict, report.placement) == ("agrees", {"cpu": 1})
    assert any("ran the model on cpu" in note for note in report.notes)


def test_a_device_that_hetero_gave_no_node_gets_no_verdict(python, model):
    side = Side(spec="openvino:hetero:npu,cpu", python=python, env=STAND_IN)
    report = opblame.diagnose(model, inputs=FEEDS, target=side)
    assert report.verdict == "inconclusive" and "No node ran on npu" in report.summary


def test_the_npu_is_given_each_samples_shapes(python, model):
    graph = format_named("onnx").read.get()(model, ())
    with connect(Side(spec="openvino:npu", python=python, env=STAND_IN), Clock()) as target:
        for x in (FEEDS["x"], FEEDS["x"][:1]):
            outcome = target.run(graph, {"x": x})
            assert np.array_equal(outcome.tensors["y"], np.maximum(x, 0)) and outcome.placement.device == "npu"
