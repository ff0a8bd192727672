"""A graph from a newer TensorFlow, whose default attributes an old release refuses."""

import numpy as np
import pytest
from support.environments import TENSORFLOW_1_9, python_with
from support.graphdefs import Fed, Net, replayed

import opblame
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.remedies.rule import Site, rule_named


def newer_net():
    net = Net()
    x = net.add("Tanh", Fed(np.linspace(-1, 1, 18, dtype=np.float32).reshape(1, 3, 3, 2)))
    x = net.add("ResizeBilinear", x, [4, 4], half_pixel_centers=False, name="first")
    net.add("ResizeBilinear", net.add("Tanh", x), [5, 5], half_pixel_centers=False, name="second")
    return net


def test_leaving_them_out_changes_nothing():
    net = newer_net()
    graph = GraphDefGraph.from_proto(net.proto, ["second"], keep={("ResizeBilinear", "half_pixel_centers")})
    (candidate,) = rule_named("graphdef", "strip-defaults").propose(Site(graph, graph.nodes))
    assert [len(each.nodes[-1].attributes) for each in (graph, candidate.graph)] == [2, 1]
    before, after = (list(replayed(each, net.feeds))[-1].values["second"].array for each in (graph, candidate.graph))
    np.testing.assert_array_equal(before, after)


@pytest.mark.slow
def test_the_file_is_refused_and_its_fix_agrees(tmp_path):
    net, target = newer_net(), opblame.Side(spec="tensorflow", python=str(python_with(*TENSORFLOW_1_9)))
    report = opblame.diagnose(net.save(tmp_path / "model.pb"), target=target, inputs=net.feeds, out=tmp_path / "out")
    assert (report.verdict, [finding.nodes for finding in report.findings]) == ("refused", [("first",), ("second",)])
    assert all(finding.reproducer for finding in report.findings)
    assert report.fix.verified
    assert "leave out the default attributes" in report.fix.summary
    assert opblame.diagnose(tmp_path / "out" / report.fix.model, target=target, inputs=net.feeds).verdict == "agrees"
