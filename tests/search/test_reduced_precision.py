"""float16 and int8 models against their originals."""

import contextlib
import re
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import gpt2, trained
from support.networks import Network, noise

import opblame
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.packing import copied
from opblame.request import Side
from opblame.targets.target import Target


def storing_halves(graph):
    """Two Identity nodes after each float16 tensor, which keep ONNX Runtime from holding it in float32."""
    model = copied(graph.skeleton)
    model.graph.ClearField("node")
    for node in graph.skeleton.graph.node:
        model.graph.node.append(node)
        name = node.output[0]
        if name in graph.types and graph.types[name].tensor_type.elem_type == TensorProto.FLOAT16:
            model.graph.node[-1].output[0] = f"{name}_made"
            model.graph.node.append(helper.make_node("Identity", [f"{name}_made"], [f"{name}_stored"]))
            model.graph.node.append(helper.make_node("Identity", [f"{name}_stored"], [name]))
    return OnnxGraph(model, graph.weights)


@pytest.fixture
def half_precision_device(monkeypatch):
    """A stand-in for float16 hardware: on x86 CPUs every runtime computes float16 models in float32."""
    run = Target.run
    monkeypatch.setattr(
        Target, "run", lambda self, graph, *given, **options: run(self, storing_halves(graph), *given, **options)
    )
    return Side(spec="onnxruntime", settings={"graph_optimization_level": "ORT_DISABLE_ALL"})


def outputs_of(model, feeds, *, stored=False):
    import onnxruntime  # after support.trained has switched its telemetry off

    options = onnxruntime.SessionOptions()
    model = onnx.load(model)
    if stored:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        model = storing_halves(OnnxGraph.from_proto(model)).to_proto()
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]


def error(found, true):
    return np.linalg.norm(found - true) / np.linalg.norm(true)


def share_in_float32(report):
    found = re.search(r"leaves (\d+) of (\d+) nodes", report.fix.summary)
    return int(found[1]) / int(found[2]) if found else 0


def detector(folder):
    with contextlib.chdir(folder):
        feeds = runpy.run_path(Path(__file__).parents[2] / "examples" / "make_detector.py")["feeds"]
    return folder / "detector.int8.onnx", folder / "detector.onnx", feeds


def test_scores_lost_beside_boxes_are_named_and_restored(tmp_path):
    model, original, feeds = detector(tmp_path)
    true = outputs_of(original, feeds)
    assert not outputs_of(model, feeds)[:, 4:].any()
    assert error(outputs_of(model, feeds), true) < 0.01

    report = opblame.diagnose(model, original=original, target="onnxruntime", inputs=feeds, out=tmp_path / "out")
    (finding,) = report.findings
    assert (report.verdict, finding.cause, [op.type for op in finding.ops]) == ("differs", "quantization", ["Concat"])
    assert "[:, 4:10]" in finding.evidence[0]
    assert any("one scale" in line for line in finding.evidence)
    assert report.fix.verified
    assert share_in_float32(report) < 0.1
    assert error(outputs_of(tmp_path / "out" / report.fix.model, feeds)[:, 4:], true[:, 4:]) < 0.05


def test_without_its_original_a_quantised_model_is_taken_as_written(tmp_path):
    model, _, feeds = detector(tmp_path)
    assert opblame.diagnose(model, target="onnxruntime", inputs=feeds).verdict == "agrees"


def test_a_weight_that_the_conversion_clamped_is_taken_from_the_original(tmp_path):
    network = Network(x=noise(4, 16) / 100)
    x = network.add("Mul", network.add("Tanh", network.add("MatMul", "x", noise(16, 16))), np.float32(1e5))
    network.add("Tanh", network.add("Mul", x, np.float32(1e-4)))
    original = network.save(tmp_path)
    trained.halve(original, tmp_path / "half.onnx", max_finite_val=1e4)
    report = opblame.diagnose(tmp_path / "half.onnx", original=original, target="onnxruntime", inputs=network.feeds)
    assert [(finding.nodes, finding.cause) for finding in report.findings] == [(("n2",), "precision")]
    assert report.fix.verified


def test_a_sound_conversion_agrees(tmp_path):
    network = Network(x=noise(4, 16))
    network.add("Tanh", network.add("MatMul", "x", noise(16, 16)))
    trained.halve(original := network.save(tmp_path), tmp_path / "half.onnx")
    report = opblame.diagnose(tmp_path / "half.onnx", original=original, target="onnxruntime", inputs=network.feeds)
    assert report.verdict == "agrees"


def test_another_float32_model_is_blamed_where_it_parts(tmp_path):
    for name, slope in (("original", 0.1), ("converted", 0.2)):
        network = Network(x=noise(4, 16))
        network.add("Exp", network.add("LeakyRelu", network.add("Tanh", "x"), alpha=slope))
        onnx.save(network.model(), tmp_path / f"{name}.onnx")
    report = opblame.diagnose(tmp_path / "converted.onnx", original=tmp_path / "original.onnx", target="onnxruntime")
    assert [(finding.nodes, finding.cause) for finding in report.findings] == [(("n1",), "export")]


