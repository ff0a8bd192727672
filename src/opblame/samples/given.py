"""A tensor as the user gave it, before it is matched to an input of the model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from opblame.errors import UsageError
from opblame.model.graph import Input
from opblame.model.values import Array

if TYPE_CHECKING:
    from PIL.Image import Image

LARGEST_FILE = 2 * 2**30
LARGEST_TOTAL = 4 * 2**30


@dataclass(frozen=True, eq=False)
class Sound:
    """One channel between -1 and 1, with `rate` values a second."""

    wave: Array
    rate: int


@dataclass(frozen=True, eq=False)
class Given:
    """A tensor from the user.

    `data` is an array, the bytes of a raw dump, a picture or a sound. `origin` is how messages refer to it. `name`
    must be an input's name if it is `binding`; otherwise it is only a hint, such as a file's stem. A tensor that is
    `numbered` (`arr_1`, `input_1.pb`) may be matched by its place among the others. One that is `written_out` was read
    from text, which keeps no type and at most two axes.
    """

    data: Array | bytes | Image | Sound
    origin: str
    name: str = ""
    binding: bool = False
    numbered: bool = False
    written_out: bool = False


def check_size(size: int, origin: str) -> None:
    if size > LARGEST_FILE:
        raise UsageError(
            f"{origin} takes {size / 2**30:,.1f} GiB, over the limit of {LARGEST_FILE >> 30} GiB for an input. "
            "Use a smaller batch or size."
        )


def sizes_of(wanted: Input) -> list[int | None]:
    """The input's dimensions, with None for each that is free."""
    return [size if isinstance(size, int) and size >= 0 else None for size in wanted.shape or ()]


def spell_input(wanted: Input) -> str:
    dtype = "any type " if wanted.dtype is None else wanted.dtype.name
    shape = "..." if wanted.shape is None else ",".join("?" if size is None else str(size) for size in wanted.shape)
    return f"{wanted.name!r} ({dtype}[{shape}])"
