"""Marker bytes put where a runtime is about to write. What still holds them afterwards was never written.

A trial's options carry "marker", a byte, and "outputs", each output's {"shape", "dtype"} or None. The C heap is
marked here for every runtime. An adapter adds what that cannot reach: it turns its own memory pool off, binds marked
output buffers, or fills and frees blocks on its device before each run.
"""

from __future__ import absolute_import, division

import contextlib

import numpy as np

from .hints import Any  # noqa: F401
from .machine import call_libc

_M_PERTURB = -6


@contextlib.contextmanager
def marked_heap(marker):
    # type: (int | None) -> Any
    """glibc fills each new block with the complement of its M_PERTURB byte. Other C libraries are left alone."""
    if marker is None:
        yield
        return
    call_libc("mallopt", _M_PERTURB, marker ^ 0xFF)
    try:
        yield
    finally:
        call_libc("mallopt", _M_PERTURB, 0)


def marked(output, marker):
    # type: (dict[str, Any], int) -> Any
    """A new array for one of the option's outputs, with the marker in every byte."""
    array = np.empty(output["shape"], str(output["dtype"]))
    array.reshape(-1).view(np.uint8)[:] = marker
    return array
