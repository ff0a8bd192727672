"""Each TFLite rewrite gives the original's true outputs, on real LiteRT."""

from dataclasses import replace

import numpy as np
import pytest
from support.tflite_cases import FAMILIES, Case, draw, faults_in

from opblame.clock import Clock
from opblame.formats.tflite.graph import TfliteGraph
from opblame.remedies.rule import Declined, Site, rules_for
from opblame.request import Side
from opblame.targets.connect import connect

RULES = rules_for("tflite")
# Ops with many options get more draws.
SEEDS = dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"), 6)
MOST_RUNS = 120
# LiteRT itself is wrong on some of these, whichever way they are written.
LEFT_OUT = {("BATCH_MATMUL", "hybrid"), ("DIV", "uint8")}


@pytest.fixture(scope="module")
def litert():
    with connect(Side(spec="tflite"), Clock(600)) as target:
        yield target


@pytest.fixture(scope="module")
def cases():
    kinds = ((op, kind) for op, (_, kinds) in FAMILIES.items() for kind in kinds if (op, kind) not in LEFT_OUT)
    return {(op, kind, seed): draw(op, kind, seed) for op, kind in kinds for seed in range(SEEDS.get(op, 2))}


def rewritten(rule, graph, nodes=None):
    try:
        return [candidate.graph for candidate in rule.propose(Site(graph, nodes or graph.nodes[-1:]))]
    except Declined:
        return []


def with_dynamic_batch(graph, feeds):
    def freed(tensor):
        return tensor if tensor.data else replace(tensor, signature=(-1, *tensor.shape[1:]))

    main = replace(graph.main, tensors={name: freed(tensor) for name, tensor in graph.tensors.items()})
    larger = {name: np.concatenate([x, np.roll(x, 1), x]) for name, x in feeds.items()}
    return TfliteGraph(graph.document.with_main(main)), larger


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule.name != "barrier"], ids=lambda rule: rule.name)
def test_a_rewrite_keeps_the_meaning(rule, cases, litert):
    results = [(key, fixed) for key, (graph, _) in cases.items() for fixed in rewritten(rule, graph)]
    wrong = {}
    for key, fixed in results[:: 1 + len(results) // MOST_RUNS]:
        graph, feeds = cases[key]
        assert (fixed.inputs, fixed.outputs) == (graph.inputs, graph.outputs)
        if faults := faults_in(graph, feeds, litert.run(fixed, feeds)):
            wrong[key] = faults
    assert results and not wrong


@pytest.mark.parametrize(
    "op", ["AVERAGE_POOL_2D", "CONV_2D", "DEPTH_TO_SPACE", "FULLY_CONNECTED", "PRELU", "RESIZE_BILINEAR", "SOFTMAX"]
)
def test_a_dynamic_batch_stays_dynamic(op, litert):
    graph, feeds = with_dynamic_batch(*draw(op, "float32", 1))
    results = {rule.name: fixed for rule in RULES for fixed in rewritten(rule, graph)}
    assert results
    assert not {name: f for name, fixed in results.items() if (f := faults_in(graph, feeds, litert.run(fixed, feeds)))}


def test_a_barrier_goes_between_the_nodes(litert):
    g = Case("float32", 0)
    graph = g.graph([g.op("RELU6", g.op("ADD", g.x([2, 5]), g.x([5])))])
    (fixed,) = rewritten(next(rule for rule in RULES if rule.name == "barrier"), graph, graph.nodes)
    assert [node.op for node in fixed.nodes] == ["ADD", "TILE", "RELU6"]
    assert not faults_in(graph, g.feeds, litert.run(fixed, g.feeds))
