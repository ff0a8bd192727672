"""From a failing piece to the fewest nodes that fail the same way."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from opblame.findings import Cause, Verdict
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.outputs import matches
from opblame.search.placement import fallen_back
from opblame.search.symptom import Fault, Measure, Symptom

# A region of more nodes than this says little of where the fault is.
MOST_NAMED = 8
# Up to this many nodes, bisecting is cheap and a budget is still tight.
LARGEST_PATTERN = 48
DOES = {"refused": "refuses", "crashed": "crashes on", "hung": "hangs on"}
_WITHOUT_NODES: dict[Verdict, Cause] = {"differs": "unknown", "refused": "unsupported", "crashed": "crash"}


class Narrowing:
    """The search for a failing piece's smallest failing part. `piece` and `symptom` are of the smallest seen so far.

    Parts are judged by `measure`. Those of the `watched` tensors that a part makes are exposed beside its sinks.
    """

    def __init__(
        self,
        bench: Bench,
        truth: Truth,
        symptom: Symptom,
        *,
        measure: Measure | None = None,
        watched: Collection[str] = (),
    ) -> None:
        self._bench, self._truth, self._first = bench, truth, symptom
        self._measure, self._watched, self._topology = measure, watched, truth.topology
        self._tried: set[frozenset[Node]] = set()
        self._right: set[frozenset[Node]] = set()
        self._displaced: set[frozenset[Node]] = set()
        self._saw_another_symptom = False
        self.piece: Piece = truth.piece
        self.symptom = symptom

    def fault(self, *evidence: str) -> Fault:
        """Blames the nodes that are left, unless they are left only because no part could stand in for the whole."""
        if self._is_stuck:
            said = "No smaller part of the model shows it, so no node is named."
            cause = _WITHOUT_NODES[self.symptom.verdict]
            return Fault((), self.piece, self.symptom, cause, (*evidence, said), self._measure)
        found = Fault.shown_by(self.piece, self.symptom, *evidence, self._what_was_seen())
        if found.cause == "optimizer" and any(part < frozenset(self._nodes) for part in self._displaced):
            said = "Smaller parts fell back to the CPU, and so clear nothing: one of these nodes may be wrong alone."
            found = replace(found, cause="unknown", evidence=(*found.evidence, said))
        return replace(found, measure=self._measure)

    @property
    def _is_stuck(self) -> bool:
        graph = self.piece.graph
        if len(self._active) < 2 or len(graph.nodes) < len(self._truth.piece.graph.nodes):
            return False
        # An eager model's parts are replayed, and only the whole goes through its own code or a compiler.
        runs_otherwise = trace_of(graph).runs_code
        return runs_otherwise or self._saw_another_symptom or len(self._active) > LARGEST_PATTERN

    def _what_was_seen(self) -> str:
        nodes, does = frozenset(self._nodes), DOES.get(self.symptom.outcome.status)
        if len(nodes) == 1:
            return (
                f"The target {does} it when it is run alone."
                if does
                else "It is wrong when run alone, on exact inputs."
            )
        together = (
            f"The target {does} these nodes together" if does else "These nodes are wrong together, on exact inputs"
        )
        if not all(nodes - {node} in self._right for node in nodes):
            return f"{together}. No smaller part of them was seen to fail in that way."
        return f"{together}, and {'not' if does else 'right'} when any one of them is left out."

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
        watched = [name for node in nodes for name in node.outputs if name in self._watched]
        outputs = list(dict.fromkeys([*self._topology.sinks(nodes), *watched])) if watched else None
        piece = self._truth.part(nodes, outputs)
        if piece is None or len(piece.graph.nodes) >= len(self._nodes):
            return False
        outcome, symptom = self._bench.adopt_precision(self._bench.run(piece)), None  # the whole may not have run
        # Spares the cost of budgets. The last pass does without: a cause may be far slighter than its effect.
        if self._first.comparison is not None and roughly and self._is_plainly_right(outcome):
            self._tried.remove(region)
        elif self._first.comparison is not None or outcome.status != "ran":
            symptom = self._bench.judge(piece, outcome, self._measure)
        if symptom is None:
            moved = set(fallen_back(piece.graph, outcome)).difference(fallen_back(piece.graph, self._first.outcome))
            (self._displaced if moved and self._first.outcome.placement else self._right).add(region)
            return False
        if not symptom.is_like(self._first):
            self._saw_another_symptom = True
            return False
        self.piece, self.symptom = piece, symptom
        return True

    def _is_plainly_right(self, outcome: Outcome) -> bool:
        return outcome.status == "ran" and matches(outcome, self._truth.values(outcome.tensors) or {})

    def _follow_hints(self) -> None:
        """A message may name an innocent or invented node, so a name in it only chooses what to try first."""
        words = set(re.findall(r"[^\s'\"(),;\[\]{}]+", self._first.outcome.message))
        words |= {part for word in words for part in (word.strip(".:"), *word.split(":"))}
        named = [node for node in self._nodes if node.own_name in words] or [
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
