"""Whole diagnoses of TFLite models: those that TensorFlow's converter writes, and faults that LiteRT has."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import environments as pinned
from support.tflite_cases import Case

import opblame
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.parts import Document, Operator, Subgraph, Tensor
from opblame.request import Side

KINDS = ("float32", "float16", "dynamic", "int8")
HEALTHY = [
    *(f"{name}-{kind}" for name in ("mobilenet", "transformer") for kind in KINDS),
    *("mobilenet-int16", "loop-float32", "pruned-sparse"),
]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("converted"), Path(__file__).parents[1] / "support" / "tflite_converted.py"
    subprocess.run([pinned.python_with(*pinned.TENSORFLOW_2), script, folder, *HEALTHY], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", HEALTHY)
def test_a_converted_model_agrees(name, converted, tmp_path):
    report = opblame.diagnose(converted / f"{name}.tflite", target="tflite", out=tmp_path)
    assert report.verdict == "agrees" and not any("judged" in note.lower() for note in report.notes)


def test_a_wrong_reference_kernel_is_named_reproduced_and_rewritten(tmp_path):
    """LiteRT's reference LOCAL_RESPONSE_NORMALIZATION is wrong; its optimised one is right."""
    g = Case("float32", 0)
    x, w = g.x([1, 6, 6, 3]), g.weights([8, 3, 3, 3], 0)
    features = g.op("CONV_2D", x, w, g.bias(8, x, w), stride_h=1, stride_w=1)
    normed = g.op("LOCAL_RESPONSE_NORMALIZATION", features, radius=2, bias=1.0, alpha=0.2, beta=0.75)
    model = g.graph([g.op("SOFTMAX", normed, beta=1.0)]).save(tmp_path / "model")
    np.savez(tmp_path / "inputs.npz", **g.feeds)
    report = opblame.diagnose(
        model,
        inputs=[tmp_path / "inputs.npz"],
        target=Side(spec="tflite", settings={"experimental_op_resolver_type": "BUILTIN_REF"}),
        out=tmp_path / "out",
    )
    (finding,) = report.findings
    assert (list(finding.nodes), finding.cause) == ([normed], "kernel")
    assert report.fix.verified and report.fix.model
    said = subprocess.check_output([sys.executable, "repro.py"], cwd=tmp_path / "out" / finding.reproducer, text=True)
    assert said.splitlines()[-1] == "REPRODUCED"


def test_a_resource_variable_is_not_accused_and_not_vouched_for(tmp_path):
    tensors = {name: Tensor(name, "FLOAT32", (4,)) for name in ("x", "read", "y")}
    tensors |= {"handle": Tensor("handle", "RESOURCE", ())}
    operators = [
        Operator("handle", "VAR_HANDLE", (), ("handle",), {"shared_name": "state"}, "VarHandleOptions"),
        Operator("write", "ASSIGN_VARIABLE", ("handle", "x"), ()),
        Operator("read", "READ_VARIABLE", ("handle",), ("read",)),
        Operator("y", "TANH", ("read",), ("y",)),
    ]
    model = TfliteGraph(Document([Subgraph(tensors, operators, ["x"], ["y"])])).save(tmp_path / "state")
    report = opblame.diagnose(model, target="tflite")
    assert (report.verdict, list(report.findings)) == ("inconclusive", [])
