"""A graph as file parts.

Protobuf merges messages that are written one after another. So a large Const is a few bytes of framing followed by its
own untouched buffer.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from opblame.formats.graphdef.protos import AttrEntry, AttrValue, GraphDef, NodeDef, TensorProto, renamed
from opblame.formats.graphdef.tensors import Weight
from opblame.model.package import Parts
from opblame.model.stored import field_start


def free_name(wanted: str, taken: Collection[str]) -> str:
    numbered = (f"{wanted}_{number}" for number in range(1, len(taken) + 2))
    return wanted if wanted not in taken else next(name for name in numbered if name not in taken)


def aliases(defs: Mapping[str, NodeDef]) -> dict[str, str]:
    """Node names for the inputs and constants that stand for a later output of a node that was cut away."""
    return {name: free_name(name.replace(":", "_output_"), defs) for name in defs if ":" in name}


def parts(header: GraphDef, nodes: Sequence[NodeDef], weights: Mapping[str, Weight], names: Mapping[str, str]) -> Parts:
    found: Parts = []
    pending = bytearray()
    for node in nodes:
        weight = weights.get(node.name)
        body, size = renamed(node, names).SerializeToString(deterministic=True), 0
        if weight is not None:
            size = weight.blob.data.nbytes if weight.blob else 0
            body += _value(weight.header, size)
        pending += field_start(GraphDef.NODE_FIELD_NUMBER, len(body) + size) + body
        if weight is not None and weight.blob is not None:
            found += [bytes(pending), weight.blob]
            pending.clear()
    return [*found, bytes(pending) + header.SerializeToString(deterministic=True)]


def _value(header: TensorProto, size: int) -> bytes:
    """The attribute `value`, up to where its `size` bytes of content begin."""
    start: bytes = header.SerializeToString()
    if size:
        start += field_start(TensorProto.TENSOR_CONTENT_FIELD_NUMBER, size)
    for number in (AttrValue.TENSOR_FIELD_NUMBER, AttrEntry.VALUE_FIELD_NUMBER):
        start = field_start(number, len(start) + size) + start
    start = bytes(AttrEntry(key="value").SerializeToString()) + start
    return field_start(NodeDef.ATTR_FIELD_NUMBER, len(start) + size) + start
