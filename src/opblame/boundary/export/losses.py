"""What each layer of the original loses by itself in a quantised or half-precision export."""

from __future__ import annotations

from dataclasses import replace

from opblame.boundary.export.alignment import Alignment
from opblame.boundary.export.layouts import laid_back
from opblame.boundary.export.pair import Pair, Twins, gap
from opblame.judge.compare import relative_error
from opblame.model.values import is_float

_ALIKE = 0.7
_MOST_NAMED = 3


def losing_most(pair: Pair, *, by_slice: bool) -> list[Twins]:
    """Each error is the layer's own, since the export is fed the original's values wherever the two have twins."""
    alignment, exported = Alignment(pair), pair.exported
    types, shapes = pair.original.survey.types, exported.survey.types
    found = (alignment.closest(name, _ALIKE) for name, (dtype, _) in types.items() if is_float(dtype))
    paired = {twins.exported: twins for twins in (_as_read(alignment, each) for each in found if each)}
    paired |= {twins.exported: twins for twins in pair.outputs if twins.original in types}
    true = pair.original.values(twins.original for twins in paired.values()) or {}
    real = {
        name: laid_back(true[twins.original], twins.order, shapes[name][1])
        for name, twins in paired.items()
        if name in shapes and any(each.original == twins.original for each in alignment.by_exported[name])
    }
    given = {name: pair.dialect.stored(name, array).astype(shapes[name][0]) for name, array in real.items()}
    measure = gap if by_slice else relative_error
    replay, losses = replace(exported.replay, readings_are_open=False), []
    for step in replay.sweep(exported.piece.graph, exported.piece.feeds, given, bounded=False):
        for name in (name for name in step.values if name in real):
            losses.append(
                replace(paired[name], error=measure(pair.dialect.real(name, step.values[name].wide), real[name]))
            )
    worst = sorted(losses, key=lambda twins: -twins.error)[:_MOST_NAMED]
    return [twins for twins in worst if twins.error >= worst[0].error / 4]


def _as_read(alignment: Alignment, twins: Twins) -> Twins:
    """A layer's result is what is left of it after the quantising and dequantising that follow."""
    topology, name = alignment.pair.exported.topology, twins.exported
    for op in ("QuantizeLinear", "DequantizeLinear"):
        readers = topology.consumers.get(name, [])
        if not readers or any(node.op != op for node in readers):
            return twins
        name = readers[0].outputs[0]
    # Their range may stand in for a ReLU, and then what is left is the next layer's result.
    nearest = min(alignment.by_exported[name], key=lambda each: each.error)
    return nearest if nearest.original == twins.original else twins
