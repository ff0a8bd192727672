"""Large models are cleared without fetching their tensors, and planted faults still show. The runtime is real."""

import numpy as np
import onnx
import pytest
from support import trained
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.load import read
from opblame.judge import truth
from opblame.search import sketches

SHAPE = (1, 8, 192, 192)


def residual_network(dtype=np.float32, shape=SHAPE):
    """Its convolutions are n0, n3, n6 and so on."""
    network, x = Network(x=noise(*shape, dtype=dtype)), "x"
    for seed in range(6):
        weight = (noise(8, 8, 3, 3, seed=seed) / 12).astype(dtype)
        x = network.add("Add", x, network.add("Relu", network.add("Conv", x, weight, pads=[1] * 4)))
    network.add("GlobalAveragePool", x)
    return network


@pytest.fixture(scope="module", params=["float32", "float16", "uint8"])
def model(request, tmp_path_factory):
    network = residual_network(np.float16 if request.param == "float16" else np.float32)
    path = network.save(tmp_path_factory.mktemp(request.param))
    if request.param == "uint8":
        trained.quantize(path, path := path.with_name("quantized.onnx"), network.feeds)
    return request.param, read(path), network.feeds


@pytest.mark.parametrize("window", [truth.WINDOW_BYTES, 2**20])
def test_a_healthy_model_is_cleared_for_a_tenth_of_its_bytes(runtime, model, window, monkeypatch):
    monkeypatch.setattr(truth, "WINDOW_BYTES", window)
    monkeypatch.setattr(sketches, "WINDOW_BYTES", window)
    before, found = runtime.cost.bytes_received, search(runtime, *model[1:])
    assert (blamed(found), found.doubts, found.exposure.by_sketch) == ([], [], True)
    assert set(found.budgets) == set(model[1].nodes)
    assert runtime.cost.bytes_received - before < found.truth.survey.size / 10


@pytest.mark.parametrize("kind", ["scale", "element"])
@pytest.mark.parametrize("conv", ["n0", "n15"])
def test_a_slight_fault_that_the_outputs_average_away_is_found(runtime, model, conv, kind):
    precision, graph, feeds = model
    factor = np.full(SHAPE, 1.01 if kind == "scale" else 1, np.float16 if precision == "float16" else np.float32)
    if kind == "element":
        (node,) = (node for node in graph.nodes if node.name == conv)
        true = runtime.run(graph.cut(graph.nodes, feeds, node.outputs, {}), feeds).tensors[node.outputs[0]]
        factor.flat[np.argsort(true, axis=None)[true.size * 9 // 10]] = 0
    assert blamed(search(Planted(runtime, Plant((conv,), factor)), graph, feeds)) == [(conv,)]


def test_a_fault_below_the_limit_of_a_sketch_shows_as_a_jump(runtime):
    """Two rows are 4% too large, which is 0.4% of the tensor."""
    network, factor = residual_network(np.float16), np.ones(SHAPE, np.float16)
    factor[:, :, 8:10] = 1.04
    found = search(Planted(runtime, Plant(("n9",), factor)), OnnxGraph.from_proto(network.model()), network.feeds)
    assert blamed(found) == [("n9",)]


def test_an_op_that_magnifies_rounding_is_judged_alone(runtime):
    network = residual_network(np.float16)
    rows = network.add("ReduceMean", network.add("Sub", "t17", network.add("ReduceMean", "t17", axes=[3])), axes=[3])
    network.add("Add", "t18", network.add("ReduceMean", rows, axes=[2]))
    graph = OnnxGraph.from_proto(network.model())
    found = search(runtime, graph, network.feeds)
    assert (blamed(found), found.exposure.by_sketch) == ([], True)
    assert graph.nodes[-3] in found.exposure.losses and graph.nodes[0] not in found.exposure.losses


def test_a_fusion_that_spoils_a_few_outputs_is_searched_for(runtime):
    network = residual_network(np.float16)
    graph = OnnxGraph.from_proto(network.model("t17"))
    factor = np.ones(SHAPE, np.float16)
    factor[0, :, 5, 5] = 2
    assert blamed(search(Planted(runtime, Plant(("n15", "n16"), factor)), graph, network.feeds)) == [("n15", "n16")]


@pytest.fixture
def many(tmp_path):
    network = residual_network(np.float16, shape=(1, 8, 12, 12))
    onnx.save(network.model("t17"), path := tmp_path / "model.onnx")
    return path, [{"x": noise(1, 8, 12, 12, seed=seed, dtype=np.float16)} for seed in range(80)]


def test_eighty_samples_take_about_as_many_trials_as_three(many):
    few, report = (opblame.diagnose(many[0], target="onnxruntime", inputs=many[1][:count]) for count in (3, 80))
    assert (report.verdict, report.samples) == ("agrees", 80)
    assert report.cost.target_runs <= 2 * few.cost.target_runs
    assert any("measured on every sample" in note for note in report.notes)


def test_one_wrong_element_in_one_of_eighty_samples_is_found(runtime, many):
    """The plant is at a place where the Relu gives zero for every other sample, and it is small beside their errors."""
    network, samples = residual_network(np.float16, shape=(1, 8, 12, 12)), many[1]
    network.add("Add", "t17", network.add("Relu", network.add("Sub", "x", np.float16(6))))
    samples[57]["x"][0, 0, 0, 0] = 6.25
    graph = OnnxGraph.from_proto(network.model())
    assert blamed(search(Planted(runtime, Plant(("n20",), np.float16(2))), graph, *samples)) == [("n20",)]
