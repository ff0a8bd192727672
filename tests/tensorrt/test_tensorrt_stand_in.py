"""The code that executes engines, against STAND-INS for TensorRT, trtexec and CUDA. See test_tensorrt_gpu.py."""

import ctypes
import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support.networks import Network, noise

import opblame
from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.runtimes.tensorrt.remote.profiles import profile_range
from opblame.runtimes.tensorrt.remote.trtexec import Trtexec
from opblame.targets.connect import connect
from opblame.worker.adapter import BadUsage

STAND_IN = Path(__file__).parent / "stand_in"


def stand_in(release="10.3.0", **settings):
    return Side(spec="tensorrt", settings=settings, env={"PYTHONPATH": str(STAND_IN), "STAND_IN_RELEASE": release})


def layers(seed=1):
    network = Network(x=noise(3, 8))
    network.add("Tanh", network.add("MatMul", "x", noise(8, 4, seed=seed)))
    return network


def run(target, network, *outputs, shapes=None, **options):
    return target.run(OnnxGraph.from_proto(network.model(*outputs, shapes=shapes)), network.feeds, **options)


def diagnose(network, folder, target, **options):
    return opblame.diagnose(network.save(folder), target=target, inputs=network.feeds, **options)


def reproduced(folder, env):
    done = subprocess.run([sys.executable, folder / "repro.py"], env=os.environ | env, capture_output=True, text=True)
    return done.stdout.splitlines()[-1] == "REPRODUCED"


@pytest.fixture(scope="module")
def ten():
    with connect(stand_in(), Clock()) as target:
        yield target


@pytest.mark.parametrize("release", ["7.1.3", "8.2.1", "10.3.0"])
def test_dynamic_shapes_shape_tensors_narrowed_types_and_markers(release):
    x = noise(2, 6)
    network = Network(x=x, shape=np.array([3, 4]))
    shaped = network.add("Reshape", "x", "shape")
    outputs = shaped, network.add("ArgMax", "x", axis=1), network.add("Neg", "x")
    model = network.model(*outputs, shapes={"x": ["batch", 6]})
    with connect(stand_in(release), Clock()) as target:
        outcome = target.run(OnnxGraph.from_proto(model), network.feeds, options={"marker": 0xA5})
    np.testing.assert_array_equal(outcome.tensors["t0"], x.reshape(3, 4), strict=True)
    np.testing.assert_array_equal(outcome.tensors["t1"], x.argmax(1, keepdims=True), strict=True)
    assert outcome.tensors["t2"].tobytes() == b"\xa5" * x.nbytes
    assert "not been run on hardware" in outcome.notes[0]


def test_an_output_whose_size_depends_on_the_data(ten):
    network = Network(x=np.float32([0, 2, 0, 3]))
    network.add("NonZero", "x")
    assert run(ten, network).tensors["t0"].tolist() == [[1, 3]]


RUNS_OF_ONE_ENGINE = """
import sys, numpy as np
from opblame.runtimes.tensorrt.remote.drivers import find_driver
engine = find_driver().open(sys.argv[1], {}, {}, {})
print([engine.execute({"x": np.float32(x)}, 0xA5)["t0"].tolist() for x in ([0, 2, 0, 3], [1, 0, 1, 0], [1, 1, 0, 1])])
"""


def test_such_an_output_is_right_on_later_runs_too(tmp_path):
    network = Network(x=np.float32([0, 2, 0, 3]))
    network.add("NonZero", "x")
    (tmp_path / "plan").write_bytes(b"ftrt" + network.model().SerializeToString())
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(STAND_IN), str(Path(opblame.__file__).parents[1])])}
    said = subprocess.check_output([sys.executable, "-c", RUNS_OF_ONE_ENGINE, tmp_path / "plan"], env=env)
    assert json.loads(said) == [[[1, 3]], [[0, 2]], [[0, 1, 3]]]


