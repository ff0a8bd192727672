"""A fault inside a body as a site for the rules, which know nothing of bodies."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opblame.judge.truth import Truth
from opblame.model.bodies import bodies_of
from opblame.model.graph import Graph
from opblame.remedies.rule import Declined
from opblame.search.symptom import Enclosure, Fault

Close = Callable[[Graph], Graph]


def opened(graph: Graph, fault: Fault, truth: Truth) -> tuple[Graph, Truth, Close]:
    """The graph or body that has the fault's nodes, the truth there, and what puts a rewrite of it back in `graph`."""
    if not fault.within:
        return graph, truth, lambda rewritten: rewritten
    body, close = _descend(graph, fault.within)
    return body, fault.within[-1].truth, close


def _descend(graph: Graph, path: Sequence[Enclosure]) -> tuple[Graph, Close]:
    """It stops where a node is missing: in the fault's own piece, or after a remedy that replaced the node."""
    node = next((each for each in graph.nodes if path and each == path[0].node and each.bodies), None)
    if node is None:
        return graph, lambda rewritten: rewritten
    bodies, label = bodies_of(graph), path[0].label
    body, close_inner = _descend(bodies.body(graph, node, label, path[0].truth.piece.feeds), path[1:])

    def close(rewritten: Graph) -> Graph:
        try:
            return bodies.with_body(graph, node, label, close_inner(rewritten))
        except ValueError as error:
            raise Declined(str(error)) from error

    return body, close
