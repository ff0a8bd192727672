"""A real runtime at the exact ties of a nearest Resize."""

import onnx
import pytest
from support.op_cases import Dice, ints

import opblame


@pytest.mark.parametrize(("length", "verdict"), [(12, "agrees"), (14, "differs")])
def test_onnxruntime_is_held_to_an_exact_tie(length, verdict, tmp_path):
    """Asked for two of 14 columns, it divides by a rounded 1/7, and takes column 6 for column 7."""
    dice, options = Dice("Resize", 0, 19, plain=True), {"coordinate_transformation_mode": "asymmetric"}
    case = dice.node(
        "Resize", dice.normal(1, 2, 2, length), None, None, ints([1, 2, 2, 2]), nearest_mode="floor", **options
    )
    case.model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(case.model, tmp_path / "model.onnx")
    report = opblame.diagnose(tmp_path / "model.onnx", target="onnxruntime", inputs=case.feeds, out=tmp_path / "out")
    assert report.verdict == verdict
    if verdict == "differs":
        assert [(finding.nodes, finding.cause) for finding in report.findings] == [(("op",), "kernel")]
        assert report.fix.verified
