"""OpenCV, ncnn and MNN, on their real releases. Every fault is real, but for the one labelled as planted."""

import os
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import deployed, small, trained
from support import environments as pinned
from support.aarch64 import emulated_python
from support.networks import Network, noise
from support.recordings import record

import opblame
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.package import save_files
from opblame.samples.recording import read_recording
from opblame.targets.connect import connect
from opblame.targets.target import Target

pytestmark = pytest.mark.slow

NEWEST = {"opencv": pinned.OPENCV_5, "ncnn": pinned.NCNN, "mnn": pinned.MNN_3_6, "openvino": pinned.OPENVINO_2026}


def side(spec, release=None, **more):
    return opblame.Side(spec=spec, python=str(pinned.python_with(*release or NEWEST[spec.split(":")[0]])), **more)


def between_convolutions(op, *operands, opset=17, **attributes):
    """The op is n2."""
    network = Network(opset, x=noise(1, 3, 9, 9))
    x = network.add("Tanh", network.add("Conv", "x", noise(8, 3, 1, 1, seed=1), kernel_shape=[1, 1]))
    x = network.add(op, x, *operands, **attributes)
    network.add("Conv", x, noise(4, 1 if op == "ReduceMean" else 8, 1, 1, seed=2), kernel_shape=[1, 1])
    return network


def says(folder, python):
    done = subprocess.run([python, "repro.py"], cwd=folder, capture_output=True, text=True)
    return done.stdout.splitlines()


def outputs_on(place, model, feeds):
    with connect(place, Clock()) as target:
        return target.run(OnnxGraph.from_proto(onnx.load(model)), feeds).tensors


