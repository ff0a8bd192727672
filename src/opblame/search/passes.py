"""Choosing the pass through a body that deserves a search."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from opblame.judge.thresholds import AMONG_KERNELS
from opblame.judge.truth import Truth
from opblame.model.bodies import Pass, bodies_of
from opblame.model.graph import Graph, Node
from opblame.model.topology import Topology
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Value
from opblame.search.bench import Bench
from opblame.search.calls import in_one_session
from opblame.search.outputs import matches, output_error

_MOST_BYTES = 256 * 2**20


@dataclass
class Passes:
    """Up to about `most` passes through one body, evenly spread, with the first and the last. `count` is of all."""

    most: int
    count: int = 0
    _spread: list[Pass] = field(default_factory=list)
    _last: list[Pass] = field(default_factory=list)
    _stride: int = 1

    def add(self, new: Pass) -> None:
        if self.count % self._stride == 0:
            self._spread.append(new)
        self.count, self._last = self.count + 1, [new]
        size = sum(getattr(array, "nbytes", 0) for array in new.feeds.values())
        if len(self._spread) > max(2, min(self.most, _MOST_BYTES // max(size, 1))):
            self._spread, self._stride = self._spread[::2], 2 * self._stride

    @property
    def kept(self) -> list[Pass]:
        return list(dict.fromkeys([*self._spread, *self._last]))


def passes_of(bench: Bench, piece: Piece, node: Node, most: int) -> dict[str, Passes]:
    """By label, with true values."""
    graph, replay = piece.graph, bench.replay
    known = {name: Value.exact(array) for name, array in piece.feeds.items()}
    known |= {name: Value.exact(graph.constants[name]) for name in node.inputs if name in graph.constants}
    for step in replay.sweep(graph, piece.feeds, bounded=False, nodes=Topology(graph).ancestors(node.inputs)):
        known |= step.values
    found: dict[str, Passes] = defaultdict(lambda: Passes(most))

    def seen(new: Pass) -> None:
        replay.clock.check()
        found[new.label].add(new)

    if all(name in known for name in node.inputs if name):
        inputs = [known[name] if name else None for name in node.inputs]
        bodies_of(graph).follow(graph, node, inputs, replay.calculator(node, bounded=False), seen)
    return found


def worst_pass(
    bench: Bench, graph: Graph, node: Node, passes: Sequence[Pass], is_faithful: Callable[[Outcome], bool]
) -> tuple[Pass, Piece, Outcome] | None:
    """The first pass that is about as wrong as any, run in a session of its own.

    A body states few shapes, and a runtime may not take it so as a model. It then gets those of each pass.
    """
    for exact in (False, True):
        pieces = _as_pieces(graph, node, passes, exact)
        chosen = _first_of_the_worst(bench, pieces) if len(pieces) > 1 else next(iter(pieces), None)
        if chosen is not None and is_faithful(outcome := bench.run(pieces[chosen], runs=max(bench.runs, 2))):
            return chosen, pieces[chosen], outcome
    return None


def _as_pieces(graph: Graph, node: Node, passes: Sequence[Pass], exact: bool) -> dict[Pass, Piece]:
    pieces: dict[Pass, Piece] = {}
    made: dict[object, Graph] = {}
    for each in passes:
        if any(isinstance(fed, list) and not fed for fed in each.feeds.values()):  # it has no type to be fed as
            continue
        shapes = tuple(np.shape(fed) for fed in each.feeds.values() if exact and isinstance(fed, np.ndarray))
        if shapes not in made:
            made[shapes] = _live_part(bodies_of(graph).body(graph, node, each.label, each.feeds, exact=exact), each)
        if (body := made[shapes]).nodes:
            pieces[each] = Piece(body, {declared.name: each.feeds[declared.name] for declared in body.inputs})
    return pieces


def _live_part(body: Graph, given: Pass) -> Graph:
    """A body may hand on an input or a constant, and ignore others. Not every runtime takes that in a model."""
    topology = Topology(body)
    outputs = [name for name in dict.fromkeys(body.outputs) if name in topology.producers]
    nodes = topology.ancestors(outputs)
    return body.cut(nodes, {name: given.feeds[name] for name in topology.needs(nodes)}, outputs, {})


def _first_of_the_worst(bench: Bench, pieces: dict[Pass, Piece]) -> Pass:
    errors = []
    for piece, outcome in in_one_session(bench, list(pieces.values()), runs=1, spare_seconds=0):
        if outcome.status != "ran":
            errors.append(math.inf)
            break
        truth = Truth(piece, bench.replay)
        errors.append(0.0 if matches(outcome, truth.survey.outputs) else output_error(truth, outcome))
    bar = max(errors) / AMONG_KERNELS
    return next(each for each, error in zip(pieces, errors, strict=False) if error >= bar)
