"""Models and inputs on which a verdict is easily wrong, on the real ONNX Runtime. Faults are planted."""

import threading
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame.errors import UsageError
from opblame.formats.onnx import load
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.compare import relative_error
from opblame.judge.replay import Replay
from opblame.model.graph import Sealed
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.first_look import searches
from opblame.search.sealed import judge_built
from opblame.verbs import diagnose as diagnosing

MILLION = 10**6
TOO_MUCH = np.array([MILLION, MILLION])


class Opened(Planted):
    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None


def diagnose(path, feeds, **options):
    return opblame.diagnose(path, target="onnxruntime", inputs=feeds, until="locate", **options)


def piece_of(network):
    return Piece(OnnxGraph.from_proto(network.model()), network.feeds)


def test_drift_from_the_original_is_looked_for_on_every_sample(tmp_path):
    original, quantized = Network(x=noise(1, 64)), Network(x=noise(1, 64))
    original.add("Identity", original.add("Identity", original.add("Relu", "x")))
    scale, zero = np.float32(1 / 64), np.uint8(0)
    codes = quantized.add("QuantizeLinear", quantized.add("Relu", "x"), scale, zero)
    quantized.add("DequantizeLinear", codes, scale, zero)
    onnx.save(original.model(), tmp_path / "original.onnx")
    samples = [{"x": noise(1, 64, seed=seed) * size} for seed, size in enumerate((1, 1, 30))]
    options = {"original": tmp_path / "original.onnx"}

    clipped = diagnose(quantized.save(tmp_path), samples, **options)
    assert (clipped.verdict, clipped.findings[0].cause) == ("differs", "calibration")
    assert "sample 3 of 3" in clipped.notes[0]
    assert clipped.output_error > 0.5
    fine = diagnose(quantized.save(tmp_path), samples[:2], **options)
    assert (fine.verdict, fine.samples, 0.001 < fine.output_error < 0.01) == ("agrees", 2, True)


def test_a_missing_model_starts_no_target(tmp_path, monkeypatch):
    monkeypatch.delattr(diagnosing, "connect")
    with pytest.raises(UsageError, match="There is no model"):
        diagnose(tmp_path / "absent.onnx", ())


def test_undefined_outputs_are_not_called_right(tmp_path):
    network = Network(x=np.float32([-1, -2, -3]))
    network.add("Tanh", network.add("Log", "x"))
    report = diagnose(network.save(tmp_path), network.feeds)
    assert (report.verdict, "NaN" in report.summary) == ("inconclusive", True)
    report = diagnose(network.save(tmp_path), {"x": np.float32([-1, 2, 3])})
    assert (report.verdict, any("t1 has NaN" in note for note in report.notes)) == ("agrees", True)


def test_an_empty_output_is_pointed_out(tmp_path):
    network = Network(x=np.zeros(3, np.float32))
    network.add("NonZero", "x")
    assert any("t0 is empty" in note for note in diagnose(network.save(tmp_path), network.feeds).notes)


def test_a_fusion_is_found_behind_an_output_that_has_no_distance(runtime):
    network = Network(x=noise(2, 3))
    network.add("Cast", network.add("Exp", network.add("Neg", "x")), to=TensorProto.STRING)
    piece = piece_of(network)
    assert blamed(search(runtime, piece.graph, piece.feeds)) == []
    faulty = Planted(runtime, Plant(("n0", "n1"), np.float32(1.1)))
    assert blamed(search(faulty, piece.graph, piece.feeds)) == [("n0", "n1")]


@pytest.mark.parametrize("nodes", [("n0",), ("n0", "n1")])
def test_a_fault_among_constants_is_found(runtime, nodes):
    network = Network(x=noise(2, 3))
    network.add("Add", "x", network.add("Exp", network.add("Neg", noise(2, 3, seed=1))))
    piece = piece_of(network)
    assert blamed(search(Planted(runtime, Plant(nodes, np.float32(1.1))), piece.graph, piece.feeds)) == [nodes]


