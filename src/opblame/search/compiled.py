"""Faults of a compiler that each op escapes when it is compiled alone. A trial is a compile, so there are few."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opblame.judge.compare import Comparison
from opblame.judge.thresholds import AMONG_KERNELS
from opblame.judge.truth import WINDOW_BYTES, Truth
from opblame.model.graph import Node
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.exposure import Exposure
from opblame.search.measures import OverBudget
from opblame.search.narrow import LARGEST_PATTERN, MOST_NAMED, Narrowing
from opblame.search.outputs import distance, output_error
from opblame.search.symptom import Fault, Symptom
from opblame.text import listed

# Two runs with unrelated errors lie further apart than either lies from the truth.
_SHARED_ERROR = 0.7
_MOST_WATCHED_BYTES = 4 * WINDOW_BYTES
_RIGHT_UNCOMPILED = "With the compiler off, the same trial is right."


def find_compiler_faults(bench: Bench, truth: Truth, outcome: Outcome, exposure: Exposure) -> list[Fault]:
    """A compiler may treat a cut otherwise than the model, so its suspects count only if both err alike."""
    if distance(exposure.outputs, outcome.tensors) < _SHARED_ERROR * output_error(truth, outcome):
        suspects = [each.node for each in exposure.suspects.values() if each.comparison.fails][:MOST_NAMED]
        if faults := list(_in_company(bench, truth, suspects)):
            return faults
    if faults := _in_place(bench, truth, outcome):
        return faults
    if len(truth.piece.graph.nodes) <= LARGEST_PATTERN and (symptom := bench.judge(truth.piece, outcome)):
        return [Narrowing(bench, truth, symptom).run().fault()]
    return []


def _in_company(bench: Bench, truth: Truth, suspects: Sequence[Node]) -> Iterator[Fault]:
    named: set[Node] = set()
    for node in (node for node in suspects if node not in named):
        bench.progress(f"Compiling {node.name} with the nodes before it")
        if fault := _with_neighbours(bench, truth, [node]) or _after_all_before(bench, truth, node, bool(named)):
            named.update(fault.nodes)
            yield fault


def _with_neighbours(bench: Bench, truth: Truth, wrong: Sequence[Node]) -> Fault | None:
    """The nodes that feed them were seen to be right, so they are only company."""
    topology, nodes = truth.topology, list(wrong)
    for _ in range(2):
        nodes += [topology.producers[name] for name in topology.needs(nodes) if name in topology.producers]
    piece = truth.part(nodes)
    if piece is None or (symptom := bench.examine(piece)) is None or symptom.comparison is None:
        return None
    fault = Narrowing(bench, Truth(piece, bench.replay), symptom).run().fault()
    blamed = tuple(node for node in fault.nodes if node in wrong)
    if not (company := [node.name for node in fault.nodes if node not in wrong]) or not blamed:
        return fault if blamed else None
    evidence = (
        f"It is wrong on the inputs that the target gave it, when compiled with {listed(dict.fromkeys(company))}."
    )
    return replace(fault, nodes=blamed, evidence=(evidence,))


def _after_all_before(bench: Bench, truth: Truth, node: Node, among_others: bool) -> Fault | None:
    topology, nodes = truth.topology, list(truth.piece.graph.nodes)
    before = nodes[: nodes.index(node) + 1]
    read = [name for name in node.inputs if name in topology.producers]
    piece = truth.part(before, list(dict.fromkeys([*read, *topology.sinks(before)])))
    own = OverBudget([node])
    if piece is None or (symptom := bench.examine(piece, own)) is None or symptom.comparison is None:
        return None
    if not _is_right_uncompiled(bench, piece, own):
        return None
    evidence = (
        f"Compiled with the {len(before) - 1:,} steps before it, it is wrong on the inputs that the target gave it. "
        "Compiled alone it is right."
    )
    return Fault((node,), piece, symptom, "optimizer", (evidence, _RIGHT_UNCOMPILED), own if among_others else None)


def _in_place(bench: Bench, truth: Truth, untouched: Outcome) -> list[Fault]:
    """The model's own code is compiled, with its graph breaks, and each module's result is looked at."""
    graph = trace_of(truth.piece.graph).watching()
    if graph is None or truth.survey.size > _MOST_WATCHED_BYTES:
        return []
    bench.progress("Watching each module in the compiled model")
    piece = truth.piece.with_graph(graph)
    outcome = bench.run(piece)
    if outcome.status != "ran" or output_error(truth, outcome) > AMONG_KERNELS * output_error(truth, untouched):
        return []
    steps = bench.replay.sweep(graph, piece.feeds, outcome.tensors)
    failing: list[Comparison] = [each for step in steps for each in step.comparisons if each.fails]
    if not failing:
        return []
    topology = truth.topology
    wrong = topology.ancestors([each.tensor for each in failing], until=outcome.tensors)
    wrong = [node for node in wrong if node not in topology.static_nodes]
    if not 0 < len({node.name for node in wrong}) <= MOST_NAMED or not _is_right_uncompiled(bench, piece):
        return []
    if len(failing) == 1 and (fault := _with_neighbours(bench, truth, wrong)):
        return [fault]
    evidence = "In the model's own compiled code it is wrong on the inputs that the target gave it."
    return [Fault(tuple(wrong), piece, Symptom(outcome, failing[0]), "optimizer", (evidence, _RIGHT_UNCOMPILED))]


def _is_right_uncompiled(bench: Bench, piece: Piece, measure: OverBudget | None = None) -> bool:
    outcome = bench.run(piece, on=bench.target.changed(trace_of(piece.graph).compiler_off))
    return outcome.status == "ran" and bench.judge(piece, outcome, measure) is None
