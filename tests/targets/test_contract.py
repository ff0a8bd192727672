"""What every runtime does over every transport. A new runtime adds one line to RUNTIMES."""

import dataclasses
import sys

import numpy as np
import onnx
import pytest
from support import environments as pinned
from support.graphdefs import graphdef_example
from support.tflite_cases import tflite_example
from support.torch_models import torch_example
from support.workers import onnx_example

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.graph import Sealed
from opblame.request import Side
from opblame.targets.connect import connect
from opblame.worker.sketch import sketch


def graph_example():
    """For runtimes that are told a graph's ends. Its weights are exact in float16."""
    packaged, feeds, expected = onnx_example()
    (blob,) = packaged.contents.files["model.onnx"]
    return OnnxGraph.from_proto(onnx.load_from_string(bytes(blob.data))), feeds, expected


ORT_SETTING = {"intra_op_num_threads": 1}
# The runtime, its environment (None for this one), a function that gives (graph, feeds, outputs), and a valid setting.
RUNTIMES = [
    ("onnxruntime", None, onnx_example, ORT_SETTING),
    ("onnxruntime", pinned.ONNXRUNTIME_1_10, onnx_example, ORT_SETTING),
    ("opencv", pinned.OPENCV_5, graph_example, {"enableWinograd": False}),
    ("ncnn", pinned.NCNN, graph_example, {"num_threads": 1, "pnnx.fp16": 0}),
    ("mnn", pinned.MNN_3_6, graph_example, {"numThread": 1}),
    ("openvino", pinned.OPENVINO_2024, onnx_example, {"INFERENCE_NUM_THREADS": 1}),
    ("tensorflow", pinned.TENSORFLOW_1_9, graphdef_example, {"constant_folding": "OFF"}),
    ("tensorflow", pinned.TENSORFLOW_1_9_PYTHON_2, graphdef_example, {"constant_folding": "OFF"}),
    ("tflite", None, tflite_example, {"num_threads": 1}),
    ("tflite", pinned.TENSORFLOW_1_12, tflite_example, {}),
    ("torch", pinned.TORCH_1_0, torch_example, {"set_num_threads": 1}),
]


def cases():
    for row in RUNTIMES:
        for transport in ("local", "via", "ssh")[:: 2 if row[2] is graph_example else 1]:
            name = "-".join([*(row[1] or row[:1])[:2], transport])
            yield pytest.param((row, transport), id=name, marks=[pytest.mark.slow] * bool(row[1] or transport == "ssh"))


@pytest.fixture(scope="module", params=list(cases()))
def live(request):
    (runtime, environment, example, setting), transport = request.param
    python = str(pinned.python_with(*environment)) if environment else sys.executable
    place = {"via": "env"} if transport == "via" else {}
    if transport == "ssh":
        place = {"ssh": request.getfixturevalue("sshd").destination()}
    with connect(Side(spec=runtime, python=python, **place), Clock(900)) as target:
        yield target, *(example(target) if runtime == "torch" else example()), setting


def assert_right(tensors, expected):
    assert list(tensors) == list(expected)
    for name, array in expected.items():
        assert (tensors[name].dtype, tensors[name].shape) == (array.dtype, array.shape)
        np.testing.assert_allclose(tensors[name], array, rtol=1e-6)


def test_a_trial_gives_the_outputs_by_name(live):
    target, graph, feeds, expected, _ = live
    outcome = target.run(graph, feeds, runs=3)
    assert (outcome.status, outcome.runs, outcome.unlike_first) == ("ran", 3, 0)
    assert_right(outcome.tensors, expected)


def test_it_says_what_it_is(live):
    target = live[0]
    assert target.label.startswith(f"{target.runtime} {target.version} ({target.device})")
    assert {"runtime", "python", "numpy", "os", "cpu", "architecture"} <= target.fingerprint.keys()


def test_sketches_match_the_hosts(live):
    target, graph, feeds, expected, _ = live
    outcome = target.run(graph, feeds, sketch=graph.outputs)
    assert not outcome.tensors
    for name, array in expected.items():
        np.testing.assert_allclose(outcome.sketches[name], sketch(array), rtol=1e-5)
        assert outcome.sketched_shapes[name] == array.shape


def test_settings_are_checked(live):
    target, graph, feeds, expected, setting = live
    assert_right(target.changed(setting).run(graph, feeds).tensors, expected)
    with pytest.raises(UsageError, match="no_such_setting"):
        target.changed({"no_such_setting": 1}).run(graph, feeds)


def test_a_model_that_does_not_load_is_refused_and_the_next_runs(live):
    target, graph, feeds, expected, _ = live
    package = graph.package()
    if package.format not in ("onnx", "tflite"):
        pytest.skip("opblame itself reads this format for the runtime")
    broken = Sealed(dataclasses.replace(package, files={package.entry: [b"\xff" * 64]}))
    outcome = target.run(broken, feeds)
    assert outcome.status == "refused" and outcome.message
    assert_right(target.run(graph, feeds).tensors, expected)
