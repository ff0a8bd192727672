"""Real releases from before config entries, OrtValue and disabled_optimizers. tests/cases has a fault of 1.2."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.environments import ONNXRUNTIME_1_2, ONNXRUNTIME_1_7, python_with
from support.networks import Network, noise
from support.recordings import record

import opblame
from opblame.samples.recording import read_recording

pytestmark = pytest.mark.slow
CASES = Path(__file__).parents[1] / "cases"


def side(release, **settings):
    return opblame.Side(spec="onnxruntime", python=str(python_with(*release)), settings=settings)


def test_a_fault_of_1_7_has_a_reproducer_that_runs_on_1_2_too(tmp_path):
    network = Network(11, x=noise(1, 2, 9, 9))
    network.add("Conv", "x", noise(2, 2, 3, 3), dilations=[2, 2], auto_pad="SAME_UPPER")
    model = network.model()
    model.ir_version = 6
    onnx.save(model, tmp_path / "model.onnx")
    report = opblame.diagnose(tmp_path / "model.onnx", target=side(ONNXRUNTIME_1_7), out=tmp_path)
    (finding,) = report.findings
    assert report.verdict == "refused" and report.fix.verified
    for release in (ONNXRUNTIME_1_7, ONNXRUNTIME_1_2):
        said = subprocess.check_output([python_with(*release), tmp_path / finding.reproducer / "repro.py"], text=True)
        assert said.splitlines()[-1] == "REPRODUCED"


@pytest.mark.parametrize(
    ("release", "settings"),
    [(ONNXRUNTIME_1_7, {"disabled_optimizers": ["ConstantFolding"]}), (ONNXRUNTIME_1_2, {"session.x": 1})],
)
def test_a_setting_that_the_release_lacks_is_no_refusal_of_the_model(release, settings):
    with pytest.raises(opblame.UsageError, match="too old for the setting"):
        opblame.diagnose(CASES / "if-constant-branch/model.onnx", target=side(release, **settings))


def test_an_application_on_1_2_is_recorded(tmp_path):
    case = CASES / "if-constant-branch"
    program = (
        "import sys, numpy, onnxruntime as o; o.InferenceSession(sys.argv[1]).run(None, dict(numpy.load(sys.argv[2])))"
    )
    record(tmp_path, python_with(*ONNXRUNTIME_1_2), "-c", program, case / "model.onnx", case / "inputs.npz")
    (call,) = read_recording(tmp_path).models[0].calls
    np.testing.assert_array_equal(call.inputs[0].array, np.load(case / "inputs.npz")["x"])