def test_an_engine_is_built_once_for_a_model_and_its_settings(ten, tmp_path):
    network, timed = layers(seed=7), ten.changed({"timing_cache": str(tmp_path / "timings")})
    first = run(timed, network)
    network.feeds["x"] = noise(3, 8, seed=5)
    again, halved = run(timed, network), run(timed.changed({"FP16": "true"}), network)
    assert [each.details["engine_reused"] for each in (first, again, halved)] == [False, True, False]
    assert not np.array_equal(first.tensors["t1"], again.tensors["t1"])
    assert (first.precision, halved.precision) == ({}, {"all": "float16"})
    assert (tmp_path / "timings").read_text() == "one build\n" * 2


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"fp61": True}, "Did you mean fp16"),
        ({"bf16": True}, "has no bf16 switch"),
        ({"fp16": "yes"}, "true or false"),
        ({"workspace": -5}, "from 0 up"),
        ({"DLA_core": 0}, "has 0 DLA cores"),
        ({"max_shapes": "x=1,3"}, "such as images:1x3x224x224"),
        ({"calibration_cache": "/no/such/file"}, "path on the target"),
    ],
)
def test_bad_settings(ten, settings, complaint):
    with pytest.raises(UsageError, match=complaint):
        _ = ten.changed(settings).settings


@pytest.mark.parametrize(
    ("settings", "misfit"),
    [
        ({"int8": True}, "int8 needs scales"),
        ({"max_shapes": "x:2x8"}, "within the profile"),
        ({"min_shapes": {"y": [1, 8]}}, "the model's inputs are x"),
        ({"min_shapes": "x:1x8", "max_shapes": "'x':9x8"}, None),
    ],
)
def test_settings_that_would_not_be_tested_are_told(ten, settings, misfit):
    told = run(ten.changed(settings), layers(), shapes={"x": ["batch", 8]}).misfit
    assert misfit in told if misfit else not told


def test_a_profile_holds_the_feed_and_keeps_fixed_axes():
    settings = {"min_shapes": {"x": [4, 1]}, "opt_shapes": {"x": [6, 8]}, "max_shapes": {"x": [9, 9]}}
    assert profile_range("x", (-1, 8), (2, 8), settings) == [[2, 8], [6, 8], [9, 8]]
    assert profile_range("inner", (-1, 8), (2, 8), settings) == [[2, 8]] * 3


@pytest.mark.slow
def test_an_unwritten_output_is_located_and_reproduced(tmp_path):
    network = layers()
    network.add("Neg", "t1")
    report = diagnose(network, tmp_path, stand_in("8.2.1"), out=tmp_path / "out", until="shrink")
    assert [(each.nodes, each.cause) for each in report.findings] == [(("n2",), "unwritten")]
    assert reproduced(tmp_path / "out" / report.findings[0].reproducer, stand_in("10.3.0").env)


def test_int8_is_judged_by_its_outputs_and_needs_scales(tmp_path):
    (tmp_path / "table").write_text("TRT-8201-EntropyCalibration2\n")
    report = diagnose(layers(), tmp_path, stand_in(int8=True, calibration_cache=str(tmp_path / "table")))
    assert (report.verdict, [(each.nodes, each.cause) for each in report.findings]) == (
        "differs",
        [((), "quantization")],
    )
    with pytest.raises(UsageError, match="int8 needs scales"):
        diagnose(layers(), tmp_path, stand_in(int8=True))


def plan_of(network, nudge=0.0):
    model = network.model()
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0]) * np.float32(1 + nudge)
    model.graph.initializer[0].raw_data = weights.tobytes()
    return b"ftrt" + model.SerializeToString()


