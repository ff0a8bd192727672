"""The first nodes of the original that the exported model does not reproduce."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from opblame.boundary.export.alignment import ALIKE, Alignment
from opblame.boundary.export.layouts import laid_out, orders
from opblame.boundary.export.pair import Pair, Twins
from opblame.judge.compare import relative_error
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.values import Array

_MOST_FOLDED = 3
_MOST_RETRACED = 30


@dataclass(frozen=True)
class Departure:
    """Where the two models part.

    `nodes` and `exported` lead from tensors that both models agree on to `twins`, on which they do not. With `skipped`,
    the export does nothing in place of the nodes. With `goes_on`, it has the original's output right, and computes more
    from it.
    """

    twins: Twins
    nodes: list[Node]
    exported: list[Node]
    skipped: bool
    goes_on: bool


def first_departure(alignment: Alignment, output: Twins, tolerance: float) -> Departure:
    return _Finder(alignment, tolerance).departure(output)


def values_of(pair: Pair, twins: Twins) -> tuple[Array, Array]:
    """The original's tensor, and the exported one in its layout if it has as many elements."""
    true = (pair.original.values([twins.original]) or {})[twins.original]
    found = _exported(pair, twins.exported)
    return true, laid_out(found, twins.order, true.shape) if found.size == true.size else found


class _Finder:
    def __init__(self, alignment: Alignment, tolerance: float) -> None:
        self.alignment, self.pair, self.tolerance = alignment, alignment.pair, tolerance
        equal = alignment.equal(tolerance)
        self.kept = {twins.original for twins in equal}
        self.right = {twins.exported for twins in equal}

    def departure(self, output: Twins) -> Departure:
        original, exported = self.pair.original, self.pair.exported
        # A tensor that the export folded away has no twin either, but then a later one has.
        lost = _behind(original, output.original, self.kept)
        found = (self._counterpart(node, name) for node in lost for name in node.outputs if name not in self.kept)
        twins = next(filter(None, found), output)
        while earlier := self._retraced(twins):
            twins = earlier
        nodes = _behind(original, twins.original, self.kept)
        nodes = [node for node in nodes if not self.alignment.signal.isdisjoint(node.outputs)] or nodes
        skipped = twins.exported in self.right
        ours = [] if skipped else _behind(exported, twins.exported, self.right)
        return Departure(twins, nodes, ours, skipped, output.original in self.kept)

    def _counterpart(self, node: Node, name: str) -> Twins | None:
        if name not in self.alignment.signal:
            return None
        named = {output for namesake in self.alignment.namesakes(node) for output in namesake.outputs} - self.right
        candidates = [twins for twins in self.alignment.by_original.get(name, ()) if twins.exported in named]
        if candidates:
            return self._with_what_was_folded(min(candidates, key=lambda twins: twins.error))
        closest = self.alignment.closest(name, ALIKE)
        return closest if closest and closest.exported not in self.right else None

    def _with_what_was_folded(self, twins: Twins) -> Twins:
        """A convolution keeps its name when it takes in the batch norm after it."""
        chain, consumers = [twins.original], self.pair.original.topology.consumers
        while len(chain) <= _MOST_FOLDED and len(readers := consumers.get(chain[-1], [])) == 1:
            if any(twins.exported not in node.outputs for node in self.alignment.namesakes(readers[0])):
                break
            chain.append(readers[0].outputs[0])
        later = [each for each in self.alignment.by_exported[twins.exported] if each.original in chain]
        best = min(later, key=lambda each: each.error)
        return best if best.error < ALIKE else twins

    def _earlier(self, twins: Twins) -> Iterator[Twins]:
        """Tensors on the way to these two that might be twins as well, the nearest first."""
        ours = _behind(self.pair.exported, twins.exported, self.right)
        places = {name: place for place, node in enumerate(ours) for name in node.inputs}
        theirs = _behind(self.pair.original, twins.original, self.kept)
        read = dict.fromkeys(name for node in reversed(theirs) for name in node.inputs if name not in self.kept)
        found = (
            each
            for name in read
            for each in sorted(
                (each for each in self.alignment.by_original.get(name, ()) if each.exported in places),
                key=lambda each: -places[each.exported],
            )[:_MOST_FOLDED]
        )
        return islice(found, _MOST_RETRACED)

    def _retraced(self, twins: Twins) -> Twins | None:
        """Earlier twins, if the original makes the export's later tensor from them. That clears the nodes between."""
        truth, later = self.pair.original, _exported(self.pair, twins.exported)
        for earlier in self._earlier(twins):
            nodes = truth.topology.ancestors([twins.original], until={*self.kept, earlier.original})
            if (given := truth.values(truth.topology.needs(nodes))) is None:
                continue
            true, found = given[earlier.original], _exported(self.pair, earlier.exported)
            for order in orders(found.shape, true.shape):
                given[earlier.original] = laid_out(found, order, true.shape).astype(true.dtype)
                steps = truth.replay.sweep(truth.piece.graph, given, bounded=False, nodes=nodes)
                made = next((step.values[twins.original].wide for step in steps if twins.original in step.values), None)
                if made is not None and self._equal(later, made):
                    return replace(earlier, order=order)
        return None

    def _equal(self, found: Array, true: Array) -> bool:
        layouts = (laid_out(found, order, true.shape) for order in orders(found.shape, true.shape))
        return any(relative_error(each, true) <= self.tolerance for each in layouts)


def _exported(pair: Pair, tensor: str) -> Array:
    return pair.real(pair.exported.values([tensor]) or {})[tensor]


def _behind(truth: Truth, tensor: str, until: set[str]) -> list[Node]:
    return [node for node in truth.topology.ancestors([tensor], until) if node not in truth.topology.static_nodes]
