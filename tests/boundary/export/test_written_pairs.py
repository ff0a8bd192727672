"""One network written as a GraphDef and as ONNX, so that no framework is needed. The faults are planted."""

import contextlib
import importlib.util
from unittest import mock

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support.environments import ONNXRUNTIME_1_20, python_with
from support.graphdefs import Fed, Net
from support.networks import Network, noise
from support.planted import Plant, Planted

import opblame
from opblame.boundary.export.probes import probes
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.request import Side
from opblame.targets.connect import connect

X, FILTERS, SCALE, MATRIX = noise(2, 6, 6, 6), noise(3, 3, 6, 6, seed=1) / 7, noise(6, seed=2), noise(6, 5, seed=3)
CHANNELS_FIRST = np.ascontiguousarray(X.transpose(0, 3, 1, 2))


@pytest.fixture(scope="module")
def runtime():
    with connect(Side(spec="onnxruntime"), Clock()) as target:
        yield target


@pytest.fixture
def diagnose(runtime, tmp_path):
    def run(original, exported, *outputs, shapes=None, on=runtime, **more):
        model = exported.save(tmp_path, *outputs, shapes=shapes)
        options = {"inputs": exported.feeds, "original": original.save(tmp_path / "original.pb"), "until": "locate"}
        with mock.patch("opblame.verbs.diagnose.connect", lambda *_: contextlib.nullcontext(on)):
            return opblame.diagnose(model, target="onnxruntime", **options | more)

    return run


def original():
    net = Net(dynamic=True)
    y = net.add("Conv2D", Fed(X), FILTERS, strides=[1, 1, 1, 1], padding="SAME", name="conv")
    y = net.add("LeakyRelu", net.add("Mul", y, SCALE, name="scale"), alpha=0.2, name="leak")
    y = net.add("Mean", net.add("Tanh", y, name="tanh"), [1, 2], name="pool")
    net.add("MatMul", y, MATRIX, name="head")
    return net


def exported(slope=0.2, filters=FILTERS, after_leak=lambda net, y: y, after_pool=lambda net, y: y, dtype=np.float32):
    """Channels first though every axis has one size, the scale folded into the filters, and no name kept."""
    net = Network(image=CHANNELS_FIRST.astype(dtype))
    y = net.add("Conv", "image", (filters * SCALE).transpose(3, 2, 0, 1).astype(dtype), pads=[1] * 4)
    y = net.add("Tanh", after_leak(net, net.add("LeakyRelu", y, alpha=slope)))
    net.add("MatMul", after_pool(net, net.add("ReduceMean", y, axes=[2, 3], keepdims=0)), MATRIX.astype(dtype))
    return net


