"""ONNX Runtime's WebGPU provider on a real GPU. This Python needs onnxruntime-webgpu, and the machine Vulkan."""

from importlib import metadata

import numpy as np
import onnx
import pytest
from support.node_cases import node_cases

import opblame
from opblame.report.terminal import as_text

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not any(metadata.distributions(name="onnxruntime-webgpu")), reason="no onnxruntime-webgpu"),
]


def test_the_verdict_on_a_resizes_tie_is_that_of_a_plain_run(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    (case,) = (case for case in node_cases() if case.name == "test_resize_upsample_sizes_nearest")
    onnx.save(case.model, model := tmp_path / "model.onnx")
    (ran,) = onnxruntime.InferenceSession(model, providers=["WebGpuExecutionProvider"]).run(None, case.feeds)
    (true,) = case.expected.values()
    error = np.linalg.norm(ran - true) / np.linalg.norm(true)

    report = opblame.diagnose(model, target="onnxruntime:webgpu", inputs=case.feeds, out=tmp_path / "out")
    print(error, as_text(report))
    assert report.verdict == ("differs" if error else "agrees")
    assert report.output_error == pytest.approx(error, abs=1e-6)
