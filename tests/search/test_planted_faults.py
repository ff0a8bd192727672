"""Seeded properties of the search, on random graphs run by the real ONNX Runtime with planted faults."""

import numpy as np
import pytest
from support.networks import random_network
from support.planted import Plant, Planted, blamed, search

from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge import truth

SHAPE = (1, 8, 6, 6)


def build(seed, **options):
    network = random_network(seed, **options)
    return OnnxGraph.from_proto(network.model()), network.feeds


def factor(kind, generator, dtype=np.float32):
    factors = np.ones(SHAPE, dtype)
    if kind == "scale":
        factors *= 1.01
    elif kind == "scatter":  # a scaled row would be undone by a normalisation, and never reach the outputs
        factors *= generator.uniform(0.5, 1.5, SHAPE).astype(dtype)
    elif kind == "border":
        factors[..., -1, :] = 0.5
    else:
        factors[tuple(generator.integers(SHAPE))] = -3
    return factors


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("seed", range(12))
def test_healthy_graphs_stay_clean(runtime, seed, dtype):
    found = search(runtime, *build(seed, dtype=dtype, size=20 + 5 * seed))
    assert (blamed(found), found.doubts) == ([], [])


@pytest.mark.parametrize("kind", ["scale", "border", "element"])
@pytest.mark.parametrize("seed", range(8))
def test_every_wrong_kernel_is_named(runtime, seed, kind):
    graph, feeds = build(seed)
    generator = np.random.default_rng(seed)
    culprits = [(graph.nodes[i].name,) for i in sorted(generator.choice(len(graph.nodes), 1 + seed % 3, replace=False))]
    found = search(Planted(runtime, *(Plant(nodes, factor(kind, generator)) for nodes in culprits)), graph, feeds)
    assert blamed(found) == culprits
    assert found.healed
    assert {fault.cause for fault in found.faults} == {"kernel"}


def adjacent_pairs(graph):
    readers = [name for node in graph.nodes for name in node.inputs]
    pairs = zip(graph.nodes, graph.nodes[1:], strict=False)
    return [(a.name, b.name) for a, b in pairs if a.outputs[0] in b.inputs and readers.count(a.outputs[0]) == 1]


@pytest.mark.parametrize(("size", "dtype"), [(24, np.float32), (90, np.float32), (40, np.float16)])
@pytest.mark.parametrize("seed", range(6))
def test_a_fault_that_exposure_hides_is_named(runtime, seed, size, dtype):
    graph, feeds = build(seed, size=size, dtype=dtype)
    generator = np.random.default_rng(seed)
    pairs = adjacent_pairs(graph)
    pair = pairs[generator.integers(len(pairs))]
    found = search(Planted(runtime, Plant(pair, factor("scatter", generator, dtype))), graph, feeds)
    assert blamed(found) == [pair]
    assert found.faults[0].cause == "optimizer"
    assert found.healed


def test_hidden_and_plain_faults_are_all_reported_in_order(runtime):
    graph, feeds = build(3, size=40)
    pairs = adjacent_pairs(graph)
    culprits = [pairs[1], pairs[len(pairs) // 2][:1], pairs[-1]]
    found = search(Planted(runtime, *(Plant(nodes, factor("border", None)) for nodes in culprits)), graph, feeds)
    assert blamed(found) == culprits


def test_a_model_larger_than_the_window_is_judged_in_parts(runtime, monkeypatch):
    monkeypatch.setattr(truth, "WINDOW_BYTES", 6000)
    graph, feeds = build(1)
    found = search(Planted(runtime, Plant(("n13",), factor("scale", None))), graph, feeds)
    assert len(found.truth.survey.windows) > 3
    assert blamed(found) == [("n13",)]
