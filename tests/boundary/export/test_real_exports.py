"""Files written by PyTorch's two exporters, TFLite's converter and tf2onnx."""

import contextlib
from pathlib import Path
from unittest import mock

import pytest
from support.environments import TENSORFLOW_2, TORCH_2, python_with
from support.exporters import FOR_TENSORFLOW, FOR_TORCH, run_exporter

import opblame
from opblame.clock import Clock
from opblame.request import Side
from opblame.targets.connect import connect

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[2]
MODELS = TESTS / "models" / "torch_exported.py"
HEALTHY = ["resnet50-traced", "resnet50-dynamo", "encoder-traced", "encoder-dynamo", "view-dynamo", "plain-half"]
HEALTHY += ["checked-traced", "keyed-named", "fielded-named"]
SWAPPED = {"keyed-outputs": {"key", "value"}, "fielded-outputs": {"key", "value"}, "keyed-inputs": {"left", "right"}}
FAULTY = {
    "branch-traced": ("export", "body.1", "froze a branch", "/body/body.1/calm/Conv"),
    "peak-traced": ("export", "body.1", "froze a branch or a value", "/body/body.1/Div"),
    "width-traced": ("export", "body.1", "froze a size", "/body/body.1/Mul"),
    "view-traced": ("export", "body.1", "write through a view", "/body/body.1/Add"),
    "data-traced": ("export", "body.1", "write through a view", "/body/body.1/Add"),
    "plain-training": ("train-mode", "stem.1", "training mode", "/stem/stem.1/BatchNormalization"),
    "dropping-training": ("train-mode", "body.1", "training mode", "/body/body.1/Dropout"),
}


@contextlib.contextmanager
def sharing_workers(runtime, python):
    """Starting a framework is most of a diagnosis's time."""
    with contextlib.ExitStack() as stack:
        sides = (Side(spec=runtime, python=str(python)), Side(spec="onnxruntime"), Side(spec="tflite"))
        workers = {side.spec: stack.enter_context(connect(side, Clock(900))) for side in sides}

        def diagnose(model, original, inputs=()):
            target = "tflite" if model.suffix == ".tflite" else "onnxruntime"
            with mock.patch(
                "opblame.verbs.diagnose.connect", lambda side, *_: contextlib.nullcontext(workers[side.spec])
            ):
                options = {"original": original, "inputs": inputs, "reference": runtime, "until": "locate"}
                return opblame.diagnose(model, target=target, **options)

        yield diagnose


@pytest.fixture(scope="module")
def from_torch(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("torch"), python_with(*TORCH_2)
    with sharing_workers("torch", python) as diagnose:
        run_exporter(python, FOR_TORCH, MODELS, folder, *HEALTHY, *FAULTY, *SWAPPED, "plain-dynamo")

        def check(export, function=None):
            name = export.partition("-")[0]
            return diagnose(folder / f"{export}.onnx", f"{MODELS}:{function or name}", folder / f"{name}.npz")

        yield check


@pytest.fixture(scope="module")
def from_tensorflow(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("tensorflow"), python_with(*TENSORFLOW_2)
    with sharing_workers("tensorflow", python) as diagnose:
        run_exporter(python, FOR_TENSORFLOW, TESTS / "support" / "tensorflow_exported.py", folder)
        yield lambda model, original, inputs=None: diagnose(
            folder / model, folder / original, folder / inputs if inputs else ()
        )


def assert_right(report):
    assert report.verdict == "agrees", report
    assert any(note.startswith("The export is right") for note in report.notes), report.notes


@pytest.mark.parametrize("export", HEALTHY)
def test_a_healthy_pytorch_export_agrees(from_torch, export):
    assert_right(from_torch(export))


@pytest.mark.parametrize("export", FAULTY)
def test_a_faulty_pytorch_export_is_traced_to_its_module(from_torch, export):
    cause, module, words, node = FAULTY[export]
    report = from_torch(export)
    (finding,) = report.findings
    assert (report.verdict, finding.cause, finding.nodes) == ("differs", cause, (module,))
    assert words in finding.summary
    assert finding.details["exported_nodes"][0] == node


@pytest.mark.parametrize("export", SWAPPED)
def test_names_that_were_listed_in_another_order_are_found(from_torch, export):
    (finding,) = from_torch(export).findings
    assert (finding.cause, set(finding.nodes)) == ("binding-order", SWAPPED[export])


@pytest.mark.parametrize("export", ["plain-dynamo", "plain-half"])
def test_other_weights_are_found_past_a_folded_batch_norm(from_torch, export):
    (finding,) = from_torch(export, "retrained").findings
    assert (finding.cause, finding.nodes) == ("export", ("body.2",))


def test_a_value_that_python_reads_harmlessly_is_not_blamed(from_torch):
    (finding,) = from_torch("checked-traced", "rechecked").findings
    assert finding.nodes == ("body.1.second",)


@pytest.mark.parametrize(
    ("model", "original", "inputs"),
    [
        ("right.tflite", "saved", "x.npy"),
        ("half.tflite", "saved", "x.npy"),
        ("int8.tflite", "saved", "x.npy"),
        ("right.onnx", "net.keras", None),
    ],
)
def test_a_healthy_tensorflow_export_agrees(from_tensorflow, model, original, inputs):
    assert_right(from_tensorflow(model, original, inputs))


@pytest.mark.parametrize("model", ["other.tflite", "other.onnx"])
def test_a_planted_change_of_slope_is_traced_to_its_node(from_tensorflow, model):
    (finding,) = from_tensorflow(model, "net.keras").findings
    assert (finding.cause, finding.nodes) == ("export", ("net/leak/LeakyRelu",))


def test_a_signatures_names_decide_which_output_is_which(from_tensorflow):
    assert_right(from_tensorflow("named.tflite", "named"))
    (finding,) = from_tensorflow("swapped.tflite", "named").findings
    assert (finding.cause, set(finding.nodes)) == ("binding-order", {"scores", "boxes"})


def test_calibration_on_too_narrow_a_range_is_found(from_tensorflow):
    (finding,) = from_tensorflow("miscalibrated.tflite", "net.keras", "x.npy").findings
    assert finding.cause == "calibration"
    assert "net/relu/Relu" in finding.nodes
    assert any("rounded and clipped" in line for line in finding.evidence)


def test_a_quantised_export_is_not_judged_on_made_up_inputs(from_tensorflow):
    report = from_tensorflow("int8.tflite", "net.keras")
    assert report.verdict == "inconclusive"
    assert "--inputs" in report.summary
