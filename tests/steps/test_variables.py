"""TFLite models that keep their state inside."""

import numpy as np
import pytest
from support.networks import noise
from support.tflite_cases import draw

import opblame
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.parts import Document, Operator, Subgraph, Tensor
from opblame.targets.target import Target


def accumulator(path):
    """y = total += x, from 0.5, as the converter writes a tf.Variable."""
    named = {"options": {"container": b"", "shared_name": b"total"}, "options_kind": "VarHandleOptions"}
    handle, resource = Operator("h", "VAR_HANDLE", (), ("h",), **named), {"h": Tensor("h", "RESOURCE", ())}
    first = Tensor.holding("first", np.full((1, 8), 0.5, np.float32))
    start = Subgraph(
        {**resource, "first": first}, [handle, Operator("s", "ASSIGN_VARIABLE", ("h", "first"), ())], [], []
    )
    operators = [
        Operator("once", "CALL_ONCE", (), (), {"init_subgraph_index": 1}, "CallOnceOptions"),
        handle,
        Operator("old", "READ_VARIABLE", ("h",), ("old",)),
        Operator("y", "ADD", ("old", "x"), ("y",), {}, "AddOptions"),
        Operator("store", "ASSIGN_VARIABLE", ("h", "y"), ()),
    ]
    tensors = {name: Tensor(name, "FLOAT32", (1, 8)) for name in ("x", "old", "y")}
    return TfliteGraph(Document([Subgraph(tensors | resource, operators, ["x"], ["y"]), start])).save(path)


@pytest.fixture(params=["resource", "UNIDIRECTIONAL_SEQUENCE_LSTM", "RNN"])
def stream(request, tmp_path):
    if request.param == "resource":
        return accumulator(tmp_path / "m"), [{"x": noise(1, 8, seed=seed)} for seed in range(5)]
    graph, feeds = draw(request.param, "float32", 1)
    return graph.save(tmp_path / "m"), [
        {name: noise(*x.shape, seed=seed) for name, x in feeds.items()} for seed in range(5)
    ]


def test_variables_are_kept_under_steps_and_said_to_be_reset_without(stream):
    model, frames = stream
    stepped = opblame.diagnose(model, target="tflite", inputs=frames, steps=5)
    assert (stepped.verdict, len(stepped.charts[0].rows)) == ("agrees", 5)
    assert stepped.output_error < 1e-5
    assert any(
        "reset before each run" in note for note in opblame.diagnose(model, target="tflite", inputs=frames).notes
    )


def test_a_target_that_forgets_its_variables(stream, monkeypatch):
    """PLANTED: the session is not told to keep them."""
    run = Target.run
    monkeypatch.setattr(Target, "run", lambda *given, **how: run(*given, **{**how, "options": None}))
    report = opblame.diagnose(stream[0], target="tflite", inputs=stream[1], steps=5)
    assert (report.first_bad_step, [each.cause for each in report.findings]) == (2, ["state"])
