"""From a failing piece to the fewest nodes that fail the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from opblame.formats.graph import Node
from opblame.judge.truth import Piece, Truth
from opblame.search.bench import Bench
from opblame.search.outputs import matches
from opblame.search.symptom import Symptom


class Narrowing:
    """Passes only propose. `piece` and `symptom` are always those of the smallest region seen to fail."""

    def __init__(self, bench: Bench, truth: Truth, symptom: Symptom) -> None:
        self._bench, self._truth, self._first = bench, truth, symptom
        self._topology = truth.topology
        self._tried: set[frozenset[Node]] = set()
        self.piece: Piece = truth.piece
        self.symptom = symptom

    def run(self) -> Narrowing:
        self._follow_hints()
        self._bisect(lambda nodes, count: nodes[:count])
        self._keep_ancestors()
        self._bisect(lambda nodes, count: nodes[-count:])
        self._drop()
        return self

    @property
    def _nodes(self) -> Sequence[Node]:
        return self.piece.graph.nodes

    @property
    def _active(self) -> list[Node]:
        return [node for node in self._nodes if node not in self._topology.constant_nodes]

    def _fails(self, nodes: Sequence[Node], *, roughly: bool = False) -> bool:
        region = frozenset(nodes)
        if not region or region in self._tried or len(region) >= len(self._nodes):
            return False
        self._tried.add(region)
        self._bench.progress(f"Narrowing down: {len(self._nodes):,} nodes left")
        piece = self._truth.part(nodes)
        if piece is None or len(piece.graph.nodes) >= len(self._nodes):
            return False
        outcome = self._bench.run(piece)
        if self._first.comparison is None and outcome.status == "ran":
            return False
        # Spares the cost of budgets. The last pass does without: a cause may be far slighter than its effect.
        if roughly and outcome.status == "ran" and matches(outcome, self._truth.values(outcome.tensors) or {}):
            self._tried.remove(region)
            return False
        symptom = self._bench.judge(piece, outcome)
        if symptom is None or not symptom.is_like(self._first):
            return False
        self.piece, self.symptom = piece, symptom
        return True

    def _follow_hints(self) -> None:
        """A message may name an innocent or invented node, so a name in it only chooses what to try first."""
        words = set(re.findall(r"[^\s'\"(),;\[\]{}]+", self._first.outcome.message))
        words |= {part for word in words for part in (word.strip(".:"), *word.split(":"))}
        named = [node for node in self._nodes if node.name in words] or [
            node for node in self._nodes if node.op in words
        ]
        any(self._fails(self._topology.with_constants([node])) for node in named[:2])

    def _bisect(self, take: Callable[[list[Node], int], list[Node]]) -> None:
        nodes = self._active
        passing, failing = 0, len(nodes)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if self._fails(self._topology.with_constants(take(nodes, middle)), roughly=True):
                failing = middle
            else:
                passing = middle

    def _keep_ancestors(self) -> None:
        """The last node of the shortest failing prefix is needed, and side branches seldom are."""
        if active := self._active:
            self._fails(self._topology.ancestors(active[-1].outputs))

    def _drop(self) -> None:
        size = max(1, len(self._nodes) // 8)
        while True:
            before = list(self._nodes)
            for start in range(0, len(before), size):
                dropped = set(before[start : start + size])
                self._fails([node for node in self._nodes if node not in dropped])
            if size == 1 and len(self._nodes) == len(before):
                return
            size = max(1, size // 2)
