"""What the protobuf formats share in holding weights apart from their graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Protocol

from opblame.model.values import Array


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