@pytest.mark.parametrize(
    ("plan", "verdict", "causes"),
    [
        (struct.pack("<I", 2) + b"{}" + plan_of(layers()), "agrees", []),
        (plan_of(layers(seed=2)), "differs", ["export"]),
        (plan_of(layers(), nudge=2e-3), "inconclusive", []),
        (b"from another release", "refused", ["unsupported"]),
    ],
    ids=["current", "stale", "slightly off", "foreign"],
)
def test_a_prebuilt_engine_is_compared_with_its_onnx(tmp_path, plan, verdict, causes):
    (engine := tmp_path / "model.engine").write_bytes(plan)
    report = opblame.diagnose(engine, original=layers().save(tmp_path), target=stand_in(), inputs=layers().feeds)
    assert (report.verdict, [each.cause for each in report.findings]) == (verdict, causes)
    assert any("not been run on hardware" in note for note in report.notes) or verdict == "refused"


def test_an_engine_as_wrong_as_a_fresh_build_leads_to_the_node(tmp_path):
    network = layers()
    network.add("Neg", "t1")
    (engine := tmp_path / "model.plan").write_bytes(plan_of(network))
    options = {"target": stand_in(), "inputs": network.feeds, "until": "locate"}
    report = opblame.diagnose(engine, original=network.save(tmp_path), **options)
    assert [each.nodes for each in report.findings] == [("n2",)]
    with pytest.raises(UsageError, match="--original"):
        opblame.diagnose(engine, **options)


@pytest.fixture
def trtexec(tmp_path):
    program = tmp_path / "trtexec"
    program.write_text(f'#!/bin/sh\nPYTHONPATH= exec "{sys.executable}" -P "{STAND_IN / "trtexec.py"}" "$@"\n')
    program.chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text((STAND_IN / "cuda_stand_in.py").read_text())
    return Side(spec="tensorrt", env={"OPBLAME_TRTEXEC": str(program), "PYTHONPATH": str(tmp_path)})


def test_the_six_digits_that_trtexec_prints_accuse_nothing(tmp_path, trtexec):
    network = Network(**{"x:0": noise(3, 50)})
    network.add("Exp", network.add("Transpose", "x:0"))
    path = network.save(tmp_path, shapes={"x:0": ["batch", 50]})
    report = opblame.diagnose(path, target=trtexec, inputs=network.feeds, runs=1)
    assert (report.verdict, report.target) == ("agrees", "tensorrt 8.2.1 (gpu)")


@pytest.fixture
def exported(tmp_path, trtexec, monkeypatch):
    """The outputs of a network, through a release of trtexec. Before 8 its library tells the release."""

    def execute(release, network, *outputs, types=None, declared=None):
        monkeypatch.setenv("STAND_IN_RELEASE", release)
        library = SimpleNamespace(getInferLibVersion=lambda: 7000 + int(release[2]) * 100 + int(release[4]))
        monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
        program, path, plan = Trtexec(trtexec.env["OPBLAME_TRTEXEC"]), tmp_path / "m.onnx", str(tmp_path / "m.plan")
        assert program.version == release
        onnx.save(network.model(*outputs, shapes=declared), path)
        shapes = {name: [-1, *x.shape[1:]] if declared else x.shape for name, x in network.feeds.items()}
        program.build(str(path), shapes, network.feeds, {"workspace": 64}, plan)
        return program.execute(plan, shapes, network.feeds, {}, types or {})

    return execute


@pytest.mark.parametrize("release", ["7.0.0", "7.1.3", "8.0.1", "8.2.1", "8.4.1", "10.3.0"])
def test_trtexec_is_given_our_inputs(exported, release):
    network = Network(**{"x:0": np.float32([[1.5, np.nan, -np.inf], [1e-7, 0, -2]])})
    network.add("Neg", "x:0")
    outputs = exported(release, network, declared={"x:0": ["batch", 3]})
    np.testing.assert_array_equal(outputs["t0"], [[-1.5, np.nan, np.inf], [-1e-7, 0, 2]])


