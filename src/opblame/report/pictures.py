"""An exhibit's tensors as small PNG pictures: heat maps, or the two inputs of a preprocessing fault."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from opblame.findings import Exhibit
from opblame.model.values import Array, is_float
from opblame.report.wording import number

LONGEST_SIDE = 160
_VALUE_COLOURS = ((20, 24, 82), (42, 120, 142), (122, 209, 81), (253, 240, 110))
_ERROR_COLOURS = ((244, 245, 247), (250, 175, 90), (190, 25, 35))
_NOT_FINITE = (255, 0, 255)


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    source: str
    aspect: float


@dataclass(frozen=True)
class Figure:
    panels: list[Panel]
    caption: str


def heat_maps(exhibit: Exhibit) -> Figure | None:
    expected, actual = _numbers(exhibit.expected), _numbers(exhibit.actual)
    if expected is None or actual is None or expected.shape != actual.shape:
        return None
    with np.errstate(all="ignore"):
        same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
        error = np.where(same, 0, np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf))
    judged = exhibit.wrong is not None and exhibit.wrong.size == error.size
    wrong = np.reshape(np.asarray(exhibit.wrong, bool), error.shape) if judged else np.zeros(error.shape, bool)
    index = _worst_plane(wrong if wrong.any() else error)
    planes = [np.atleast_2d(tensor[index]) for tensor in (expected, actual, error, wrong)]
    rows, columns = _worst_in_each_block(np.where(planes[3], np.inf, planes[2]))
    good, bad, apart, marked = (plane[rows, columns] for plane in planes)
    # One scale for both, from the expected values: garbage in the actual ones would flatten every other colour.
    low, high = _span(good)
    low, high = (low, high) if low < high else _span(np.concatenate([good, bad]))
    panels = [
        _panel("Expected", _range(planes[0]), _coloured(good, low, high, _VALUE_COLOURS)),
        _panel("Actual", _range(planes[1]), _coloured(bad, low, high, _VALUE_COLOURS)),
        _panel("Difference", _range(planes[2]), _coloured(apart, 0, _span(apart)[1], _ERROR_COLOURS)),
    ]
    if judged:
        share = f"{planes[3].sum():,} of {wrong[index].size:,} here"
        panels.append(_panel("Wrong", share, _coloured(marked, 0, 1, _ERROR_COLOURS)))
    place = ", ".join(":" if isinstance(part, slice) else str(part) for part in index)
    caption = f"{exhibit.tensor}[{place}]" + (", the worst slice." if error[index].size < error.size else ".")
    if wrong.any():
        caption += f" Wrong values lie within [{_bounds(wrong)}] of {list(wrong.shape)}."
    if good.size < error[index].size:
        caption += " Each pixel is the worst value of a block."
    if not (np.isfinite(good).all() and np.isfinite(bad).all()):
        caption += " Magenta is NaN or infinity."
    return Figure(panels, caption)


def input_pictures(exhibit: Exhibit) -> Figure | None:
    panels = []
    for title, tensor in (("Good input", exhibit.expected), ("Bad input", exhibit.actual)):
        values = _numbers(tensor)
        if values is None or (pixels := _channels_last(values)) is None:
            return None
        step = math.ceil(max(pixels.shape[:2]) / (1.5 * LONGEST_SIDE))
        shades = _scaled(pixels[::step, ::step], *_span(pixels)) * 255
        caption = f"{list(values.shape)}, {_range(values)}"
        panels.append(_panel(title, caption, np.broadcast_to(shades, (*shades.shape[:2], 3))))
    return Figure(panels, f"{exhibit.tensor}, as each side fed it. Each picture is stretched to its own range.")


def _numbers(tensor: Array) -> Array | None:
    tensor = np.atleast_1d(tensor)
    if tensor.dtype.kind == "c":
        return np.asarray(np.abs(tensor), np.float64) if tensor.size else None
    drawable = tensor.size and (is_float(tensor.dtype) or tensor.dtype.kind in "biu")
    return tensor.astype(np.float64, copy=False) if drawable else None


def _channels_last(values: Array) -> Array | None:
    while values.ndim > 3:
        values = values[0]
    if values.ndim == 2:
        values = values[..., np.newaxis]
    if values.ndim == 3 and values.shape[0] in (1, 3, 4) and values.shape[2] not in (3, 4):
        values = values.transpose(1, 2, 0)
    is_picture = values.ndim == 3 and values.shape[2] in (1, 3, 4) and min(values.shape[:2]) > 1
    return values[..., :3] if is_picture else None


def _worst_plane(badness: Array) -> tuple[int | slice, ...]:
    """An index that keeps two axes, the height and width where there seem to be such, and fixes the others."""
    shape = badness.shape
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    squares = [(axis, axis + 1) for axis in axes if shape[axis : axis + 2] == (shape[axis],) * 2]
    kept = squares[-1] if squares else tuple(sorted(axes, key=lambda axis: shape[axis])[-2:])
    with np.errstate(over="ignore"):
        totals = badness.sum(axis=kept, keepdims=True)
    worst = np.unravel_index(totals.argmax(), totals.shape)
    return tuple(slice(None) if axis in kept else int(place) for axis, place in enumerate(worst))


def _worst_in_each_block(badness: Array) -> tuple[Array, Array]:
    """Rows and columns that shrink a plane. Averaging would hide a single wrong value."""
    tall, wide = (math.ceil(size / LONGEST_SIDE) for size in badness.shape)
    padded = np.pad(badness, ((0, -len(badness) % tall), (0, -badness.shape[1] % wide)), constant_values=-1)
    height, width = len(padded) // tall, padded.shape[1] // wide
    worst = padded.reshape(height, tall, width, wide).transpose(0, 2, 1, 3).reshape(height, width, -1).argmax(axis=2)
    return np.arange(height)[:, np.newaxis] * tall + worst // wide, np.arange(width) * wide + worst % wide


def _bounds(wrong: Array) -> str:
    spans = []
    for axis in range(wrong.ndim):
        hits = np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        spans.append(f"{hits[0]}:{hits[-1] + 1}")
    return ", ".join(spans)


def _span(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _range(values: Array) -> str:
    return " to ".join(map(number, _span(values))) if np.isfinite(values).any() else "nothing finite"


def _scaled(values: Array, low: float, high: float) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1))


def _coloured(values: Array, low: float, high: float, colours: tuple[tuple[int, int, int], ...]) -> Array:
    shades, stops = _scaled(values, low, high), np.linspace(0, 1, len(colours))
    pixels = np.stack([np.interp(shades, stops, channel) for channel in zip(*colours, strict=True)], axis=-1)
    pixels[~np.isfinite(values)] = _NOT_FINITE
    return pixels


def _panel(title: str, caption: str, pixels: Array) -> Panel:
    png = io.BytesIO()
    Image.fromarray(np.rint(pixels).astype(np.uint8)).save(png, "PNG")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return Panel(title, caption, source, aspect=min(4, max(0.75, pixels.shape[1] / pixels.shape[0])))
