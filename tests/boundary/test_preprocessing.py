"""Each cause is found once, alone and in pairs, and nothing is fitted to what no cause explains."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.preprocessing import (
    FAULTS,
    IMAGENET,
    Pipeline,
    causes_between,
    compressed,
    faulty,
    painted,
    pairs_of_faults,
    resized,
)

from opblame.boundary.preprocessing.fit import fit
from opblame.boundary.preprocessing.telling import findings_of

PICTURE = painted(0)
BASES = (
    Pipeline(64, 64),
    Pipeline(64, 80, normalization=IMAGENET),
    Pipeline(64, 64, normalization=IMAGENET, normalise_last=True),
)
CASES = [(fault,) for fault in FAULTS] + list(pairs_of_faults())
LOSSY = {"nearest", "letterbox", "crop", "size"}


def case(base, faults):
    """A limit: constants that are not well known, applied after a wrong reshape, are not fitted."""
    pipeline, expected = faulty(base, *faults)
    return pipeline, "unexplained" if base.normalise_last and faults == ("own-mean", "reshape") else expected


def told(good, bad):
    return findings_of("x", fit(good, bad), good, bad)


def assert_undone(good, bad):
    scope = {"np": np, "x": bad}
    for finding in told(good, bad):
        exec(finding.details["undo"], scope)
    np.testing.assert_allclose(scope["x"], good, atol=1e-4 * np.abs(good).max())


@pytest.mark.parametrize("faults", CASES, ids="+".join)
def test_causes_alone_and_in_pairs(faults):
    is_lossy = bool(LOSSY & set(faults))
    for base in [BASES[CASES.index(faults) % 3]] if is_lossy else BASES:
        pipeline, expected = case(base, faults)
        good, bad = base(PICTURE), pipeline(PICTURE)
        assert causes_between(good, bad) == expected
        if not is_lossy and expected != "unexplained":
            assert_undone(good, bad)


@pytest.mark.parametrize(
    ("base", "faults"),
    [
        (Pipeline(48, 48, normalization=([0.3, 0.5, 0.6], [0.2, 0.3, 0.4])), ["bgr"]),
        (Pipeline(48, 48, dtype="float16"), ["bgr", "unscaled"]),
        (Pipeline(48, 48, divisor=1, dtype="uint8"), ["bgr", "reshape", "flip"]),
        (Pipeline(48, 48, layout="NHWC"), ["inception", "bgr", "flip"]),
        (Pipeline(48, 48, layout="NHWC"), ["reshape"]),
        (Pipeline(48, 48), ["letterbox", "bgr", "unscaled", "nhwc"]),
    ],
)
def test_types_and_batches(base, faults):
    pipeline, expected = faulty(base, *faults)
    good, bad = (each(PICTURE, painted(1, 100, 200)) for each in (base, pipeline))
    assert causes_between(good, bad) == expected
    assert causes_between(good[0], bad[0]) == expected


def test_a_grey_picture():
    grey, base = PICTURE[..., 1], Pipeline(64, 64)
    for fault in ("unscaled", "inception", "nearest", "letterbox", "flip"):
        pipeline, expected = faulty(base, fault)
        assert causes_between(base(grey), pipeline(grey)) == expected
    assert causes_between(base(grey), replace(base, layout="NHWC", divisor=1)(grey)) == ["input-scale"]
    assert_undone(base(grey)[0, 0], base(grey)[0, 0, :, ::-1])


def test_the_numbers_and_their_names():
    good = BASES[0](PICTURE)
    assert told(good, good * 255)[0].summary == "The input is 255 times larger."
    assert told(good, good / 3.7)[0].summary == "The input is 3.7 times smaller."
    assert "ImageNet's mean [0.485, 0.456, 0.406]" in told(good, BASES[2](PICTURE))[0].summary
    assert "(good - 0.25) / 0.4" in told(good, (good - 0.25) / 0.4)[0].summary


def test_tensors_that_are_no_pictures():
    good = np.random.default_rng(0).normal(size=(2, 7, 5)).astype(np.float32)
    for bad in (good.transpose(0, 2, 1), good.transpose(0, 2, 1).reshape(good.shape)):
        assert causes_between(good, bad * 32768) == ["input-scale", "layout"]
        assert_undone(good, bad * 32768)
    tokens = np.arange(100, 140).reshape(1, 40) ** 2
    assert causes_between(tokens, tokens + 1) == "unexplained"


def test_a_rotation_is_one_cause():
    good = BASES[0](PICTURE)
    assert causes_between(good, np.rot90(good, 1, (2, 3))) == ["resize"]
    assert_undone(good, np.rot90(good, 1, (2, 3)))


def test_small_differences_and_patterns():
    pixels = Pipeline(64, 64, divisor=1)(PICTURE)
    assert causes_between(pixels / 255, pixels / 256) == ["input-scale"]
    assert causes_between(pixels / 255, (pixels / 255).astype(np.float16).astype(np.float32)) == []
    ramp = np.arange(3 * 32 * 32, dtype=np.float32).reshape(1, 3, 32, 32)
    assert causes_between(ramp, ramp[:, ::-1]) == ["channel-order"]
    assert causes_between(ramp, ramp[..., ::-1, ::-1]) == ["resize"]
    clip = BASES[0](PICTURE, painted(1))[None]
    assert causes_between(clip, clip[:, :, ::-1] * 255) == ["channel-order", "input-scale"]


def test_small_noise_is_never_fitted():
    for seed in range(4):
        good, bad = np.random.default_rng(seed).random((2, 1, 3, 12 + 4 * seed, 16), np.float32)
        assert causes_between(good, bad) == "unrelated"


def impostors(picture):
    """Changes that look like a cause and are none."""
    small, boxed = resized(picture, 128, 128, "PIL.BILINEAR"), resized(picture, 128, 128, "PIL.BILINEAR").copy()
    boxed[30:50, 40:70] = 255
    plain = Pipeline(128, 128)
    good = plain(small)
    noise = np.random.default_rng(0).normal(0, 0.02, good.shape)
    changes = good**1.5, good**1.15, np.minimum(good, np.percentile(good, 75)), good + noise, plain(boxed)
    return [(good, bad) for bad in (*changes, plain(compressed(small, 75)), plain(compressed(small, 95)))]


def test_nothing_is_accused_of_what_it_does_not_explain():
    for good, bad in impostors(PICTURE):
        assert causes_between(good, bad) in (["unknown"], "unexplained")
    good = BASES[0](PICTURE)
    assert causes_between(good, good.mean(axis=1, keepdims=True).repeat(3, axis=1)) == "unexplained"
    assert causes_between(good, good * np.nan) == "unexplained"
    assert causes_between(good, BASES[0](painted(1))) == "photographs"
    assert causes_between(BASES[0](PICTURE, PICTURE), 255 * BASES[0](PICTURE, painted(1))) != ["input-scale"]


@pytest.fixture(scope="module")
def photographs():
    from skimage import data

    return [data.chelsea(), data.coffee(), data.rocket(), data.astronaut()[:, :400], data.stereo_motorcycle()[0]]


@pytest.mark.slow
def test_causes_on_photographs(photographs):
    for place, faults in enumerate(CASES):
        base, picture = replace(BASES[place % 3], height=160, width=160), photographs[place % 5]
        pipeline, expected = case(base, faults)
        assert causes_between(base(picture), pipeline(picture)) == expected, faults


@pytest.mark.slow
def test_interpolations_on_photographs(photographs):
    kinds = ["PIL.BILINEAR", "PIL.BICUBIC", "PIL.NEAREST", "cv2.INTER_LINEAR", "cv2.INTER_AREA", "cv2.INTER_NEAREST"]
    for place, pair in enumerate(itertools.combinations(kinds, 2)):
        good, bad = (Pipeline(224, 224, kind)(photographs[place % 5]) for kind in pair)
        assert causes_between(good, bad) == ["resize"], pair


@pytest.mark.slow
def test_no_fit_between_photographs(photographs):
    for one, other in itertools.combinations(photographs, 2):
        assert causes_between(Pipeline()(one), Pipeline(divisor=1)(other)) == "photographs"
    for good, bad in impostors(photographs[0]) + impostors(photographs[1]):
        assert causes_between(good, bad) in (["unknown"], "unexplained")
