"""What each layer of the original loses by itself in a quantised or half-precision export."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from opblame.boundary.export.alignment import Alignment
from opblame.boundary.export.layouts import laid_back
from opblame.boundary.export.pair import Pair, Twins, Yardstick, gap
from opblame.judge.compare import relative_error
from opblame.judge.drift import Drift
from opblame.judge.metrics import L2
from opblame.judge.truth import Truth
from opblame.model.mixing import Grid, mixer_for
from opblame.model.trial import Piece
from opblame.model.values import Tensors, is_float
from opblame.search.bench import Bench
from opblame.search.precision.blame import Blame, blame
from opblame.search.precision.inquiry import Inquiry
from opblame.search.precision.reasons import MISCALIBRATED, of_activation
from opblame.search.precision.scoring import Scorer
from opblame.search.precision.spread import Spread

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


@dataclass(frozen=True)
class _OneSample:
    """The original of a pair."""

    yardstick: Yardstick
    graph: None = None
    doubts: tuple[str, ...] = ()

    def truth(self, piece: Piece) -> None:
        return None

    def beside(self, piece: Piece, result: Tensors) -> tuple[Tensors, Tensors]:
        return self.yardstick.like_the_original(result), self.yardstick.true


def blamed_quantizers(pair: Pair, allow: float) -> Blame | None:
    """By their effect on the outputs, measured on the target."""
    exported = pair.exported
    bench, piece = Bench(exported.replay.target, exported.replay), exported.piece
    scorer = Scorer(bench, [piece], _OneSample(pair.yardstick), L2, allow, is_near=False)
    mixer = mixer_for(piece.graph, exported.survey.types, None)
    return blame(Inquiry(scorer, mixer, exported)) if mixer and scorer.can_score else None


def miscalibrated_inputs(pair: Pair, drift: Drift) -> list[str]:
    """An input that arrives as levels is clipped before the model sees it. The control is the original fed the same."""
    told, original = [], pair.original
    for (name, given), twin in product(pair.given.items(), original.piece.feeds):
        levels, theirs = pair.exported.piece.feeds[name], original.piece.feeds[twin]
        if not pair.dialect.has_levels(name) or not np.array_equal(given, theirs):
            continue
        ends = np.iinfo(levels.dtype)
        zero, one = (pair.dialect.real(name, np.full_like(levels, level)).flat[0] for level in (0, 1))
        grid = Grid(np.array(one - zero), np.rint(np.array(-zero / (one - zero))), int(ends.min), int(ends.max))
        if (reason := of_activation(grid, Spread.of([given]), is_input=True)).kind in MISCALIBRATED:
            feeds = {**original.piece.feeds, twin: grid.rounded(theirs).astype(theirs.dtype)}
            moved = Truth(replace(original.piece, feeds=feeds), original.replay).survey.outputs[drift.output]
            if (error := gap(moved, pair.true[drift.output])) > drift.error / 4:
                told.append(f"The input {name} {reason.words}. That alone moves the original's output by {error:.2%}.")
    return told
