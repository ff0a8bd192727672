"""Running a loaded graph, and seeing what really ran where."""

from __future__ import absolute_import, division

import collections
import contextlib
import hashlib
import re

import numpy as np

from ....worker.adapter import Refused, Session, describe

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

_PLUMBING = ("Const", "Identity", "NoOp", "Placeholder", "PlaceholderWithDefault")
_NAMED_IN_A_NOTE = 5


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
    def __init__(self, v1, session, placeholders, fetches):
        # type: (Any, Any, dict[str, Any], list[Any]) -> None
        self.v1, self.session, self.placeholders, self.fetches = v1, session, placeholders, fetches
        self.on_gpu = self.traces = False
        self.marker = None  # type: Any
        self.details = {}

    def watch(self, on_gpu, options):
        # type: (bool, dict[str, Any]) -> None
        """The graph that really ran comes with a copy of its weights, so it is asked for only when wanted."""
        self.on_gpu, self.traces = on_gpu, bool(on_gpu or options.get("trace"))

    def run(self, feeds):
        # type: (dict[str, Any]) -> list[Any]
        values = {tensor: _fed(feeds[name]) for name, tensor in self.placeholders.items()}
        if self.marker is not None:
            self.marker.mark()
        tracing = {}
        if self.traces:
            tracing = {
                "options": self.v1.RunOptions(output_partition_graphs=True),
                "run_metadata": self.v1.RunMetadata(),
            }
        with refusals():
            outputs = self.session.run(self.fetches, values, **tracing)
        if self.traces:
            self.details.update(placement(tracing["run_metadata"].partition_graphs, self.on_gpu))
            self.traces = False
        return [_plain(output) for output in outputs]

    def close(self):
        # type: () -> None
        self.session.close()
        if self.marker is not None:
            self.marker.session.close()


def placement(partitions, on_gpu):
    # type: (Any, bool) -> dict[str, Any]
    """`devices` says where each node ran, `ops` counts the kernels, and `graph` changes whenever the graph does."""
    nodes = [
        node
        for partition in partitions
        for node in partition.node
        if node.op not in _PLUMBING and not node.op.startswith(("_Arg", "_Retval", "_Send", "_Recv", "_Host"))
    ]
    devices = {node.name: "gpu" if "GPU" in node.device.upper() else "cpu" for node in nodes}
    wiring = sorted(repr((node.name, node.op, list(node.input), node.device)) for node in nodes)
    details = {
        "devices": devices,
        "ops": dict(collections.Counter(node.op for node in nodes)),
        "graph": hashlib.sha256("".join(wiring).encode("utf-8")).hexdigest(),
    }  # type: dict[str, Any]
    moved = ["%s (%s)" % (node.name, node.op) for node in nodes if devices[node.name] == "cpu"]
    if on_gpu and moved:
        listed = ", ".join(moved[:_NAMED_IN_A_NOTE]) + ", ..." * (len(moved) > _NAMED_IN_A_NOTE)
        details["notes"] = [
            "TensorFlow ran %d of %d ops on the CPU, not the GPU: %s." % (len(moved), len(nodes), listed)
        ]
    return details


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
