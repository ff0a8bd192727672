"""What is particular to the adapters for ONNX Runtime and OpenVINO."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import environments as pinned
from support.workers import onnx_example, onnx_graph

from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.request import Side
from opblame.targets.connect import connect

node = helper.make_node
X = np.array([-1, 2], np.float32)


@pytest.fixture(scope="module")
def onnxruntime():
    with connect(Side(spec="onnxruntime"), Clock(600)) as target:
        yield target


@pytest.fixture(scope="module", params=[pinned.OPENVINO_2024, pinned.OPENVINO_2026], ids=["2024", "2026"])
def openvino(request):
    python = str(pinned.python_with(*request.param))
    with connect(Side(spec="openvino", python=python, settings={"INFERENCE_PRECISION_HINT": "f32"}), Clock()) as target:
        yield target


def test_settings_become_typed(onnxruntime):
    given = {
        "disabled_optimizers": "ConstantFolding, Pad_Fusion,ConvActivationFusion,GeluFusionL1",
        "graph_optimization_level": 1,
        "enable_mem_pattern": "False",
        "intra_op_num_threads": "2",
        "session.disable_prepacking": True,
    }
    target = onnxruntime.changed(given)
    assert target.settings == {
        "disabled_optimizers": ["ConstantFolding", "Pad_Fusion", "ConvActivationFusion", "GeluFusionL1"],
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "enable_mem_pattern": False,
        "intra_op_num_threads": 2,
        "session.disable_prepacking": 1,
    }
    assert target.run(*onnx_example()[:2]).status == "ran"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"intra_op_threads": 1}, "Did you mean intra_op_num_threads"),
        ({"intra_op_num_threads": 1.5}, "whole number"),
        ({"enable_mem_pattern": "maybe"}, "true or false"),
        ({"graph_optimization_level": "ORT_DISABLE"}, "Did you mean ORT_DISABLE_ALL"),
        ({"disabled_optimizers": "PadFusion"}, "Did you mean Pad_Fusion"),
        ({"disabled_optimizers": 3}, "names separated by commas"),
        ({"session.disable_prepack": 1}, "Did you mean session.disable_prepacking"),
    ],
)
def test_bad_settings(onnxruntime, setting, message):
    with pytest.raises(UsageError, match=message):
        _ = onnxruntime.changed(setting).settings


def test_strings_and_sequences(onnxruntime):
    feeds = {"x": X, "s": np.array(["é", ""], object)}
    outputs = [
        helper.make_tensor_sequence_value_info("xs", TensorProto.FLOAT, None),
        helper.make_tensor_value_info("t", TensorProto.STRING, None),
    ]
    graph = onnx_graph([node("SequenceConstruct", ["x", "x"], ["xs"]), node("Identity", ["s"], ["t"])], feeds, outputs)
    assert repr(onnxruntime.run(graph, feeds, runs=2).tensors) == repr({"xs": [X, X], "t": feeds["s"]})


def test_a_forgotten_feed_is_not_a_refusal(onnxruntime):
    with pytest.raises(TargetError, match="no feeds for"):
        onnxruntime.run(onnx_example()[0], {})


def test_a_provider_that_is_absent_or_falls_back_is_an_error(start, tmp_path):
    with pytest.raises(UsageError, match="Did you mean cuda"):
        _ = start("onnxruntime:cudda").label
    with pytest.raises(TargetError, match=r"has no CUDAExecutionProvider.*onnxruntime-gpu"):
        _ = start("onnxruntime:CUDAExecutionProvider").label
    # Planted: the CPU build claims CUDA, as the GPU build does on a machine without its libraries.
    (tmp_path / "sitecustomize.py").write_text(
        "import os; os.register_at_fork(after_in_child=lambda: setattr(__import__('onnxruntime'), "
        "'get_available_providers', lambda: ['CUDAExecutionProvider', 'CPUExecutionProvider']))"
    )
    with pytest.raises(TargetError, match="fell back to CPUExecutionProvider"):
        _ = start("onnxruntime:cuda", env={"PYTHONPATH": str(tmp_path)}).label


@pytest.mark.slow
def test_openvino_keeps_names_that_it_merges_renames_or_drops(openvino):
    feeds = {"unused": X * 9, "x": X, "p": X * 3, "q": X * 4, "scalar": np.array(5, np.float32)}
    feeds["ratio"] = np.array(0.5, np.float32)
    nodes = [
        node("Relu", ["x"], ["a"]),
        node("Identity", ["a"], ["b"]),
        node("Dropout", ["b"], ["c"]),
        node("Identity", ["p"], ["p2"]),
        node("Dropout", ["q", "ratio"], ["q2"]),
        node("Neg", ["scalar"], ["n"]),
    ]
    outcome = openvino.run(onnx_graph(nodes, feeds, ["q2", "c", "p2", "a", "b", "n"]), feeds, runs=2)
    expected = {"q2": [-4, 8], "c": [0, 2], "p2": [-3, 6], "a": [0, 2], "b": [0, 2], "n": -5}
    assert {name: tensor.tolist() for name, tensor in outcome.tensors.items()} == expected
    assert outcome.precision == {}


@pytest.mark.slow
def test_openvino_checks_properties_and_reports_its_precision(openvino):
    for setting, message in [({"NUM_STREAM": 1}, "Did you mean NUM_STREAMS"), ({"NUM_STREAMS": "x"}, "does not take")]:
        with pytest.raises(UsageError, match=message):
            _ = openvino.changed(setting).settings
    assert openvino.changed({"PERF_COUNT": True}).settings["PERF_COUNT"] == "YES"
    if "avx512f" in openvino.fingerprint.get("cpu_features", ""):
        outcome = openvino.changed({"INFERENCE_PRECISION_HINT": "bf16"}).run(*onnx_example()[:2])
        assert outcome.precision == {"all": "bfloat16"}
