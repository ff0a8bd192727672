"""The hooks against real runtimes. Each recorded model must give its recorded outputs when it is replayed."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.preprocessing import painted
from support.recordings import APPS, MODEL, ROOT, causes, compared, record, run

import opblame
from opblame.boundary.replaying import Replayer
from opblame.clock import Clock
from opblame.samples.recording import read_recording

slow = pytest.mark.slow


def recorded(out, *command, **options):
    done = record(out, *command, **options)
    assert done.returncode == 0, done.stderr.decode()
    recording = read_recording(Path(out))
    assert recording.notes == ()
    return done, recording.models


def replays(model, python):
    replayer, call = Replayer(str(python), Clock(200), lambda doing: None), model.calls[-1]
    gives = replayer.gives(model, {each.name: each.array for each in call.inputs}, call)
    assert gives, replayer.obstacle
    return True


def test_tflite():
    model = ROOT / "tests/cases/tflite-transpose-conv/model.tflite"
    for out, scale in (("good", 1), ("bad", 255)):
        _, (kept,) = recorded(out, sys.executable, APPS / "tflite_app.py", model, scale)
    status, report = compared("good", "bad")
    assert status == 1 and causes(report) == [("input-scale", [kept.calls[0].inputs[0].name])]
    assert report["details"]["confirmed"] and kept.file.read_bytes() == model.read_bytes()


@slow
@pytest.mark.parametrize("environment", [pinned.OPENVINO_2024, pinned.OPENVINO_2026], ids=["2024", "2026"])
def test_openvino_agrees_with_onnxruntime(environment, inputs):
    _, (model,) = recorded("bad", pinned.python_with(*environment), APPS / "openvino_app.py", MODEL, inputs)
    assert [len(call.outputs or ()) for call in model.calls] == [
        1,
        1,
        1,
        0,
    ] and model.file.read_bytes() == MODEL.read_bytes()
    recorded("good", sys.executable, APPS / "onnx_app.py", MODEL, inputs)
    status, report = compared("good", "bad")
    assert status == 0 and "3 calls" in report["summary"]


@slow
def test_a_faulty_runtime_leads_to_diagnose(inputs):
    python = pinned.python_with(*pinned.ONNXRUNTIME_1_20)
    recorded("good", sys.executable, APPS / "onnx_app.py", MODEL, inputs)
    recorded("bad", python, APPS / "onnx_app.py", MODEL, inputs)
    status, report = compared("good", "bad")
    assert status == 1 and causes(report) == [("unknown", ["scores"])]
    assert report["next_step"] == f"opblame diagnose bad/model-1 --target onnxruntime --python {python}"
    found = opblame.diagnose("bad/model-1", target=opblame.Side(spec="onnxruntime", python=str(python)), until="locate")
    assert found.verdict == "differs"


@slow
def test_a_live_session_is_frozen_on_python_2(inputs):
    command = pinned.python_with(*pinned.TENSORFLOW_1_9_PYTHON_2), APPS / "session_app.py", inputs
    done, (session, keras) = recorded("out", *command)
    assert done.stdout == run(*command).stdout
    assert len(session.calls) == 3 and session.libraries["tensorflow"] == "1.9.0"
    assert replays(session, command[0]) and replays(keras, command[0])


@slow
def test_keras_and_functions_are_frozen(inputs):
    python = pinned.python_with(*pinned.TENSORFLOW_2)
    done, (keras, function, training, signature) = recorded("out", python, APPS / "keras_app.py", inputs)
    assert len(done.stdout.splitlines()) == 5 and done.stderr.count(b"eligible GPUs") == 0
    assert [[each.name for each in call.inputs] for call in keras.calls] == [["image"], ["image"]]
    assert replays(keras, python) and function.file and function.calls[0].inputs[0].name == "pixels"
    assert training.training == ("dropout",) and signature.file
    program = (
        "import numpy; from ai_edge_litert.interpreter import Interpreter; "
        "runner = Interpreter('model.tflite').get_signature_runner(); "
        f"runner(pixels=numpy.load('{inputs}')[:1].transpose(0, 2, 3, 1))"
    )
    recorded("lite", sys.executable, "-c", program)
    assert compared(signature.origin, "lite")[0] == 0


@slow
def test_pytorch_models_are_traced_out_of_sight(inputs):
    python = pinned.python_with(*pinned.TORCH_2)
    done, (net, nested, compiled, scripted) = recorded("out", python, APPS / "torch_app.py", inputs, "more")
    assert done.stdout.count(b"forward") == 3
    assert [each.name for each in nested.calls[0].inputs] == ["image", "gain"] and nested.file
    assert replays(net, python) and compiled.file and scripted.file


@slow
def test_pytorch_weights_and_mode(inputs):
    command = pinned.python_with(*pinned.TORCH_1_0), APPS / "torch_app.py", inputs
    assert recorded("good", *command)[0].stdout == run(*command).stdout
    recorded("training", *command, "train")
    assert causes(compared("good", "training")[1]) == [("train-mode", ["norm"])]
    recorded("reseeded", *command, "reseed")
    assert [cause for cause, _ in causes(compared("good", "reseeded")[1])] == ["weights"]


@slow
def test_two_releases_of_torchvision(tmp_path):
    python = pinned.python_with(*pinned.TORCH_1_0)
    np.save("image.npy", painted(0))
    for out, release in (("good", "0.2.0"), ("bad", "0.2.1")):
        home = pinned.packages_for(python, f"torchvision=={release}", "pillow==6.2.2", "six==1.16.0")
        recorded(out, python, APPS / "torchvision_app.py", "image.npy", flags=["--env", f"PYTHONPATH={home}"])
    status, report = compared("good", "bad")
    assert status == 1 and causes(report) == [("input-scale", ["input"])]
    assert "255 times larger" in report["summary"]
    assert report["differences"] == {"torchvision": ["0.2.0", "0.2.1"]}
