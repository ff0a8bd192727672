"""Reads which tensor an ONNX node's output comes from, on a target that has no onnx package."""

from __future__ import absolute_import, division

import mmap

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_MODEL_GRAPH, _GRAPH_NODE, _NODE_INPUT, _NODE_OUTPUT = 7, 1, 1, 2
_VARINT, _FIXED_64, _SIZED, _FIXED_32 = 0, 1, 2, 5


def first_inputs(path):
    # type: (str) -> dict[str, str]
    """Each node's first input, by its first output."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    sources = {}
    for graph in fields(data, (0, len(data)), _MODEL_GRAPH):
        for node in fields(data, graph, _GRAPH_NODE):
            ends = [next(fields(data, node, number), None) for number in (_NODE_OUTPUT, _NODE_INPUT)]
            if all(ends):
                output, source = [data[start:end].decode("utf-8") for start, end in ends]  # type: ignore[misc]
                sources[output] = source
    return sources


def fields(data, message, number):
    # type: (Any, tuple[int, int], int) -> Any
    """The start and end of each sized field with this number."""
    position, end = message
    while position < end:
        key, position = varint(data, position)
        size = {_FIXED_64: 8, _FIXED_32: 4}.get(key & 7, 0)
        if key & 7 in (_VARINT, _SIZED):
            value, position = varint(data, position)
            size = value if key & 7 == _SIZED else 0
        if key == number << 3 | _SIZED:
            yield position, position + size
        position += size


def varint(data, position):
    # type: (Any, int) -> tuple[int, int]
    value = shift = 0
    while True:
        byte, position = ord(data[position : position + 1]), position + 1
        value, shift = value | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return value, position
