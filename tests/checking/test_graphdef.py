from pathlib import Path

import numpy as np
import pytest
from support.environments import TENSORFLOW_1_9, TENSORFLOW_1_12, python_with
from support.networks import noise

from opblame.clock import Clock
from opblame.formats.graphdef.attributes import set_attribute
from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.load import read
from opblame.formats.graphdef.protos import DataType, GraphDef, NodeDef
from opblame.formats.graphdef.tensors import placeholder
from opblame.knowledge.platforms.evaluation import evaluate
from opblame.request import Side
from opblame.targets.connect import connect

CASES = Path(__file__).parents[1] / "cases"
NETVLAD, ERFNET = CASES / "tf112-netvlad-expand-dims/model.pb", CASES / "tf19-erfnet/model.pb"
F, I32 = np.float32, np.int32


def saved(folder, shape, build):
    """The graph that `build(add)` makes from the input "x", with a dynamic batch."""
    last = NodeDef(name="y", op="Identity", input=["x"])
    set_attribute(last, "T", F)
    header = GraphDef()
    header.versions.producer = 27
    stub = GraphDefGraph(header, {"x": placeholder("x", DataType.DT_FLOAT, (-1, *shape)), "y": last}, {}, ["y"])
    editor = GraphEdit(stub, "net")
    editor.replace(stub.nodes[0], build(lambda op, *inputs, **more: editor.add(op, inputs, **{"T": F, **more})))
    return editor.finish().save(folder / "model")


def output_of(path, x):
    graph = read(path)
    return next(values["y"].wide for _, values in evaluate(graph, {"x": x}) if "y" in values)


def assert_ported(check, folder, shape, build, rule, platform="tensorrt-5.0-uff"):
    model = saved(folder, shape, build)
    report = check(model, platform, "--fix")
    assert rule in report["rules"]
    assert report["fix"]["summary"].startswith("Equivalent, and passes the rules.")
    assert check(report["fixed"], platform, out="again")["status"] == 0
    x = noise(3, *shape, seed=5)
    np.testing.assert_allclose(output_of(report["fixed"], x), output_of(model, x), rtol=1e-6, atol=1e-7, strict=True)
    return report


def residuals(add):
    """Each of 12 features against each of 4 centres, behind a Reshape that computes its batch."""
    batch = add("StridedSlice", add("Shape", "x"), [0], [1], [1], T=I32, Index=I32, shrink_axis_mask=1)
    return add("Add", add("Reshape", "x", add("Pack", batch, 3, 5, 12, 1, T=I32, N=5)), noise(1, 1, 1, 12, 4))


def test_a_broadcast_constant_is_explained(check, tmp_path):
    report = assert_ported(check, tmp_path, (3, 5, 12), residuals, "uff-broadcast", "tensorrt-5.1-uff")
    assert report["rules"] == {"uff-broadcast": ["y"]}
    assert "is [1,1,1,12,4], 48 values, and the tensor is [?,3,5,12,1]" in report["findings"][0]["summary"]
    assert "Invalid scale mode, nbWeights: 48" in report["findings"][0]["summary"]


@pytest.mark.parametrize("seed", range(8))
def test_any_broadcast_becomes_one_by_channel(seed, check, tmp_path):
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 5, random.integers(2, 5))
    order = random.permutation(len(sizes))
    shape, other = sizes.copy(), sizes.copy()
    shape[order[: random.integers(1, 3)]] = 1
    other[order[2:][: random.integers(0, 3)]] = 1
    operands = ["x", noise(*other, seed=seed) + F(5)][:: 1 if seed % 2 else -1]
    op = ["Add", "Sub", "Sub", "Mul"][seed % 4]
    assert_ported(check, tmp_path, shape.tolist(), lambda add: add(op, *operands), "uff-broadcast")


@pytest.mark.parametrize("shape", [(), (4,), (1, 1, 4), (2, 3, 4), (2, 1, 1)])
def test_uniform_channel_and_element_constants_pass(shape, check, tmp_path):
    model = saved(tmp_path, (2, 3, 4), lambda add: add("Mul", "x", np.ones(shape, F)))
    assert check(model, "tensorrt-5.0-uff")["status"] == 0


