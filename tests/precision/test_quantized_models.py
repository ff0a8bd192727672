"""Each cause of loss, planted in a small model. Every fix is checked by a plain run on other samples."""

import contextlib
import json

import numpy as np
import onnx
import pytest
from support import deployed, trained
from support.environments import OPENVINO_2026, python_with
from support.networks import Network, noise
from support.tflite_cases import Case, typed

import opblame
from opblame.formats.tflite.parts import Quantization
from opblame.testing import assert_agrees

SAMPLES = [{"x": noise(1, 8, 8, 8, seed=seed)} for seed in range(20)]
GIVEN, OTHERS = SAMPLES[:12], SAMPLES[12:]


def classifier(folder, gains=1.0, spike=1.0):
    """`gains` scale the second convolution's channels, and `spike` one place in its result. Both are undone later."""
    network, gains = Network(**SAMPLES[0]), np.broadcast_to(np.float32(gains), 32)
    x = network.add("Relu", network.add("Conv", "x", noise(32, 8, 3, 3) / 8, noise(32) / 4, pads=[1] * 4))
    x = network.add("MaxPool", x, kernel_shape=[2, 2])
    x = network.add("Conv", x, noise(32, 32, 3, 3, seed=1) / 16 * gains[:, None, None, None], noise(32) * gains)
    if gains.min() < 1:
        x = network.add("Div", x, gains[:, None, None].copy())
    if spike != 1:
        factors = np.ones((32, 5, 5), np.float32)
        factors[0, 0, 0] = spike
        x = network.add("Tanh", network.add("Neg", network.add("Neg", network.add("Add", x, factors - 1))))
    network.add("Gemm", network.add("Flatten", x), noise(10, 800, seed=2) / 28, noise(10), transB=1)
    return network.save(folder)


def quantized(original, samples=GIVEN, **options):
    """Seven bits, as eight would add a second, real fault on x86 without VNNI."""
    options = {"per_channel": True, "reduce_range": True, **options}
    return trained.calibrated(original, original.with_name("int8.onnx"), samples, **options)


def plain(model, samples=OTHERS):
    import onnxruntime

    session = onnxruntime.InferenceSession(str(model))
    return np.array([session.run(None, feeds)[0] for feeds in samples])


def error(model, original, samples=OTHERS):
    return np.linalg.norm(plain(model, samples) - plain(original, samples)) / np.linalg.norm(plain(original, samples))


def diagnose(model, original, inputs=GIVEN, target="onnxruntime", **options):
    return opblame.diagnose(model, original=original, target=target, inputs=inputs, out=model.parent / "out", **options)


def pasted(report, folder):
    """The quantiser's arguments that the fix's lines give."""
    from onnxruntime.quantization import QuantType

    scope = {"json": json, "numpy": np, "QuantType": QuantType}
    with contextlib.chdir(folder / "out"):
        exec("\n".join(line for line in report.fix.code if "nncf" not in line), scope)
    return scope["options"]


@pytest.mark.parametrize(
    ("prepare", "form", "looks"),
    [
        (lambda x: (x - x.min()) / np.ptp(x), "QDQ", "clips"),
        (lambda x: 255 * (x - x.min()) / np.ptp(x), "QDQ", "0 to 255"),
        (lambda x: (x - x.min()) / np.ptp(x), "QOperator", "scaled to 0 to 1"),
    ],
)
def test_calibration_on_other_data_is_named_at_the_input_and_redone(tmp_path, prepare, form, looks):
    from onnxruntime.quantization import QuantFormat

    wrong, original = [{"x": prepare(each["x"])} for each in GIVEN], classifier(tmp_path)
    report = diagnose(model := quantized(original, wrong, quant_format=QuantFormat[form]), original, allow=0.1)
    (finding,) = report.findings
    assert (finding.cause, finding.nodes) == ("calibration", ("x_QuantizeLinear",))
    assert looks in finding.evidence[1]
    row = next(row for row in finding.details["roundings"] if row["tensor"] == "x")
    values = np.array([each["x"] for each in GIVEN])
    outside = np.abs(values - np.clip(values, *row["calibrated"])) > row["calibrated"][1] / 510
    assert row["clipped"] == pytest.approx(outside.mean(), abs=0.02)
    fixed = tmp_path / "out" / report.fix.model
    assert report.fix.verified and "did not see" in report.fix.evidence[0]
    assert error(fixed, original) < 0.06 < error(model, original)
    assert fixed.stat().st_size < 0.4 * original.stat().st_size
    assert (
        error(quantized(original, wrong, quant_format=QuantFormat[form], **pasted(report, tmp_path)), original) < 0.06
    )


