"""Bad inputs, invalid models, our own cuts and other programs' mistakes are no faults of the target's."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.replay import Replay
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.first_look import searches


def refusal(model, inputs=(), target="onnxruntime"):
    with pytest.raises(opblame.UsageError) as raised:
        opblame.diagnose(model, target=target, inputs=inputs)
    assert "The target says: " in str(raised.value)
    return str(raised.value)


def chain(*ops):
    network, x = Network(x=noise(2, 8)), "x"
    for op in ops:
        x = network.add(op, x)
    return network


def test_an_index_outside_its_table_is_the_inputs_fault(tmp_path):
    network = Network(ids=np.int64([1, 99]))
    network.add("Tanh", network.add("Gather", noise(4, 4), "ids"))
    said = refusal(network.save(tmp_path), network.feeds)
    assert "n0 fails with Gather: index 99" in said


def test_a_picture_size_that_the_model_cannot_take_is_named_at_its_node(tmp_path):
    network = Network(x=noise(1, 3, 13, 20))
    small = network.add("MaxPool", "x", kernel_shape=[2, 2], strides=[2, 2])
    network.add("Sigmoid", network.add("Add", "x", network.add("Resize", small, "", np.float32([1, 1, 2, 2]))))
    model = network.save(tmp_path, shapes={"x": [1, 3, "height", "width"]})
    assert "n2 fails with Add" in refusal(model, network.feeds)


def test_made_up_sizes_are_said_to_be_made_up(tmp_path):
    network = Network(x=noise(1, 512))
    network.add("MatMul", "x", noise(512, 4))
    assert "made these inputs up" in refusal(network.save(tmp_path, shapes={"x": [1, "length"]}))


def test_two_nodes_of_one_name_make_the_model_invalid(tmp_path):
    network = chain("Exp", "Neg", "Tanh")
    network.nodes[2].name = "n0"
    assert "not valid: two nodes are named 'n0'" in refusal(network.save(tmp_path), network.feeds)


def test_operands_of_unlike_types_make_the_model_invalid(tmp_path):
    network = Network(x=noise(2, 8))
    network.add("Add", "x", np.int64(1))
    assert "not valid: n0 (Add) breaks its specification" in refusal(network.save(tmp_path), network.feeds)


def test_a_refusal_that_a_setting_cures_stays_a_finding(tmp_path):
    """No plant: the model declares one size for two tensors, and ONNX Runtime reuses a buffer by that."""
    network = Network(x=noise(4, 8))
    first = network.add("Neg", network.add("Exp", "x"))
    network.add("Tanh", network.add("Concat", first, first, axis=0))
    model = network.model(shapes={"x": ["rows", 8]})
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("t2", onnx.TensorProto.FLOAT, ["rows", 8]))
    onnx.save(model, tmp_path / "model.onnx")
    report = opblame.diagnose(tmp_path / "model.onnx", target="onnxruntime", inputs=network.feeds)
    assert (report.verdict, report.fix.verified) == ("refused", True)
    assert any("re-use buffer" in line for line in report.findings[0].evidence)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_target_short_of_memory_is_not_accused(tmp_path):
    network = Network(x=noise(1))
    large = network.add("Expand", "x", np.int64([4096, 8192]))
    network.add("ReduceMax", network.add("Concat", large, network.add("Neg", large), axis=0))
    (python := tmp_path / "python").write_text(f'#!/bin/sh\nulimit -v 700000\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    target = opblame.Side(spec="onnxruntime", python=str(python), env={"OMP_NUM_THREADS": "1"})
    with pytest.raises(opblame.TargetError, match="ran out of memory"):
        opblame.diagnose(network.save(tmp_path), target=target, inputs=network.feeds)


class Fussy(Planted):
    """A stand-in for a runtime that takes no output without a stated shape, as our cuts have."""

    refuses_whole = False

    def run(self, graph, feeds, **options):
        if not all(each.type.tensor_type.HasField("shape") for each in graph.skeleton.graph.output):
            return Outcome(status="refused", message="an output has no shape")
        if self.refuses_whole and len(graph.nodes) == 4:
            return Outcome(status="refused", message="this pattern is unsupported")
        return super().run(graph, feeds, **options)


def test_cuts_that_are_refused_for_their_form_blame_nobody(runtime):
    network = chain("Exp", "Neg", "Tanh", "Abs")
    graph = OnnxGraph.from_proto(network.model())
    assert blamed(search(Fussy(runtime), graph, network.feeds)) == []
    found = search(Fussy(runtime, Plant(("n0", "n1"), np.float32(0.5))), graph, network.feeds)
    assert [(fault.nodes, fault.cause) for fault in found.faults] == [((), "unknown")]

    (refusing := Fussy(runtime)).refuses_whole = True
    assert (blamed(found := search(refusing, graph, network.feeds)), found.proven) == ([()], "refused")

    network.add("Mul", network.add("RandomUniformLike", "t3"), "t3")
    network.add("Neg", "t5")
    found = search(Fussy(runtime), OnnxGraph.from_proto(network.model()), network.feeds)
    assert (blamed(found), "as opblame cut it out" in found.doubts[-1]) == ([], True)


class Other(Planted):
    label = "another runtime"


def searched_with(target, stand_in, network):
    bench = Bench(target, Replay(target, stand_in=lambda graph: stand_in))
    ((_, found),) = searches(bench, [Piece(OnnxGraph.from_proto(network.model()), network.feeds)], runs=1)
    found.run()
    return replace(found, faults=blamed(found))


def test_one_other_program_convicts_no_op_and_two_do(runtime):
    wrong, right = Planted(runtime, Plant(("n0",), np.float32(1.2))), Other(runtime)
    only_a_runtime_knows, onnx_knows = Network(x=noise(3, 3)), Network(x=noise(3, 3))
    only_a_runtime_knows.add("Inverse", "x", domain="com.microsoft")
    onnx_knows.add("Scaler", "x", domain="ai.onnx.ml", offset=[0.5], scale=[2.0])

    for network, stand_in in ((only_a_runtime_knows, right), (onnx_knows, None)):
        found = searched_with(wrong, stand_in, network)
        assert (found.faults, "--reference" in found.doubts[0]) == ([], True)
    assert searched_with(wrong, right, onnx_knows).faults == [("n0",)]
    found = searched_with(wrong, Other(runtime, Plant(("n0",), np.float32(1.2))), onnx_knows)
    assert (found.faults, found.doubts) == ([], [])