@pytest.mark.parametrize(("axis", "shifted"), [(-1, True), (1, True), (2, False)])
def test_a_spelled_out_softmax_becomes_one(axis, shifted, check, tmp_path):
    def softmax(add):
        power = add("Exp", add("Sub", "x", add("Max", "x", axis, keep_dims=True)) if shifted else "x")
        return add("RealDiv", power, add("Sum", power, axis, keep_dims=True))

    report = assert_ported(check, tmp_path, (2, 3, 4), softmax, "uff-unary")
    assert {node.op for node in read(report["fixed"]).nodes} <= {"Softmax", "Transpose"}


def computed_shape(add):
    batch = add("StridedSlice", add("Shape", "x"), [0], [1], [1], T=I32, Index=I32)
    return add("Reshape", "x", add("ConcatV2", batch, add("Fill", [1], 24, T=I32), 0, T=I32, N=2))


def halved_batch(add):
    batch = add("StridedSlice", add("Shape", "x"), [0], [1], [1], T=I32, Index=I32, shrink_axis_mask=1)
    return add("Reshape", "x", add("Pack", add("FloorDiv", add("Mul", batch, 4, T=I32), 2, T=I32), 12, T=I32, N=2))


def sliced(begin, end, strides, **masks):
    return lambda add: add("StridedSlice", "x", begin, end, strides, Index=I32, **masks)


@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (lambda add: add("ExpandDims", "x", -2), "op: ExpandDims"),
        (lambda add: add("Maximum", "x", np.array(0.25, F)), "uff-constant-maximum"),
        (lambda add: add("Rsqrt", add("Square", "x")), "uff-unary"),
        (computed_shape, "op: Fill"),
        (halved_batch, "op: FloorDiv"),
        (sliced([0, -1], [0, 0], [1, 1], ellipsis_mask=1, shrink_axis_mask=2), "uff-slice-masks"),
        (sliced([0, 0, 1], [0, 0, 0], [1, 1, -1], begin_mask=1, end_mask=5, new_axis_mask=2), "uff-slice-masks"),
    ],
)
def test_other_rewrites(build, rule, check, tmp_path):
    assert_ported(check, tmp_path, (2, 3, 4), build, rule)


def test_netvlad_is_refused_for_its_ops_and_not_for_its_paddings(check):
    report = check(NETVLAD, "tensorrt-5.0-uff", "--fix")
    named = {name.removeprefix("net_vlad_layer_1/") for each in report["findings"] for name in each["nodes"]}
    normalisations = {f"l2_normalize{copy}/{op}" for copy in ("", "_1") for op in ("Maximum", "Rsqrt")}
    assert named == {"ExpandDims", "ExpandDims_1", "Exp", "add_1", *normalisations}
    assert report["fix"]["summary"].startswith("Equivalent, and passes the rules.")
    assert list(check(NETVLAD, "tensorrt-5.1-uff")["rules"]) == ["uff-broadcast"]


def test_erfnet_is_rewritten_for_the_tx2_with_cuda_9(check):
    report = check(ERFNET, "jetpack-3.3-tx2", "--fix")
    assert (report["verdict"], [len(nodes) for nodes in report["rules"].values()]) == ("differs", [12])
    assert report["fix"]["summary"].startswith("Equivalent, and passes the rules.")
    assert not any("Batch" in node.op and "Norm" not in node.op for node in read(report["fixed"]).nodes)
    for clean in ("jetpack-4.2-tx2", "jetpack-3.1-tx2", "jetpack-3.3-tx1"):
        assert check(ERFNET, clean, out="clean")["status"] == 0


def test_the_uff_converter_takes_a_dilated_convolution_whole(check):
    blocked = {op["type"] for finding in check(ERFNET, "tensorrt-5.1-uff")["findings"] for op in finding["ops"]}
    assert "SpaceToBatchND" in {node.op for node in read(ERFNET).nodes} - blocked


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "platform", "environment"),
    [(NETVLAD, "tensorrt-5.0-uff", TENSORFLOW_1_12), (ERFNET, "jetpack-3.3-tx2", TENSORFLOW_1_9)],
    ids=["netvlad", "erfnet"],
)
def test_real_tensorflow_gives_the_same_outputs(model, platform, environment, check):
    graphs = read(model), read(check(model, platform, "--fix")["fixed"])
    (declared,) = graphs[0].inputs
    feeds = {declared.name: noise(*(size or 3 for size in declared.shape))}
    with connect(Side(spec="tensorflow", python=str(python_with(*environment))), Clock()) as target:
        before, after = (target.run(graph, feeds).tensors[graph.outputs[0]] for graph in graphs)
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5 * np.abs(before).max())
