"""Seeing what really ran where."""

from __future__ import absolute_import, division

import collections
import hashlib

from ....worker.adapter import Session, placed
from ....worker.hints import Any  # noqa: F401

_PLUMBING = ("Const", "Identity", "NoOp", "Placeholder", "PlaceholderWithDefault")


class Traced(Session):
    """A session whose first run fills in its `details`."""

    def __init__(self, v1, loaded, on_gpu):
        # type: (Any, Any, bool) -> None
        self.v1, self.loaded, self.on_gpu = v1, loaded, on_gpu

    def run(self, feeds):
        # type: (dict[str, Any]) -> Any
        if self.details:
            return self.loaded.run(feeds)
        options, metadata = self.v1.RunOptions(output_partition_graphs=True), self.v1.RunMetadata()
        outputs = self.loaded.run(feeds, options=options, run_metadata=metadata)
        self.details = placement(metadata.partition_graphs, self.on_gpu)
        return outputs

    def close(self):
        # type: () -> None
        self.loaded.close()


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
    if on_gpu:
        moved = [name for name in devices if devices[name] == "cpu"]
        details.update(placed("gpu", moved, len(moved) == len(devices)))
    return details
