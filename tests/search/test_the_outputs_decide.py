"""The verdict answers for the outputs. Faults are planted in the real ONNX Runtime, unless a test says otherwise."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from support import plants
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.replay import Replay
from opblame.judge.soundness import Soundness
from opblame.judge.truth import Truth
from opblame.model.trial import Piece
from opblame.report.terminal import as_text


def deep(dtype, layers=30, size=6):
    network = Network(x=noise(1, 8, size, size, dtype=dtype))
    x = "x"
    for layer in range(layers):
        x = network.add("Tanh", network.add("Conv", x, noise(8, 8, 3, 3, seed=layer, dtype=dtype) / 7, pads=[1] * 4))
    return network


def saved(network, folder):
    return network.save(folder, shapes={"x": [1, 8, "height", "width"]})


def planted(node, dtype, **conditions):
    return {"node": node, "dtype": np.dtype(dtype).name, "distortion": "ripple", "strength": 0.5, **conditions}


def diagnose(network, folder, **options):
    options = {"target": "onnxruntime", "inputs": network.feeds, "until": "locate", **options}
    return opblame.diagnose(network.save(folder), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_fault_that_needs_a_distant_node_is_located(tmp_path, dtype):
    network, plant = deep(dtype), planted("n10", dtype, hidden=["n10"], company=["n48"])
    report = diagnose(network, tmp_path, target=plants.target_with(plant))
    assert [(each.nodes, each.cause) for each in report.findings] == [(("n10", "n11", "n48"), "optimizer")]
    wrong, healthy = (plants.plain_run(tmp_path / "model.onnx", [network.feeds], each) for each in (plant, None))
    assert report.output_error == pytest.approx(plants.moved(wrong, healthy), rel=0.05)
    assert f"The outputs are {100 * report.output_error:.3g}% off on 1 sample." in as_text(report).splitlines()[1:3][-1]


def test_a_fault_that_any_exposure_hides_is_narrowed_by_its_outputs(runtime):
    class OnlyUnwatched(Plant):
        def applies(self, graph):
            return super().applies(graph) and len(graph.outputs) == 1 and len(graph.nodes) > 1

    network = deep(np.float16)
    fault = OnlyUnwatched(("n21",), (1 + noise(1, 8, 6, 6) / 3).astype(np.float16))
    (found,) = blamed(search(Planted(runtime, fault), OnnxGraph.from_proto(network.model()), network.feeds))
    assert found == ("n20", "n21")


@pytest.mark.parametrize(("factor", "causes", "doubts"), [(1.08, ["unknown"], 0), (1.005, [], 1)])
def test_wrong_outputs_with_no_part_to_blame_never_agree(runtime, factor, causes, doubts):
    class OnlyWhole(Plant):
        def applies(self, graph):
            return len(graph.nodes) == 50 and len(graph.outputs) == 1

    network = deep(np.float32, layers=25)
    faulty = Planted(runtime, OnlyWhole(("n49",), np.float32(factor)))
    found = search(faulty, OnnxGraph.from_proto(network.model()), network.feeds)
    assert ([fault.cause for fault in found.faults], len(found.doubts)) == (causes, doubts)
    assert not any(fault.nodes for fault in found.faults)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_fault_after_another_shape_is_found_reproduced_and_fixed(tmp_path, dtype):
    plant = planted("n4", dtype, after="shape", cured_by="enable_mem_pattern")
    samples = [{"x": noise(1, 8, size, size, seed=seed, dtype=dtype)} for seed, size in enumerate((6, 6, 6, 5))]
    model, target, out = saved(deep(dtype, layers=4), tmp_path), plants.target_with(plant), tmp_path / "out"
    report = opblame.diagnose(model, target=target, inputs=samples, out=out)
    (finding,) = report.findings
    assert (finding.nodes, finding.cause, report.samples) == (("n4",), "state", 4)
    assert "1 earlier call with other shapes" in finding.evidence[0]

    def says(env):
        done = subprocess.run([sys.executable, "repro.py"], cwd=out / finding.reproducer, env=env, capture_output=True)
        return done.stdout.splitlines()[-1]

    assert (says(dict(target.env)), says({})) == (b"REPRODUCED", b"NOT REPRODUCED")
    assert report.fix.verified
    fixed = plants.plain_run(out / report.fix.model if report.fix.model else model, samples, plant, **report.fix.set)
    assert plants.moved(fixed, plants.plain_run(model, samples)) < 0.005


def test_a_fault_in_every_call_is_not_put_down_to_an_earlier_one(tmp_path):
    samples = [{"x": noise(1, 8, size, size)} for size in (6, 5)]
    target = plants.target_with(planted("n4", np.float32))
    report = opblame.diagnose(saved(deep(np.float32, 4), tmp_path), target=target, inputs=samples, until="locate")
    assert [(each.nodes, each.cause) for each in report.findings] == [(("n4",), "kernel")]


def test_a_fault_from_the_second_call_on_is_no_race(tmp_path):
    target = plants.target_with(planted("n2", np.float32, after=1))
    report = diagnose(deep(np.float32, 3), tmp_path, target=target, until="explain")
    assert [(each.nodes, each.cause) for each in report.findings] == [(("n2",), "state")]


def test_a_session_that_refuses_a_second_shape_is_traced_to_its_node(runtime):
    class Refusing(Planted):
        def run(self, graph, feeds, **options):
            shapes = {np.shape(step.get("t1", step.get("t0", step.get("x")))) for step in (*options["earlier"], feeds)}
            outcome = super().run(graph, feeds, **options)
            is_due = len(shapes) > 1 and any(node.name == "n2" for node in graph.nodes)
            return replace(outcome, status="refused", message="stale plan", tensors={}) if is_due else outcome

    graph = OnnxGraph.from_proto(deep(np.float32, 3).model(shapes={"x": [1, 8, "height", "width"]}))
    found = search(Refusing(runtime), graph, *({"x": noise(1, 8, size, size)} for size in (6, 6, 5, 4)))
    assert (blamed(found), found.faults[0].cause, found.proven) == ([("n2",)], "state", "refused")


def test_a_rounding_that_the_runtime_skips_is_a_fault_where_it_matters(tmp_path):
    """No plant: ONNX Runtime's CPU computes this Relu in float32, and drops both casts."""
    network = Network(x=np.abs(noise(16, 16)))
    x = network.add("Sqrt", "x")
    rounded = network.add("Relu", network.add("Cast", x, to=TensorProto.FLOAT16))
    network.add("Sub", x, network.add("Cast", rounded, to=TensorProto.FLOAT))
    report = diagnose(network, tmp_path)
    assert not plants.plain_run(tmp_path / "model.onnx", [network.feeds])[0].any()
    (finding,) = report.findings
    assert (report.verdict, report.output_error, "n1" in finding.nodes) == ("differs", 1.0, True)
    assert any("asks n1 to round" in line for line in finding.evidence)

    network.nodes[-1].op_type = "Add"
    assert diagnose(network, tmp_path).verdict == "agrees"


