import numpy as np
import onnx
import pytest
from onnx import helper
from support.networks import Network, noise

import opblame
from opblame.errors import UsageError
from opblame.formats.onnx import packing
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.onnx.load import read
from opblame.model.load import format_of
from opblame.model.topology import narrowed


@pytest.fixture
def network():
    network = Network(x=noise(2, 40))
    network.add("Add", network.add("MatMul", "x", noise(40, 40)), noise(40))
    return network


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no model at"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
    ],
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        format_of(tmp_path / "model.onnx")


def test_every_truncation_is_refused(tmp_path, network):
    whole = network.model().SerializeToString()
    for length in [*range(1, len(whole), 97), len(whole) - 1, len(whole) - 6]:
        (tmp_path / "model.onnx").write_bytes(whole[:length])
        with pytest.raises(UsageError, match="cut short"):
            read(tmp_path / "model.onnx")


@pytest.mark.parametrize("external", [False, True])
def test_a_saved_graph_holds_the_same_weights(tmp_path, network, monkeypatch, external):
    if external:
        monkeypatch.setattr(packing, "_LARGEST_SINGLE_FILE", 0)
    saved = read(network.save(tmp_path)).save(tmp_path / "copy")
    onnx.checker.check_model(saved)
    assert (tmp_path / "copy.onnx.data").exists() == external
    np.testing.assert_array_equal(read(saved).constants["w0_1"], noise(40, 40))


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(tmp_path, network, how):
    (tmp_path / "inner").mkdir()
    path, outside = tmp_path / "inner" / "model.onnx", tmp_path / "weights"
    onnx.save(network.model(), path, save_as_external_data=True, location="weights")
    path.with_name("weights").rename(outside)
    path.with_name("link").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {
        "parent": "../weights",
        "absolute": str(outside),
        "link": "link",
    }[how]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(UsageError, match="outside the model's folder"):
        read(path)


def test_missing_external_data_is_named(tmp_path, network):
    onnx.save(network.model(), tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    with pytest.raises(UsageError, match="weights, which is missing"):
        read(tmp_path / "model.onnx")


def test_a_saved_model_is_not_taken_for_onnx(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12\x00")  # it too begins with a version
    assert format_of(tmp_path / "saved_model.pb") == "graphdef"


def test_each_overload_of_a_function_has_its_own_body(tmp_path):
    network, functions = Network(opset=19, x=noise(3)), []
    for op, operand in (("Sin", "x"), ("Cos", "t0")):
        body, opsets = [helper.make_node(op, ["a"], ["b"])], [helper.make_opsetid("", 19)]
        functions.append(helper.make_function("own", "Wave", ["a"], ["b"], body, opsets, overload=op))
        network.add("Wave", operand, domain="own", overload=op)
    report = opblame.diagnose(network.save(tmp_path, functions=functions), target="onnxruntime", until="locate")
    assert report.verdict == "agrees"


def test_a_cut_keeps_the_functions_that_any_body_calls(tmp_path):
    body, opsets = [helper.make_node("Sin", ["a"], ["b"])], [helper.make_opsetid("", 17)]
    ends = ([helper.make_tensor_value_info(name, 1, None)] for name in "ab")
    each = helper.make_graph([helper.make_node("Wave", ["a"], ["b"], domain="own")], "each", *ends)
    network = Network(x=noise(3))
    network.add(
        "ConcatFromSequence", network.add("SequenceMap", network.add("SequenceConstruct", "x"), body=each), axis=0
    )
    network.add("Wave", "t2", domain="own")
    graph = read(network.save(tmp_path, functions=[helper.make_function("own", "Wave", ["a"], ["b"], body, opsets)]))
    assert graph.cut(graph.nodes[:3], network.feeds, ["t2"], {}).functions


def test_a_node_whose_first_output_is_omitted_can_be_named_as_an_output(tmp_path):
    network = Network(x=noise(2, 1, 3))
    _, last = network.add("RNN", "x", noise(1, 4, 3), noise(1, 4, 4), outputs=2, hidden_size=4)
    network.nodes[0].output[0] = ""
    network.add("Relu", last)
    assert narrowed(read(network.save(tmp_path)), ["n0"]).outputs == [last]


def test_a_package_tells_adapters_what_they_cannot_read_and_stays_small():
    network = Network(x=noise(2, 4))
    last = network.add("MatMul", network.add("Dropout", network.add("Identity", "x")), noise(4, 4))
    for _ in range(200):
        last = network.add("Relu", last)
    model = network.model(network.add("ArgMax", last), shapes={"x": ["batch", 4]})
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    assert OnnxGraph.from_proto(model).package().arguments == {
        "shapes": {"x": [-1, 4]},
        "types": {"t203": "int64"},
        "aliases": {"t0": "x", "t1": "x"},
        "quantized": False,
        "unnamed": {},
    }
