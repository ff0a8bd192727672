"""Reading, cutting and renaming GraphDefs, with no TensorFlow."""

from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format
from support.graphdefs import Fed, Net, graphdef_example, true_outputs

from opblame.errors import UsageError
from opblame.formats.graphdef.edit import GraphEdit
from opblame.formats.graphdef.ends import sinks
from opblame.formats.graphdef.graph import GraphDefGraph
from opblame.formats.graphdef.load import read
from opblame.formats.graphdef.protos import DataType, TensorProto
from opblame.formats.graphdef.tensors import to_array
from opblame.model.editing import editor_of
from opblame.model.package import Blob

CASES = Path(__file__).parents[1] / "cases"
X = np.arange(-2, 4, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("case", ["tf19-erfnet", "tf112-netvlad-reshape", "tf-depthwise-dilation", "tf-folded-epsilon"])
def test_a_saved_copy_replays_to_the_expected_outputs(case, tmp_path):
    graph = read(read(CASES / case / "model.pb").save(tmp_path / "copy"))
    expected = np.load(CASES / case / "expected.npz")
    assert graph.outputs == list(expected)
    for name, true in zip(graph.outputs, true_outputs(graph, dict(np.load(CASES / case / "inputs.npz"))), strict=True):
        assert np.abs(true - expected[name]).max() < 1e-4 * np.abs(true).max()


def test_text_reads_like_binary_and_unused_nodes_are_no_outputs(tmp_path):
    net = Net()
    net.add("Relu", net.add("Add", Fed(X), net.add("Identity", X, name="w/read")), name="y")
    net.add("NoOp", name="init", T=None)
    net.add("Identity", 1.0)
    (tmp_path / "model.pbtxt").write_text(text_format.MessageToString(net.proto))
    graph = read(tmp_path / "model.pbtxt")
    assert (graph.outputs, [node.op for node in graph.nodes]) == (["y"], ["Add", "Relu"])
    assert graph.to_proto() == read(net.save(tmp_path / "model.pb")).to_proto()
    np.testing.assert_array_equal(graph.constants["w/read"], X)


@pytest.mark.parametrize(("listed", "expected"), [([], [0, 0, 0]), ([2], [2, 2, 2]), ([1, 2], [1, 2, 2])])
def test_a_shortened_constant_repeats_its_last_value(listed, expected):
    tensor = TensorProto(dtype=DataType.DT_FLOAT, tensor_shape={"dim": [{"size": 3}]}, float_val=listed)
    assert to_array(tensor).tolist() == expected


def test_a_frozen_graphs_gradients_and_constant_results_are_outputs():
    net = Net()
    net.add("Neg", Fed(X), name="gradients/y")
    net.add("Identity", net.add("Exp", 1.0), name="folded")
    assert sinks(net.proto) == ["gradients/y", "folded"]
    net.add("Relu", net.add("Add", "t0", net.add("VariableV2", T=None)), name="y")
    assert sinks(net.proto) == ["y"]


def test_cuts_share_the_models_weights():
    graph, feeds, _ = graphdef_example()
    cut = graph.cut(graph.nodes[:1], feeds, ["scope/product"], {})
    whole, part = ([each for each in g.package().files["model.pb"] if isinstance(each, Blob)] for g in (graph, cut))
    assert len(whole) == 1 and whole[0] is part[0]


def test_only_default_attributes_are_stripped():
    net = Net()
    once = net.add("ResizeBilinear", Fed(X[None, ..., None]), [4, 4], half_pixel_centers=False)
    net.add("ResizeBilinear", once, [5, 5], half_pixel_centers=True)
    assert ["half_pixel_centers" in node.attributes for node in net.graph().nodes] == [False, True]


def split_net():
    net = Net()
    parts = net.add("Split", 0, Fed(X), num_split=2, name="secret")
    net.add("Sub", f"{parts}:1", f"{parts}:0", name="y")
    return net.graph()


def test_a_later_output_can_be_fed_edited_and_saved(tmp_path):
    graph, feeds = split_net(), {"secret": X[:1], "secret:1": X[1:]}
    cut = graph.cut(graph.nodes[1:], feeds, ["y"], {})
    editor = GraphEdit(cut, "new")
    editor.replace(cut.nodes[0], editor.add("Add", cut.nodes[0].inputs, T=np.float32))
    edited = editor.finish()
    np.testing.assert_array_equal(*true_outputs(edited, feeds), X[:1] + X[1:])
    assert {each.name for each in read(edited.save(tmp_path / "cut")).inputs} == {"secret", "secret_output_1"}
    assert edited.package().inputs == {"secret:1": "secret_output_1"}


def test_an_anonymous_graph_has_no_names_and_the_same_meaning():
    graph = split_net()
    anonymous, names = editor_of(graph).anonymous(graph)
    assert b"secret" not in anonymous.to_proto().SerializeToString()
    reread = GraphDefGraph.from_proto(anonymous.to_proto(), anonymous.outputs)
    np.testing.assert_array_equal(*true_outputs(reread, dict.fromkeys(names.values(), X)), X[1:] - X[:1])


def test_an_anonymous_graph_drops_the_name_that_tracing_puts_on_an_input():
    net = Net()
    net.add("Relu", Fed(X))
    net.proto.node[0].attr["_user_specified_name"].s = b"secret"
    anonymous, _ = editor_of(net.graph()).anonymous(net.graph())
    assert b"secret" not in anonymous.to_proto().SerializeToString()


def test_an_assertion_stays_only_in_cuts_that_hold_what_it_reads():
    net = Net()
    first = net.add("Relu", Fed(X))
    net.add("Assert", net.add("All", net.add("Greater", first, -1.0), [0, 1], T=None), name="check", T=None)
    net.add("Neg", net.add("Exp", first, name="middle"), "^check", name="y")
    graph = net.graph()
    assert [node.op for node in graph.nodes] == ["Relu", "Exp", "Neg"]
    assert "check" in graph.cut(graph.nodes, net.feeds, ["y"], {}).defs
    assert [list(node.input) for node in graph.cut(graph.nodes[2:], {"middle": X}, ["y"], {}).defs.values()] == [
        [],
        ["middle"],
    ]


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_is_one_node_until_its_predicate_is_known(flag):
    net = Net()
    switch = net.add("Switch", Fed(X), Fed(np.array(flag)))
    net.add("Merge", net.add("Neg", switch), net.add("Relu", f"{switch}:1", name="taken"), N=2, name="y")
    graph = net.graph()
    decided = graph.deciding(net.feeds)
    assert [node.op for node in graph.nodes] == ["cond"]
    assert [node.op for node in decided.nodes] == ["Switch", "Relu" if flag else "Neg", "Merge"]
    for each in (graph, decided):
        np.testing.assert_array_equal(*true_outputs(each, net.feeds), np.maximum(X, 0) if flag else -X)
    merge = decided.cut(decided.nodes[2:], {decided.nodes[2].inputs[0]: X}, ["y"], {}).defs["y"]
    assert (len(merge.input), merge.attr["N"].i) == (1, 1)


def test_files_that_cannot_be_used_say_why(tmp_path):
    net = Net()
    net.add("Add", Fed(X), net.add("VariableV2", name="weights", T=None), name="result")
    path = net.save(tmp_path / "model.pb")
    with pytest.raises(UsageError, match=r"not frozen.*weights"):
        read(path)
    for wrong in ("resul", "result:x"):
        with pytest.raises(UsageError, match="Try result"):
            read(path, [wrong])
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UsageError, match="cut short"):
        read(path)
