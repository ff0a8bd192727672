"""What the protobuf formats share in holding weights apart from their graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from opblame.model.values import Array

# The bytes that follow a tag, or its number, by wire type.
_FIXED_SIZES = {0: 0, 1: 8, 5: 4}


class Decodable(Protocol):
    @property
    def array(self) -> Array: ...


class Arrays(Mapping[str, Array]):
    """Weights by name, decoded when asked for."""

    def __init__(self, weights: Mapping[str, Decodable]) -> None:
        self._weights = weights

    def __getitem__(self, name: str) -> Array:
        return self._weights[name].array

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)


def field_start(number: int, length: int) -> bytes:
    """What precedes the `length` bytes of a length-delimited field, for a field number under 16."""
    encoded = bytearray([number << 3 | 2])
    while length > 0x7F:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])


def without(message: memoryview, path: Sequence[int]) -> tuple[bytes, list[memoryview | None]]:
    """The message with the bytes field at that path of field numbers taken out, and what each parent held there.

    A parser would copy the weights, and give another copy of each. Raises ValueError if the message is damaged.
    """
    kept: list[bytes | memoryview] = []
    taken: list[memoryview | None] = []
    for number, whole, content in _fields(message):
        if number != path[0] or content is None:
            kept.append(whole)
        elif len(path) == 1:
            taken = [content]
        else:
            inner, held = without(content, path[1:])
            kept += [field_start(number, len(inner)), inner]
            taken += held
    return b"".join(kept), taken or ([None] if len(path) == 1 else [])


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview | None]]:
    """Each field's number, all of its bytes, and its content if it is length-delimited."""
    start = 0
    while start < len(message):
        tag, at = _varint(message, start)
        if tag & 7 in (0, 2):
            value, at = _varint(message, at)
        end = at + (value if tag & 7 == 2 else _FIXED_SIZES.get(tag & 7, len(message)))
        if end > len(message):
            raise ValueError("a field runs past the end")
        yield tag >> 3, message[start:end], message[at:end] if tag & 7 == 2 else None
        start = end


def _varint(message: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise ValueError("a number has no end")
