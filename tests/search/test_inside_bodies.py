"""Inside If, Loop, Scan and functions. Wrong values are planted; ONNX Runtime really refuses a dilated SAME Conv."""

import numpy as np
import onnx
import pytest
from support import deployed
from support.bodies import PlantedInBodies, parsed
from support.networks import noise
from support.planted import blamed, search

import opblame
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.load import read
from opblame.model.bodies import Pass
from opblame.search.passes import Passes

X = noise(1, 2, 6, 6)
WEIGHTS = {"w": noise(2, 2, 3, 3) / 4, "three": np.int64(3), "yes": np.bool_(True)}
IMAGE = "float[1,2,6,6]"
PLAIN, REFUSED = "Conv<pads=[1,1,1,1]>", 'Conv<dilations=[2,2], auto_pad="SAME_UPPER">'
CHAIN = "a = Tanh(x) c = CONV(a, w) r = Sin(c)"
BRANCHES = f"then_branch = t () => ({IMAGE} r) {{{CHAIN}}}, else_branch = e () => ({IMAGE} n) {{n = Neg(x)}}"
STEP = f"(int64 i, bool go, {IMAGE} s) => (bool on, {IMAGE} r) {{on = Identity(go) {CHAIN.replace('(x)', '(s)')}}}"
MODELS = {
    "y/then_branch/c": f"{{y = If(fine) <{BRANCHES}>}}",
    "y/body/c": f"{{y = Loop(three, yes, x) <body = b {STEP}>}}",
    "rows/body/c": f"""{{zero = Constant<value_ints=[0]>() u = Unsqueeze(x, zero) twice = Concat<axis=0>(u, u)
        rows = Scan(twice) <num_scan_inputs=1, body = b ({IMAGE} s) => ({IMAGE} r) {{{CHAIN.replace("(x)", "(s)")}}}>
        y = ReduceMean<axes=[0], keepdims=0>(rows)}}""",
    "y/c": """{y = local.Block<slope=0.3>(x, w)}
        FUNCTION Block <slope> (p, k) => (r) {a = LeakyRelu<alpha: float = @slope>(p) c = CONV(a, k) r = Sin(c)}""",
    "y/body/z/q/then_branch/c": f"""{{y = Loop(three, yes, x) <body = b (int64 i, bool go, {IMAGE} s) => (bool on,
        {IMAGE} z) {{on = Identity(go) z = local.Block(s, w, fine)}}>}}
        FUNCTION Block (x, w, fine) => (q) {{q = If(fine) <{BRANCHES}>}}""",
    "list/body/c": f"""{{none = SequenceEmpty() list = Loop(three, yes, none) <body = b (int64 i, bool go,
        seq(float) s) => (bool on, seq(float) more) {{on = Identity(go) {CHAIN} more = SequenceInsert(s, r)}}>
        all = ConcatFromSequence<axis=0>(list) y = ReduceMean<axes=[0]>(all)}}""",
}


def model_with(culprit, conv=PLAIN):
    return parsed(f"({IMAGE} x, bool fine) => ({IMAGE} y) {MODELS[culprit].replace('CONV', conv)}", **WEIGHTS)


def searched(target, model, fine=True):
    return search(target, OnnxGraph.from_proto(model), {"x": X, "fine": np.array(fine)})


def diagnose(tmp_path, model, fine=True):
    onnx.save(model, tmp_path / "model.onnx")
    feeds = {"x": X, "fine": np.array(fine)}
    return opblame.diagnose(tmp_path / "model.onnx", target="onnxruntime", inputs=feeds, out=tmp_path / "out")


@pytest.mark.parametrize("culprit", MODELS)
def test_a_healthy_body_is_judged_op_by_op(runtime, culprit):
    found = searched(runtime, model_with(culprit))
    assert (found.faults, found.doubts, found.bench.notes) == ([], [], [])
    assert culprit in {node.name for node in found.budgets}


@pytest.mark.parametrize("culprit", MODELS)
def test_a_planted_fault_is_named_by_its_path(runtime, culprit):
    found = searched(PlantedInBodies(runtime, "c"), model_with(culprit))
    assert blamed(found) == [(culprit,)]
    assert found.faults[0].cause == "kernel"


@pytest.mark.parametrize("culprit", MODELS)
def test_a_refused_node_is_named_reproduced_and_rewritten_in_place(tmp_path, runtime, culprit):
    report = diagnose(tmp_path, model := model_with(culprit, REFUSED))
    assert [(finding.nodes, finding.reproducer) for finding in report.findings] == [((culprit,), "repro-1")]
    assert report.findings[0].ops[0].outputs == ("float32[1,2,6,6]",)
    assert report.fix.verified
    fixed = onnx.load(tmp_path / "out" / report.fix.model)
    onnx.checker.check_model(fixed, full_check=True)
    assert [node.name for node in fixed.graph.node] == [node.name for node in model.graph.node]
    same = model_with(culprit, "Conv<dilations=[2,2], pads=[2,2,2,2]>")
    for fine in (True, False):
        feeds = {"x": noise(1, 2, 6, 6) * 2, "fine": np.array(fine)}
        got, true = (runtime.run(OnnxGraph.from_proto(each), feeds).tensors["y"] for each in (fixed, same))
        np.testing.assert_allclose(got, true, atol=1e-5)


