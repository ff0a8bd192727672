"""Reading, cutting and writing TFLite files, and the interpreter's settings."""

import importlib.util
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.tflite_cases import Case, draw, faults_in, typed

from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.formats.tflite import schema, writing
from opblame.formats.tflite.graph import TfliteGraph
from opblame.formats.tflite.load import read
from opblame.formats.tflite.parts import Tensor
from opblame.model.editing import editor_of
from opblame.model.package import Blob
from opblame.request import Side
from opblame.targets.connect import connect

MODEL = Path(__file__).parents[1] / "cases" / "tflite-transpose-conv" / "model.tflite"


@pytest.fixture(scope="module")
def litert():
    with connect(Side(spec="tflite"), Clock(600)) as target:
        yield target


def blobs(graph):
    return {part for part in graph.package().files["model.tflite"] if isinstance(part, Blob)}


def test_a_cut_has_only_its_own_op_codes_and_shares_its_weights(tmp_path):
    graph = read(MODEL)
    cut = graph.cut(graph.nodes[4:5], {"n09": np.zeros((1, 6, 8, 8), np.float32)}, ["n10"], {})
    model = schema.schema().ModelT.InitFromPackedBuf(cut.save(tmp_path / "cut").read_bytes())
    assert [(code.deprecatedBuiltinCode, code.version) for code in model.operatorCodes] == [(67, 1)]
    assert blobs(cut) and blobs(cut) < blobs(graph)


def test_weights_past_the_flatbuffers_limit_go_by_offset(monkeypatch, tmp_path, litert):
    monkeypatch.setattr(writing, "_LARGEST_FLATBUFFER", 0)
    graph, feeds = draw("CONV_2D", "float32", 0)
    again = read(graph.save(tmp_path / "huge"))
    assert not faults_in(graph, feeds, litert.run(again, feeds))


def test_repeated_names_are_told_apart_and_labels_survive(tmp_path, litert):
    g = Case("float32", 0)
    graph = g.graph([g.op("NEG", g.op("ABS", g.x([3])))])
    tensors = {name: replace(tensor, label="same") for name, tensor in graph.tensors.items()}
    document = replace(graph.document.with_main(replace(graph.main, tensors=tensors)), attachments={"labels": b"cat"})
    again = read(TfliteGraph(document).save(tmp_path / "same"))
    assert [node.name for node in again.nodes] == ["same", "same"] and len(set(again.nodes)) == 2
    assert again.document.attachments == {"labels": b"cat"}
    (y,) = litert.run(again, {"same": np.float32([1, -2, 3])}).tensors.values()
    assert y.tolist() == [-1, -2, -3]


def test_a_float16_weight_is_no_node_and_travels_with_its_reader(litert):
    g = Case("float32", 0)
    weight = g.op("DEQUANTIZE", g.constant(np.float16([[1, 2], [3, 4]])), like=typed("float32"), version=3)
    graph = g.graph([g.op("FULLY_CONNECTED", g.x([1, 2]), weight, "")])
    assert [node.op for node in graph.nodes] == ["FULLY_CONNECTED"]
    cut = graph.cut(graph.nodes, g.feeds, graph.outputs, {})
    assert [each.op for each in cut.main.operators] == ["DEQUANTIZE", "FULLY_CONNECTED"]
    assert not faults_in(cut, g.feeds, litert.run(cut, g.feeds))


def test_four_bit_weights_are_unpacked(tmp_path, litert):
    g = Case("int8", 0)
    x, w = g.x([2, 16]), g.weights([4, 16], 0)
    narrow = g.tensors[w].array // 19
    g.tensors[w] = replace(g.tensors[w], type="INT4").filled(narrow)
    graph = read(g.graph([g.computed("FULLY_CONNECTED", x, w, "")]).save(tmp_path / "int4"))
    assert np.array_equal(graph.constants[w], narrow) and graph.tensors[w].data.data.nbytes == 32
    assert not faults_in(graph, g.feeds, litert.run(graph, g.feeds))


def test_the_first_converters_signed_weights_are_read_as_signed(litert):
    g = Case("hybrid", 0)
    x, w = g.x([2, 70]), g.weights([9, 70], None)
    g.tensors[w] = replace(g.tensors[w], type="UINT8")
    graph = g.graph([g.op("FULLY_CONNECTED", x, w, g.bias(9, x, w))])
    assert not faults_in(graph, g.feeds, litert.run(graph, g.feeds))


def test_strings_go_in_and_come_out(litert):
    g = Case("float32", 0)
    words = g.add(Tensor.holding("words", np.array(["é", "two"], object)))
    graph = g.graph([g.op("GATHER", words, g.input(np.int32([1, 0])))])
    assert litert.run(graph, g.feeds).tensors[graph.outputs[0]].tolist() == ["two", "é"]


def test_state_starts_afresh_on_every_run(litert):
    graph, feeds = draw("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32", 0)
    assert litert.run(graph, feeds, runs=3).unlike_first == 0


def test_fewer_channels_get_fewer_scales_and_no_name_is_left(tmp_path, litert):
    g = Case("int8", 0)
    g.prefix = "secret/"
    x, w = g.x([1, 5, 5, 2]), g.weights([6, 3, 3, 2], 0)
    graph = g.graph([g.computed("CONV_2D", x, w, bias := g.bias(6, x, w), stride_h=1, stride_w=1)])
    editor = editor_of(graph)
    small, names = editor.anonymous(editor.rebuilt(graph, g.feeds, {n: g.value(n)[:2] for n in (w, bias)}, {}))
    feeds = {names[x]: g.feeds[x]}
    assert not faults_in(small, feeds, litert.run(small, feeds))
    assert b"secret" not in small.save(tmp_path / "small").read_bytes()


@pytest.mark.parametrize("kept", [6, 40, 3000, -30])
def test_a_file_that_is_cut_short_is_a_usage_error(kept, tmp_path):
    (path := tmp_path / "short.tflite").write_bytes(MODEL.read_bytes()[:kept])
    with pytest.raises(UsageError, match="not a whole TFLite model"):
        read(path)


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match="pip install ai-edge-litert"):
        schema.schema.__wrapped__()


def test_the_host_does_not_load_the_runtime():
    code = "import sys, opblame.formats.tflite.load; sys.exit('ai_edge_litert' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_thread": 2}, "Did you mean num_threads"),
        ({"num_threads": 0}, "from 1 up"),
        ({"experimental_op_resolver_type": "REF"}, "BUILTIN_REF"),
        ({"experimental_delegates": "./missing.so"}, "cannot load the delegate ./missing.so"),
    ],
)
def test_a_bad_setting_is_explained(settings, message, litert):
    with pytest.raises(UsageError, match=message):
        litert.changed(settings).run(*draw("RELU", "float32", 0))
