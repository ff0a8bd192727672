"""Running a loaded graph."""

from __future__ import absolute_import, division

import contextlib
import re

import numpy as np

from ....worker.adapter import Refused, Session, describe
from ....worker.hints import Any  # noqa: F401


@contextlib.contextmanager
def refusals():
    # type: () -> Any
    """Without the Python stack that TensorFlow adds, which only shows how opblame loaded the graph."""
    try:
        yield
    except Exception as error:
        message = re.split(r"\n\s*(?:Caused by op|Original stack trace|Errors may have originated)", describe(error))[0]
        message = re.sub(r"(?s)Detected at node .*?\n(?:Node: '[^\n]*'\n|(?=\S))", "", message)
        message = re.sub(r"(?s)\[\[\W*[nN]ode:? ([^\s}]+).*?\]\]", r"(node \1)", message)
        raise Refused(message.replace("Graph execution error:", "").strip() or describe(error))


class Loaded(Session):
    def __init__(self, session, placeholders, fetches):
        # type: (Any, dict[str, Any], list[Any]) -> None
        self.session, self.placeholders, self.fetches = session, placeholders, fetches
        self.marker = None  # type: Any

    def run(self, feeds, **tracing):
        # type: (dict[str, Any], **Any) -> list[Any]
        values = {tensor: _fed(feeds[name]) for name, tensor in self.placeholders.items()}
        if self.marker is not None:
            self.marker.mark()
        with refusals():
            outputs = self.session.run(self.fetches, values, **tracing)
        return [_plain(output) for output in outputs]

    def close(self):
        # type: () -> None
        self.session.close()
        if self.marker is not None:
            self.marker.session.close()


def _fed(array):
    # type: (Any) -> Any
    return array.astype(object) if array.dtype.kind in "SU" else array


def _plain(output):
    # type: (Any) -> Any
    """In a type that numpy has by itself."""
    array = np.asarray(output, object) if isinstance(output, bytes) else np.asarray(output)
    if array.dtype.names:  # quantised
        return array.view(array.dtype[0])
    return array.astype(np.float32) if "float" in array.dtype.name and array.dtype.isbuiltin == 2 else array