def test_scores_by_label_are_compared_as_numbers():
    true = np.array([{0: 0.6, 1: 0.8}])
    assert relative_error([{1: 0.8, 0: 0.61}], true) == pytest.approx(0.01)
    assert relative_error([{0: 0.6, 2: 0.8}], true) == np.inf


@pytest.mark.parametrize(("on_target", "said"), [(1.0, True), (2.0, False)])
def test_a_wrong_reference_is_told_from_a_wrong_target(tmp_path, monkeypatch, runtime, on_target, said):
    sides = iter(Opened(runtime, Plant(("n0",), np.float32(factor))) for factor in (on_target, 1.5))
    monkeypatch.setattr(diagnosing, "connect", lambda *_: next(sides))
    network = Network(x=noise(2, 3))
    network.add("Tanh", network.add("Exp", "x"))
    report = diagnose(network.save(tmp_path), network.feeds, reference="onnxruntime")
    assert (report.verdict, report.findings[0].nodes) == ("differs", ("n0",))
    assert ("reference departs from the specification" in report.summary) == said
    assert ("Diagnose the reference" in report.next_step) == said


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("ConstantOfShape", [TOO_MUCH]),
        ("Expand", ["x", TOO_MUCH]),
        ("Tile", ["x", TOO_MUCH]),
        ("Pad", ["x", np.array([0, 0, MILLION, MILLION])]),
        ("Range", [np.float32(0), np.float32(1e12), np.float32(1)]),
        ("Resize", ["x", "", "", TOO_MUCH]),
        ("Resize", ["x", "", TOO_MUCH.astype(np.float32)]),
        ("OneHot", [np.zeros(MILLION, np.int64), np.int64(MILLION), np.float32([0, 1])]),
    ],
)
def test_a_huge_tensor_is_refused_and_nobody_is_accused(op, inputs):
    class Idle:
        """Stands in for a runtime, which would try to fill the terabytes."""

        label = "idle"

        def run(self, *_, **__):
            return Outcome(status="refused")

    network = Network(x=noise(1, 1))
    network.add(op, *inputs)
    with pytest.raises(UsageError, match=rf"n0 \({op}\) would make a tensor of .* over the limit"):
        next(searches(Bench(Idle(), Replay(Idle())), [piece_of(network)], runs=1))


def test_oversized_and_damaged_weights_are_refused(tmp_path, monkeypatch):
    network = Network(x=noise(2, 3))
    network.add("Add", "x", noise(2, 3))
    model = network.model()
    model.graph.initializer[0].raw_data = bytes(8)
    onnx.save(model, path := tmp_path / "model.onnx")
    with pytest.raises(UsageError, match="'w0_1' has 8 bytes"):
        diagnose(path, network.feeds)

    values, places = helper.make_tensor("s", 1, [1], [1.0]), helper.make_tensor("i", 7, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [MILLION, MILLION]))
    onnx.save(model, path)
    with pytest.raises(UsageError, match="sparse tensor 's'"):
        load.read(path)

    monkeypatch.setattr(load, "_LARGEST_FILE", 10)
    with pytest.raises(UsageError, match="external data"):
        load.read(path)


def test_an_error_on_the_target_ends_the_replay_at_once():
    replayed, threads = [], []
    started = threading.Event()

    class Misconfigured:
        label = "misconfigured"

        def run(self, *_, **__):
            threads.append(threading.current_thread())
            started.set()
            raise UsageError("no such setting")

    class Watched(Replay):
        def sweep(self, *arguments, **options):
            started.wait()
            threads[0].join()
            for step in super().sweep(*arguments, **options):
                replayed.append(step.node.name)
                yield step

    network = Network(x=noise(2, 3))
    network.add("Tanh", network.add("Exp", network.add("Neg", "x")))
    with pytest.raises(UsageError, match="no such setting"):
        next(searches(Bench(Misconfigured(), Watched(Misconfigured())), [piece_of(network)], runs=1))
    assert replayed == ["n0"]


