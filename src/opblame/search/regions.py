"""Faults that looking hides: every op is right with its tensors exposed, and the untouched model is not."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opblame.judge.compare import Comparison, norm
from opblame.judge.thresholds import GROSS, GROSS_EPSILONS
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors, is_float
from opblame.search.bench import Bench
from opblame.search.distant import find_distant_fault
from opblame.search.narrow import LARGEST_PATTERN, Narrowing
from opblame.search.outputs import output_error
from opblame.search.quantized import as_quantized
from opblame.search.sketches import is_worth_sketching, makers, sketch_piece
from opblame.search.symptom import Fault, Symptom

_WIDE, _NARROW = 32, 8


def find_region_faults(bench: Bench, truth: Truth, outcome: Outcome, *, suspect: bool, blind: bool) -> list[Fault]:
    """`suspect` says that the untouched outputs are much further from the truth than the exposed ones.

    `blind` says that the outputs cannot tell: even the exposed ones have no distance, as text or another shape.
    """
    active = [node for node in truth.topology.depth_first() if node not in truth.topology.static_nodes]
    small = len(active) <= LARGEST_PATTERN
    if small and (faults := _from_whole(bench, truth, outcome)):
        return faults
    plans = [(_NARROW, 0), (_NARROW, _NARROW // 2), (_WIDE, 0), (_WIDE, _WIDE // 2)]
    if suspect and is_worth_sketching(bench, truth) and not truth.survey.is_quantized:
        for width, offset in plans:
            if fault := _from_sketches(bench, truth, _bordered(truth, active, width, offset)):
                return [fault]
    plans.reverse()
    if suspect or blind:  # some faults show only when the region's very first input is exact
        plans += [(_NARROW, offset) for offset in range(_NARROW) if offset % (_NARROW // 2)]
    for number, (width, offset) in enumerate(plans, 1):
        bench.progress(f"Looking for nodes that are wrong together: pass {number} of {len(plans)}")
        piece = _bordered(truth, active, width, offset)
        if faults := list(_from_segments(bench, truth, piece, outcome, suspect)):
            return faults
    return [] if small else _from_whole(bench, truth, outcome)


def _from_whole(bench: Bench, truth: Truth, outcome: Outcome) -> list[Fault]:
    symptom = bench.judge(truth.piece, outcome)
    return [] if symptom is None else [Narrowing(bench, truth, symptom).run().fault()]


def _bordered(truth: Truth, active: Sequence[Node], width: int, offset: int) -> Piece | None:
    """The whole piece with only the borders between runs of `width` nodes exposed, so fusions within a run survive."""
    graph, topology = truth.piece.graph, truth.topology
    if len(active) <= (offset or width):
        return None
    starts = range(offset - width if offset else 0, len(active), width)
    borders = [name for start in starts for name in topology.frontier(active[max(start, 0) : start + width])]
    borders = [name if name in graph.outputs else as_quantized(truth, name) for name in borders]
    made = (name for name in (*borders, *graph.outputs) if name in topology.producers)
    return truth.part(graph.nodes, list(dict.fromkeys(made)))


def _narrow_segment(bench: Bench, truth: Truth, nodes: Sequence[Node], given: Tensors) -> Fault | None:
    topology = truth.topology
    active = [node for node in nodes if node not in topology.static_nodes] or nodes
    segment = truth.part(topology.with_constants(active), given=given)
    if segment is None or (symptom := bench.examine(segment)) is None or symptom.comparison is None:
        return None
    return Narrowing(bench, Truth(segment, bench.replay), symptom).run().fault()


def _from_sketches(bench: Bench, truth: Truth, piece: Piece | None) -> Fault | None:
    """The first border that is not cleared points to a run, and only that run is fetched and judged."""
    sketched = None if piece is None else sketch_piece(bench, truth, piece)
    if sketched is None or not sketched.uncleared:
        return None
    nodes = makers(truth, sketched.uncleared[:1], sketched)
    fault = _narrow_segment(bench, truth, nodes, {})
    comparison = fault.symptom.comparison if fault else None
    return fault if comparison is not None and _is_gross(bench, comparison) else None


def _from_segments(
    bench: Bench, truth: Truth, piece: Piece | None, untouched: Outcome, suspect: bool
) -> Iterator[Fault]:
    """Each run is judged on the inputs that the target gave it, against a budget that stays tight in a deep model."""
    if piece is None or (outcome := bench.run(piece)).status != "ran":
        return
    topology = truth.topology
    blamed: set[Node] = set()
    matters = suspect or output_error(truth, untouched) > bench.allow
    for result in (outcome.tensors, *outcome.variants):
        for comparison in _failures(bench, truth, result):
            nodes = topology.ancestors([comparison.tensor], until=result)
            gross = _is_gross(bench, comparison)
            if not blamed.isdisjoint(nodes) or not (gross or suspect):
                continue
            fault = _narrow_segment(bench, truth, nodes, result)
            is_short = len(set(nodes) - topology.static_nodes) <= _NARROW
            if fault is None and gross and matters and is_short and not blamed:
                symptom = Symptom(outcome, comparison)
                if (distant := find_distant_fault(bench, Truth(piece, bench.replay), nodes, symptom)) is not None:
                    yield distant
                    return
            if fault is not None and (gross or _matters(bench, truth, fault, untouched)):
                blamed.update(node for node in fault.nodes if node not in topology.constant_nodes)
                yield fault


def _failures(bench: Bench, truth: Truth, result: Tensors) -> Iterator[Comparison]:
    for step in bench.replay.sweep(truth.piece.graph, truth.piece.feeds, result):
        yield from (comparison for comparison in step.comparisons if comparison.fails)


def _is_gross(bench: Bench, comparison: Comparison) -> bool:
    """Optimisers regroup sums all the time. That passes the written order's budget only in values near zero."""
    expected = comparison.expected
    if not is_float(expected.dtype) or not expected.array.size:
        return True
    typical = norm(np.nan_to_num(expected.wide, posinf=0, neginf=0)) / math.sqrt(expected.array.size)
    epsilon = bench.replay.arithmetic.operands(expected.dtype)
    return comparison.deviation.largest > typical * max(GROSS, GROSS_EPSILONS * epsilon)


def _matters(bench: Bench, truth: Truth, fault: Fault, untouched: Outcome) -> bool:
    """Whether the outputs heal when the region's results are replaced by true ones."""
    rest = [node for node in truth.piece.graph.nodes if node not in fault.nodes]
    piece = truth.part(rest, truth.topology.frontier(rest))
    if piece is None:
        return True
    healed = bench.run(piece)
    return healed.status == "ran" and output_error(truth, healed) < output_error(truth, untouched) / 2
