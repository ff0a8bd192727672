import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.environments import TORCH_2, python_with
from support.networks import Network, noise

from opblame.formats.onnx import porting as rewrites
from opblame.formats.onnx.graph import OnnxGraph
from opblame.knowledge.platforms.blockers import blockers_of, subject_of
from opblame.remedies.porting.equivalence import Unported
from opblame.remedies.rule import Candidate
from opblame.runtimes.tensorrt.platforms.catalog import platform_named

X = noise(2, 4, 6, 6)
LARGEST = np.iinfo(np.int64).max


def ints(*values):
    return np.array(values, np.int64)


def one(opset, op, *inputs, x=X, **attributes):
    network = Network(opset, x=x)
    network.add(op, "x", *inputs, **attributes)
    return network


def run(path, feeds):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


def assert_ported(check, model, platform, *samples):
    report = check(model, platform, "--fix")
    assert report["fix"]["summary"].startswith("Equivalent, and passes the rules.")
    assert (report["status"], report["fix"]["verified"]) == (1, False)
    onnx.checker.check_model(report["fixed"], full_check=True)
    assert check(report["fixed"], platform, out="again")["status"] == 0
    for feeds in samples:
        np.testing.assert_allclose(run(report["fixed"], feeds), run(model, feeds), rtol=1e-4, atol=1e-5)
    return report