def test_an_overflow_behind_a_clamp_is_measured_without_the_clamp(tmp_path):
    network = Network(x=np.float16([[300, 20, 3, 400]] * 4))
    large = network.add("Mul", "x", np.float16(500))
    clamped = network.add("Clip", large, np.float16(-64504), np.float16(64504))
    network.add("Mul", network.add("Cast", clamped, to=TensorProto.FLOAT), np.float32(1e-4))
    report = diagnose(network, tmp_path)
    assert [(each.nodes, each.cause) for each in report.findings] == [(("n0",), "overflow")]
    ran, true = plants.plain_run(tmp_path / "model.onnx", [network.feeds]), [network.feeds["x"].astype(float) * 0.05]
    assert report.output_error == pytest.approx(plants.moved(ran, true), rel=0.01)


def test_a_mask_that_overflows_is_not_blamed_for_another_fault(runtime):
    network = Network(x=noise(4, 8, dtype=np.float16), mask=np.float16([0, 0, 0, 0, 0, 0, -400, -400]))
    weights = network.add("Softmax", network.add("Add", "x", network.add("Mul", "mask", np.float16(500))))
    network.add("Neg", network.add("Exp", weights))
    faulty = Planted(runtime, Plant(("n3", "n4"), np.float16(1.2)))
    assert blamed(search(faulty, OnnxGraph.from_proto(network.model()), network.feeds)) == [("n3", "n4")]