def test_a_branch_that_is_not_taken_can_stop_the_model_from_loading(tmp_path):
    body = "a = Cast<to=11>(x) k = Cast<to=11>(w) c = Conv<pads=[1,1,1,1]>(a, k) r = Cast<to=1>(c)"
    model = parsed(
        f"({IMAGE} x, bool fine) => ({IMAGE} y) {{y = If(fine) <{BRANCHES.replace(CHAIN, body)}>}}", **WEIGHTS
    )
    report = diagnose(tmp_path, model, fine=False)
    assert [finding.nodes for finding in report.findings] == [("y/then_branch/c",)]
    assert "these inputs do not reach" in " ".join(report.findings[0].evidence)


def test_each_call_of_a_function_gets_its_own_fix_and_a_body_may_need_two(tmp_path):
    text = f"""({IMAGE} x, bool fine) => ({IMAGE} y) {{h = local.Block(x, w) y = local.Block(h, w)}}
        FUNCTION Block (p, k) => (d) {{c = {REFUSED}(p, k) t = Tanh(c) d = {REFUSED}(t, k)}}"""
    report = diagnose(tmp_path, parsed(text, w=WEIGHTS["w"]))
    assert [finding.nodes for finding in report.findings] == [("h/c",), ("h/d",), ("y/c",), ("y/d",)]
    assert report.fix.verified
    assert len(onnx.load(tmp_path / "out" / report.fix.model).functions) == 2


def test_where_the_body_is_right_alone_its_node_is_named(runtime):
    found = searched(PlantedInBodies(runtime, "c", where="inside"), model_with("y/then_branch/c"))
    assert blamed(found) == [("y",)]
    assert "the then_branch of y (If) is right" in found.faults[0].evidence[-1]


def test_a_body_that_is_wrong_only_when_taken_out_is_not_accused(runtime):
    found = searched(PlantedInBodies(runtime, "c", where="outside"), model_with("y/body/c"))
    assert found.faults == []
    assert "The results of y are right" in found.bench.notes[0]


def test_a_fault_in_the_other_branch_is_not_this_samples(runtime):
    assert searched(PlantedInBodies(runtime, "c"), model_with("y/then_branch/c"), fine=False).faults == []


def test_the_budget_of_a_deep_body_hides_no_slight_fault(runtime):
    layers = " ".join(f"c{n} = {PLAIN}(t{n}, w) t{n + 1} = Add(c{n}, t{n})" for n in range(80))
    branches = BRANCHES.replace(CHAIN, f"t0 = Tanh(x) {layers} r = Neg(t80)")
    model = parsed(f"({IMAGE} x, bool fine) => ({IMAGE} y) {{y = If(fine) <{branches}>}}", w=WEIGHTS["w"])
    found = searched(PlantedInBodies(runtime, "t3", factor=1.0004), model)
    assert blamed(found) == [("y/then_branch/t3",)]
    assert {node.name: error for node, error in found.budgets.items()}["y"] < 1


def test_the_first_wrong_pass_of_a_loop_is_found(runtime):
    text = """(float[1,2,6,6] x, bool fine) => (float y) {zero = Constant<value_float=0.0>() y = Loop(many, yes, zero)
        <body = b (int64 i, bool go, float s) => (bool on, float r)
        {on = Identity(go) c = Cast<to=1>(i) r = Add(s, c)}>}"""
    model = parsed(text, many=np.int64(100), yes=np.bool_(True))
    found = searched(PlantedInBodies(runtime, "c", factor=2.0, above=76.5), model)
    assert blamed(found) == [("y/body/c",)]
    assert "pass 78 of 100" in found.faults[0].evidence[-1]


def test_a_long_loop_keeps_few_passes_with_its_first_and_last():
    passes = Passes(most=16)
    for number in range(1, 5001):
        passes.add(Pass("body", number, {}))
    numbers = [each.number for each in passes.kept]
    assert (numbers[0], numbers[-1], passes.count) == (1, 5000, 5000)
    assert 8 <= len(numbers) <= 17


@pytest.mark.slow
def test_a_fault_planted_inside_silero_vad_is_named(runtime):
    path, feeds = deployed.silero_vad()
    healthy = search(runtime, read(path), feeds)
    assert (healthy.faults, healthy.doubts, healthy.bench.notes) == ([], [], [])
    inside = [node for node in healthy.budgets if node.op == "Conv" and node.path]
    assert len(inside) == 6
    for conv in inside:
        assert blamed(search(PlantedInBodies(runtime, conv.own_name, 1.05), read(path), feeds)) == [(conv.name,)]
