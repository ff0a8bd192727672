"""Says what a match between two resamplings amounts to: a flip, a letterbox, a crop, a size or an interpolation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opblame.boundary.preprocessing.registration import AxisFit
from opblame.boundary.preprocessing.resampled import Box, Match, energy
from opblame.model.values import Array

_FLIPS = {(False, True): "flipped left to right", (True, False): "upside down", (True, True): "turned by 180 degrees"}
_MOST_EXAMINED = 4
_SAME_RESIZE = "Resize both sides with the same function, size and options."


@dataclass(frozen=True)
class Change:
    """One difference in geometry. `phrase` completes "The input is ..."."""

    kind: str
    phrase: str
    advice: str = ""


def flip_change(flips: tuple[bool, bool], is_transposed: bool) -> list[Change]:
    if is_transposed and any(flips):
        return [Change("rotation", "turned on its side", "Check for an EXIF orientation that only one side applies.")]
    return [Change("flip", _FLIPS[flips])] if any(flips) else []


def changes_of(found: Match, good: Array, bad: Array) -> tuple[list[Change], str]:
    """`bad` has its flips, channel order and values undone. The text describes a remainder that is no resize."""
    axes = [
        AxisFit(-axis.scale, axis.scale + axis.shift) if axis.scale < 0 else axis
        for axis in (found.rows, found.columns)
    ]
    pixels = [1 / min(sizes) for sizes in zip(good.shape[2:], bad.shape[2:], strict=True)]
    moves = [max(abs(axis.shift), abs(axis.scale + axis.shift - 1)) for axis in axes]
    if any(move > max(1.6 * pixel, 0.012) for move, pixel in zip(moves, pixels, strict=True)):
        return [_framing(found, axes, good.shape[2:], bad.shape[2:])], ""
    if good.shape[2:] != bad.shape[2:]:
        sizes = f"{_size(bad.shape[2:])} where the good one is {_size(good.shape[2:])}"
        return [Change("size", sizes, f"Resize to height {good.shape[2]} and width {good.shape[3]}.")], ""
    count = min(len(good), len(bad))
    ours, theirs = good[:count, :, *found.good_box], bad[:count, :, *found.good_box]
    changes = _padding_colour(found.good_box, good[0], bad[0])
    miss, level = theirs - ours, np.ptp(ours) / 255
    if np.abs(miss).max() <= 0.1 * level:
        return changes, ""
    if reason := _not_interpolation(ours, theirs, level):
        return changes, reason
    pixels_moved = max(move / pixel for move, pixel in zip(moves, pixels, strict=True))
    return [*changes, _interpolation(ours, theirs, pixels_moved)], ""


def _size(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


def _padding(box: Box, sizes: tuple[int, ...]) -> Array:
    """Above, below, left and right, in pixels."""
    return np.array([box[0].start, sizes[0] - box[0].stop, box[1].start, sizes[1] - box[1].stop])


def _spelled_padding(padding: Array) -> str:
    places = ("above", "below", "on the left", "on the right")
    return ", ".join(f"{pixels} px {place}" for pixels, place in zip(padding, places, strict=True) if pixels)


def _framing(found: Match, axes: list[AxisFit], good_sizes: tuple[int, ...], bad_sizes: tuple[int, ...]) -> Change:
    good_pad, bad_pad = _padding(found.good_box, good_sizes), _padding(found.bad_box, bad_sizes)
    beyond = np.array([each for axis in axes for each in (-axis.shift, axis.scale + axis.shift - 1)])
    if found.rows.scale < 0:
        bad_pad[:2] = bad_pad[1::-1].copy()
    if found.columns.scale < 0:
        bad_pad[2:] = bad_pad[:1:-1].copy()
    # A border that the other side shows too is part of the photograph.
    bad_pads, good_pads = ((bad_pad > 1) & (beyond > 0.01)).any(), ((good_pad > 1) & (beyond < -0.01)).any()
    if bad_pads or good_pads:
        ours, theirs = _spelled_padding(good_pad), _spelled_padding(bad_pad)
        phrase = f"letterboxed ({theirs})" if theirs else "not letterboxed"
        phrase += f", where the good one is padded ({ours})" if ours else ", where the good one fills the frame"
        advice = f"Keep the aspect ratio, and pad by {ours}." if ours else "Resize to the full size, with no padding."
        return Change("letterbox", phrase, advice)
    kept = [axis.overlap[1] - axis.overlap[0] for axis in axes]
    shown = [share * axis.scale for share, axis in zip(kept, axes, strict=True)]
    if all(abs(axis.scale - 1) < 0.01 for axis in axes):
        down, across = (round(-axis.shift * size) for axis, size in zip(axes, bad_sizes, strict=True))
        return Change("crop", f"shifted by {down} px down and {across} px to the right", "Crop at the same place.")
    if min(kept) > 0.985:
        phrase = f"a crop: it shows {shown[0]:.0%} of the good one's height and {shown[1]:.0%} of its width"
        return Change("crop", phrase, "Resize the whole of what the good side shows, without that crop.")
    phrase = f"cropped otherwise: the good one shows {kept[0]:.0%} of its height and {kept[1]:.0%} of its width"
    (top, bottom), (left, right) = (np.rint(np.multiply(a.overlap, n)) for a, n in zip(axes, bad_sizes, strict=True))
    advice = f"Crop to rows {top:.0f}:{bottom:.0f} and columns {left:.0f}:{right:.0f} of this frame, then resize."
    return Change("crop", phrase, advice)


def _padding_colour(box: Box, good: Array, bad: Array) -> list[Change]:
    outside = np.ones(good.shape[1:], bool)
    outside[box] = False
    if not outside.any():
        return []
    ours, theirs = (np.median(picture[:, outside], axis=1) for picture in (good, bad))
    if np.abs(ours - theirs).max() < 0.03 * np.ptp(good) or (bad[:, outside] == theirs[:, None]).mean() < 0.45:
        return []
    spelled = [", ".join(f"{value:.4g}" for value in colour) for colour in (theirs, ours)]
    return [Change("padding", "padded with ({}) where the good one has ({})".format(*spelled), "Pad with one colour.")]


def _not_interpolation(good: Array, bad: Array, level: float) -> str:
    """Another interpolation changes edges and texture everywhere, and leaves flat parts alone."""
    miss = ((bad - good) ** 2).mean(axis=1)
    if len(good) > _MOST_EXAMINED:
        worst = np.argsort(miss.mean(axis=(1, 2)))[-_MOST_EXAMINED:]
        good, bad, miss = good[worst], bad[worst], miss[worst]
    busy = np.minimum(_around(energy(good).mean(axis=1)), _around(energy(bad).mean(axis=1)))
    ranked = miss.ravel()[np.argsort(busy, axis=None, kind="stable")]
    flat, edges = ranked[: len(ranked) // 4], ranked[-len(ranked) // 8 :]
    if np.abs(bad - good).max() <= 1.6 * level and edges.mean() < 2 * flat.mean():
        return "by about one grey level, as between two decoders or two ways of rounding"
    if (edges > (0.05 * level) ** 2).mean() < 0.1:
        return "in a few places only"
    if _is_blocky(good[0].mean(axis=0), bad[0].mean(axis=0)):
        return "in blocks of 8 pixels, as after JPEG compression"
    if _is_chroma_noise(good[0], bad[0], level):
        return "in fine detail of colour, as after JPEG or video compression"
    if edges.mean() > 2.5 * flat.mean() or _follows_texture(good[0], bad[0]) or _is_a_filter(good[0, 0], bad[0, 0]):
        return ""
    return "by noise that does not follow the picture's edges"


def _follows_texture(good: Array, bad: Array) -> bool:
    """For a picture with no flat parts. Noise may follow the slopes of the side that has it, but not the other's."""
    miss = np.abs(bad - good).mean(axis=0).ravel()
    slopes = (np.hypot(*np.gradient(picture.mean(axis=0))).ravel() for picture in (good, bad))
    return all(np.corrcoef(miss, slope)[0, 1] > 0.15 for slope in slopes)