def test_weights_under_one_scale_get_one_for_each_channel(tmp_path):
    original = classifier(tmp_path, gains=[1] + [0.02] * 31)
    skipped = {"op_types_to_quantize": ["Conv"], "extra_options": {"OpTypesToExcludeOutputQuantization": ["Conv"]}}
    report = diagnose(quantized(original, per_channel=False, **skipped), original, allow=0.08)
    assert (report.findings[0].cause, report.findings[0].nodes) == ("quantization", ("n3",))
    assert "one scale for channels" in report.findings[0].evidence[1]
    assert "a scale for each channel" in report.fix.summary and "float32" not in report.fix.summary
    assert error(tmp_path / "out" / report.fix.model, original) < 0.08


def test_outliers_are_told_and_mended_in_one_place(tmp_path):
    original = classifier(tmp_path, spike=400)
    add = next(node for node in onnx.load(original).graph.node if node.op_type == "Add")
    model = quantized(original, op_types_to_quantize=["Conv", "Gemm", "Relu", "Add"])
    report = diagnose(model, original, allow=0.1)
    assert add.name in report.findings[0].nodes
    assert any("has outliers" in line for line in report.findings[0].evidence)
    assert report.fix.verified
    assert error(tmp_path / "out" / report.fix.model, original) < 0.1 < error(model, original)
    again = quantized(original, op_types_to_quantize=["Conv", "Gemm", "Relu", "Add"], **pasted(report, tmp_path))
    assert error(again, original) < 0.1
    (_, trade_off) = report.charts
    labels = [row[0] for row in trade_off.rows]
    assert (labels[0], labels[-1]) == ("as given", "the original")
    assert trade_off.rows[trade_off.marked][1] < 10 < trade_off.rows[0][1]
    assert all(row[3] > 0 for row in trade_off.rows)


def test_slices_that_are_joined_and_parted_again_get_scales_of_their_own(tmp_path):
    network = Network(**SAMPLES[0])
    large, small = (network.add("Conv", "x", noise(8, 8, 3, 3, seed=seed) * 100**-seed) for seed in (0, 1))
    parts = network.add("Split", network.add("Concat", large, small, axis=1), np.int64([8, 8]), outputs=2, axis=1)
    ends = [network.add("Conv", part, noise(8, 8, 3, 3) * 100**place) for place, part in enumerate(parts)]
    network.add("Add", *ends)
    report = diagnose(model := quantized(original := network.save(tmp_path)), original, allow=0.06)
    assert report.findings[0].nodes == ("n2",)
    assert report.fix.summary.startswith("Keep separate scales")
    assert error(tmp_path / "out" / report.fix.model, original) < 0.06 < error(model, original)
    assert error(quantized(original, **pasted(report, tmp_path)), original) < 0.06


def test_the_verdict_follows_the_share_of_changed_decisions(tmp_path):
    original = classifier(tmp_path)
    model = quantized(original, [{"x": each["x"] / 4} for each in GIVEN])
    share = np.mean(plain(model, SAMPLES).argmax(-1) != plain(original, SAMPLES).argmax(-1))
    options = {"original": original, "metric": "top1", "until": "locate"}
    report = assert_agrees(model, "onnxruntime", SAMPLES, allow=share + 0.01, **options)
    assert report.details["metric"]["loss"] == share > 0
    assert any("With only 20 samples" in note for note in report.notes)
    with pytest.raises(AssertionError, match="top-1 decisions"):
        assert_agrees(model, "onnxruntime", SAMPLES, allow=share - 0.01, **options)


def test_an_allowance_that_only_the_float_model_meets_gets_no_recommendation(tmp_path):
    original = classifier(tmp_path)
    report = diagnose(quantized(original), original, allow=0.0005)
    assert report.next_step.startswith("Deploy the original")
    assert "not recommended" in report.fix.evidence[0]
    assert report.fix.verified == (error(tmp_path / "out" / report.fix.model, original) < 0.0005)
    assert any("--metric top1" in note for note in report.notes)


