"""A run of nodes that is wrong in the model and right when cut out. What it needs may be any distance away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.values import is_finite
from opblame.search.bench import Bench
from opblame.search.measures import OverBudget
from opblame.search.narrow import MOST_NAMED, Narrowing
from opblame.search.symptom import Fault, Symptom
from opblame.text import listed


def find_distant_fault(bench: Bench, bordered: Truth, nodes: Sequence[Node], symptom: Symptom) -> Fault | None:
    """`bordered` exposes the run's inputs and its wrong output. None where exposing those may have made the symptom."""
    assert symptom.comparison is not None
    topology, result = bordered.topology, symptom.outcome.tensors
    borders = [name for name in topology.needs(nodes) if name in result]
    watched = [*borders, symptom.comparison.tensor]
    if not all(is_finite(result[name]) for name in borders):  # an overflowed copy of what was really read
        return None
    # A runtime may fuse across an exposed tensor. Runs at other offsets judge that fusion by its whole budget.
    across = bordered.part(topology.with_constants([*nodes, *(topology.producers[name] for name in borders)]), watched)
    if across is None or bench.examine(across) is not None:
        return None
    found = Narrowing(bench, bordered, symptom, measure=OverBudget(topology.with_constants(nodes)), watched=watched)
    fault = found.run().fault()
    if bench.judge(fault.piece, fault.symptom.outcome) is not None:  # the plain measure also holds for a shrunk piece
        fault = replace(fault, measure=None)
    return _told(fault, bordered, nodes)


def _told(fault: Fault, bordered: Truth, nodes: Sequence[Node]) -> Fault:
    left = fault.piece.graph.nodes
    wrong = [node for node in left if node in nodes]
    company = [node for node in left if node not in nodes and node not in bordered.topology.constant_nodes]
    if not (wrong and company and fault.nodes):
        return fault
    evidence = (
        f"The wrong values come from {listed(node.name for node in wrong)}, and only while "
        f"{listed(node.name for node in company)} {'is' if len(company) == 1 else 'are'} in the graph too, "
        "as when a buffer is reused too early."
    )
    if len(left) <= MOST_NAMED:
        return replace(fault, evidence=(*fault.evidence, evidence))
    return replace(fault, nodes=tuple(wrong), cause="optimizer", evidence=(evidence,))
