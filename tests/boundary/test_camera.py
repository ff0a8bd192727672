"""Faults of camera pipelines, PLANTED on painted pictures, and outputs whose values are in other places."""

import numpy as np
import pytest
from support.preprocessing import IMAGENET, painted, resized
from support.recordings import compared, written

TO_YUV = {
    601: np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]),
    709: np.array([[0.2126, 0.7152, 0.0722], [-0.114572, -0.385428, 0.5], [0.5, -0.454153, -0.045847]]),
}


def colourful(seed):
    picture = painted(seed).astype(float)
    return np.uint8((picture + 1.5 * (picture - picture.mean(axis=2, keepdims=True))).clip(0, 255))


def through_yuv(picture, planes=(0, 1, 2), standard=601, gains=(1, 1, 1), black=0):
    """With one colour for each square of four pixels, as a camera has."""
    yuv = picture @ TO_YUV[601].T * gains + [black, 0, 0]
    yuv[..., 1:] = yuv[::2, ::2, 1:].repeat(2, axis=0).repeat(2, axis=1)
    return np.uint8((yuv.round()[..., planes] @ np.linalg.inv(TO_YUV[standard]).T).round().clip(0, 255))


def padded_rows(picture, extra):
    buffer = np.pad(picture.reshape(len(picture), -1), ((0, 0), (0, extra)))
    return buffer.ravel()[: picture.size].reshape(picture.shape)


def too_long_a_pitch(picture, extra):
    rows = np.resize(picture, (len(picture), picture[0].size + extra))
    return rows[:, :-extra].reshape(picture.shape)


FAULTS = {
    "padded by a pixel": (lambda x: padded_rows(x, 3), "layout", "pitch"),
    "padded to 64 bytes": (lambda x: padded_rows(x, 40), "layout", "pitch"),
    "not padded": (lambda x: too_long_a_pitch(x, 12), "layout", "pitch"),
    "NV21": (lambda x: through_yuv(x, planes=(0, 2, 1)), "channel-order", "planes"),
    "BT.709": (lambda x: through_yuv(x, standard=709), "input-normalization", "matrix"),
    "video": (lambda x: np.uint8(np.round(x * (219 / 255) + 16)), "input-normalization", "range"),
    "video YUV": (lambda x: through_yuv(x, gains=np.r_[219, 224, 224] / 255, black=16), "input-normalization", "range"),
    "stretched": (lambda x: np.uint8(((x - 16.0) * 255 / 219).round().clip(0, 255)), "input-normalization", "range"),
}
PIPELINES = {
    "bytes": lambda x: x[None],
    "resized BGR": lambda x: np.float32(resized(x, 112, 128, "PIL.BILINEAR")[None, ..., ::-1] / 255),
    "ImageNet": lambda x: np.float32((x / 255 - IMAGENET[0]) / IMAGENET[1]).transpose(2, 0, 1)[None],
}


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(good, bad):
    _, report = compared(written("good", good), written("bad", bad))
    return [(each["cause"], each["details"].get("kind")) for each in report["findings"]]


@pytest.mark.parametrize("pipeline", PIPELINES)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_cameras_fault_is_named(fault, pipeline):
    (spoil, *named), prepare, picture = FAULTS[fault], PIPELINES[pipeline], colourful(3)
    good = through_yuv(picture) if fault in ("NV21", "BT.709") else picture
    assert findings(({"x": prepare(good)}, None), ({"x": prepare(spoil(picture))}, None)) == [tuple(named)]


@pytest.mark.parametrize("seed", range(2))
def test_another_picture_or_a_sound_conversion_is_not_given_such_a_name(seed):
    picture = colourful(seed)
    for other in (colourful(seed + 10), through_yuv(picture), np.roll(picture, 9, axis=1), picture[..., ::-1]):
        kinds = {kind for _, kind in findings(({"x": picture[None]}, None), ({"x": other[None]}, None))}
        assert kinds.isdisjoint({"pitch", "planes", "matrix", "range"})


def outputs_findings(good, bad):
    fed = {"x": painted(0)[None]}
    return findings((fed, good), (fed, bad))


def test_a_transposed_output_is_named_whether_or_not_its_shape_shows_it():
    head = np.random.default_rng(0).random((1, 7, 50), np.float32)
    for moved in (head.transpose(0, 2, 1), head.transpose(0, 2, 1).reshape(head.shape)):
        assert outputs_findings({"y": head}, {"y": moved * np.float32(1 + 1e-6)}) == [("layout", "output-axes")]


def test_reordered_detections_are_named_only_if_each_box_keeps_its_score():
    random = np.random.default_rng(0)
    boxes, scores, order = random.random((1, 20, 4)) * 600, random.random((1, 20)), random.permutation(20)
    boxes[:, 12:] = scores[:, 12:] = 0
    good = {"boxes": boxes, "scores": scores}
    assert outputs_findings(good, {name: y[:, order] for name, y in good.items()}) == [("layout", "output-rows")]
    assert outputs_findings(good, {"boxes": boxes[:, order], "scores": scores}) == [("unknown", None)]
