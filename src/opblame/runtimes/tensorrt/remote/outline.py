"""What an ONNX file declares, read on a target that has no onnx package."""

from __future__ import absolute_import, division

import mmap

from ...onnx_edges import fields, varint

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_GRAPH, _NODE, _OP_TYPE, _INPUT, _OUTPUT = 7, 1, 4, 11, 12
_NAME, _TYPE, _TENSOR_TYPE, _SHAPE, _DIMENSION = 1, 2, 1, 2, 1
_FIRST_FIELD_AS_NUMBER = b"\x08"
_TYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8"}


class Outline(object):
    """`shapes` are the inputs', with -1 for a dynamic axis. `types` are the outputs', where numpy has them."""

    def __init__(self, path):
        # type: (str) -> None
        with open(path, "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        whole = (0, len(self._data))
        self.shapes, self.types = {}, {}  # type: dict[str, list[int]], dict[str, str]
        try:
            self.ops = set(map(self._text, self._within(whole, _GRAPH, _NODE, _OP_TYPE)))
            for info in self._within(whole, _GRAPH, _INPUT):
                axes = self._within(info, _TYPE, _TENSOR_TYPE, _SHAPE, _DIMENSION)
                self.shapes[self._name(info)] = list(map(self._number, axes))
            for info in self._within(whole, _GRAPH, _OUTPUT):
                for kind in set(map(self._number, self._within(info, _TYPE, _TENSOR_TYPE))).intersection(_TYPES):
                    self.types[self._name(info)] = _TYPES[kind]
        except (TypeError, IndexError, UnicodeError):  # The parser will say what is wrong with it.
            self.ops = set()
        finally:
            self._data.close()

    def _within(self, message, *numbers):
        # type: (tuple[int, int], *int) -> list[tuple[int, int]]
        found = [message]
        for number in numbers:
            found = [inner for outer in found for inner in fields(self._data, outer, number)]
        return found

    def _text(self, span):
        # type: (tuple[int, int]) -> str
        return self._data[span[0] : span[1]].decode("utf-8")

    def _name(self, info):
        # type: (tuple[int, int]) -> str
        return self._text(self._within(info, _NAME)[0])

    def _number(self, message):
        # type: (tuple[int, int]) -> int
        """A dimension's size or a tensor's element type, which are each the first field. -1 if there is none."""
        start, end = message
        if start == end or self._data[start : start + 1] != _FIRST_FIELD_AS_NUMBER:
            return -1
        value = varint(self._data, start + 1)[0]
        return value if value < 2**63 else -1