def blamed(report):
    (finding,) = report.findings
    assert report.verdict == "differs"
    return finding.cause, finding.nodes, finding.details["exported_nodes"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_transposed_and_folded_export_agrees(diagnose, dtype):
    report = diagnose(original(), exported(dtype=dtype), shapes={"image": ("batch", 6, "height", "width")})
    assert report.verdict == "agrees"
    assert any("The export is right" in note and "3 made up" in note for note in report.notes)


def test_a_wrong_node_is_found_by_values_alone(diagnose):
    assert blamed(diagnose(original(), exported(slope=0.21))) == ("export", ("leak",), ["n1"])


def test_nodes_that_were_folded_together_are_named_together(diagnose):
    assert blamed(diagnose(original(), exported(filters=FILTERS[::-1]))) == ("export", ("conv", "scale"), ["n0"])


def test_a_made_up_input_finds_what_the_sample_does_not(diagnose):
    def clipped(net, y):
        return net.add("Clip", y, np.float32(-1.5), np.float32(100))

    report = diagnose(original(), exported(after_leak=clipped))
    assert blamed(report)[0] == "export"
    assert "It is right on the sample." in report.findings[0].evidence


def test_a_size_that_is_declared_free_must_be(diagnose):
    frozen = exported(after_pool=lambda net, y: net.add("Reshape", y, np.array([2, 6])))
    assert diagnose(original(), frozen).verdict == "agrees"
    assert blamed(diagnose(original(), frozen, shapes={"image": ("batch", 6, 6, 6)})) == ("export", ("n4",), ["n4"])


def test_live_dropout_is_training_mode(diagnose):
    dropping = exported(after_leak=lambda net, y: net.add("Dropout", y, np.float32(0.5), np.True_))
    assert blamed(diagnose(original(), dropping)) == ("train-mode", ("n2",), ["n2"])


def test_the_layer_with_a_coarse_scale_loses_most(diagnose):
    def quantised(step):
        scale = (np.float32(step), np.int8(0))
        return lambda net, y: net.add("DequantizeLinear", net.add("QuantizeLinear", y, *scale), *scale)

    fine = exported()
    (scores,) = ReferenceEvaluator(fine.model()).run(None, fine.feeds)
    quantised(np.abs(scores).max() / 127)(fine, "t4")
    assert diagnose(original(), fine).verdict == "agrees"
    coarse = exported(after_leak=quantised(0.04), after_pool=quantised(0.1))
    assert blamed(diagnose(original(), coarse))[:2] == ("calibration", ("pool",))


def test_a_range_that_stands_in_for_a_relu_misleads_no_later_layer(diagnose):
    x, net = noise(64, 6), Net()
    net.add("MatMul", net.add("Relu", net.add("Sub", Fed(x), 1.0), name="relu"), MATRIX, name="head")
    model, levels = Network(x=x), (np.float32(0.2), np.uint8(0))
    clipped = model.add("QuantizeLinear", model.add("Sub", "x", np.float32(1)), *levels)
    model.add("MatMul", model.add("DequantizeLinear", clipped, *levels), MATRIX)
    assert blamed(diagnose(net, model))[:2] == ("quantization", ("relu",))


def test_half_precision_that_cancels_is_found(diagnose):
    net, half = Net(), Network(x=X.astype(np.float16))
    net.add("Tanh", net.add("Sub", net.add("AddV2", Fed(X), 200.0, name="lift"), 199.5, name="drop"))
    half.add("Tanh", half.add("Sub", half.add("Add", "x", np.float16(200)), np.float16(199.5)))
    cause, nodes, _ = blamed(diagnose(net, half))
    assert cause == "precision"
    assert set(nodes) <= {"lift", "drop"}


def test_steps_added_after_the_output_are_not_accused(diagnose):
    wrapped = exported()
    wrapped.add("Softmax", "t4")
    report = diagnose(original(), wrapped)
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert "goes on from it" in report.summary


def test_inputs_and_outputs_in_another_order_agree(diagnose):
    a, b, net = noise(4, 4), noise(4, 4, seed=1), Net()
    first, second = net.tensor(Fed(a)), net.tensor(Fed(b))
    net.add("Sub", first, second)
    net.add("MatMul", first, second)
    shuffled = Network(q=b, p=a)
    outputs = shuffled.add("MatMul", "p", "q"), shuffled.add("Sub", "p", "q")
    assert diagnose(net, shuffled, *outputs).verdict == "agrees"


def renamed(network, **names):
    for node in network.nodes:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(name, name) for name in tensors]
    return network


def two_heads(first, second, dtype=np.float32):
    """The export's tanh is called `first`, and its exponential `second`."""
    x, net = noise(2, 8), Net()
    fed = net.tensor(Fed(x))
    net.add("Tanh", fed, name="Identity" if "Identity" in first else "key")
    net.add("Exp", fed, name="Identity_1" if "Identity" in first else "value")
    export = Network(x=x.astype(dtype))
    export.add("Tanh", "x")
    export.add("Exp", "x")
    return net, renamed(export, t0=first, t1=second), second, first


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_outputs_under_each_others_names_are_a_finding(diagnose, dtype):
    report = diagnose(*two_heads("value:0", "key:0", dtype))
    cause, nodes, _ = blamed(report)
    assert (cause, set(nodes)) == ("binding-order", {"key:0", "value:0"})
    assert "On the sample, the exported key:0 holds the original's value." in report.findings[0].evidence
    tanh, exp = np.tanh(noise(2, 8)), np.exp(noise(2, 8))
    assert report.output_error == pytest.approx(np.linalg.norm(exp - tanh) / np.linalg.norm(tanh), rel=1e-2)


@pytest.mark.parametrize("names", [("key", "value"), ("key", "other"), ("b", "a"), ("Identity_1", "Identity")])
def test_outputs_that_are_renamed_reordered_or_only_numbered_agree(diagnose, names):
    assert diagnose(*two_heads(*names)).verdict == "agrees"


@pytest.mark.parametrize(("names", "causes"), [(("left", "right"), ["binding-order"]), (("input_1", "input_2"), [])])
def test_inputs_under_each_others_names_are_a_finding_unless_only_numbered(diagnose, names, causes):
    feeds, net = dict(zip(names, (noise(4, 4), noise(4, 4, seed=1)), strict=True)), Net()
    for name, array in feeds.items():
        net.tensor(Fed(array))
        net.proto.node[-1].name = name
    net.add("MatMul", *names)
    export = Network(**feeds)
    export.add("MatMul", *reversed(names))
    report = diagnose(net, export)
    assert [(each.cause, each.nodes) for each in report.findings] == [(cause, names) for cause in causes]
    assert report.verdict == ("differs" if causes else "agrees")


def test_the_targets_outputs_can_be_measured_against_the_original(diagnose, runtime):
    x = noise(2, 4, 5, 3)
    image = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    net, export = Net(), Network(image=image)
    net.add("Tanh", Fed(x), name="squashed")
    export.add("Tanh", "image")
    report = diagnose(net, export)
    assert any("replayed exactly" in note and "not the target's run" in note for note in report.notes)
    assert report.output_error < 1e-6

    faulty = Planted(runtime, Plant(("n0",), np.float32(1.5)))
    assert diagnose(net, export, on=faulty).output_error == pytest.approx(0.5, rel=1e-4)


