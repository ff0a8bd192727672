"""Every ONNX rewrite against its original, over seeded shapes, attributes, types and opsets."""

import itertools
from functools import cache

import numpy as np
import pytest
from onnx import checker, helper, numpy_helper
from support.networks import Network, noise, random_network
from support.rewriting import DRAWS, budgets, candidates, replayed, site_of, use_of

from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.rewrites.rewrite import ANY_OP, NodeRule
from opblame.formats.onnx.rewrites.versions import in_opset
from opblame.remedies.rule import Declined, Site, rule_named, rules_for

RULES = [rule for rule in rules_for("onnx") if isinstance(rule, NodeRule)]
SAMPLED = "Conv Gemm Slice Pad Clip Transpose ReduceSum TopK Squeeze Shape Where ConvInteger Celu Tanh"
use = cache(use_of)


def rewritten(rule, wanted, seeds=range(80), **options):
    """Up to `wanted` uses of each of the rule's ops that it rewrites, with its candidates."""
    generic = rule.ops == ANY_OP
    ops = [op for op in (SAMPLED if generic else rule.ops).split() if op in DRAWS]
    for op in ops:
        uses = (use(op, seed, dynamic=seed % 3 == 2, **options) for seed in seeds[: 4 if generic or ops[4:] else None])
        found = ((each, candidates(rule, each.site)) for each in uses if each)
        yield from itertools.islice(((each, made) for each, made in found if made), max(1, wanted // len(ops)))


def assert_equivalent(rule, found):
    assert found, "no drawn node was rewritten"
    for each, made in found:
        for candidate in made:
            original, graph = each.site.graph, candidate.graph
            assert budgets(original, each.feeds, replayed(graph, each.feeds)) <= 1, (candidate.summary, each.summary)
            assert (graph.inputs, graph.outputs, graph.opsets) == (original.inputs, original.outputs, original.opsets)
            assert graph.skeleton.ir_version == original.skeleton.ir_version
            assert all(node.name.startswith(f"op/{rule.name}/") for node in graph.nodes)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rewrite_equals_its_original(rule):
    assert_equivalent(rule, list(rewritten(rule, 4)))


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rewrite_equals_its_original_on_more_draws(rule):
    assert_equivalent(rule, list(rewritten(rule, 6)) + list(rewritten(rule, 16, range(80, 200))))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_real_runtime_agrees(rule, runtime):
    for each, made in rewritten(rule, 6):
        outcome = runtime.run(made[0].graph, each.feeds)
        unsupported = outcome.status != "ran" and runtime.run(each.site.graph, each.feeds).status != "ran"
        if not unsupported and "NOT_IMPLEMENTED" not in outcome.message:  # it lacks kernels for many types
            assert outcome.status == "ran", (outcome.message, each.summary)
            assert budgets(each.site.graph, each.feeds, outcome.tensors) <= 1, each.summary
            return
    pytest.fail("the runtime had no kernel for any of the rewrites")


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int32", "uint8", "int8", "bool"])
@pytest.mark.parametrize("name", ["barrier", "isolate"])
def test_barriers_change_no_bit(name, dtype, runtime):
    x = (noise(2, 3, 4) * 50).astype(np.int8).astype(dtype)
    network = Network(x=x)
    network.add("Transpose", network.add("Transpose", "x", perm=[1, 0, 2]), perm=[0, 2, 1])
    graph = OnnxGraph.from_proto(network.model(shapes={"x": ["batch", 3, 4]}))
    made = candidates(rule_named("onnx", name), Site(graph, graph.nodes))
    assert len(made) >= 2
    for candidate, fed in itertools.product(made, (x, x[:1], x[:0])):
        assert set(graph.nodes) < set(candidate.graph.nodes)
        np.testing.assert_array_equal(runtime.run(candidate.graph, {"x": fed}).tensors["t1"], fed.transpose(1, 2, 0))


@pytest.mark.parametrize("seed", range(3))
def test_rewrites_fit_into_a_network_and_share_its_weights(seed):
    network = random_network(seed, size=8)
    graph = OnnxGraph.from_proto(network.model(shapes={"x": ["batch", 8, 6, 6]}))
    before, other = graph.to_proto(), {"x": noise(3, 8, 6, 6)}
    seen = site_of(graph, network.feeds).seen
    made = [each for rule in rules_for("onnx") for each in candidates(rule, Site(graph, graph.nodes[2:5], seen))]
    assert len(made) > 8
    for candidate in made[seed::3]:
        checker.check_model(candidate.graph.to_proto())
        assert budgets(graph, other, replayed(candidate.graph, other)) <= 1, candidate.summary
        assert all(each is graph.weights.get(name, each) for name, each in candidate.graph.weights.items())
    assert graph.to_proto() == before


@pytest.mark.parametrize("name", ["fold-constants", "fold-inputs"])
def test_shapes_are_folded_only_where_they_are_fixed(name):
    network = Network(x=noise(2, 6), y=noise(12))
    network.add("Reshape", "y", network.add("Shape", "x"))
    for shape, folds in (([2, 6], True), (["batch", 6], False)):
        graph = OnnxGraph.from_proto(network.model(shapes={"x": shape}))
        nodes = graph.nodes[:1] if name == "fold-constants" else graph.nodes[1:]
        made = candidates(rule_named("onnx", name), Site(graph, nodes, site_of(graph, network.feeds).seen))
        assert [[node.op for node in each.graph.nodes] for each in made] == [["Reshape"]] * folds
        assert all(budgets(graph, network.feeds, replayed(each.graph, network.feeds)) == 0 for each in made)


def test_a_rule_says_why_it_declines():
    network = Network(x=noise(1, 2, 9, 9))
    network.add("Conv", "x", noise(2, 2, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2])
    graph = OnnxGraph.from_proto(network.model(shapes={"x": [1, 2, "height", "width"]}))
    with pytest.raises(Declined, match="its pads depend on a dynamic dimension"):
        list(rule_named("onnx", "explicit-pads").propose(Site(graph, graph.nodes)))
    (candidate,) = rule_named("onnx", "pad-first").propose(Site(graph, graph.nodes))
    for size in (8, 9):
        feeds = {"x": noise(1, 2, size, 11)}
        assert budgets(graph, feeds, replayed(candidate.graph, feeds)) <= 1


@pytest.mark.parametrize("name", ["pad-first", "bias-apart", "conv-as-matmul", "split-output-channels"])
def test_the_oldest_models_stay_loadable(name, runtime):
    network = Network(opset=7, x=noise(1, 2, 6, 6))
    network.add("Conv", "x", noise(4, 2, 3, 3), noise(4), pads=[1, 0, 1, 2], strides=[2, 1])
    model = network.model()
    model.ir_version = 3
    model.graph.input.extend(helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in network.weights)
    graph = OnnxGraph.from_proto(model)
    (candidate,) = rule_named("onnx", name).propose(Site(graph, graph.nodes))
    checker.check_model(candidate.graph.to_proto(), full_check=True)
    assert budgets(graph, network.feeds, runtime.run(candidate.graph, network.feeds).tensors) <= 1


def test_a_function_of_the_model_is_inlined():
    scale = helper.make_node("Constant", [], ["two"], value=numpy_helper.from_array(np.float32(2)))
    body = [scale, helper.make_node("Mul", ["a", "two"], ["b"])]
    double = helper.make_function("own", "Double", ["a"], ["b"], body, [helper.make_opsetid("", 17)])
    network = Network(x=noise(3))
    network.add("Double", "x", domain="own")
    graph = OnnxGraph.from_proto(network.model(functions=[double]))
    (candidate,) = rule_named("onnx", "function-body").propose(Site(graph, graph.nodes))
    assert [node.op for node in candidate.graph.nodes] == ["Mul"]
    np.testing.assert_array_equal(replayed(candidate.graph, network.feeds)["t0"], network.feeds["x"] * 2)


@pytest.mark.parametrize("opset", [11, 13, 17])
@pytest.mark.parametrize(
    "op", ["Gelu", "ReduceMean", "Split", "Softmax", "Pad", "Resize", "AveragePool", "GroupNormalization"]
)
def test_a_model_means_the_same_in_an_older_opset(op, opset):
    converted = 0
    for each in filter(None, (use(op, seed, dynamic=False) for seed in range(12))):
        if each.site.graph.opsets[""] > opset:
            graph = in_opset(each.site, opset)
            assert (graph.opsets[""], graph.skeleton.ir_version <= 8) == (opset, True)
            assert budgets(each.site.graph, each.feeds, replayed(graph, each.feeds)) <= 1, each.summary
            converted += 1
    assert converted or (op, opset) == ("Softmax", 17)


@pytest.mark.parametrize(("axis", "converts"), [(1, False), (-1, True)])
def test_an_op_in_a_branch_must_mean_the_same_in_the_older_opset(axis, converts):
    """No run need take the branch, so comparing outputs would not tell."""
    result = [helper.make_tensor_value_info("y", 1, None)]
    branch = helper.make_graph([helper.make_node("Softmax", ["x"], ["y"], axis=axis)], "branch", [], result)
    network = Network(opset=13, x=noise(2, 3, 4), flag=np.array(True))
    network.add("If", "flag", then_branch=branch, else_branch=branch)
    site = Site(OnnxGraph.from_proto(network.model()), [])
    if converts:
        assert in_opset(site, 12).opsets[""] == 12
    else:
        with pytest.raises(Declined, match="the Softmax inside a branch"):
            in_opset(site, 12)