FAULTS = {
    "mnn PRelu": ("mnn", None, between_convolutions("PRelu", noise(9))),
    "mnn SAME_LOWER": (
        "mnn",
        None,
        between_convolutions("Conv", noise(8, 8, 2, 2), auto_pad="SAME_LOWER", strides=[2, 2]),
    ),
    "ncnn Softmax": ("ncnn", None, between_convolutions("Softmax", opset=11, axis=1)),
    "opencv ReduceMean": ("opencv", pinned.OPENCV_4_8, between_convolutions("ReduceMean", axes=[1])),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_real_fault_is_located_reproduced_and_fixed(name, tmp_path):
    runtime, release, network = FAULTS[name]
    target, model, out = side(runtime, release), network.save(tmp_path), tmp_path / "out"
    report = opblame.diagnose(model, target=target, inputs=network.feeds, out=out)
    (finding,) = report.findings
    assert finding.nodes == ("n2",)
    assert says(out / finding.reproducer, target.python)[-1] == "REPRODUCED"
    assert report.fix.verified and bool(report.fix.converted) == (runtime != "opencv")
    true = outputs_on(opblame.Side(spec="onnxruntime"), model, network.feeds)["t3"]
    fixed = outputs_on(replace(target, settings=report.fix.set), out / report.fix.model, network.feeds)["t3"]
    assert np.abs(fixed - true).max() < 2e-3 * np.abs(true).max()
    if report.fix.converted:
        built = out / next(each for each in report.fix.converted if not each.endswith(".bin"))
        options = {"original": out / report.fix.model, "target": target, "inputs": network.feeds}
        assert opblame.diagnose(built, **options).verdict == "agrees"


def test_running_its_files_on_a_reference_blames_pnnx_and_the_reproducer_converts_again(tmp_path):
    network, settings = between_convolutions("Erf"), {"pnnx.fp16": 0}
    target, reference = side("ncnn", pinned.NCNN_JANUARY, settings=settings), side("ncnn", settings=settings)
    options = {"target": target, "reference": reference, "out": tmp_path / "out", "until": "shrink"}
    (finding,) = opblame.diagnose(network.save(tmp_path), inputs=network.feeds, **options).findings
    assert (finding.nodes, finding.cause) == (("n2",), "conversion")
    assert says(tmp_path / "out" / finding.reproducer, reference.python)[-1] == "NOT REPRODUCED"


def test_what_pnnx_passes_and_ncnn_cannot_load_is_a_refusal(tmp_path):
    report = opblame.diagnose(
        between_convolutions("Hardmax", axis=1).save(tmp_path), target=side("ncnn"), until="explain"
    )
    (finding,) = report.findings
    assert (report.verdict, finding.nodes) == ("refused", ("n2",))
    assert "Hardmax not exists" in " ".join(finding.evidence) and "cannot be told" in " ".join(finding.evidence)


def test_winograds_noise_is_a_note_until_it_is_switched_off(tmp_path):
    network = Network(x=np.abs(noise(1, 64, 56, 56)))
    network.add("Conv", "x", noise(64, 64, 3, 3, seed=1), pads=[1] * 4)
    options = {"model": network.save(tmp_path), "inputs": network.feeds}
    noisy, plain = (opblame.diagnose(target=side("mnn", settings=each), **options) for each in ({}, {"hint.3": 0}))
    assert noisy.verdict == plain.verdict == "agrees"
    assert "Winograd" in " ".join(noisy.notes) and "Winograd" not in " ".join(plain.notes)
    assert noisy.output_error > 10 * plain.output_error


@pytest.mark.parametrize("runtime", ["opencv", "ncnn", "mnn"])
@pytest.mark.parametrize("name", ["ResNet-50", "YOLOv8n"])
def test_a_trained_model_raises_no_alarm(runtime, name):
    model, feeds = trained.resnet50(), trained.photographs()
    if name == "YOLOv8n":
        model = deployed.from_wheel("nudenet==3.4.2", "nudenet/320n.onnx")
        feeds = {"images": (feeds["image"] * 0.226 + 0.45).clip(0, 1)}
    report = opblame.diagnose(model, target=side(runtime), inputs=feeds)
    assert (report.verdict, report.findings) == ("agrees", ())


def test_ncnn_on_vulkan_agrees_and_says_where_it_ran(tmp_path):
    network = between_convolutions("Relu")
    report = opblame.diagnose(network.save(tmp_path), target=side("ncnn:vulkan", env=pinned.software_vulkan()))
    assert (report.verdict, report.placement) == ("agrees", {"vulkan": 4})


def on_arm(runtime):
    """The converter is this machine's."""
    pins = {"ncnn": ("ncnn==1.0.20261020", "--no-deps"), "mnn": ("MNN==3.6.1",)}[runtime]
    python = emulated_python(*pins, "numpy==1.26.4", cpu="cortex-a76")
    return opblame.Side(spec=runtime, python=str(python), env={"OPBLAME_CONVERTER_PYTHON": side(runtime).python})


@pytest.mark.parametrize("runtime", ["ncnn", "mnn"])
def test_float16_on_arm_raises_no_alarm_and_a_planted_fault_is_found(runtime, monkeypatch):
    """PP-OCR's classifier of a line's direction. MNN keeps float32 unless it is told otherwise."""
    model, feeds = small.direction_classifier()
    in_float16 = replace(on_arm(runtime), settings={"precision": 2} if runtime == "mnn" else {})
    for target in [on_arm(runtime), in_float16][runtime == "ncnn" :]:
        report = opblame.diagnose(model, target=target, inputs=feeds, until="locate")
        assert (report.verdict, report.findings) == ("agrees", ())
    assert "The target computes everything in float16." in report.notes

    culprit, packaged = [op.name for op in report.profile if op.type == "Conv"][4], Target.package

    def planted(target, graph, steps):
        """That node's weights reach the converter 5% too large."""
        names = [node.inputs[1] for node in graph.nodes if node.name == culprit]
        wrong = {name: graph.constants[name] * np.float32(1.05) for name in names}
        return packaged(target, graph.cut(graph.nodes, steps[-1], graph.outputs, wrong) if wrong else graph, steps)

    monkeypatch.setattr(Target, "package", planted)
    report = opblame.diagnose(model, target=in_float16, inputs=feeds, until="locate")
    assert [finding.nodes for finding in report.findings] == [(culprit,)]


def test_a_board_without_the_converter_gets_a_reproducer_that_runs_there(tmp_path):
    network, board = (
        FAULTS["ncnn Softmax"][2],
        pinned.python_with("3.11", "ncnn==1.0.20261020", "numpy==2.4.6", "--no-deps"),
    )
    target = opblame.Side(spec="ncnn", via="env", python=str(board))
    report = opblame.diagnose(network.save(tmp_path), target=target, out=tmp_path / "out", until="shrink")
    assert report.environments["target"]["converter"] == "pnnx 20261020"
    said = says(tmp_path / "out" / report.findings[0].reproducer, board)
    assert said[-1] == "REPRODUCED" and any("no converter here" in line for line in said)


APPLICATIONS = {
    "opencv": "import cv2; net = cv2.dnn.readNetFromONNX('model.onnx'); net.setInput(x); y = net.forward()",
    "ncnn": "import ncnn; net = ncnn.Net(); net.load_param('model.ncnn.param'); net.load_model('model.ncnn.bin'); "
    "run = net.create_extractor(); run.input('in0', ncnn.Mat(x[0]).clone()); y = numpy.array(run.extract('out0')[1])",
    "mnn": "import MNN; net = MNN.nn.load_module_from_file('model.mnn', ['x'], ['t3']); "
    "y = MNN.expr.convert(net.forward([MNN.expr.const(x, list(x.shape), MNN.expr.NCHW)])[0], MNN.expr.NCHW); "
    "y = y.read().copy()",
    "openvino": "import sys; sys.modules['openvino_telemetry'] = None; import openvino as o; core = o.Core(); "
    "o.save_model(core.read_model('model.onnx'), 'model.xml', False); y = core.compile_model('model.xml', 'CPU')(x)[0]",
}


@pytest.mark.parametrize("runtime", APPLICATIONS)
def test_what_an_application_ran_is_recorded_and_diagnosed(runtime, tmp_path):
    network = between_convolutions("Relu")
    target = side(runtime, settings={"INFERENCE_PRECISION_HINT": "f32"} if runtime == "openvino" else {})
    model, rec = network.save(tmp_path), tmp_path / "rec"
    np.save(tmp_path / "x.npy", network.feeds["x"])
    with connect(target, Clock()) as live:
        save_files(live.converted(live.package(OnnxGraph.from_proto(network.model()), [network.feeds])), tmp_path)
    program = f"import numpy; x = numpy.load('x.npy'); {APPLICATIONS[runtime]}; numpy.save('y.npy', y)"
    assert record(rec, target.python, "-c", program, cwd=tmp_path, env=os.environ).returncode == 0
    ((call,),) = [each.calls for each in read_recording(rec).models]
    np.testing.assert_array_equal(call.inputs[0].array.ravel(), network.feeds["x"].ravel())
    np.testing.assert_array_equal(call.outputs[0].array, np.load(tmp_path / "y.npy"))
    if runtime == "opencv":
        assert opblame.diagnose(rec, target=target).verdict == "agrees"
        return
    with pytest.raises(UsageError, match=f"whose graph cannot be read.*--original MODEL.onnx --target {runtime}"):
        opblame.diagnose(rec, target=target)
    assert opblame.diagnose(rec, target=target, original=model).verdict == "agrees"
    assert opblame.diagnose(rec, target=target, reference=target).verdict == "agrees"
    (tmp_path / "other").mkdir()
    stale = opblame.diagnose(rec, target=target, original=between_convolutions("Sigmoid").save(tmp_path / "other"))
    assert [finding.cause for finding in stale.findings] == ["export"]


@pytest.mark.parametrize("spec", ["opencv==4.12.0", "ncnn==1.0.20250503", "mnn==3.0.0"])
def test_a_release_is_installed_by_its_number(spec, tmp_path):
    report = opblame.diagnose(between_convolutions("Relu").save(tmp_path), target=spec)
    assert report.verdict == "agrees" and report.target.startswith(spec.replace("==", " "))


def test_an_old_opencv_is_not_blamed_for_taking_three_axes_as_a_picture(tmp_path):
    network = Network(x=noise(2, 5, 7))
    network.add("Sigmoid", network.add("Relu", "x"))
    report = opblame.diagnose(network.save(tmp_path), target=side("opencv", pinned.OPENCV_4_8), inputs=network.feeds)
    assert report.verdict == "agrees"
    assert any("wrap_channels=False" in note for note in report.notes)
