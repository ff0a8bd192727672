"""Faults of released runtimes that the seeded cases turned up. Each is convicted, and a sound runtime is not."""

import pytest
from support.environments import ONNXRUNTIME_1_12, OPENVINO_2026, python_with
from support.judging import judge
from support.op_families import draw

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.targets.connect import connect


def budgets(side, cases):
    with connect(side, Clock()) as target:
        outcomes = [target.run(OnnxGraph.from_proto(case.model), case.feeds) for case in cases]
    assert [outcome.status for outcome in outcomes] == ["ran"] * len(cases)
    return [judge(case.model, case.feeds, each.tensors).budgets for case, each in zip(cases, outcomes, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runtime", "environment", "settings", "newest", "seeds"),
    [
        (
            "onnxruntime",
            ONNXRUNTIME_1_12,
            {},
            17,
            {"ConvTranspose": 7, "MeanVarianceNormalization": 0, "GridSample": 10},
        ),
        ("openvino", OPENVINO_2026, {"INFERENCE_PRECISION_HINT": "f32"}, 21, {"Resize": 14, "LSTM": 7, "RoiAlign": 2}),
    ],
)
def test_only_the_faulty_runtime_is_convicted(runtime, environment, settings, newest, seeds):
    cases = [draw(op, seed, newest) for op, seed in seeds.items()]
    assert min(budgets(Side(spec=runtime, python=str(python_with(*environment)), settings=settings), cases)) > 1
    assert max(budgets(Side(spec="onnxruntime"), cases)) <= 1
