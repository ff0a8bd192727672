"""The messages that a cut consists of."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping

from opblame.formats.graphdef.flow import role
from opblame.formats.graphdef.protos import NodeDef, control_inputs, data_inputs, split, with_inputs


def select(
    defs: Mapping[str, NodeDef],
    chosen: Collection[str],
    outputs: Collection[str],
    given: Collection[str],
    left_out: Container[str],
) -> dict[str, NodeDef]:
    """The `chosen` nodes with their constants, where `given` tensors come from outside and `left_out` nodes are gone.

    An assertion, or the dead side of a Merge, stays if all that it reads is there. Otherwise its edge is dropped.
    """

    def source(tensor: str) -> str:
        return tensor if tensor in defs or tensor in given else split(tensor)[0]

    kept, pending = set(), [*chosen, *map(source, outputs)]
    optional: list[str] = []
    while pending:
        if (name := pending.pop()) in kept or name in given or name in left_out:
            continue
        kept.add(name)
        node = defs[name]
        for each in map(source, data_inputs(node)):
            (optional if role(node) == "Merge" and each not in chosen else pending).append(each)
        optional += control_inputs(node)

    for start in dict.fromkeys(optional):
        riders, pending = set(), [start]
        while pending and pending[-1] not in left_out:
            if (name := pending.pop()) not in kept and name not in given and name not in riders:
                riders.add(name)
                pending += [*map(source, data_inputs(defs[name])), *control_inputs(defs[name])]
        if not pending:
            kept |= riders

    def without_loose_edges(node: NodeDef) -> NodeDef:
        data = [each for each in data_inputs(node) if source(each) in kept or each in given]
        controls = [f"^{each}" for each in control_inputs(node) if each in kept]
        if len(data) + len(controls) == len(node.input):
            return node
        node = with_inputs(node, [*data, *controls])
        if role(node) == "Merge":
            node.attr["N"].i = len(data)
        return node

    return {name: without_loose_edges(node) for name, node in defs.items() if name in kept}