def test_samples_without_a_detection_prove_nothing(tmp_path):
    network = Network(x=noise(1, 6, 50))
    scores = network.add("Sigmoid", network.add("Sub", "x", np.float32(20)))
    network.add("Concat", network.add("Abs", network.add("MatMul", noise(4, 6), "x")), scores, axis=1)
    model = network.save(tmp_path)
    assert diagnose(model, model, network.feeds, metric="boxes").verdict == "inconclusive"


def test_a_product_in_four_bits_that_matters_gets_eight(tmp_path):
    samples = [{"x": noise(4, 128, seed=seed)} for seed in range(10)]
    weights = [noise(128, 128, seed=seed) / 20**seed for seed in (0, 1)]
    network, narrow = Network(**samples[0]), Network(**samples[0])
    network.add("Add", *(network.add("MatMul", "x", weight) for weight in weights))
    for blocks in (weight.T.reshape(128, 4, 32) for weight in weights):
        scales = np.abs(blocks).max(-1) / 7
        levels = np.uint8(np.rint(blocks / scales[..., None]) + 8)
        packed = levels[..., ::2] | levels[..., 1::2] << 4
        narrow.add("MatMulNBits", "x", packed, scales, domain="com.microsoft", K=128, N=128, bits=4, block_size=32)
    narrow.add("Add", "t0", "t1")
    onnx.save(narrow.model(), model := tmp_path / "int4.onnx")
    original = network.save(tmp_path)
    report = diagnose(model, original, samples[:6], allow=0.02)
    assert (report.findings[0].cause, report.findings[0].nodes) == ("quantization", ("n0",))
    assert any("1 weight in 8 bits" in row for row in report.charts[-1].rows)
    assert error(tmp_path / "out" / report.fix.model, original, samples[6:]) < 0.02


def test_the_quantiser_that_clips_in_a_tflite_model_is_named(tmp_path):
    weights, paths = [noise(16, 16, seed=seed) / 4 for seed in (1, 2)], []
    for kind in ("float32", "int8"):
        g, is_float = Case(kind, 0), kind == "float32"
        x = g.input(noise(4, 16))
        x = x if is_float else g.op("QUANTIZE", x, like=typed("int8", Quantization.of(0.03)))
        for weight, step in zip(weights, (0.004, 0.03), strict=True):
            levels = g.constant(np.int8(np.rint(weight / 0.01)), Quantization.of(0.01))
            like = None if is_float else typed("int8", Quantization.of(step))
            x = g.op("FULLY_CONNECTED", x, weight if is_float else levels, "", like=like)
        paths.append(g.graph([x if is_float else g.op("DEQUANTIZE", x, like=typed("float32"))]).save(tmp_path / kind))
    samples = [{"x": noise(4, 16, seed=seed)} for seed in range(6)]
    (finding,) = diagnose(paths[1], paths[0], samples, "tflite", allow=0.1, until="explain").findings
    assert (finding.cause, finding.nodes) == ("calibration", ("fully_connected",))
    assert "clips" in finding.evidence[1]


@pytest.mark.slow
def test_a_cpu_that_saturates_is_told_from_a_poor_quantisation(tmp_path):
    original, samples = classifier(tmp_path), [{"x": np.abs(each["x"])} for each in GIVEN]
    old_cpu = {"env": {"ONEDNN_MAX_CPU_ISA": "AVX2"}, "settings": {"INFERENCE_PRECISION_HINT": "f32"}}
    target = opblame.Side(spec="openvino", python=str(python_with(*OPENVINO_2026)), **old_cpu)
    model = quantized(original, samples, reduce_range=False)
    assert "saturate" in diagnose(model, original, samples, target, allow=0.04, until="explain").findings[0].evidence[0]
    assert diagnose(quantized(original, samples), original, samples, target, allow=0.04).verdict == "agrees"


@pytest.mark.slow
def test_a_trained_detector_gets_its_boxes_back_with_its_backbone_in_int8(tmp_path):
    original, samples = deployed.yolov8n(24)
    model = trained.calibrated(original, tmp_path / "int8.onnx", samples[:16], per_channel=True, reduce_range=True)
    report = diagnose(model, original, samples[:16], metric="boxes", allow=0.1)
    assert report.findings[0].nodes == ("/model.22/Concat_25",)
    assert report.fix.verified
    assert all(name.startswith("/model.22/") for name in pasted(report, tmp_path)["nodes_to_exclude"])
    best, true = (plain(each, samples[16:])[:, 0, 4:].max((1, 2)) for each in (tmp_path / "out/fixed.onnx", original))
    assert np.abs(best - true).max() < 0.15