@pytest.mark.slow
def test_a_trained_model_that_overflows_is_repaired(tmp_path, half_precision_device):
    original, model = gpt2.distilgpt2(), trained.in_float16(gpt2.distilgpt2())
    true = outputs_of(original, gpt2.TOKENS)
    assert error(outputs_of(model, gpt2.TOKENS, stored=True), true) > 0.1

    report = opblame.diagnose(model, original=original, target=half_precision_device, inputs=gpt2.TOKENS, out=tmp_path)
    assert {(finding.cause, finding.ops[0].type) for finding in report.findings} == {("overflow", "Pow")}
    assert report.fix.verified
    assert share_in_float32(report) < 0.1
    assert error(outputs_of(tmp_path / report.fix.model, gpt2.TOKENS, stored=True), true) < 0.01


def test_a_dynamically_quantised_product_is_restored_from_the_original(tmp_path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    network = Network(x=noise(8, 64))
    outlier = np.ones(64, np.float32)
    outlier[0] = 300
    x = network.add("Tanh", network.add("MatMul", "x", noise(64, 64) / 16))
    x = network.add("MatMul", network.add("Mul", x, outlier), noise(64, 64, seed=1) / 16 / outlier[:, None])
    network.add("MatMul", x, np.ones((64, 4), np.float32))
    original = network.save(tmp_path)
    # Signed weights would add a second, real fault on x86 without VNNI, where their products saturate.
    quantize_dynamic(original, tmp_path / "int8.onnx", nodes_to_exclude=["n0"], weight_type=QuantType.QUInt8)
    report = opblame.diagnose(tmp_path / "int8.onnx", original=original, target="onnxruntime", inputs=network.feeds)
    assert "n3_quant" in report.findings[0].nodes
    assert {op.type for op in report.findings[0].ops} == {"MatMulInteger"}
    assert report.fix.verified


def test_made_up_inputs_do_not_convict_a_quantised_model(tmp_path):
    model, original, _ = detector(tmp_path)
    report = opblame.diagnose(model, original=original, target="onnxruntime")
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert "--inputs" in report.summary


def test_other_labels_than_the_original_gives_do_not_agree(tmp_path):
    for seed, name in enumerate(("original", "converted")):
        network = Network(x=noise(32, 16))
        network.add("ArgMax", network.add("MatMul", "x", noise(16, 16, seed=seed)), axis=1)
        onnx.save(network.model(), tmp_path / f"{name}.onnx")
    report = opblame.diagnose(tmp_path / "converted.onnx", original=tmp_path / "original.onnx", target="onnxruntime")
    assert report.verdict == "inconclusive"
    assert "--outputs" in report.summary


def test_a_lifted_model_keeps_its_inputs_in_order_and_the_unread_ones(tmp_path):
    network = Network(unread=noise(2), shift=noise(4, 16) / 100, x=noise(4, 16) / 100)
    x = network.add("Mul", network.add("Tanh", network.add("MatMul", "x", noise(16, 16))), np.float32(1e5))
    network.add("Add", network.add("Tanh", network.add("Mul", x, np.float32(1e-4))), "shift")
    original, half, out = network.save(tmp_path), tmp_path / "half.onnx", tmp_path / "out"
    trained.halve(original, half, max_finite_val=1e4)
    fix = opblame.diagnose(half, original=original, target="onnxruntime", inputs=network.feeds, out=out).fix
    assert fix.verified
    assert onnx.load(out / fix.model).graph.input == onnx.load(half).graph.input


def overflowing(kind):
    """Sums of squares in a normalisation, attention scores before their scale, or values that a Tanh reads."""
    network, half = Network(x=noise(4, 16, dtype=np.float16) * np.float16(300)), np.float16
    if kind == "norm":
        mean = network.add("ReduceMean", network.add("Pow", "x", half(2)), axes=[-1])
        network.add("Div", "x", network.add("Sqrt", network.add("Add", mean, half(1e-3))))
    else:
        scores = network.add("MatMul", "x", network.add("Transpose", "x"))
        if kind == "tanh":
            scores = network.add("Mul", network.add("Tanh", scores), scores)
        network.add("Softmax", network.add("Mul", scores, half(2**-20)))
    return network


@pytest.mark.parametrize(("kind", "remedy"), [("norm", "Scale"), ("scores", "Scale"), ("tanh", "Keep")])
def test_an_overflow_is_rescaled_where_that_can_be_done(tmp_path, half_precision_device, kind, remedy):
    model, feeds = (network := overflowing(kind)).save(tmp_path), network.feeds
    report = opblame.diagnose(model, target=half_precision_device, inputs=feeds, out=tmp_path / "out")
    assert (report.findings[0].cause, report.fix.verified, report.fix.summary.split()[0]) == ("overflow", True, remedy)
    x = feeds["x"].astype(float)
    scores = np.exp((np.abs(x @ x.T) if kind == "tanh" else x @ x.T) * 2**-20)
    true = x / np.sqrt((x**2).mean(-1, keepdims=True)) if kind == "norm" else scores / scores.sum(-1, keepdims=True)
    assert error(outputs_of(tmp_path / "out" / report.fix.model, feeds, stored=True), true) < 0.01
