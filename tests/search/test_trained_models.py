import numpy as np
import pytest
from support import planted_trials, trained
from support.environments import OPENVINO_2026, python_with
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.formats.onnx.load import read

pytestmark = pytest.mark.slow

HEALTHY = {
    "resnet50": lambda: (trained.resnet50(), trained.photographs()),
    "resnet50-fp16": lambda: (trained.in_float16(trained.resnet50()), trained.photographs()),
    "resnet50-uint8": lambda: (trained.in_uint8(trained.resnet50(), trained.photographs(4)), trained.photographs()),
    "minilm": lambda: (trained.minilm(), trained.sentences()),
    "minilm-fp16": lambda: (trained.in_float16(trained.minilm()), trained.sentences()),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_trained_model_agrees(name):
    model, feeds = HEALTHY[name]()
    report = opblame.diagnose(model, target="onnxruntime", inputs=feeds)
    assert (report.verdict, report.findings) == ("agrees", ())


def test_a_quantised_resnet50_agrees_on_openvino():
    """OpenVINO quantises in another order, and rounds a product's rows again."""
    model, feeds = HEALTHY["resnet50-uint8"]()
    python, exact = str(python_with(*OPENVINO_2026)), {"INFERENCE_PRECISION_HINT": "f32"}
    report = opblame.diagnose(model, target=opblame.Side(spec="openvino", python=python, settings=exact), inputs=feeds)
    assert (report.verdict, report.findings) == ("agrees", ())


def test_a_real_fusion_fault_in_the_middle_of_resnet50():
    model = trained.resnet50(pad_and_pool=True)
    report = opblame.diagnose(model, target="onnxruntime==1.20.1", inputs=trained.photographs(), until="locate")
    assert [finding.nodes for finding in report.findings] == [("extra/Pad", "extra/AveragePool")]


@pytest.mark.parametrize(
    ("model", "kind"),
    [("ResNet-50 uint8", "far apart"), ("MiniLM float16", "far apart"), ("MiniLM float32", "earlier call")],
)
def test_a_seeded_few_of_the_planted_fault_benchmark(model, kind):
    assert planted_trials.outcome_of(planted_trials.try_planted(model, kind, seed=0)) == "located"


@pytest.mark.parametrize("kind", ["scale", "element"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_planted_fault_is_found_at_every_convolution_of_resnet50(runtime, dtype, kind):
    graph = read(trained.resnet50() if dtype == np.float32 else trained.in_float16(trained.resnet50()))
    feeds = trained.photographs()
    convolutions = [node for node in graph.nodes if node.op == "Conv"]
    outputs = runtime.run(graph.cut(graph.nodes, feeds, [node.outputs[0] for node in convolutions], {}), feeds).tensors

    def factor(output):
        if kind == "scale":
            return dtype(1.01)
        factors = np.ones(output.shape, dtype)
        factors.flat[np.argsort(np.abs(output), axis=None)[output.size * 3 // 4]] = 0  # an ordinary element
        return factors

    plants = [Plant((node.name,), factor(outputs[node.outputs[0]])) for node in convolutions]
    assert blamed(search(Planted(runtime, *plants), graph, feeds)) == [plant.nodes for plant in plants]
