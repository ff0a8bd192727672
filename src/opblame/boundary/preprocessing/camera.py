"""What goes wrong between a camera's buffer and a picture: its row pitch, its colour planes and its range."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from opblame.boundary.preprocessing.layouts import frames_of
from opblame.boundary.preprocessing.recipes import recipes
from opblame.findings import Cause
from opblame.model.values import Array

_SMALLEST_SIDE, _BLOCK, _FEWEST_ROWS = 32, 4, 8
# The shares of red and blue in brightness.
_STANDARDS = {"BT.601": (0.299, 0.114), "BT.709": (0.2126, 0.0722)}
_VIDEO_GAIN, _VIDEO_BLACK = 219 / 255, 16


@dataclass(frozen=True)
class CameraFault:
    """One that was recognised. `phrase` follows "The input"."""

    kind: str
    cause: Cause
    phrase: str
    evidence: str
    advice: str


def camera_fault(good: Array, bad: Array) -> CameraFault | None:
    frames = frames_of(good.shape)
    if good.shape != bad.shape or not frames or min(frames[0].sizes[2:]) < _SMALLEST_SIDE:
        return None
    if any(each.dtype.kind not in "iuf" or not np.isfinite(each).all() for each in (good, bad)):
        return None
    ours, theirs = (frames[0].pictures(each.astype(np.float64))[0] for each in (good, bad))
    with np.errstate(all="ignore"):
        return _colours(ours, theirs) or _pitch(ours.mean(axis=0), theirs.mean(axis=0))


def _pitch(good: Array, bad: Array) -> CameraFault | None:
    """Each row lies further to one side than the row above. Only those before the first whole turn are used."""
    height, width = good.shape
    centred = [each - each.mean(axis=1, keepdims=True) for each in (good, bad)]
    ours, theirs = (np.fft.rfft(each / np.linalg.norm(each, axis=1, keepdims=True)) for each in centred)
    likeness = np.nan_to_num(np.fft.irfft(theirs * ours.conj(), width))
    best: tuple[float, float, Array] = (0.0, 0.0, np.zeros(0))
    slopes = np.geomspace(8 / height, width / _FEWEST_ROWS, 1500)
    for slope in (*slopes, *-slopes):
        rows = np.arange(min(height, int(width / abs(slope))))
        along = likeness[rows, np.rint(slope * rows).astype(int) % width]
        if along.mean() > best[0]:
            best = (float(along.mean()), float(slope), rows)
    score, slope, rows = best
    if score < 0.5 or score < likeness[rows, 0].mean() + 0.15:
        return None
    off = (likeness[rows].argmax(axis=1) - slope * rows + width / 2) % width - width / 2
    if np.mean(np.abs(off) <= 1.5 + abs(slope)) < 0.7:
        return None
    side, longer = ("right", "longer") if slope > 0 else ("left", "shorter")
    return CameraFault(
        "pitch",
        "layout",
        "is read with the wrong row pitch",
        f"Each row lies {abs(slope):.2g} px further to the {side} than the one above, so the buffer's rows are "
        f"{longer} than they were taken to be.",
        "Step through the buffer by the stride that the camera or decoder reports, and not by the width.",
    )


def _colours(good: Array, bad: Array) -> CameraFault | None:
    """In blocks, which chroma subsampling and interpolation leave alike, and where nothing was clipped."""
    if len(good) != 3:
        return None
    ends = bad.min(axis=(1, 2), keepdims=True), bad.max(axis=(1, 2), keepdims=True)
    is_whole = _blocks(((bad == ends[0]) | (bad == ends[1])).astype(float)).sum(axis=1) == 0
    ours, theirs = _blocks(good)[is_whole], _blocks(bad)[is_whole]
    if len(ours) < 32:
        return None
    for recipe in (each for each in recipes(3) if each.factor == 1):
        mean, deviation = recipe.arrays(3)
        pixels = good.reshape(3, -1).T * deviation + mean
        if pixels.min() > -8 and pixels.max() < 263 and np.ptp(pixels) > 32:
            true, seen = ours * deviation + mean, theirs * deviation + mean
            if found := _range(true, seen) or _mixing(true, seen):
                return found
    return None


def _blocks(picture: Array) -> Array:
    channels, height, width = picture.shape[0], *(size // _BLOCK for size in picture.shape[1:])
    tiles = picture[:, : height * _BLOCK, : width * _BLOCK].reshape(channels, height, _BLOCK, width, _BLOCK)
    return np.asarray(tiles.mean(axis=(2, 4)).reshape(channels, -1).T)


def _miss(seen: Array, guess: Array) -> float:
    """In levels. It leaves out a cut fraction's constant share, and the edges, where shared colours bleed."""
    miss = seen - guess
    return float(np.percentile(np.abs(miss - np.clip(np.median(miss), -0.75, 0.75)), 70))


def _range(true: Array, seen: Array) -> CameraFault | None:
    guesses = {
        "is in video range (16 to 235) where the good one is in full range": true * _VIDEO_GAIN + _VIDEO_BLACK,
        "was stretched from video range (16 to 235), and the good one was not": (true - _VIDEO_BLACK) / _VIDEO_GAIN,
    }
    for phrase, guess in guesses.items():
        # The colour differences have a gain of their own, 224 and not 219.
        is_grey_right = _miss(seen.mean(axis=1), guess.mean(axis=1)) < 1.2
        if is_grey_right and (miss := _miss(seen, guess)) < min(3.0, _miss(seen, true) / 3):
            advice = "Convert from YUV with the range that the source has. JPEG's is full, and most video's is not."
            return CameraFault("range", "input-normalization", phrase, _proof(miss), advice)
    return None


def _to_yuv(standard: str) -> Array:
    red, blue = _STANDARDS[standard]
    luma = np.array([red, 1 - red - blue, blue])
    return np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])


def _mixings() -> Iterator[tuple[Array, str, str, str]]:
    for standard in _STANDARDS:
        swapped = np.linalg.inv(_to_yuv(standard)) @ _to_yuv(standard)[[0, 2, 1]]
        advice = "Convert with the other order of planes: NV12 against NV21, I420 against YV12, YUYV against YVYU."
        yield swapped, "planes", "has its U and V planes exchanged", advice
    for made, read in itertools.permutations(_STANDARDS):
        phrase = f"was converted from YUV by {read}, and the good one by {made}"
        yield np.linalg.inv(_to_yuv(read)) @ _to_yuv(made), "matrix", phrase, f"Convert by {made}."


def _mixing(true: Array, seen: Array) -> CameraFault | None:
    """It must fit far better than any order of the channels does."""
    plain = min(_miss(seen, true[:, order]) for order in itertools.permutations(range(3)))
    guesses = (
        (_miss(seen, true @ matrix[::step, ::step].T), kind, phrase, advice)
        for matrix, kind, phrase, advice in _mixings()
        for step in (1, -1)
    )
    miss, kind, phrase, advice = min(guesses)
    if plain < 1 or miss > min(3.0, plain / 2.5):
        return None
    return CameraFault(
        kind, "channel-order" if kind == "planes" else "input-normalization", phrase, _proof(miss), advice
    )


def _proof(miss: float) -> str:
    return f"Doing that to the good picture gives this one, mostly to within {miss:.1f} of 255 levels."