def test_half_precision_that_loses_the_outputs_differs_with_no_original(tmp_path):
    network = Network(x=noise(4, 16, dtype=np.float16))
    tiny = network.add("Mul", network.add("Mul", "x", np.float16(1e-4)), np.float16(1e-4))
    network.add("Identity", tiny)
    report = diagnose(network, tmp_path, until="fix")
    assert (report.verdict, report.findings[0].cause, report.output_error) == ("differs", "precision", 1.0)
    assert not report.fix.verified
    assert not report.fix.evidence


def test_the_allowance_decides_on_drift_from_the_original(tmp_path):
    original, coarse = Network(x=noise(8, 64)), Network(x=noise(8, 64))
    original.add("Identity", original.add("Identity", "x"))
    levels = coarse.add("QuantizeLinear", "x", np.float32(0.1), np.uint8(128))
    coarse.add("DequantizeLinear", levels, np.float32(0.1), np.uint8(128))
    onnx.save(original.model(), tmp_path / "original.onnx")
    strict, lenient = (diagnose(coarse, tmp_path, original=tmp_path / "original.onnx", allow=a) for a in (0.02, 0.04))
    assert (strict.verdict, lenient.verdict) == ("differs", "agrees")
    x = coarse.feeds["x"]
    assert lenient.output_error == pytest.approx(plants.moved([np.rint(x * 10) / 10], [x]), rel=0.001)


def test_magnified_rounding_is_claimed_only_where_replays_show_it(tmp_path):
    network = Network(x=noise(8, 64))
    network.add("Sub", network.add("Add", network.add("Tanh", "x"), np.float32(3e4)), np.float32(3e4))
    assert any("magnifies rounding" in note for note in diagnose(network, tmp_path).notes)

    network = Network(x=np.float32([3e10, -4e10, 5, 6]))
    network.add("Cast", network.add("Cast", "x", to=TensorProto.INT32), to=TensorProto.FLOAT)
    network.add("Relu", network.add("Add", "t1", np.float32([np.nan, 1, 1, 1])))
    assert not any("magnifies" in note for note in diagnose(network, tmp_path).notes)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("seed", range(4))
def test_a_real_run_is_like_the_replays_and_one_5_percent_off_is_not(runtime, dtype, seed):
    network = deep(dtype, layers=10)
    piece = Piece(OnnxGraph.from_proto(network.model()), {"x": noise(1, 8, 6, 6, seed=seed, dtype=dtype)})
    sound, result = Soundness(Truth(piece, Replay(runtime))), runtime.run(piece.graph, piece.feeds).tensors
    assert sound.excess(result, 0.0) is None
    assert sound.excess({name: array * dtype(1.05) for name, array in result.items()}, 0.0) is not None


def test_a_bucket_at_a_tie_is_the_one_that_float32_gives(tmp_path):
    """As in T5. In float64 these logarithms fall just short of whole numbers, and the truth would take other rows."""
    network = Network(places=np.arange(8, 130))
    ratio = network.add("Div", network.add("Cast", "places", to=TensorProto.FLOAT), np.float32(8))
    share = network.add("Div", network.add("Log", ratio), np.float32(np.log(16)))
    buckets = network.add("Cast", network.add("Mul", share, np.float32(8)), to=TensorProto.INT64)
    network.add("Gather", noise(9, 4), buckets)
    report = diagnose(network, tmp_path)
    assert (report.verdict, report.output_error) == ("agrees", 0)