def _around(values: Array) -> Array:
    padded = np.pad(values, ((0, 0), (2, 1), (2, 1)), "edge")
    return np.asarray(np.lib.stride_tricks.sliding_window_view(padded, (4, 4), (1, 2)).mean(axis=(-2, -1)))


def _is_a_filter(good: Array, bad: Array) -> bool:
    """Whether the neighbours of a pixel, on either side, foretell much of the difference there."""
    miss, shares = (bad - good)[:256, :256][1:-1, 1:-1].ravel(), []
    for picture in (good, bad):
        windows = np.lib.stride_tricks.sliding_window_view(picture[:256, :256], (3, 3)).reshape(-1, 9)
        terms = np.column_stack([windows, np.ones(len(windows))])
        shares.append(1 - (miss - terms @ np.linalg.lstsq(terms, miss, rcond=None)[0]).var() / miss.var())
    return bool(min(shares) > 0.12)


def _is_blocky(good: Array, bad: Array) -> bool:
    """JPEG zeroes the high frequencies of the blocks on its own grid, and not of those half a block off."""
    if min(good.shape) < 48:
        return False
    cosines = np.cos(np.outer(np.arange(4, 8), np.arange(8) + 0.5) * np.pi / 8)

    def detail(picture: Array) -> float:
        rows, columns = (size // 8 for size in picture.shape)
        blocks = picture[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).swapaxes(1, 2)
        return float(np.sqrt(np.abs(cosines @ blocks @ cosines.T)).mean() ** 2) + 1e-30

    one, other = (detail(picture[:-4, :-4]) / detail(picture[4:, 4:]) for picture in (good, bad))
    return min(one, other) < 0.8 * min(1, max(one, other))


def _is_chroma_noise(good: Array, bad: Array, level: float) -> bool:
    """What interpolation changes is as alike across the channels as the picture's own details are."""
    miss = bad[:3] - good[:3]
    beyond_rounding = np.abs(miss).max(axis=0) > 1.6 * level
    if len(good) < 3 or beyond_rounding.sum() < 50:
        return False
    bends = sum(np.gradient(np.gradient(good[:3] + bad[:3], axis=axis), axis=axis) for axis in (1, 2))
    of_miss, of_picture = (np.corrcoef(np.asarray(each)[:, beyond_rounding]).min() for each in (miss, bends))
    return bool(of_miss < of_picture - 0.35)


def _interpolation(good: Array, bad: Array, move: float) -> Change:
    sharpness = np.sqrt(energy(bad).mean() / max(energy(good).mean(), 1e-30))
    phrase = "resized with another interpolation"
    if abs(sharpness - 1) > 0.03:
        phrase += ", a sharper or less antialiased one" if sharpness > 1 else ", a smoother or more antialiased one"
    if move > 0.15:
        phrase += f", with pixel centres {move:.1f} px apart"
    antialias = " Pillow antialiases when it shrinks; OpenCV does so only with INTER_AREA."
    return Change("interpolation", phrase, _SAME_RESIZE + antialias)
