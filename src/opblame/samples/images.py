"""Pictures as tensors: upright, RGB or grey, resized to the input, and 0 to 1 where the input is a float."""

from __future__ import annotations

import io
import math
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array, is_float
from opblame.samples.given import check_size, sizes_of, spell_input

if TYPE_CHECKING:
    from PIL.Image import Image

# Naming them keeps Pillow from handing a file to an outside program, as it would an EPS.
_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")
_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}


def open_image(data: bytes, origin: str) -> Image:
    from PIL import ImageOps

    image = _opened(io.BytesIO(data), origin)
    check_size(image.width * image.height * 16, f"{origin}, as floats,")
    try:
        # Pillow widens a 16-bit PNM to the mode of a 32-bit picture.
        return ImageOps.exif_transpose(image.convert("I;16") if (image.format, image.mode) == ("PPM", "I") else image)
    except OSError as error:
        raise _undecodable(origin, error) from error


def _opened(file: IO[bytes], origin: str) -> Image:
    """With only its header read."""
    from PIL import Image, UnidentifiedImageError

    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        file.seek(4)
        is_heic = file.read(8) in (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1")
        what = "a HEIC picture, which opblame cannot decode" if is_heic else "not a picture in a known format"
        raise UsageError(f"{origin} is {what}. Save it as PNG or JPEG.") from error
    except (Image.DecompressionBombError, OSError) as error:
        raise _undecodable(origin, error) from error


def _undecodable(origin: str, error: Exception) -> UsageError:
    return UsageError(f"{origin} cannot be decoded ({error}). Save it again as PNG or JPEG.")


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


def takes_pictures(wanted: Input) -> bool:
    sizes, dtype = _form_of(wanted)
    return layout_of(sizes) is not None and (is_float(dtype) or dtype.kind in "iu")


def tensor_bytes(file: IO[bytes], wanted: Input) -> int:
    return math.prod(_extent(_opened(file, ""), wanted)) * _form_of(wanted)[1].itemsize


def _form_of(wanted: Input) -> tuple[list[int | None], np.dtype[Any]]:
    sizes: list[int | None] = [1, 3, None, None] if wanted.shape is None else sizes_of(wanted)
    return sizes, np.dtype("float32") if wanted.dtype is None else wanted.dtype


def _extent(image: Image, wanted: Input) -> tuple[int, int, int, int]:
    """The tensor's batch, channels, height and width."""
    sizes = _form_of(wanted)[0]
    size = dict(zip(layout_of(sizes) or "", sizes, strict=True))
    return size.get("N") or 1, size.get("C", 1) or 3, size["H"] or image.height, size["W"] or image.width


def image_tensor(image: Image, wanted: Input, origin: str) -> tuple[Array, str]:
    """The tensor, and a note on how it was made."""
    sizes, dtype = _form_of(wanted)
    layout = layout_of(sizes)
    if layout is None or not takes_pictures(wanted):
        raise UsageError(
            f"{origin} is a picture, but input {spell_input(wanted)} does not take one. Give an .npy file."
        )
    batch, channels, height, width = _extent(image, wanted)
    check_size(batch * channels * height * width * 4, f"{origin}, as input {wanted.name!r},")
    white = _white_of(image, origin)
    pixels = np.stack([_resized(plane, width, height) for plane in _planes(image, channels, white)])
    lowest, highest = (0, 1) if is_float(dtype) else (-128, 127) if dtype == np.int8 else (0, 255)
    pixels = pixels / 255 if is_float(dtype) else np.rint(pixels).clip(0, 255) + lowest
    axes = [axis for axis in "NCHW" if axis in layout]
    tensor = np.repeat(pixels[np.newaxis], batch, axis=0)
    tensor = tensor.reshape([tensor.shape["NCHW".index(axis)] for axis in axes])
    note = (
        f"Pictures for {wanted.name!r} were read as {_COLOURS[channels]}, {layout}, from {lowest} to {highest}. "
        "If your application prepares them otherwise, give its tensor instead."
    )
    if image.mode in ("I", "F"):
        note += f" A 32-bit picture does not say what white is, so {white:,} was taken for it."
    return np.ascontiguousarray(tensor.transpose([axes.index(axis) for axis in layout]), dtype), note


def _white_of(image: Image, origin: str) -> int:
    if image.mode not in ("I", "F"):
        return 65535 if image.mode.startswith("I") else 255
    brightest = np.nanmax(np.asarray(image))
    for white in (1, 255, 65535) if image.mode == "F" else (255, 65535):
        if brightest <= white:
            return white
    raise UsageError(f"{origin} has values up to {brightest:,}, so its white is unknown. Scale it, and use numpy.save.")


def _planes(image: Image, channels: int, white: int) -> list[Array]:
    """Each channel from 0 to 255."""
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion would clip these at 255.
        grey = np.asarray(image, np.float64) / (white / 255)
        return [grey, grey, grey, np.full_like(grey, 255)][:channels]
    rgba = image.convert("RGBA")
    return [np.asarray(plane) for plane in ([rgba.convert("L")] if channels == 1 else rgba.split()[:channels])]


def _resized(plane: Array, width: int, height: int) -> Array:
    from PIL import Image

    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))
