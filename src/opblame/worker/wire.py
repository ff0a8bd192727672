"""Frames: a prefix, a JSON header and raw buffers. Needs no numpy, so that the supervisor can use it."""

from __future__ import absolute_import, division

import errno
import json
import struct
import sys

from .hints import Any  # noqa: F401

MAGIC = b"opb1"
PREFIX = struct.Struct("<4sIQ")
# A frame with no header says "still working".
HEARTBEAT = PREFIX.pack(MAGIC, 0, 0)
MAX_HEADER_BYTES = 64 << 20
MAX_PAYLOAD_BYTES = 32 << 30
CHUNK = 1 << 20
PY2 = sys.version_info[0] == 2
TEXT = type(b"".decode("ascii"))


class BadFrame(Exception):
    """What arrived is not a frame of this protocol, or is over its limits."""


def is_count(value):
    # type: (Any) -> bool
    return type(value).__name__ in ("int", "long") and value >= 0


def native(value):
    # type: (Any) -> Any
    """On Python 2, JSON's unicode as str, which is what old libraries and keyword arguments want."""
    if not PY2:
        return value
    if isinstance(value, dict):
        return {native(key): native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [native(item) for item in value]
    return value.encode("utf-8") if isinstance(value, TEXT) else value


def uninterrupted(function, *arguments):
    # type: (Any, *Any) -> Any
    """Python 2 does not retry a system call after a signal."""
    while True:
        try:
            return function(*arguments)
        except Exception as error:
            if error.args[:1] != (errno.EINTR,):
                raise


def fill(stream, buffer):
    # type: (Any, Any) -> Any
    view, done = memoryview(buffer), 0
    while done < len(view):
        count = uninterrupted(stream.readinto, view[done:])
        if not count:
            raise EOFError
        done += count
    return buffer


def write_all(stream, data):
    # type: (Any, Any) -> None
    view, done = memoryview(data), 0
    while done < len(view):
        done += uninterrupted(stream.write, view[done : done + CHUNK])


def chunks(stream, size):
    # type: (Any, int) -> Any
    while size:
        chunk = uninterrupted(stream.read, min(size, CHUNK))
        if not chunk:
            raise EOFError
        size -= len(chunk)
        yield chunk


def write_frame(stream, body, buffers=()):
    # type: (Any, Any, Any) -> None
    """Each buffer is flat, with items of one byte."""
    sizes = [len(buffer) for buffer in buffers]
    header = json.dumps({"body": body, "sizes": sizes}, separators=(",", ":")).encode("ascii")
    _check_limits(len(header), sum(sizes))
    write_all(stream, PREFIX.pack(MAGIC, len(header), sum(sizes)) + header)
    for buffer in buffers:
        if len(buffer):
            write_all(stream, buffer)


def _check_limits(header_size, payload_size):
    # type: (int, int) -> None
    if header_size > MAX_HEADER_BYTES or payload_size > MAX_PAYLOAD_BYTES:
        raise BadFrame("a frame of %d + %d bytes is over the limit of 64 MiB + 32 GiB" % (header_size, payload_size))


def read_prefix(stream):
    # type: (Any) -> tuple[int, int]
    magic, header_size, payload_size = PREFIX.unpack(bytes(fill(stream, bytearray(PREFIX.size))))
    if magic != MAGIC:
        raise BadFrame("a frame starts with %r" % magic)
    _check_limits(header_size, payload_size)
    return header_size, payload_size


def read_header(stream):
    # type: (Any) -> tuple[Any, list[int]]
    """The body, and the sizes of the buffers that follow it."""
    header_size, payload_size = read_prefix(stream)
    return parse_header(b"".join(chunks(stream, header_size)), payload_size)


def parse_header(text, payload_size):
    # type: (bytes, int) -> tuple[Any, list[int]]
    try:
        header = native(json.loads(text.decode("ascii")))
    except (ValueError, RuntimeError):  # The second is nesting too deep.
        raise BadFrame("a header is not JSON")
    sizes = header.get("sizes") if isinstance(header, dict) and "body" in header else None
    if not isinstance(sizes, list) or not all(map(is_count, sizes)) or sum(sizes) != payload_size:
        raise BadFrame("a header's sizes do not add up")
    return header["body"], sizes


def read_frame(stream, allocate=bytearray):
    # type: (Any, Any) -> tuple[Any, list[Any]]
    body, sizes = read_header(stream)
    return body, [fill(stream, allocate(size)) if size else allocate(0) for size in sizes]
