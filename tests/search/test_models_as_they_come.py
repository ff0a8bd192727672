"""The whole diagnosis on the real ONNX Runtime. The real fault used here is its refusal of a dilated SAME Conv."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph

REFUSED = {"dilations": [2, 2], "auto_pad": "SAME_UPPER"}


def diagnose(path, feeds, target="onnxruntime", **options):
    return opblame.diagnose(path, target=target, inputs=feeds, until="locate", **options)


def named(report):
    return [finding.nodes for finding in report.findings]


def image_network(**options):
    network = Network(x=noise(2, 4, 8, 8), **options)
    return network, network.add("Tanh", "x")


def test_unnamed_unsorted_nodes_with_dynamic_shapes_and_external_data(tmp_path):
    network, x = image_network()
    x = network.add("Conv", x, noise(4, 4, 3, 3), **REFUSED)
    network.add("Reshape", x, network.add("Shape", "x"))
    model = network.model(shapes={"x": ["batch", 4, "height", "width"]})
    for node in model.graph.node:
        node.name = ""
    model.graph.node.reverse()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    report = diagnose(tmp_path / "model.onnx", network.feeds)
    assert (report.verdict, named(report)) == ("refused", [("t1",)])
    assert report.findings[0].ops[0].outputs == ("float32[2,4,8,8]",)


def test_every_refusal_is_reported(tmp_path):
    network, x = image_network()
    for _ in range(3):
        x = network.add("Tanh", network.add("Conv", x, noise(4, 4, 3, 3), **REFUSED))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert named(report) == [("n1",), ("n3",), ("n5",)]
    assert report.details["healed"]


def branch(*nodes, inputs=(), outputs):
    def typed(pairs):
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in pairs]

    return helper.make_graph(nodes, "body", typed(inputs), typed(outputs))


def control_flow():
    network, x = image_network()
    result = [("r", TensorProto.FLOAT)]
    condition = network.add("Greater", network.add("ReduceMax", x, keepdims=0), np.float32(0))
    then, otherwise = (branch(helper.make_node(op, [x], ["r"]), outputs=result) for op in ("Exp", "Neg"))
    chosen = network.add("If", condition, then_branch=then, else_branch=otherwise)
    body = branch(
        helper.make_node("Identity", ["go"], ["again"]),
        helper.make_node("Mul", ["state", x], ["r"]),
        inputs=[("i", TensorProto.INT64), ("go", TensorProto.BOOL), ("state", TensorProto.FLOAT)],
        outputs=[("again", TensorProto.BOOL), *result],
    )
    for each in body.input[:2]:
        each.type.tensor_type.shape.SetInParent()
    looped = network.add("Loop", np.int64(3), np.bool_(True), chosen, body=body)
    step = branch(helper.make_node("Sin", ["row"], ["r"]), inputs=[("row", TensorProto.FLOAT)], outputs=result)
    step.output[0].CopyFrom(helper.make_tensor_value_info("r", TensorProto.FLOAT, [4, 8, 8]))
    scanned = network.add("Scan", looped, body=step, num_scan_inputs=1)
    inner = helper.make_node("LeakyRelu", ["a"], ["b"])
    inner.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    function = helper.make_function("local", "Leak", ["a"], ["b"], [inner], [helper.make_opsetid("", 17)], ["slope"])
    network.add("Leak", scanned, domain="local", slope=0.3)
    return OnnxGraph.from_proto(network.model(functions=[function])), network.feeds


@pytest.mark.parametrize("culprit", [None, "n3", "n4", "n5", "n6"])
def test_control_flow_and_functions_are_judged_as_their_outer_node(runtime, culprit):
    plants = [Plant((culprit,), np.float32(1.01))] if culprit else []
    found = search(Planted(runtime, *plants), *control_flow())
    assert blamed(found) == [plant.nodes for plant in plants]
    assert found.bench.replay.loans == {}


def test_random_ops_are_said_to_be_random(tmp_path):
    network, x = image_network()
    network.add("Exp", network.add("Add", x, network.add("RandomNormalLike", x)))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert report.verdict == "agrees"
    assert any("Random by definition" in note and "n1" in note for note in report.notes)


def test_a_fault_behind_a_random_op_is_found(runtime):
    network, x = image_network()
    network.add("Exp", network.add("Add", x, network.add("RandomNormalLike", x)))
    found = search(
        Planted(runtime, Plant(("n3",), np.float32(1.01))), OnnxGraph.from_proto(network.model()), network.feeds
    )
    assert blamed(found) == [("n3",)]


def test_bfloat16_inside_and_at_the_boundary(tmp_path):
    network = Network(x=noise(3, 5).astype(ml_dtypes.bfloat16))
    x = network.add("Exp", network.add("Cast", "x", to=TensorProto.FLOAT))
    network.add("Transpose", network.add("Cast", x, to=TensorProto.BFLOAT16))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert report.verdict == "agrees"
    assert all(op.budgets is not None for op in report.profile)


def test_sequences_are_judged_through_what_follows(runtime):
    network, x = image_network()
    network.add("ConcatFromSequence", network.add("SplitToSequence", x, axis=1), axis=0)
    graph = OnnxGraph.from_proto(network.model())
    assert blamed(search(runtime, graph, network.feeds)) == []
    assert blamed(search(Planted(runtime, Plant(("n2",), np.float32(1.01))), graph, network.feeds)) == [("n1", "n2")]


def vendor_op(tmp_path):
    network = Network(x=noise(2, 4, 4))
    network.add("Tanh", network.add("Inverse", network.add("Exp", "x"), domain="com.microsoft"))
    return network.save(tmp_path), network.feeds


def test_an_op_that_cannot_be_replayed_is_not_called_right(tmp_path):
    report = diagnose(*vendor_op(tmp_path))
    assert (report.verdict, report.findings) == ("inconclusive", ())
    assert any("Not judged" in note and "n1 (Inverse)" in note for note in report.notes)


def test_a_named_reference_judges_what_the_replay_cannot(tmp_path):
    assert diagnose(*vendor_op(tmp_path), reference="onnxruntime").verdict == "agrees"


def test_a_missing_plugin_is_named_and_what_follows_is_not_called_right(tmp_path):
    network, x = image_network()
    network.add("Relu", network.add("Secret", x, domain="com.vendor"))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert (report.verdict, named(report), report.details["healed"]) == ("refused", [("n1",)], False)


def test_a_refused_opset_accuses_no_node(tmp_path):
    network, _ = image_network()
    model = network.model()
    model.opset_import[0].version = 99
    onnx.save(model, tmp_path / "model.onnx")
    report = diagnose(tmp_path / "model.onnx", network.feeds)
    assert (report.verdict, named(report)) == ("refused", [()])


def test_inputs_that_no_runtime_could_run_are_not_blamed_on_the_target(tmp_path):
    network = Network(ids=np.array([1, 70]))
    network.add("Gather", noise(8, 4), "ids")
    with pytest.raises(UsageError, match="n0"):
        diagnose(network.save(tmp_path), network.feeds)


def test_an_overflow_is_blamed_on_the_op_that_leaves_the_range(tmp_path):
    network = Network(x=noise(4, 16) * 10)
    x = network.add("Exp", network.add("Mul", "x", np.float32(5)))
    network.add("Div", x, network.add("Add", x, np.float32(1)))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert (named(report), report.findings[0].cause) == ([("n1",)], "overflow")


def test_the_worst_sample_is_diagnosed(tmp_path):
    network = Network(x=noise(4, 16))
    x = network.add("Exp", "x")
    network.add("Div", x, network.add("Add", x, np.float32(1)))
    report = diagnose(network.save(tmp_path), [{"x": noise(4, 16) * scale} for scale in (1, 100, 2)])
    assert report.verdict == "differs"
    assert "2" in report.notes[0]


def test_outputs_narrow_the_model(tmp_path):
    network, x = image_network()
    network.add("Conv", network.add("Exp", x), noise(4, 4, 3, 3), **REFUSED)
    assert diagnose(network.save(tmp_path), network.feeds, outputs=["t1"]).verdict == "agrees"


def test_a_spent_budget_proves_nothing_and_says_what_is_unfinished(tmp_path):
    network, _ = image_network()
    report = diagnose(network.save(tmp_path), network.feeds, budget=0.01)
    assert report.verdict == "inconclusive"
    assert "Unfinished: locate" in report.notes[-1]


def test_a_refusal_is_traced_to_the_wrong_values_that_provoke_it(runtime):
    network = Network(x=np.arange(4, dtype=np.float32))
    indices = network.add("Cast", network.add("Abs", "x"), to=TensorProto.INT64)
    network.add("Gather", noise(4, 3), indices)
    found = search(
        Planted(runtime, Plant(("n0",), np.float32(9))), OnnxGraph.from_proto(network.model()), network.feeds
    )
    assert (found.proven, blamed(found), found.faults[0].cause) == ("refused", [("n0",)], "kernel")


@pytest.mark.parametrize("op", ["Conv", "Gemm"])
def test_a_float_bias_between_quantised_tensors_may_be_rounded(tmp_path, op):
    """As quantisation-aware training exports it. The runtime fuses an integer kernel, with an integer bias."""
    shape, step, zero = (8, 1, 1) if op == "Conv" else (8,), np.float32(0.047), np.uint8(128)
    network = Network(x=noise(200, *shape))

    def quantised(x):
        return network.add("DequantizeLinear", network.add("QuantizeLinear", x, step, zero), step, zero)

    weights = network.add("DequantizeLinear", (noise(8, *shape) * 3).astype(np.int8), np.float32(0.113), np.int8(0))
    quantised(network.add(op, quantised("x"), weights, noise(8, seed=1)))
    assert diagnose(network.save(tmp_path), network.feeds).verdict == "agrees"


def test_a_quantised_softmax_may_be_a_level_short(tmp_path):
    network, zero = Network(x=noise(200, 4) * 2), np.uint8(0)

    def quantised(x, step):
        return network.add("DequantizeLinear", network.add("QuantizeLinear", x, step, zero), step, zero)

    quantised(network.add("Softmax", quantised("x", np.float32(0.03))), np.float32(1 / 255))
    assert diagnose(network.save(tmp_path), network.feeds).verdict == "agrees"