class Coarse(Opened):
    """A runtime that declares bfloat16 arithmetic."""

    def run(self, graph, feeds, **options):
        return replace(super().run(graph, feeds, **options), precision={"all": "bfloat16"})


@pytest.mark.parametrize(("factor", "verdict"), [(1.0, "agrees"), (1.003, "differs")])
def test_a_coarse_reference_does_not_loosen_the_targets_budget(tmp_path, monkeypatch, runtime, factor, verdict):
    target = Opened(runtime, Plant(("n0",), np.float32(factor)))
    sides = iter([target, Coarse(runtime, Plant(("n0",), np.float32(0.998)), Plant(("n1",), np.float32(0.998)))])
    monkeypatch.setattr(diagnosing, "connect", lambda *_: next(sides))
    network = Network(x=noise(1, 1, 4, 4))
    # The replay lacks this op, so its truth is the reference's, rounding and all.
    network.add("Inverse", network.add("Exp", "x"), domain="com.microsoft")
    report = diagnose(network.save(tmp_path), network.feeds, reference="onnxruntime")
    assert (report.verdict, [each.nodes for each in report.findings]) == (verdict, [("n0",)] * (factor > 1))
    assert not any("bfloat16" in note for note in report.notes)


def test_a_model_of_which_nothing_is_judged_does_not_agree(tmp_path):
    network = Network(x=noise(2, 3))
    network.add("RandomNormalLike", "x")
    report = diagnose(network.save(tmp_path), network.feeds)
    assert (report.verdict, "No op could be judged" in report.summary) == ("inconclusive", True)


def test_a_sample_is_not_passed_over_for_matching_what_the_target_itself_lent(runtime):
    network = Network(x=noise(3, 3))
    network.add("Inverse", "x", domain="com.microsoft")
    pieces = [Piece(piece_of(network).graph, {"x": noise(3, 3, seed=seed)}) for seed in range(2)]
    assert sorted(index for index, _ in searches(Bench(runtime, Replay(runtime)), pieces, runs=1)) == [0, 1]


def test_an_engine_is_judged_on_every_sample(runtime):
    def clipped_at(limit, gain=1):
        network = Network(x=noise(2, 3))
        network.add("Mul", network.add("Min", "x", np.float32(limit)), np.float32(gain))
        return piece_of(network).graph

    rounding = Planted(runtime, Plant(("n0",), np.float32(1.001)))
    bench, pieces = Bench(rounding, Replay(rounding)), [Piece(clipped_at(99), {"x": noise(2, 3) * k}) for k in (1, 30)]
    engine = Sealed(clipped_at(6, gain=1.001).package())
    assert judge_built(bench, engine, pieces[:1]) is None
    assert judge_built(bench, engine, pieces).verdict == "differs"


def against_original(tmp_path, build, ours, theirs):
    onnx.save(build(theirs).model(), tmp_path / "original.onnx")
    report = diagnose(build(ours).save(tmp_path), build(ours).feeds, original=tmp_path / "original.onnx")
    return [(finding.nodes, finding.cause) for finding in report.findings]


def test_drift_is_traced_through_a_node_whose_first_output_is_omitted(tmp_path):
    def build(seed):
        network = Network(x=noise(3, 1, 4))
        _, state = network.add("LSTM", "x", noise(1, 8, 4), noise(1, 8, 2, seed=seed), hidden_size=2, outputs=2)
        network.nodes[0].output[0] = ""
        network.add("Tanh", state)
        return network

    assert against_original(tmp_path, build, 1, 2) == [(("n0",), "export")]


def test_an_image_of_bytes_does_not_make_a_model_quantised(tmp_path):
    def build(gain):
        network = Network(x=np.arange(24, dtype=np.uint8).reshape(2, 3, 4))
        network.add("Mul", network.add("Cast", network.add("Transpose", "x"), to=TensorProto.FLOAT), np.float32(gain))
        return network

    assert against_original(tmp_path, build, 1, 1.005) == [(("n2",), "export")]
