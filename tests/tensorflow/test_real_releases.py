"""The replay, the rewrites and the loaders against real releases of TensorFlow."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.graphdef_ops import FAMILIES, draw
from support.graphdefs import Fed, Net, replayed, rewrites_of, true_outputs, without_space_to_batch

from opblame.clock import Clock
from opblame.errors import TargetError, UsageError
from opblame.formats.graphdef.load import read
from opblame.judge.replay import Replay
from opblame.judge.truth import Truth
from opblame.model.load import load_model
from opblame.model.trial import Piece
from opblame.request import Request, Side
from opblame.search.bench import Bench
from opblame.search.first_look import searches
from opblame.targets.connect import connect
from opblame.verbs import diagnose as diagnosis

pytestmark = pytest.mark.slow
TESTS = Path(__file__).parents[1]
RELEASES = {"1.12": pinned.TENSORFLOW_1_12, "2": pinned.TENSORFLOW_2}
# Real faults: it ignores the dilations of the one, and does not truncate floats in the other.
WRONG_IN_1_12 = {"DepthwiseConv2dNative", "TruncateDiv"}


def side(environment, spec="tensorflow"):
    return Side(spec=spec, python=str(pinned.python_with(*environment)), env={"TF_ENABLE_ONEDNN_OPTS": "1"})


@pytest.fixture(scope="module", params=RELEASES)
def target(request):
    with connect(side(RELEASES[request.param]), Clock(900)) as target:
        yield target


def is_wrong(graph, feeds, outcome):
    return any(each.fails for step in replayed(graph, feeds, outcome.tensors) for each in step.comparisons)


def test_every_op_means_what_tensorflow_computes(target):
    ran, wrong = set(), set()
    for op in FAMILIES:
        for seed in range(8 if "Conv2D" in op or "Depthwise" in op else 3):
            graph, feeds = draw(op, seed)
            if (outcome := target.run(graph, feeds)).status == "ran":
                ran.add(op)
                wrong |= {op} if is_wrong(graph, feeds, outcome) else set()
    old = target.version.startswith("1.")
    assert wrong == (WRONG_IN_1_12 if old else set())
    assert len(FAMILIES) - len(ran) <= (30 if old else 0)


def test_rewrites_give_the_originals_outputs(target):
    ops = (
        "Conv2D Conv2DBackpropInput AvgPool MaxPool FusedBatchNorm Softmax Mean Cumsum BatchMatMul ResizeBilinear Tile"
    )
    ran = set()
    for op in (*ops.split(), "SpaceToBatchND", "BatchToSpaceND", "Maximum"):
        for seed in range(2):
            graph, feeds = draw(op, seed, dynamic=seed == 1)
            for name, candidate in rewrites_of(graph, feeds):
                outcome = target.run(candidate.graph, feeds)
                if outcome.status == "ran":
                    ran.add(name)
                    np.testing.assert_allclose(
                        outcome.tensors["op"], *true_outputs(graph, feeds), 1e-4, 1e-4, err_msg=name
                    )
                else:  # A CPU lacks some layouts and types, or has them only through Grappler.
                    assert (
                        name in ("other-layout", "wider-type", "barrier") or target.run(graph, feeds).status != "ran"
                    ), name
    assert len(ran) >= 18


def test_models_as_tensorflow_saves_them_agree(target, tmp_path):
    python = pinned.python_with(*RELEASES["1.12" if target.version.startswith("1.") else "2"])
    subprocess.run([python, TESTS / "support" / "tensorflow_models.py", tmp_path], check=True, capture_output=True)
    names = sorted(path.name.removesuffix("-inputs.npz") for path in tmp_path.glob("*-inputs.npz"))
    assert len(names) >= 3
    for name in names:
        model, feeds = load_model(str(tmp_path / name), (), target), dict(np.load(tmp_path / f"{name}-inputs.npz"))
        assert {each.name for each in model.inputs} == set(feeds), name
        piece, replay = Piece(model.graph_for(feeds), feeds), Replay(target)
        (true,) = Truth(piece, replay).survey.outputs.values()
        np.testing.assert_allclose(true, np.load(tmp_path / f"{name}-outputs.npy"), 1e-4, 1e-5, err_msg=name)
        ((_, search),) = searches(Bench(target, replay), [piece], None)
        search.run()
        assert not (search.faults or search.doubts or replay.loans or search.exposure.unexposed), name


def test_a_refusal_keeps_its_reason_and_loses_the_python_stack(target):
    net = Net()
    net.add(
        "GatherNd",
        Fed(np.ones(3, np.float32)),
        Fed(np.array([[7]], np.int32)),
        name="pick",
        T=None,
        Tparams=np.float32,
        Tindices=np.int32,
    )
    message = target.run(net.graph(), net.feeds).message
    assert message.startswith("indices[0] = [7] does not index") and message.endswith("(node pick)")


def test_a_fused_pad_is_wrong_after_the_first_image_and_right_unfused(target):
    net, x = Net(), np.random.default_rng(0).normal(size=(2, 6, 7, 3)).astype(np.float32)
    pads, filters = [[0, 0], [1, 1], [1, 1], [0, 0]], np.ones((3, 3, 3, 2), np.float32)
    net.add("FusedPadConv2D", Fed(x), pads, filters, mode="REFLECT", padding="VALID", strides=[1] * 4)
    graph, feeds = net.graph(), net.feeds
    assert is_wrong(graph, feeds, target.run(graph, feeds))
    assert not is_wrong(graph, feeds, target.run(dict(rewrites_of(graph, feeds))["unfuse-convolution"].graph, feeds))


def test_an_output_that_a_node_lacks_is_the_users_mistake(target):
    net = Net()
    net.add("Relu", Fed(np.ones(3, np.float32)), name="y")
    with pytest.raises(UsageError, match="no tensor y:2"):
        target.run(net.graph("y:2"), net.feeds)


def test_it_says_what_ran_and_obeys_a_setting(target):
    net = Net()
    net.add("Add", Fed(np.ones(3, np.float32)), net.add("Exp", [1.0, 2.0, 3.0]), name="y")
    settings = {"constant_folding": "off", "opt_level": "L0"}
    assert target.changed(settings).settings == {"constant_folding": "OFF", "opt_level": "L0"}
    folded, kept = (
        on.run(net.graph(), net.feeds, options={"trace": True}).details for on in (target, target.changed(settings))
    )
    assert folded["devices"] == {"y": "cpu"}
    assert "Exp" in kept["ops"]
    with pytest.raises(UsageError, match="takes one of DEFAULT, ON, OFF"):
        _ = target.changed({"remapping": "never"}).settings


def test_an_op_that_a_release_lacks_is_refused_and_replaced_on_python_2(tmp_path):
    net, w = Net(), np.ones((3, 3, 2, 2), np.float32)
    x = net.add("Conv2D", Fed(np.ones((1, 4, 4, 2), np.float32)), w, strides=[1] * 4, padding="SAME")
    net.add("Tanh", net.add("LeakyRelu", x, alpha=0.1, name="leaky"))
    model = str(net.save(tmp_path / "model.pb"))
    report = diagnosis.run(Request(model=model, target=side(pinned.TENSORFLOW_1_9_PYTHON_2), out=tmp_path / "out"))
    (finding,) = report.findings
    assert (report.verdict, list(finding.nodes), finding.cause) == ("refused", ["leaky"], "unsupported")
    assert finding.reproducer and report.fix.verified


def test_one_node_that_grappler_gets_wrong_is_the_optimisers_fault(tmp_path):
    """Pow(x, 2) becomes Square(x), which forgets that the exponent broadcasts."""
    net = Net()
    net.add(
        "Tanh", net.add("Pow", net.add("Abs", Fed(np.ones(3, np.float32))), np.full((2, 3), 2, np.float32), name="pow")
    )
    model = str(net.save(tmp_path / "model.pb"))
    (finding,) = diagnosis.run(Request(model=model, target=side(pinned.TENSORFLOW_1_12), until="explain")).findings
    assert (list(finding.nodes), finding.cause) == (["pow"], "optimizer")
    assert finding.details["switch"]["set"] == {"arithmetic_optimization": "OFF"}


def test_complex_numbers_may_round_otherwise_on_the_reference(tmp_path):
    net = Net()
    spectrum = net.add("RFFT", Fed(np.random.default_rng(0).normal(size=(4, 400)).astype(np.float32)), [400], T=None)
    net.add("ComplexAbs", spectrum, T=np.complex64, Tout=np.float32)
    sides = {"target": side(pinned.TENSORFLOW_1_12), "reference": side(pinned.TENSORFLOW_2)}
    assert diagnosis.run(Request(model=str(net.save(tmp_path / "model.pb")), **sides)).verdict == "agrees"


MANY_SIGNATURES = """
import sys, tensorflow as tf
x = tf.placeholder(tf.float32, [2])
signatures = {
    name: tf.saved_model.signature_def_utils.predict_signature_def({"x": x}, {"y": tf.exp(x, name=name)})
    for name in ["serving_default"] + list("abcdefghijklmnop")
}
builder = tf.saved_model.builder.SavedModelBuilder(sys.argv[1])
builder.add_meta_graph_and_variables(tf.Session(), ["serve"], signatures)
builder.save()
"""


def test_the_default_signature_is_examined_on_python_2(tmp_path):
    old, saved = side(pinned.TENSORFLOW_1_9_PYTHON_2), str(tmp_path / "saved")
    subprocess.run([old.python, "-c", MANY_SIGNATURES, saved], check=True, capture_output=True)
    report = diagnosis.run(Request(model=saved, target=old))
    assert [op.name for op in report.profile] == ["serving_default"]


def test_erfnet_with_native_dilations_is_right_on_python_2(tmp_path):
    case = TESTS / "cases" / "tf19-erfnet"
    graph = read(without_space_to_batch(read(case / "model.pb")).save(tmp_path / "fixed"))
    assert not any("SpaceToBatch" in node.op for node in graph.nodes)
    with connect(side(pinned.TENSORFLOW_1_9_PYTHON_2), Clock(300)) as target:
        assert target.fingerprint["python"].startswith("2.7")
        outcome = target.run(graph, dict(np.load(case / "inputs.npz")))
    for name, expected in np.load(case / "expected.npz").items():
        assert np.abs(outcome.tensors[name] - expected).max() < 1e-5 * np.abs(expected).max()


def test_a_missing_gpu_is_an_error_and_not_a_run_on_the_cpu():
    with (
        connect(side(pinned.TENSORFLOW_1_9, "tensorflow:gpu"), Clock(300)) as target,
        pytest.raises(TargetError, match="built without GPU support"),
    ):
        _ = target.label
