"""Faults here are planted: a stand-in alters the real runtime's results. Real ones are in test_reproducers.py."""

import numpy as np
import pytest
from support.faulty import Faulty, examine
from support.networks import Network, noise

from opblame.causes import unwritten
from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.knowledge.switches import combined, switches


def one(op, x, *weights, opset=17, **attributes):
    network = Network(opset, x=x)
    network.add(op, "x", *weights, **attributes)
    return network


def leaves_the_last_rows(result, trial):
    result[2:].view(np.uint8)[:] = trial.marker or 0
    return result


def test_unwritten_memory_is_proven_and_placed(runtime):
    (finding,), notes = examine(Faulty(runtime, leaves_the_last_rows), one("Exp", noise(5, 8)))
    assert (finding.cause, notes) == ("unwritten", [])
    assert finding.details["unwritten"] == {"elements": 24, "of": 40}
    assert any("from index 2 on along axis 0" in line for line in finding.evidence)
    assert (max(finding.details["threshold"]["right"]), min(finding.details["threshold"]["wrong"])) == (2, 3)


@pytest.mark.parametrize("byte", [0, 0x5A])
def test_a_constant_is_not_taken_for_unwritten_memory(runtime, byte):
    def fills(result, trial):
        result.view(np.uint8)[:] = byte
        return result

    (finding,), _ = examine(Faulty(runtime, fills), one("Exp", noise(5, 8)), shrink=False)
    assert finding.cause == "kernel"


def test_markers_leave_a_sound_kernel_right(runtime):
    network = one("Relu", noise(5, 8))
    options = {"marker": 0x5A, "outputs": [{"shape": [5, 8], "dtype": "float32"}]}
    outcome = runtime.run(OnnxGraph.from_proto(network.model()), network.feeds, runs=2, options=options)
    np.testing.assert_array_equal(outcome.tensors["t0"], np.maximum(noise(5, 8), 0))


@pytest.mark.parametrize("guilty", [["ConvBNFusion"], ["BiasGeluFusion", "SimplifiedLayerNormFusion"]])
def test_exactly_the_passes_that_must_be_off_are_found(runtime, guilty):
    def doubles(result, trial):
        return result if set(guilty) <= set(trial.settings.get("disabled_optimizers", ())) else result * 2

    target = Faulty(runtime.changed({"disabled_optimizers": ["NoopElimination"]}), doubles)
    (finding,), _ = examine(target, one("Exp", noise(5, 8)), shrink=False)
    assert finding.details["switch"]["set"] == {"disabled_optimizers": ["NoopElimination", *guilty]}
    assert finding.cause == "kernel"


def test_the_installed_release_takes_all_of_its_switches(runtime):
    known = switches(runtime)
    assert runtime.changed(combined(known).settings).settings["graph_optimization_level"] == "ORT_DISABLE_ALL"
    assert {"EliminateIdentity off", "NchwcTransformer off"} <= {switch.name for switch in known}
    assert "one thread" not in {switch.name for switch in known}
    assert (known[0].kind, known[-1].kind) == ("pass", "level")


def test_an_ignored_attribute_is_named(runtime):
    target = Faulty(runtime, lambda result, trial: np.where(trial.x < 0, trial.x / 100, trial.x))
    (finding,), _ = examine(target, one("LeakyRelu", noise(5, 8), alpha=0.3), shrink=False)
    assert finding.details["equals"] == "LeakyRelu with its alpha ignored"


def tanh_gelu(result, trial):
    x = trial.x.astype(np.float64)
    return (x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))).astype(result.dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_tanh_gelu_is_found_even_in_float16(runtime, dtype):
    (finding,), _ = examine(Faulty(runtime, tanh_gelu), one("Gelu", noise(32, 64, dtype=dtype), opset=20))
    assert (finding.cause, finding.details["equals"]) == ("kernel", "the tanh approximation of GELU")
    assert "threshold" not in finding.details


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("spread", [0.05, 1, 4])
def test_a_sound_float16_gelu_is_clean(runtime, approximate, spread):
    x = noise(32, 64, dtype=np.float16) * np.float16(spread)
    assert examine(runtime, one("Gelu", x, opset=20, approximate=approximate)) == ([], [])


def test_a_failing_experiment_is_noted_and_the_fault_stays(runtime, monkeypatch):
    monkeypatch.delenv("OPBLAME_DEBUG", raising=False)
    monkeypatch.setattr(unwritten, "explain", lambda recheck: 1 / 0)
    (finding,), notes = examine(Faulty(runtime, lambda result, trial: result * 2), one("Exp", noise(5, 8)))
    assert (finding.nodes, finding.details["error_shape"]) == (("n0",), "The output is 2 times the truth.")
    assert len(notes) == 1 and "unwritten memory failed" in notes[0]


def test_experiments_stop_when_their_share_of_the_time_is_spent(runtime):
    class NearlySpent(Clock):
        left = 1e-9

    target = Faulty(runtime, lambda result, trial: result * 2)
    (finding,), notes = examine(target, one("Exp", noise(5, 8)), clock=NearlySpent(600))
    assert finding.nodes == ("n0",)
    assert len(notes) == 1 and notes[0].startswith("Cut short to save time")


def test_of_many_alike_faults_only_the_first_are_shrunk(runtime):
    network, last = Network(x=noise(5, 8)), "x"
    for _ in range(5):
        last = network.add("Tanh", last)

    def doubles(result, trial):
        return result if "ConvBNFusion" in trial.settings.get("disabled_optimizers", ()) else result * 2

    findings, notes = examine(Faulty(runtime, doubles), network)
    assert [finding.details["switch"]["name"] for finding in findings] == ["ConvBNFusion off"] * 5
    assert [any("fault stays" in line for line in each.evidence) for each in findings] == [True] * 2 + [False] * 3
    assert "3 findings" in notes[0]
