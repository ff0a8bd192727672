"""An export that is right in its first step and wrong in a later one: it froze something that should move."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from opblame.findings import Finding
from opblame.judge.replay import Replay
from opblame.judge.thresholds import NEARER
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Node
from opblame.model.topology import Topology
from opblame.model.trial import Piece
from opblame.model.values import Array, Tensors, is_float
from opblame.search.outputs import distance
from opblame.search.sealed import Ruling
from opblame.search.steps.scan import Scan, Step, Steps

_ADVICE = (
    "The first step is right, so look there for what the export froze: the cache's length, the positions, "
    "or the size of a table. Export it from a call that has a cache, with the cache's length free."
)
_MOST_TRIED = 8


def cannot_go_on(replay: Replay, piece: Piece, step: Step) -> Ruling | None:
    """For a later step that the original computes and the target does not. None unless the replay fails on it too."""
    replay = replace(replay, loans={})
    for node in Truth(piece, replay).survey.out_of_reach[:1]:
        if (loan := replay.loans.get(node)) is not None and loan.invalid:
            finding = Finding(
                nodes=(node.name,),
                cause="export",
                summary=f"The export froze a size at or before {node.name}.",
                evidence=(
                    f"The original computes step {step.index + 1:,}, and {node.name} cannot: {loan.reason.strip()}",
                    f"The target says: {step.outcome.message}",
                ),
                details={"exported_nodes": [node.name]},
            )
            summary = "The export is at fault: with no runtime involved, it has no result where the original has one."
            return Ruling("differs", summary, "Export it again as advised above, and run this again.", (finding,))
    return None


def with_what_froze(finding: Finding, replay: Replay, graph: Graph, steps: Steps, scan: Scan, step: Step) -> Finding:
    """Names the node whose count falls behind the steps, if the right count in its place heals the outputs."""
    finding, replay = replace(finding, advice=(_ADVICE,)), replace(replay, loans={})
    parted = [node for node in graph.nodes if node.name in finding.details.get("exported_nodes", ())]
    nodes = _index_arithmetic(graph, parted, step.feeds)
    before, now = (_numbers(replay, graph, nodes, feeds) for feeds in (scan.feeds(step.index - 1), step.feeds))
    read, true = steps.script.read_by(step.index - 1), step.true
    counting = (
        (node, name, int(before[name].flat[-1]), int(now[name].flat[-1]))
        for node in nodes
        for name in node.outputs
        if name in before and name in now
    )
    behind = [each for each in counting if each[2] in (read - 1, read) and each[3] != each[2] + 1]
    for node, name, last, given in behind[:_MOST_TRIED]:
        replayed = replay.sweep(graph, step.feeds, {name: now[name] + (last + 1 - given)}, bounded=False)
        healed = {
            key: x.array for each in replayed for key, x in each.values.items() if key in true and x.items is None
        }
        if true and healed.keys() == true.keys() and NEARER * (left := distance(healed, true)) < min(step.error, 1):
            proof = (
                f"{node.name} ({node.op}) gives {last} in step {step.index:,}, and {given} in step {step.index + 1:,}. "
                f"With {last + 1} in its place the outputs are within {left:.1e} of the original's."
            )
            return replace(
                finding,
                nodes=(node.name,),
                summary=f"The export stops counting the steps at {node.name}.",
                evidence=(proof, *finding.evidence),
                details={**finding.details, "exported_nodes": [node.name], "original_nodes": list(finding.nodes)},
            )
    return finding


def _index_arithmetic(graph: Graph, readers: Sequence[Node], feeds: Tensors) -> list[Node]:
    """The nodes on the way to these that read only shapes and whole numbers."""
    behind = Topology(graph).ancestors(name for node in readers for name in node.outputs)
    whole = {name for name, array in feeds.items() if not is_float(array.dtype)}
    stored = (name for node in behind for name in node.inputs if name in graph.constants)
    whole.update(
        name for name in stored if graph.constants[name].dtype.itemsize >= 4 and graph.constants[name].dtype.kind == "i"
    )
    found = []
    for node in behind:
        if node.reads_only_shapes or whole.issuperset(filter(None, node.inputs)):
            found.append(node)
            whole.update(node.outputs)
    return found


def _numbers(replay: Replay, graph: Graph, nodes: Sequence[Node], feeds: Tensors) -> dict[str, Array]:
    needed = Topology(graph).ancestors(name for node in nodes for name in node.outputs)
    steps = (step for step in replay.sweep(graph, feeds, bounded=False, nodes=needed) if step.node in nodes)
    arrays = {name: value.array for step in steps for name, value in step.values.items()}
    return {name: array for name, array in arrays.items() if array.dtype.kind in "iu" and array.size}
