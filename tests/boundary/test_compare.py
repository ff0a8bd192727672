"""`opblame compare` on recordings and tensor files."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.preprocessing import Pipeline, painted
from support.recordings import MODEL, causes, compared, written

IMAGE, OTHER = (Pipeline(16, 16)(painted(seed, 48, 64)) for seed in (0, 1))
LEFT, RIGHT = (Pipeline(48, 48)(painted(seed)) for seed in (2, 3))
SCORES, BOXES = np.random.default_rng(0).random((2, 1, 12), np.float32)


def really_run(out, image, model=MODEL, reported=None):
    (scores,) = onnxruntime.InferenceSession(model).run(None, {"image": np.ascontiguousarray(image)})
    call = {"image": image if reported is None else reported}, {"scores": scores}
    shutil.copy(model, written(out, call, file="model.onnx", sha256=str(model)) / "model-1/model.onnx")


def test_equal_recordings_agree():
    written("good", ({"x": IMAGE}, {"y": SCORES}), ({"x": OTHER}, {"y": BOXES}))
    written(
        "bad", ({"x": 0 * IMAGE}, {"y": SCORES}), ({"x": OTHER}, {"y": BOXES}), ({"x:0": IMAGE}, {"y": SCORES + 1e-6})
    )
    status, report = compared("good", "bad")
    assert (status, report["summary"]) == (0, "The inputs and outputs agree in 2 calls.")


def test_a_replay_confirms_the_correction():
    really_run("good", IMAGE)
    really_run("bad", IMAGE[:, ::-1] * 255)
    status, report = compared("good", "bad")
    assert status == 1 and causes(report) == [("channel-order", ["image"]), ("input-scale", ["image"])]
    assert report["details"]["confirmed"] is True
    assert "Bad input" in Path("compared/report.html").read_text()


def test_other_weights_beside_a_scale():
    model = onnx.load(MODEL)
    weight = max(model.graph.initializer, key=lambda each: np.prod(each.dims))
    weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
    onnx.save(model, "other.onnx")
    really_run("good", IMAGE)
    really_run("bad", IMAGE * 255, "other.onnx")
    assert causes(compared("good", "bad")[1]) == [("input-scale", ["image"]), ("weights", [weight.name])]


def test_another_file_with_the_same_weights_is_not_accused():
    model = onnx.load(MODEL)
    model.doc_string = "exported again"
    onnx.save(model, "again.onnx")
    really_run("good", IMAGE)
    really_run("bad", OTHER, "again.onnx", reported=IMAGE)
    _, report = compared("good", "bad")
    assert causes(report) == [("unknown", ["scores"])]
    assert report["next_step"] == "opblame diagnose bad/model-1 --target onnxruntime"


def test_strides_are_accused_only_where_they_were_ignored():
    memory = np.ascontiguousarray(IMAGE.transpose(0, 2, 3, 1))
    strided = memory.transpose(0, 3, 1, 2)
    really_run("good", IMAGE)
    really_run("honoured", strided)
    really_run("ignored", memory.reshape(IMAGE.shape), reported=strided)
    assert compared("good", "honoured")[0] == 0
    assert causes(compared("good", "ignored")[1]) == [("layout", ["image"])]


def test_inputs_bound_in_another_order():
    written("good", ({"left": LEFT, "right": RIGHT}, {"y": SCORES}))
    written("bad", ({"left": RIGHT, "right": LEFT}, {"y": BOXES}))
    assert causes(compared("good", "bad")[1]) == [("binding-order", ["left", "right"])]
    written("bad", ({"left": RIGHT * 255, "right": LEFT}, {"y": BOXES}))
    assert causes(compared("good", "bad")[1]) == [("binding-order", ["left", "right"]), ("input-scale", ["left"])]


def test_outputs_in_another_order():
    written("good", ({"x": IMAGE}, {"scores": SCORES, "boxes": BOXES}))
    for outputs in ({"scores": BOXES, "boxes": SCORES}, {"boxes": BOXES, "scores": SCORES}):
        written("bad", ({"x": IMAGE}, outputs))
        assert causes(compared("good", "bad")[1]) == [("binding-order", list(outputs))]
    written("bad", ({"x": IMAGE}, outputs), by_place=False)
    assert compared("good", "bad")[0] == 0


def test_each_model_may_have_its_own_conventions():
    written("good", ({"x": LEFT}, {"y": SCORES}), runtime="torch", sha256="")
    written("bad", ({"input": LEFT.transpose(0, 2, 3, 1) * 255}, {"out": SCORES}), runtime="tflite")
    assert compared("good", "bad")[0] == 0
    written("bad", ({"input": LEFT.transpose(0, 2, 3, 1) * 255}, {"out": BOXES}), runtime="tflite")
    assert causes(compared("good", "bad")[1]) == [("input-scale", ["input"])]


def test_a_fed_training_switch():
    written("good", ({"x": IMAGE, "is_training": np.array(False)}, {"y": SCORES}))
    written("bad", ({"x": IMAGE, "is_training": np.array(True)}, {"y": BOXES}))
    assert causes(compared("good", "bad")[1]) == [("train-mode", ["is_training"])]


def test_two_photographs_are_called_that():
    written("good", ({"x": LEFT}, {"y": SCORES}))
    written("bad", ({"x": RIGHT * 255}, {"y": BOXES}))
    status, report = compared("good", "bad")
    assert status == 3 and not report["findings"] and "two different photographs" in report["summary"]


def test_a_call_that_never_returned():
    written("good", ({"x": IMAGE}, {"y": SCORES}))
    written("bad", ({"x": IMAGE}, None), exit=-11)
    status, report = compared("good", "bad")
    assert (status, report["verdict"]) == (1, "crashed") and "SIGSEGV" in report["summary"]
    written("bad", ({"x": IMAGE}, None))
    assert compared("good", "bad")[0] == 3


def test_one_wrong_output_value_is_no_agreement():
    scores = np.random.default_rng(0).random(100_000, np.float32)
    written("good", ({"x": IMAGE}, {"y": scores}))
    for wrong in (0.1, np.nan):
        written("bad", ({"x": IMAGE}, {"y": np.where(np.arange(len(scores)) == 7, scores + wrong, scores)}))
        assert causes(compared("good", "bad")[1]) == [("unknown", ["y"])]


def polygraphy_json(array):
    np.save(file := io.BytesIO(), array)
    return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}


def test_tensor_files():
    np.savez("good.npz", image=LEFT, output=SCORES)
    np.savez("bad.npz", image=LEFT * 255, output=BOXES)
    np.save("image.npy", LEFT * 255)
    (LEFT * 255).tofile("image.bin")
    (LEFT * 255).astype(np.float16).tofile("image.input.1.3.48.48.fp16.raw")
    Path("inputs.json").write_text(json.dumps([{"image": polygraphy_json(LEFT * 255)}]))
    for bad in ("bad.npz", "image.npy", "image.bin", "image.input.1.3.48.48.fp16.raw", "inputs.json"):
        assert causes(compared("good.npz", bad)[1]) == [("input-scale", ["image"])], bad
    LEFT.transpose(0, 2, 3, 1).astype(np.float16).tofile("a.bin")
    LEFT.astype(np.float16).tofile("b.bin")
    assert causes(compared("b.bin", "a.bin", "--shape", "1x3x48x48", "--dtype", "fp16")[1]) == [("layout", ["a"])]


def test_output_files():
    iteration = {"outputs": {"y": {"values": polygraphy_json(SCORES), "polygraphy_class": "LazyArray"}}}
    Path("results.json").write_text(json.dumps({"lst": [["runner", [iteration]]], "polygraphy_class": "RunResults"}))
    for values, status in ((SCORES, 0), (BOXES, 1)):
        Path("trtexec.json").write_text(json.dumps([{"name": "y", "dimensions": "1x12", "values": values[0].tolist()}]))
        assert compared("results.json", "trtexec.json")[0] == status


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("x.bin", b"123", "Describe it, as in --shape"),
        ("x.json", b'[{"x": 1}]', "not whole JSON from Polygraphy"),
        ("x.npy", b"\x93NUMPY", "damaged or cut short"),
    ],
)
def test_files_that_cannot_be_compared(name, data, said, capsys):
    np.save("good.npy", IMAGE)
    Path(name).write_bytes(data)
    assert compared("good.npy", name)[0] == 2
    assert said in capsys.readouterr().err


def detections(count=50):
    """Boxes in pixels, then a score and a class."""
    random = np.random.default_rng(0)
    columns = random.uniform(100, 600, (count, 4)), random.uniform(0.3, 1, (count, 1)), np.ones((count, 1))
    return np.concatenate(columns, axis=1).astype(np.float32)[np.newaxis]


def test_boxes_do_not_hide_wrong_scores():
    true = detections()
    noise = np.random.default_rng(1).normal(1, 3e-4, true.shape).astype(np.float32)
    written("good", ({"x": IMAGE}, {"y": true}))
    written("bad", ({"x": IMAGE}, {"y": true * noise}))
    assert compared("good", "bad")[0] == 0
    written("bad", ({"x": IMAGE}, {"y": true * np.float32([1, 1, 1, 1, 0.5, 1])}))
    assert causes(compared("good", "bad")[1]) == [("unknown", ["y"])]


def detector_head(noise=0.0):
    """Boxes, then 20 scores that are nearly all close to 0. `noise` is relative, before the sigmoid."""
    random = np.random.default_rng(0)
    boxes, logits = random.uniform(0, 640, (1, 4, 2000)), random.normal(-9, 3, (1, 20, 2000))
    boxes, logits = (each + noise * each.std() * random.normal(size=each.shape) for each in (boxes, logits))
    return np.concatenate([boxes, 1 / (1 + np.exp(-logits))], axis=1)


def status_of(good, bad):
    written("good", ({"x": IMAGE}, {"y": good}))
    written("bad", ({"x": IMAGE}, {"y": bad}))
    return compared("good", "bad")[0]


@pytest.mark.parametrize(("dtype", "noise", "factor"), [("f4", 9e-4, 0.98), ("f2", 9e-3, 0.92)])
def test_scores_are_held_to_what_rounding_does_to_their_logits(dtype, noise, factor):
    true, noisy = detector_head().astype(dtype), detector_head(noise).astype(dtype)
    assert status_of(true, noisy) == 0
    noisy[:, 4:] *= factor
    assert status_of(true, noisy) == 1
    assert status_of(true.ravel(), noisy) == 1


@pytest.mark.parametrize(
    ("sizes", "wrong"),
    [
        ([600] * 4 + [1, 25], [4]),  # beside class numbers
        ([600] * 4 + [1] + [600, 600, 1] * 5, [7, 10, 13, 16, 19]),  # a confidence after each keypoint
        ([600] * 4 + [1] * 80, [30]),  # of one class
        ([600] * 4 + [-3], [4]),  # an angle
    ],
)
def test_small_values_that_are_eight_percent_low(sizes, wrong):
    true = (np.random.default_rng(0).random((1, 100, len(sizes))) * sizes).astype("f4")
    low = true.copy()
    low[..., wrong] *= 0.92
    assert status_of(true, low) == 1


def test_a_quiet_channel_may_be_as_noisy_as_the_others():
    random = np.random.default_rng(0)
    true = random.normal(size=(1, 8, 20, 20)) * np.reshape([9, 9, 9, 0.1, 9, 9, 9, 9], (8, 1, 1))
    assert status_of(true.astype("f4"), (true + random.normal(0, 4e-3, true.shape)).astype("f4")) == 0


def test_the_output_error_is_that_of_the_worst_call_and_output():
    written("good", ({"x": IMAGE}, {"y": SCORES, "z": BOXES}), ({"x": OTHER}, {"y": BOXES, "z": SCORES}))
    for factor, status in ((1.0005, 0), (1.25, 1)):
        written("bad", ({"x": IMAGE}, {"y": SCORES, "z": BOXES * factor}), ({"x": OTHER}, {"y": BOXES, "z": SCORES}))
        found, report = compared("good", "bad")
        assert (found, report["output_error"]) == (status, pytest.approx(factor - 1, rel=1e-3))
    np.save("image.npy", IMAGE)
    assert compared("image.npy", "image.npy")[1]["output_error"] is None


@pytest.mark.parametrize("masked", [-1e9, np.finfo(np.float32).min])
def test_masked_values_do_not_hide_the_others(masked):
    mask = np.arange(12) % 3 == 0
    one, other = (np.where(mask, np.float32(masked), each) for each in (SCORES, BOXES))
    written("good", ({"x": IMAGE}, {"y": one}))
    written("bad", ({"x": IMAGE}, {"y": other}))
    assert causes(compared("good", "bad")[1]) == [("unknown", ["y"])]
    written("good", ({"x": one}, {"y": SCORES}))
    written("bad", ({"x": other}, {"y": BOXES}))
    assert causes(compared("good", "bad")[1]) == [("unknown", ["x"])]


def test_a_larger_batch_is_compared_on_the_samples_that_both_have():
    written("good", ({"x": LEFT}, {"y": SCORES}))
    written("bad", ({"x": np.concatenate([LEFT, RIGHT])}, {"y": np.concatenate([SCORES, BOXES])}))
    assert (compared("good", "bad")[0], compared("bad", "good")[0]) == (0, 0)
    written("bad", ({"x": np.concatenate([LEFT, RIGHT])}, {"y": np.concatenate([BOXES, BOXES])}))
    assert causes(compared("good", "bad")[1]) == [("unknown", ["y"])]
