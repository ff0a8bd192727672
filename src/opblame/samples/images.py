"""Pictures as tensors: upright, RGB or grey, resized to the input, and 0 to 1 where the input is a float."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING

import numpy as np

from opblame.errors import UsageError
from opblame.formats.graph import Input
from opblame.formats.values import Array, is_float
from opblame.samples.given import check_size, sizes_of, spell_input

if TYPE_CHECKING:
    from PIL.Image import Image

# Naming them keeps Pillow from handing a file to an outside program, as it would an EPS.
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


def open_image(data: bytes, origin: str) -> Image:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        check_size(image.width * image.height * 16, f"{origin}, as floats,")
        return ImageOps.exif_transpose(image)
    except UnidentifiedImageError as error:
        raise UsageError(f"{origin} is not a picture in a known format. Save it as PNG or JPEG.") from error
    except (Image.DecompressionBombError, OSError) as error:
        raise UsageError(f"{origin} cannot be decoded ({error}). Save it again as PNG or JPEG.") from error


def layout_of(sizes: list[int | None]) -> str | None:
    """The axes of an input that can hold a picture, such as "NCHW"."""
    if len(sizes) == 2:
        return "HW" if all(size and size > 4 for size in sizes) else None
    if len(sizes) not in (3, 4):
        return None
    batch = "N" * (len(sizes) - 3)
    for channels in (3, 1, 4):
        if sizes[-3] == channels:
            return batch + "CHW"
        if sizes[-1] == channels:
            return batch + "HWC"
    if len(sizes) == 3:
        return "NHW" if sizes[0] is None and all(sizes[1:]) else None
    return "NCHW" if sizes[1] is None else "NHWC" if sizes[3] is None else None


def image_tensor(image: Image, wanted: Input, origin: str) -> tuple[Array, str]:
    """The tensor, and a note on how it was made."""
    sizes: list[int | None] = [1, 3, None, None] if wanted.shape is None else sizes_of(wanted)
    dtype = np.dtype("float32") if wanted.dtype is None else wanted.dtype
    layout = layout_of(sizes)
    if layout is None or not (is_float(dtype) or dtype.kind in "iu"):
        raise UsageError(
            f"{origin} is a picture, but input {spell_input(wanted)} does not take one. Give an .npy file."
        )
    size = dict(zip(layout, sizes, strict=True))
    channels = size.get("C", 1) or 3
    height, width, batch = size["H"] or image.height, size["W"] or image.width, size.get("N") or 1
    check_size(batch * channels * height * width * 4, f"{origin}, as input {wanted.name!r},")
    pixels = np.stack([_resized(plane, width, height) for plane in _planes(image, channels)])
    lowest, highest = (0, 1) if is_float(dtype) else (-128, 127) if dtype == np.int8 else (0, 255)
    pixels = pixels / 255 if is_float(dtype) else np.rint(pixels).clip(0, 255) + lowest
    axes = [axis for axis in "NCHW" if axis in layout]
    tensor = np.repeat(pixels[np.newaxis], batch, axis=0)
    tensor = tensor.reshape([tensor.shape["NCHW".index(axis)] for axis in axes])
    note = (
        f"Pictures for {wanted.name!r} were read as {_COLOURS[channels]}, {layout}, from {lowest} to {highest}. "
        "If your application prepares them otherwise, give its tensor instead."
    )
    return np.ascontiguousarray(tensor.transpose([axes.index(axis) for axis in layout]), dtype), note


def _planes(image: Image, channels: int) -> list[Array]:
    """Each channel from 0 to 255."""
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip these at 255.
        grey = np.asarray(image, np.float64)
        grey = grey / 257 if image.mode != "F" else grey * 255 if grey.max() <= 1 else grey
        return [grey, grey, grey, np.full_like(grey, 255)][:channels]
    rgba = image.convert("RGBA")
    return [np.asarray(plane) for plane in ([rgba.convert("L")] if channels == 1 else rgba.split()[:channels])]


def _resized(plane: Array, width: int, height: int) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))