@pytest.mark.parametrize(
    ("release", "dtype"),
    [("7.1.3", "int8"), ("8.4.1", "int8"), ("8.5.2", "int8"), ("10.15.0", "uint8"), ("10.16.2", "uint8")],
)
def test_bytes_that_trtexec_exports_as_characters(exported, release, dtype):
    """48 to 57 are the digits' characters, so only the release tells them from 0 to 9."""
    feeds = {"all": np.arange(256), "digits": np.arange(48, 58), "small": np.arange(10), "bracket": np.array([93])}
    network = Network(**{name: x.astype(dtype) for name, x in feeds.items()})
    names = [network.add("Identity", name) for name in feeds]
    outputs = exported(release, network, *names, types=dict.fromkeys(names, dtype))
    assert [outputs[name].tolist() for name in names] == [x.tolist() for x in network.feeds.values()]


def test_a_size_that_depends_on_the_data_through_trtexec(exported):
    network = Network(x=np.float32([0, 2, 0, 3]))
    network.add("NonZero", "x")
    assert exported("10.4.0", network)["t0"].tolist() == [[1, 3]]
    with pytest.raises(BadUsage, match=r"depends on the data.*Python bindings"):
        exported("10.3.0", network)


def test_the_adapter_tells_trtexec_which_outputs_are_bytes(trtexec):
    network = Network(x=np.int8([49, 50]))
    network.add("Identity", "x")
    with connect(trtexec, Clock()) as target:
        np.testing.assert_array_equal(run(target, network).tensors["t0"], np.int8([49, 50]), strict=True)


@pytest.mark.slow
def test_a_refusal_by_trtexec_is_reproduced(tmp_path, trtexec):
    network = Network(x=noise(3, 3))
    network.add("Det", network.add("Relu", "x"))
    report = diagnose(network, tmp_path, trtexec, out=tmp_path / "out", until="shrink", runs=1)
    assert [each.nodes for each in report.findings] == [("n1",)]
    assert reproduced(tmp_path / "out" / report.findings[0].reproducer, trtexec.env)


def test_a_missing_trtexec_is_named():
    side = Side(spec="tensorrt", env={"OPBLAME_TRTEXEC": "/no/such/program"})
    with pytest.raises(TargetError, match="OPBLAME_TRTEXEC"), connect(side, Clock()) as target:
        _ = target.version


APPLICATION = """
import numpy as np, tensorrt as trt
from opblame.runtimes.tensorrt.remote.cuda import Cuda
engine = trt.Runtime(None).deserialize_cuda_engine(open("model.engine", "rb").read())
context, cuda = engine.create_execution_context(), Cuda()
addresses = [cuda.upload(np.load("x.npy")), cuda.allocate(48)]
if hasattr(engine, "num_bindings"):
    context.execute_v2(bindings=addresses)
else:
    context.set_tensor_address("x", addresses[0]), context.set_tensor_address("t1", addresses[1])
    context.execute_async_v3(99)  # a stream that is being captured
    context.execute_async_v3(stream_handle=0)
"""


@pytest.mark.parametrize("release", ["8.2.1", "10.3.0"])
def test_an_application_is_recorded(tmp_path, release):
    x = layers().feeds["x"]
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "model.engine").write_bytes(plan_of(layers()))
    command = [sys.executable, "-m", "opblame", "record", "--out", "recording", "--", sys.executable, "-c", APPLICATION]
    subprocess.run(command, cwd=tmp_path, env=os.environ | stand_in(release).env, check=True)
    (kept,) = (tmp_path / "recording").rglob("model.engine")
    assert kept.read_bytes() == plan_of(layers())
    (manifest,) = (json.loads(path.read_text()) for path in kept.parent.glob("*.json"))
    (call,) = manifest["calls"]
    fed, got = (np.load(kept.parent / call[side][0]["file"]) for side in ("inputs", "outputs"))
    np.testing.assert_array_equal(fed, x)
    np.testing.assert_allclose(got, np.tanh(x @ noise(8, 4, seed=1)), atol=1e-5)