SCALES = np.array([], np.float32), np.array([1, 1, 2, 2], np.float32)
# A network, a release that objects to it, the rule, and a release that does not.
LIMITS = [
    (one(11, "Resize", *SCALES, mode="linear"), "7.1", "resize-asymmetric", "8.2"),
    (one(11, "Resize", *SCALES, coordinate_transformation_mode="asymmetric"), "7.1", "resize-floor", "8.0"),
    (one(13, "Resize", *SCALES, mode="cubic"), "8.2", "resize-mode", None),
    (one(11, "Pad", ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect"), "8.0", "pad-mode", "8.2"),
    (one(11, "Pad", ints(0, 0, 1, 1, 0, 0, 1, 1), np.float32(3)), "8.0", "pad-value", "8.2"),
    (one(11, "Pad", ints(0, 1, 0, 0, 0, 0, 0, 0)), "7.1", "pad-axes", "8.2"),
    (one(12, "MaxPool", kernel_shape=[2, 2], dilations=[2, 1]), "10.3", "pool-dilation", None),
    (one(13, "Einsum", equation="...ij->...ji"), "10.3", "einsum-form", "10.12"),
    (one(13, "ScatterND", ints(1)[None], X[:1]), "8.0", "op: ScatterND", "8.2"),
    (one(10, "Slice", ints(1), ints(LARGEST), ints(2)), "6.0", "int64-slice-bound", "7.1"),
    (one(13, "Softmax", axis=1), "7.1", "opset", "8.0"),
    (one(18, "ReduceMean", ints(1)), "8.2", "opset", "10.0"),
    (one(18, "ReduceMean", ints(1)), "9.2", "reduction-axes-input", "10.0"),
    (one(14, "Reshape", ints(2, -1)), "8.2", "opset", "8.4"),
    (one(15, "Shape", start=2), "8.4", "shape-range", "10.0"),
    (one(20, "Gelu"), "8.6", "op: Gelu", "10.0"),
]


@pytest.mark.parametrize(("network", "release", "rule", "takes_it"), LIMITS, ids=[row[2] for row in LIMITS])
def test_a_limit_is_found_and_rewritten(network, release, rule, takes_it, check, tmp_path):
    model = network.save(tmp_path)
    assert rule in assert_ported(check, model, f"tensorrt-{release}", network.feeds)["rules"]
    assert takes_it is None or check(model, f"tensorrt-{takes_it}")["verdict"] == "agrees"


@pytest.mark.parametrize(
    ("network", "release", "rule"),
    [
        (one(13, "Det"), "10.15", "op: Det"),
        (one(13, "Add", ints(2**40), x=ints(1, 2)), "8.5", "int64-range"),
        (one(13, "Cast", to=TensorProto.FLOAT, x=X.astype(np.uint8)), "8.2", "uint8-bindings"),
        (one(13, "Abs", x=X.astype(np.uint32)), "10.3", "foreign-types"),
        (one(9, "Transpose", perm=[1, 0, 2, 3]), "5.1", "batch-axis"),
        (one(13, "QuantizeLinear", np.float32(1), np.int8(3)), "10.3", "zero-point"),
        (one(13, "TopK", ints(4000), outputs=2, x=noise(5000)), "10.3", "top-k-size"),
        (one(18, "Split", num_outputs=3, axis=1, outputs=3), "9.2", "uneven-split"),
        (one(18, "Resize", "", np.float32([2, 2]), axes=[2, 3]), "9.2", "resize-axes"),
        (one(20, "GridSample", noise(2, 1, 1, 1, 3), x=X[..., None]), "10.3", "grid-rank"),
    ],
)
def test_a_limit_is_named_with_its_node(network, release, rule):
    found = blockers_of(
        subject_of(OnnxGraph.from_proto(network.model())), platform_named(f"tensorrt-{release}", "onnx")
    )
    assert [(each.rule.id, each.node.name) for each in found] == [(rule, "n0")]


def test_what_is_harmless_is_no_blocker(check, tmp_path):
    network = Network(13, x=X)
    sliced = network.add("Slice", "x", ints(1), network.add("Unsqueeze", np.int64(LARGEST), ints(0)), ints(2))
    network.add("EfficientNMS_TRT", network.add("Gather", sliced, np.int32(0), axis=1), domain="trt")
    report = check(network.save(tmp_path), "jetpack-4.6.1-nano")
    assert (report["status"], report["findings"]) == (0, [])
    assert any("score minus 1" in note for note in report["notes"])


def rules_broken(model, release):
    found = blockers_of(subject_of(OnnxGraph.from_proto(model)), platform_named(f"tensorrt-{release}", "onnx"))
    return {each.rule.id: each.reason for each in found}


def test_a_newer_opset_blocks_nothing_by_itself(check, tmp_path):
    network = one(22, "Conv", noise(4, 4, 3, 3), kernel_shape=[3, 3])
    network.add("Relu", "t0")
    report = check(network.save(tmp_path), "jetpack-4.6.1-nano")
    assert (report["status"], report["findings"]) == (0, [])
    assert any("documented up to 13" in note for note in report["notes"])


ROIS = np.float32([[0, 0, 2, 2]]), ints(0)
NEWER = {
    "softmax on the last axis": (one(13, "Softmax", axis=3), "7.1", False),
    "softmax on its new default": (one(13, "Softmax"), "7.1", True),
    "axes as an input": (one(13, "Unsqueeze", ints(0)), "7.1", True),
    "an input left out": (one(13, "Resize", "", SCALES[1]), "7.1", True),
    "one scale": (one(13, "QuantizeLinear", np.float32(1), np.int8(0)), "7.1", False),
    "a scale by channel": (one(13, "QuantizeLinear", np.ones(4, "f4"), np.zeros(4, "i1")), "7.1", True),
    "a negative axis": (one(11, "Flatten", axis=-1), "6.0", True),
    "a new attribute at its default": (one(15, "Shape", start=0), "8.2", False),
    "a new attribute": (one(12, "ArgMax", select_last_index=1), "7.1", True),
    "allowzero stated": (one(17, "Reshape", ints(2, -1), allowzero=0), "8.2", False),
    "a new type": (one(14, "Relu", x=X.astype(np.int32)), "8.2", True),
    "an old mode": (one(19, "Pad", ints(*[1] * 8), mode="edge"), "8.6", False),
    "a new mode": (one(19, "Pad", ints(*[1] * 8), mode="wrap"), "8.6", True),
    "a new meaning": (one(21, "GroupNormalization", noise(4), noise(4), num_groups=2), "10.3", True),
    "a meaning that is known": (one(22, "RoiAlign", *ROIS), "8.6", False),
}


@pytest.mark.parametrize(("network", "release", "blocked"), NEWER.values(), ids=NEWER)
def test_only_what_changed_in_a_newer_opset_is_blocked(network, release, blocked):
    assert ("n0 (" in rules_broken(network.model(), release).get("opset", "")) == blocked


def test_what_changed_is_found_inside_a_branch():
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    branch = helper.make_graph([helper.make_node("Softmax", ["x"], ["y"], axis=1)], "branch", [], [output])
    network = Network(13, x=X, flag=np.array(True))
    network.add("If", "flag", then_branch=branch, else_branch=branch)
    assert "n0 (Softmax)" in rules_broken(network.model(), "7.1")["opset"]


@pytest.mark.parametrize(
    ("platform", "warns"),
    [("4.6.1-nano", True), ("4.6-tx1", True), ("4.6.1-tx2", True), ("4.6.1-xavier", False), ("6.2-orin-nano", False)],
)
def test_a_quantised_model_for_a_board_without_int8(platform, warns, check, tmp_path):
    network = one(13, "QuantizeLinear", np.float32(0.1), np.int8(0))
    network.add("DequantizeLinear", "t0", np.float32(0.1), np.int8(0))
    notes = check(network.save(tmp_path), f"jetpack-{platform}")["notes"]
    assert sum("no int8 arithmetic" in note for note in notes) == warns


def test_shape_arithmetic_is_folded(check, tmp_path):
    network = Network(9, x=X)
    first = network.add("Slice", network.add("Shape", "x"), starts=[0], ends=[1])
    network.add("Reshape", "x", network.add("Concat", first, ints(-1), axis=0))
    model = network.model()
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("t3", TensorProto.FLOAT, [2, 144]))
    onnx.save(model, tmp_path / "model.onnx")
    report = assert_ported(check, tmp_path / "model.onnx", "tensorrt-5.1", network.feeds)
    assert report["findings"][0]["details"]["inferred"]
    assert "This rule is inferred, and not documented." in report["findings"][0]["evidence"]


def test_float64_is_narrowed_where_it_fits(check, tmp_path):
    def scaled(by):
        network = Network(11, x=X)
        network.add("Cast", network.add("Mul", network.add("Cast", "x", to=TensorProto.DOUBLE), np.float64(by)), to=1)
        return network.save(tmp_path)

    assert_ported(check, scaled(0.1), "tensorrt-7.1", {"x": X})
    report = check(scaled(1e60), "tensorrt-7.1", "--fix")
    assert report["fix"] is None
    assert "beyond float32's range" in report["findings"][0]["advice"][0]


def test_functions_are_inlined_and_looked_into(check, tmp_path):
    body = [helper.make_node("HardSwish", ["a"], ["b"])]
    function = helper.make_function("ours", "Block", ["a"], ["b"], body, [helper.make_opsetid("", 14)])
    model = one(14, "Block", domain="ours").save(tmp_path, functions=[function])
    assert list(assert_ported(check, model, "tensorrt-8.2", {"x": X})["rules"]) == [
        "functions",
        "opset",
        "op: HardSwish",
    ]


def test_every_blocker_is_listed_and_what_has_no_rewrite_stays(check, tmp_path):
    network = Network(13, x=X)
    network.add("Mod", network.add("Det", network.add("Shrink", "x")), np.float32(2), fmod=1)
    report = check(network.save(tmp_path), "tensorrt-8.2", "--fix")
    assert report["rules"] == {"op: Shrink": ["n0"], "op: Det": ["n1"], "op: Mod": ["n2"]}
    assert [finding["details"]["rewritten"] for finding in report["findings"][:2]] == [True, False]
    assert "passes the rules" not in report["fix"]["summary"]
    assert "supply a plugin" in report["findings"][1]["advice"][1]


def test_a_quantised_model_is_not_rewritten_into_floats(check, tmp_path):
    network = one(13, "QuantizeLinear", np.float32(0.1), np.int8(3))
    network.add("DequantizeLinear", "t0", np.float32(0.1), np.int8(3))
    report = check(network.save(tmp_path), "tensorrt-8.5", "--fix")
    assert (report["fix"], report["findings"][0]["advice"]) == (None, ["Quantise symmetrically, to int8."])


def test_a_wrong_rewrite_is_never_delivered(check, tmp_path, monkeypatch):
    """The planted rewrite takes the Gelu for a Relu."""
    relu = OnnxGraph.from_proto(one(13, "Relu").model())
    monkeypatch.setattr(rewrites, "GENERAL", ("planted",))
    monkeypatch.setitem(rewrites.REWRITES, "planted", lambda *_: iter([Candidate("use Relu", relu)]))
    report = assert_ported(check, one(20, "Gelu").save(tmp_path), "tensorrt-8.2", {"x": X})
    assert "Use Relu." not in report["fix"]["evidence"]


def test_a_frozen_dimension_is_caught():
    def flattened(size):
        return OnnxGraph.from_proto(one(13, "Reshape", ints(*size)).model(shapes={"x": ["batch", 4, 6, 6]}))

    original = Unported(flattened([-1, 144]), [{"x": X}])
    assert original.compared_with(flattened([0, 144])).differing is None
    assert original.compared_with(flattened([2, -1])).differing == "t0"


def test_a_rewrite_that_cannot_be_compared_is_not_called_equivalent(check, tmp_path):
    network = Network(13, x=X)
    network.add("Shrink", network.add("RandomUniformLike", "x"))
    fix = check(network.save(tmp_path), "tensorrt-8.2", "--fix")["fix"]
    assert "could not be compared" in fix["summary"]
    assert "stops at n0 (RandomUniformLike)" in fix["evidence"][-1]


def test_the_users_own_issues_are_checked(check, tmp_path, monkeypatch):
    entry = 'title = "Ours"\nsource = "ticket 7"\nops = ["Relu"]\nwhere = { board = "Orin" }\ncheck = "blocker"'
    (tmp_path / "opblame-issues.toml").write_text(f"[[issues]]\n{entry}")
    monkeypatch.chdir(tmp_path)
    model = one(13, "Relu").save(tmp_path)
    assert [check(model, name)["verdict"] for name in ("jetpack-5.1-orin", "jetpack-5.1-xavier")] == [
        "differs",
        "agrees",
    ]


@pytest.mark.slow
def test_an_exported_transformer_is_made_to_pass(check, tmp_path):
    model, script = tmp_path / "model.onnx", Path(__file__).with_name("export_transformer.py")
    # The exporter needs onnx, which is borrowed from this environment.
    subprocess.run([python_with(*TORCH_2), script, model, sysconfig.get_path("purelib")], check=True)
    assert onnx.load(model).opset_import[0].version == 17
    samples = [{"input_ids": np.random.default_rng(1).integers(0, 200, size)} for size in ((1, 5), (3, 40))]
    report = assert_ported(check, model, "tensorrt-8.2", *samples)
    assert {"opset", "op: LayerNormalization", "op: Trilu"} <= set(report["rules"])
    assert onnx.load(report["fixed"]).opset_import[0].version == 13
