"""Models and inputs on which a verdict is easily wrong, on the real ONNX Runtime. Faults are planted."""

import threading

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.networks import Network, noise
from support.planted import Plant, Planted, blamed, search

import opblame
from opblame import locating
from opblame.errors import UsageError
from opblame.formats.onnx import load
from opblame.formats.onnx.graph import OnnxGraph
from opblame.formats.trial import Outcome
from opblame.judge.compare import relative_error
from opblame.judge.replay import Replay
from opblame.judge.truth import Piece
from opblame.search.bench import Bench
from opblame.search.first_look import searches

MILLION = 10**6
TOO_MUCH = np.array([MILLION, MILLION])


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
    assert (clipped.verdict, clipped.findings[0].cause) == ("differs", "quantization")
    assert "sample 3 of 3" in clipped.notes[0]
    assert not any("In this precision" in note for note in clipped.notes)
    fine = diagnose(quantized.save(tmp_path), samples[:2], **options)
    assert (fine.verdict, sum("In this precision" in note for note in fine.notes)) == ("agrees", 1)


def test_a_missing_model_starts_no_target(tmp_path, monkeypatch):
    monkeypatch.delattr(locating, "connect")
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
    class Opened(Planted):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            return None

    sides = iter(Opened(runtime, Plant(("n0",), np.float32(factor))) for factor in (on_target, 1.5))
    monkeypatch.setattr(locating, "connect", lambda *_: next(sides))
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
