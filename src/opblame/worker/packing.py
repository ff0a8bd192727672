"""JSON with arrays and bytes in it, as a frame's body and buffers. Whatever is unpacked is checked first."""

from __future__ import absolute_import, division

import re

import numpy as np

from . import wire
from .hints import Any  # noqa: F401
from .wire import BadFrame

TAG = "$"
MAX_RANK = 32
_DTYPE = re.compile(r"(\|b1|\|[iu]1|[<>]([iuf][248]|c8|c16|U[1-9]\d{0,6})|\|S[1-9]\d{0,6})\Z")


def pack(value):
    # type: (Any) -> tuple[Any, list[Any]]
    """Contiguous arrays are not copied. On Python 2, str is text and bytearray is bytes."""
    buffers = []  # type: list[Any]
    return _pack(value, buffers), buffers


def _pack(value, buffers):
    # type: (Any, list[Any]) -> Any
    if isinstance(value, np.ndarray):
        return _pack_array(value, buffers)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else value
    if isinstance(value, (bytes, bytearray, memoryview)):
        buffers.append(value.tobytes() if isinstance(value, memoryview) else value)
        return {TAG: "bytes", "buffer": len(buffers) - 1}
    if isinstance(value, (list, tuple)):
        return [_pack(item, buffers) for item in value]
    if hasattr(value, "items"):
        if TAG not in value and all(isinstance(key, (str, wire.TEXT)) for key in value):
            return {key: _pack(item, buffers) for key, item in value.items()}
        return {TAG: "map", "items": [_pack(pair, buffers) for pair in value.items()]}
    return value


def _pack_array(array, buffers):
    # type: (Any, list[Any]) -> Any
    shape = list(array.shape)
    if array.dtype.kind == "O":
        items = array.reshape(-1).tolist()
        if not all(isinstance(item, (bytes, wire.TEXT)) for item in items):
            raise TypeError("an array of objects can travel only if it holds strings")
        binary = all(isinstance(item, bytes) for item in items)
        encoding = "latin-1" if binary else "utf-8"
        texts = [item.decode(encoding, "replace") if isinstance(item, bytes) else item for item in items]
        return {TAG: "strings", "shape": shape, "binary": binary, "items": texts}
    if not _DTYPE.match(array.dtype.str) or array.dtype.isbuiltin == 2:
        raise TypeError("arrays of %s cannot travel: cast them to one of numpy's own types" % array.dtype.name)
    buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8) if array.size else b"")
    return {TAG: "array", "dtype": array.dtype.str, "shape": shape, "buffer": len(buffers) - 1}


def unpack(body, buffers):
    # type: (Any, list[Any]) -> Any
    try:
        return _unpack(body, dict(enumerate(buffers)))
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise BadFrame("a value is malformed (%s: %.80s)" % (type(error).__name__, error))


def _unpack(body, unused):
    # type: (Any, dict[int, Any]) -> Any
    if isinstance(body, list):
        return [_unpack(item, unused) for item in body]
    if not isinstance(body, dict):
        return body
    if TAG not in body:
        return {key: _unpack(item, unused) for key, item in body.items()}
    if body[TAG] == "map":
        return dict(_unpack(body["items"], unused))
    if body[TAG] == "bytes":
        return memoryview(unused.pop(body["buffer"])).tobytes()
    shape = body["shape"]
    if not isinstance(shape, list) or len(shape) > MAX_RANK or not all(map(wire.is_count, shape)):
        raise ValueError("not a shape")
    if body[TAG] == "strings":
        return _unpack_strings(body["items"], body["binary"]).reshape(shape)
    if body[TAG] != "array" or not _DTYPE.match(body["dtype"]):
        raise ValueError("unknown type")
    dtype, buffer = np.dtype(body["dtype"]), unused.pop(body["buffer"])
    flat = np.frombuffer(buffer, dtype) if len(buffer) else np.empty(0, dtype)
    if dtype.kind == "U" and flat.size and flat.view(dtype.str[0] + "u4").max() > 0x10FFFF:
        raise ValueError("not Unicode")
    return flat.astype(dtype.newbyteorder("="), copy=False).reshape(shape)


def _unpack_strings(items, binary):
    # type: (Any, bool) -> Any
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("not strings")
    flat = np.empty(len(items), object)
    for index, item in enumerate(items):
        text = item.decode("utf-8") if isinstance(item, bytes) else item
        flat[index] = text.encode("latin-1") if binary else text
    return flat


def send(stream, value):
    # type: (Any, Any) -> None
    wire.write_frame(stream, *pack(value))


def receive(stream):
    # type: (Any) -> Any
    # np.empty touches no page, so a size that is claimed and never sent costs no memory.
    return unpack(*wire.read_frame(stream, lambda size: np.empty(size, np.uint8)))
