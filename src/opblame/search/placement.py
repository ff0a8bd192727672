"""What it means for a verdict that some nodes ran on the CPU instead of the device."""

from __future__ import annotations

from collections.abc import Sequence

from opblame.model.graph import Graph, Node
from opblame.model.trial import Outcome
from opblame.text import counted, listed


def fallen_back(graph: Graph, outcome: Outcome) -> list[Node]:
    return [node for node in graph.nodes if outcome.placement and outcome.placement.fell_back(node)]


def counts(graph: Graph, outcome: Outcome, device: str) -> dict[str, int] | None:
    """None where the runtime cannot say."""
    if outcome.placement is None:
        return {"cpu": len(graph.nodes)} if outcome.status == "ran" and device == "cpu" else None
    fell = len(fallen_back(graph, outcome))
    found = {outcome.placement.device: len(graph.nodes) - fell}
    found[outcome.placement.instead] = found.get(outcome.placement.instead, 0) + fell
    return {place: count for place, count in found.items() if count}


def nothing_ran_there(outcome: Outcome) -> str:
    """Why there is no verdict on the device, if so."""
    if outcome.placement is None or not outcome.placement.took_none:
        return ""
    return (
        f"No node ran on {outcome.placement.device}: the runtime left the whole model to {outcome.placement.instead}, "
        "so there is no verdict on the device."
    )


def notes(graph: Graph, outcome: Outcome, displaced: Sequence[Node]) -> list[str]:
    """`displaced` ran on the device in the whole model, and on the CPU in some cut."""
    if outcome.placement is None:
        return []
    device, found = outcome.placement.device, []
    if fell := fallen_back(graph, outcome):
        names = listed(f"{node.name} ({node.op})" for node in fell)
        found.append(f"{counted(len(fell), 'node')} fell back, and went untested on {device}: {names}.")
    if others := sorted(set(outcome.placement.on_cpu).difference(node.name for node in graph.nodes)):
        found.append(f"These kernels fell back, and lie in a body or were named by the runtime: {listed(others)}.")
    if displaced:
        names = listed(node.name for node in displaced)
        found.append(
            f"These ran on {device} in the whole model and on the CPU in a cut, which clears nothing: {names}."
        )
    return found


def cost_of_a_fix(graph: Graph, outcome: Outcome, untouched: Outcome) -> list[str]:
    """A rewrite too may cure a fault by falling back."""
    before = untouched.placement
    moved = [node for node in fallen_back(graph, outcome) if not (before and before.fell_back(node))]
    if not moved or outcome.placement is None:
        return []
    device, instead = outcome.placement.device, outcome.placement.instead
    if outcome.placement.took_none:
        return [f"With the fix no node runs on {device}: the whole model runs on {instead}."]
    return [
        f"These run on {instead}, so their tensors are copied from and to {device}: {listed(n.name for n in moved)}."
    ]