def test_a_tie_may_fall_either_way(diagnose):
    x, net = np.float32([[0.1, 0.2, 0.3]] * 2), Net()
    net.add("ArgMax", net.add("MatMul", Fed(x), np.float32([[1, 0], [1, 0], [0, 1]])), 1)
    other = Network(x=x)
    other.add("ArgMax", other.add("MatMul", "x", np.float32([[1, 0], [1.0000001, 0], [0, 1]])), axis=1, keepdims=0)
    report = diagnose(net, other)
    assert (report.verdict, report.findings) == ("agrees", ())


def test_an_original_that_nothing_computes_is_no_agreement(diagnose):
    net = original()
    net.add("HomeMade", "head")
    report = diagnose(net, exported())
    assert report.verdict == "inconclusive"
    assert "The export was not checked" in report.summary


def test_an_original_with_other_inputs_is_refused(diagnose):
    net = Net()
    net.add("Tanh", Fed(noise(3, 7)))
    with pytest.raises(UsageError, match="has nothing for it"):
        diagnose(net, exported())


@pytest.mark.skipif(importlib.util.find_spec("torch") is not None, reason="PyTorch is installed")
def test_a_missing_framework_says_how_to_place_it(tmp_path):
    (tmp_path / "net.py").write_text("import torch")
    with pytest.raises(UsageError, match="--reference torch --reference-python EXE"):
        opblame.diagnose(exported().save(tmp_path), target="onnxruntime", original=f"{tmp_path}/net.py:build")


def test_made_up_inputs_stay_valid():
    feeds = {"ids": np.arange(16).reshape(2, 8), "mask": np.ones((2, 8), np.float32)}
    declared = [Input(name, array.dtype, ("batch", "length")) for name, array in feeds.items()]
    made = [probe for _, probe in probes(declared, feeds, thorough=True)]
    assert [probe["ids"].shape for probe in made] == [(2, 8), (4, 8), (2, 16)]
    for probe in made:
        assert probe["mask"].shape == probe["ids"].shape
        assert set(probe["mask"].flat) <= {0, 1}
        assert set(probe["ids"].flat) == set(range(16))


@pytest.mark.slow
def test_a_right_export_leaves_the_blame_to_the_target(tmp_path):
    """ONNX Runtime 1.20 fuses a Pad into an AveragePool that then leaves the zeros out."""
    net, model = Net(), Network(image=CHANNELS_FIRST)
    padded = net.add("Pad", Fed(X), [[0, 0], [1, 1], [1, 1], [0, 0]])
    net.add("AvgPool", padded, ksize=[1, 3, 3, 1], strides=[1, 1, 1, 1], padding="VALID")
    model.add("AveragePool", model.add("Pad", "image", np.array([0, 0, 1, 1] * 2)), kernel_shape=[3, 3])
    target = Side(spec="onnxruntime", python=str(python_with(*ONNXRUNTIME_1_20)))
    options = {"inputs": model.feeds, "original": net.save(tmp_path / "original.pb"), "until": "explain"}
    report = opblame.diagnose(model.save(tmp_path), target=target, **options)
    assert [finding.cause for finding in report.findings] == ["optimizer"]
    assert any(note.startswith("The export is right") for note in report.notes)


def test_a_mask_does_not_hide_a_wrong_export(diagnose):
    mask = np.float32([0, -1e9, 0, -1e9, 0])

    def pair(factor):
        net, export = Net(dynamic=True), Network(x=X[:, 0, 0])
        y = net.add("Mul", net.add("MatMul", Fed(X[:, 0, 0]), MATRIX, name="head"), np.float32(2), name="scale")
        net.add("AddV2", y, mask, name="masked")
        export.add("Add", export.add("Mul", export.add("MatMul", "x", MATRIX), np.float32(factor)), mask)
        return net, export

    assert diagnose(*pair(2)).verdict == "agrees"
    assert [(each.cause, each.nodes) for each in diagnose(*pair(2.5)).findings] == [("export", ("scale",))]


def test_a_quantised_export_is_held_to_the_metric_of_its_task(diagnose):
    x, net = noise(64, 6), Net()
    net.add("MatMul", Fed(x), MATRIX, name="head")
    model, levels = Network(x=x), (np.float32(0.004), np.int8(0))
    model.add("MatMul", model.add("DequantizeLinear", model.add("QuantizeLinear", "x", *levels), *levels), MATRIX)
    assert diagnose(net, model, metric="top1", allow=0.6).verdict == "agrees"
    report = diagnose(net, model, metric="top1", allow=0.05, until="fix")
    assert (report.findings[0].cause, report.fix.verified) == ("calibration", True)
