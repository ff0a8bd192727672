"""ONNX Runtime's WebGPU provider on a software Vulkan driver, and Qualcomm's HTP in its x86 build."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from support import small, trained
from support.environments import ONNXRUNTIME_QNN, ONNXRUNTIME_WEBGPU, python_with, software_vulkan
from support.recordings import record

import opblame
from opblame.report.terminal import as_text
from opblame.samples.recording import read_recording

pytestmark = pytest.mark.slow
HEAD = '<ir_version: 8, opset_import: ["": 15]> g '
# Neither device has Det. One node has no name.
WITH_DET = "(float[4,3,3] x) => (float[4] y) { [tanh] a = Tanh(x) d = Det(a) [neg] y = Neg(d) }"


def side(device, **settings):
    pins, env = (ONNXRUNTIME_WEBGPU, software_vulkan()) if device == "webgpu" else (ONNXRUNTIME_QNN, {})
    return opblame.Side(spec=f"onnxruntime:{device}", python=str(python_with(*pins)), env=env, settings=settings)


def saved(folder, text):
    onnx.save(onnx.parser.parse_model(HEAD + text), path := folder / "model.onnx")
    return path


@pytest.mark.parametrize("device", ["webgpu", "qnn"])
def test_a_fallback_is_reported(device, tmp_path):
    report = opblame.diagnose(saved(tmp_path, WITH_DET), target=side(device))
    assert (report.verdict, report.placement) == ("agrees", {device: 2, "cpu": 1})
    assert f"Nodes run: 2 on {device}, 1 on cpu." in as_text(report)
    assert f"1 node fell back, and went untested on {device}: d (Det)." in report.notes


def test_webgpus_log_sum_exp_overflows_and_its_reproducer_needs_the_device(tmp_path):
    model = saved(tmp_path, "(float[2,8] x) => (float[2,1] y) { [lse] a = ReduceLogSumExp<axes=[1]>(x) y = Neg(a) }")
    feeds, target = {"x": np.linspace(100, 300, 16, dtype="f").reshape(2, 8)}, side("webgpu")
    report = opblame.diagnose(model, target=target, inputs=feeds, out=tmp_path / "out")
    assert [(each.nodes, each.cause) for each in report.findings] == [(("lse",), "kernel")]
    assert report.fix.verified and report.fix.output_error < 1e-6

    def said(script):
        return subprocess.check_output([target.python, script], env=os.environ | target.env, text=True)

    script = tmp_path / "out" / report.findings[0].reproducer / "repro.py"
    assert said(script).splitlines()[-1] == "REPRODUCED"
    (node,) = onnx.load(script.with_name("model.onnx")).graph.node
    kept_off = {"ep.webgpuexecutionprovider.forceCpuNodeNames": node.name}
    script.write_text(script.read_text().replace("SETTINGS = {}", f"SETTINGS = {kept_off}"))
    assert "It could not run on webgpu" in said(script)


def test_a_refused_node_is_kept_on_the_cpu_and_the_rest_on_the_device(tmp_path):
    model = saved(
        tmp_path,
        "(float[2,3,4,4] x) => (float[2,3,4,4] y, float[3] mean, float[3] variance) <float[3] w = {1, 2, 3}> {"
        "a = Tanh(x) [norm] b, mean, variance = BatchNormalization<training_mode=1>(a, w, w, w, w) y = Neg(b) }",
    )
    report = opblame.diagnose(model, target=side("webgpu"), out=tmp_path / "out")
    assert (report.verdict, report.findings[0].nodes, report.fix.verified) == ("refused", ("norm",), True)
    assert any("copied from and to webgpu: norm." in line for line in report.fix.evidence)
    again = opblame.diagnose(tmp_path / "out" / report.fix.model, target=side("webgpu", **report.fix.set))
    assert (again.verdict, again.placement) == ("agrees", {"webgpu": 2, "cpu": 1})


def test_a_provider_option_reaches_the_provider(tmp_path):
    report = opblame.diagnose(saved(tmp_path, WITH_DET), target=side("webgpu", forceCpuNodeNames="neg"))
    assert report.placement == {"webgpu": 1, "cpu": 2}


def test_record_keeps_a_plug_ins_options(tmp_path):
    app = tmp_path / "app.py"
    app.write_text("""import sys, numpy, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options, chosen = ort.SessionOptions(), {"backend_path": qnn.get_qnn_htp_path(), "htp_performance_mode": "burst"}
options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == qnn.get_ep_name()], chosen)
ort.InferenceSession(sys.argv[1], options).run(None, {"x": numpy.ones((4, 3, 3), "f")})
""")
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    assert record(tmp_path / "rec", side("qnn").python, app, saved(tmp_path, WITH_DET), env=env).returncode == 0
    (model,) = read_recording(tmp_path / "rec").models
    assert (model.device, model.settings["provider.htp_performance_mode"]) == ("qnn", "burst")
    assert opblame.diagnose(model.file, target=side("qnn", **model.settings)).verdict == "agrees"


def for_the_htp(source, feeds):
    """With symmetric weights. The HTP rounds others again, and a Conv is then up to 3.6 steps off in a plain run."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    return trained.cached(
        f"{source.stem}-htp.onnx", lambda path: quantization.quantize_static(source, path, Reader(), **types)
    )


@pytest.mark.parametrize(("device", "quantised"), [("webgpu", False), ("qnn", False), ("qnn", True)])
def test_a_healthy_trained_model_agrees(device, quantised):
    feeds = small.photograph()
    model = for_the_htp(small.first_block(), feeds) if quantised else small.resnet50()
    report = opblame.diagnose(model, target=side(device), inputs=feeds)
    print(as_text(report))
    assert (report.verdict, report.findings) == ("agrees", ())
    assert report.placement[device] >= (30 if quantised else 122)
