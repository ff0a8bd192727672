"""Nodes that fall back to the CPU. The Azure provider is real, and takes no ordinary op."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.planted import Plant, Planted, search

import opblame
from opblame.causes.conclusion import observations
from opblame.errors import UsageError
from opblame.formats.onnx.graph import OnnxGraph
from opblame.model.trial import Placement
from opblame.report.stored import read_report

CHAIN = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 17]> g (float[4,8] x) => (float[4,8] y)'
    "{ [sin] a = Sin(x) [exp] b = Exp(a) [neg] y = Neg(b) }"
)
FEEDS = {"x": np.linspace(-2, 2, 32, dtype="f").reshape(4, 8)}


@pytest.fixture
def model(tmp_path):
    onnx.save(CHAIN, path := tmp_path / "chain.onnx")
    return path


class Choosy(Planted):
    """A stand-in for a device that leaves small pieces to the CPU, where the planted fault is not."""

    def run(self, graph, feeds, **options):
        on_device = len(graph.nodes) > 1 and len(graph.outputs) == 1
        outcome = (super() if on_device else self._target).run(graph, feeds, **options)
        return replace(outcome, placement=Placement("npu", took_none=not on_device))


def test_a_provider_that_took_no_node_gets_no_verdict(model, tmp_path):
    report = opblame.diagnose(model, target="onnxruntime:azure", out=tmp_path / "out")
    assert (report.verdict, report.placement) == ("inconclusive", {"cpu": 3})
    assert "No node ran on azure" in report.summary
    assert read_report(tmp_path / "out").placement == {"cpu": 3}


def test_on_the_cpu_every_node_is_counted_there(model, tmp_path):
    opblame.diagnose(model, target="onnxruntime", out=tmp_path / "out")
    assert json.loads((tmp_path / "out/report.json").read_text())["placement"] == {"cpu": 3}


def test_a_cut_that_fell_back_clears_nothing(runtime):
    found = search(Choosy(runtime, Plant(("exp",), np.float32(1.5))), OnnxGraph.from_proto(CHAIN), FEEDS)
    (fault,) = found.faults
    assert "exp" in [node.name for node in fault.nodes] and fault.cause == "unknown"
    assert not any("right when any one" in line for line in fault.evidence)
    assert any("clears nothing" in note and "exp" in note for note in observations(found))


@pytest.mark.parametrize(
    ("spec", "key", "said"),
    [
        ("onnxruntime", "provider.use_tf32", "Name the provider"),
        ("onnxruntime", "use_tf32", "no setting"),
        ("onnxruntime:azure", "use_tf23", "no setting or provider option 'use_tf23'"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(model, spec, key, said):
    with pytest.raises(UsageError, match=said):
        opblame.diagnose(model, target=opblame.Side(spec=spec, settings={key: 0}))
