"""Resizing, cropping and colour."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter

import numpy as np

from opblame.formats import tensor_ops
from opblame.formats.graphdef.ops.use import Use, meaning, number
from opblame.formats.tensor_ops import moved
from opblame.judge.kernels.resize import cubic_weight
from opblame.model.values import Array, NotReplayable, Value

_FLOAT = np.dtype("float32")
_SINGLE = float(np.finfo(np.float32).eps)
# Bicubic weights come from a table with this many steps between two pixels.
_TABLE_STEPS = 1024


@meaning("ResizeBilinear", "ResizeNearestNeighbor")
def resize(use: Use) -> Value:
    x, mode = (use.cast(use[0], _FLOAT), "linear") if use.name == "ResizeBilinear" else (use[0], "nearest")
    corners, centres = use.get("align_corners", False), use.get("half_pixel_centers", False)
    return tensor_ops.resize(use.calculator, x, use.integers(1), mode, corners, centres)


def _mixed(use: Use, weights: Callable[[int, int, int], Array], blur: float = 0.0) -> Value:
    """`weights(axis, size, count)` gives each output row's or column's share of each input one.

    `blur` is how far, in pixels, a sound kernel's sampling positions may lie from the true ones.
    """
    x = use.cast(use[0], _FLOAT)
    for axis, count in enumerate(use.integers(1)):
        size = x.shape[1 + axis]
        shares, turned = weights(axis, size, count).T, moved(partial(np.swapaxes, axis1=1 + axis, axis2=-1), x)
        slip = (np.abs(turned.wide) @ (shares != 0)) * (blur + _SINGLE * (size + 8))
        mixed = use.calculator.loosen(use.op("MatMul", turned, number(shares, x)), slip)
        x = moved(partial(np.swapaxes, axis1=1 + axis, axis2=-1), mixed)
    return x


def _step(use: Use, size: int, count: int) -> float:
    return (size - 1) / (count - 1) if use.get("align_corners") and count > 1 else size / count


@meaning("ResizeBicubic")
def bicubic(use: Use) -> Value:
    centred = use.get("half_pixel_centers", False)

    def weights(axis: int, size: int, count: int) -> Array:
        half = np.float32(0.5 * centred)
        rounded = (np.arange(count, dtype=np.float32) + half) * np.float32(_step(use, size, count)) - half
        positions = np.rint(rounded.astype(np.float64) * _TABLE_STEPS)[:, None] / _TABLE_STEPS
        places = np.floor(positions).astype(np.intp) + np.arange(-1, 3)
        taps = cubic_weight(places - positions, -0.5 if centred else -0.75)
        if centred:
            taps *= (places >= 0) & (places < size)
            taps /= taps.sum(axis=1, keepdims=True)
        shares = np.zeros((count, size))
        np.add.at(shares, (np.arange(count)[:, None], np.clip(places, 0, size - 1)), taps)
        return shares

    return _mixed(use, weights, blur=0.25 / _TABLE_STEPS)


@meaning("ResizeArea")
def area(use: Use) -> Value:
    def weights(axis: int, size: int, count: int) -> Array:
        step = _step(use, size, count)
        starts, edges = np.arange(count)[:, None] * step, np.append(np.arange(size), np.inf)
        return np.asarray(np.maximum(np.minimum(starts + step, edges[1:]) - np.maximum(starts, edges[:-1]), 0) / step)

    return _mixed(use, weights)


def _lanczos(radius: int, d: Array) -> Array:
    return np.where(d <= radius, np.sinc(d) * np.sinc(d / radius), 0.0)


def _mitchell(d: Array) -> Array:
    near, far = np.polyval([7 / 6, -2, 0, 8 / 9], d), np.polyval([-7 / 18, 2, -10 / 3, 16 / 9], d)
    return np.where(d < 1, near, np.where(d < 2, far, 0.0))


_FILTERS: dict[str, Callable[[Array], Array]] = {
    "box": lambda d: np.where(d < 0.5, 1.0, (d == 0.5) / 2),
    "gaussian": lambda d: np.where(d < 1.5, np.exp(-2 * d * d), 0.0),
    "keyscubic": partial(cubic_weight, a=-0.5),
    "mitchellcubic": _mitchell,
    "triangle": lambda d: np.maximum(1 - d, 0),
    **{f"lanczos{radius}": partial(_lanczos, radius) for radius in (1, 3, 5)},
}


@meaning("ScaleAndTranslate")
def scale_and_translate(use: Use) -> Value:
    def weights(axis: int, size: int, count: int) -> Array:
        # In float32, as the kernel has it: some filters jump at their edge.
        inverse, shift = np.float32(1 / use[2].wide[axis]), np.float32(use[3].wide[axis])
        centres = (np.arange(count, dtype=np.float32)[:, None] + 0.5) * inverse - inverse * shift
        width = max(inverse, np.float32(1)) if use.get("antialias", True) else np.float32(1)
        distances = np.abs((np.arange(size, dtype=np.float32) + 0.5 - centres) * (1 / width))
        taps = _FILTERS[use.get("kernel_type", "lanczos3")](distances.astype(np.float64))
        return np.where((centres >= 0) & (centres <= size), np.nan_to_num(taps / taps.sum(axis=1, keepdims=True)), 0)

    return _mixed(use, weights)


@meaning("CropAndResize")
def crop_and_resize(use: Use) -> Value:
    images, boxes, sizes = use.cast(use[0], _FLOAT), use[1], use.integers(3)
    given = {
        "mode": "linear" if use.get("method", "bilinear") == "bilinear" else "nearest",
        "nearest_mode": "round_prefer_ceil",
        "coordinate_transformation_mode": "tf_crop_and_resize",
        "extrapolation_value": use.get("extrapolation_value", 0.0),
        "axes": [1, 2],
        "placed_in_float32": 1,
    }
    crops = [Value.exact(np.empty((0, *sizes, images.shape[3]), _FLOAT))]
    for box, index in zip(boxes.stored(), use.integers(2), strict=True):
        image = moved(itemgetter([range(images.shape[0]).index(index)]), images)  # no index counts from the end
        crops.append(use.op("Resize", image, box, None, sizes, **given))
    result = use.op("Concat", *crops, axis=0)
    if boxes.radius is None or not images.array.size:
        return result
    # A box that moves may put a sample anywhere between its neighbours, or over the edge.
    reach = np.nan_to_num(boxes.radius.max(axis=1), posinf=1) * max(images.shape[1:3])
    margins = np.minimum(np.abs(boxes.wide), np.abs(boxes.wide - 1))
    on_edge = ((margins <= 4 * boxes.radius) & (boxes.radius > 0)).any(axis=1) | (given["mode"] == "nearest")
    spread = np.where(on_edge, 1.0, reach) * 2 * (np.abs(images.wide).max() + abs(given["extrapolation_value"]))
    return use.calculator.loosen(result, spread.reshape(-1, 1, 1, 1))


def _to_hsv(rgb: Array) -> Array:
    value, span = rgb.max(axis=-1), np.ptp(rgb, axis=-1)
    red, green, blue = np.moveaxis(rgb, -1, 0)
    sixths = np.where(
        red == value, green - blue, np.where(green == value, blue - red + 2 * span, red - green + 4 * span)
    )
    return np.stack([np.where(span > 0, sixths / span / 6 % 1, 0), np.where(value > 0, span / value, 0), value], -1)


def _to_rgb(hsv: Array) -> Array:
    hue, saturation, value = np.split(hsv, 3, axis=-1)
    pure = np.clip(np.array([1, -1, -1]) * np.abs(6 * hue - np.array([3, 2, 4])) + np.array([-1, 2, 2]), 0, 1)
    return np.asarray((1 - saturation + saturation * pure) * value)


def _adjusted(name: str, rgb: Array, amount: Array) -> Array:
    hsv = _to_hsv(rgb)
    if name == "AdjustHue":
        hsv[..., 0] = (hsv[..., 0] + amount) % 1
    else:
        hsv[..., 1] = np.clip(hsv[..., 1] * amount, 0, 1)
    return _to_rgb(hsv)


@meaning("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation")
def colours(use: Use) -> list[Value]:
    if use.name != "HSVToRGB" and (use[0].wide < 0).any():
        raise NotReplayable("negative colours have no saturation")
    convert: Callable[..., Array] = {"RGBToHSV": _to_hsv, "HSVToRGB": _to_rgb}.get(use.name) or partial(
        _adjusted, use.name
    )
    return use.calculator.opaque(lambda *arrays: [convert(*arrays)], use.inputs)


@meaning("AdjustContrastv2")
def contrast(use: Use) -> Value:
    mean = use.op("ReduceMean", use[0], [-3, -2])
    return use.op("Add", use.op("Mul", use.op("Sub", use[0], mean), use[1]), mean)
