"""Each GraphDef rewrite against the float64 replay of the original, over seeded shapes and attributes."""

from pathlib import Path

import numpy as np
import pytest
from support.graphdef_ops import FAMILIES, draw
from support.graphdefs import Fed, Net, lowered_dilation, replayed, rewrites_of, true_outputs, without_space_to_batch

from opblame.formats.graphdef.load import read
from opblame.remedies.rule import rules_for

ERFNET = Path(__file__).parents[1] / "cases" / "tf19-erfnet"


def assert_equivalent(original, rewritten, feeds, what):
    assert (rewritten.inputs, rewritten.outputs) == (original.inputs, original.outputs), what
    types = [
        {name: value.dtype for step in replayed(graph, feeds) for name, value in step.values.items()}
        for graph in (original, rewritten)
    ]
    for name, true, found in zip(
        original.outputs, *(true_outputs(g, feeds) for g in (original, rewritten)), strict=True
    ):
        assert (found.shape, types[1][name]) == (true.shape, types[0][name]), what
        tolerance = 1e-3 if types[0][name] == np.float16 else 1e-5  # its constants are rounded to its type
        np.testing.assert_allclose(found, true, rtol=tolerance, atol=tolerance, err_msg=what)


@pytest.mark.parametrize("op", FAMILIES)
def test_rewrites_keep_the_meaning(op):
    for seed in range(8 if "Conv" in op or "Pool" in op else 3):
        graph, feeds = draw(op, seed, dynamic=seed % 3 == 2)
        for name, candidate in rewrites_of(graph, feeds):
            assert_equivalent(graph, candidate.graph, feeds, f"{name}, seed {seed}")


def test_every_rule_is_tried():
    ops = "Conv2D Conv2DBackpropInput MaxPool Sub FusedBatchNormV3 Softmax LRN Mean ArgMax Cumsum MatMul Einsum Tile"
    uses = [draw(op, seed) for op in ops.split() for seed in range(8 if "Conv" in op else 3)]
    uses += [draw("ResizeBilinear", 0), draw("FusedPadConv2D", 0), lowered_dilation(0), constant_product()]
    tested = {name for use in uses for name, _ in rewrites_of(*use)} | {"strip-defaults"}  # which has its own file
    assert tested == {rule.name for rule in rules_for("graphdef")}


def constant_product():
    net = Net()
    net.add("Add", Fed(np.ones(2, np.float32)), net.add("Mul", [1.5, 2.0], 3.0))
    return net.graph(), net.feeds


def test_rewrites_of_several_nodes_keep_the_meaning():
    for graph, feeds in (constant_product(), *(lowered_dilation(seed) for seed in range(3))):
        for name, candidate in rewrites_of(graph, feeds):
            assert_equivalent(graph, candidate.graph, feeds, name)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative"])
def test_space_to_batch_goes_without_a_target(op, seed):
    graph, feeds = lowered_dilation(seed, op, dynamic=seed % 4 == 3)
    rewritten = without_space_to_batch(graph, channels_first=seed % 2 == 1)
    assert_equivalent(graph, rewritten, feeds, op)
    assert not {"SpaceToBatchND", "BatchToSpaceND"} & {node.op for node in rewritten.nodes}
    dilated = any(max(node.attributes.get("dilations", [1])) > 1 for node in rewritten.nodes)
    assert dilated == (op == "Conv2D")


def test_erfnet_gets_native_dilations_and_nothing_else():
    graph = read(ERFNET / "model.pb")
    rewritten, lowered = without_space_to_batch(graph), sum(node.op == "SpaceToBatchND" for node in graph.nodes)
    assert lowered and len(rewritten.nodes) == len(graph.nodes) - 2 * lowered
