"""The search inside branches, loops and functions: each body is taken out, and searched as a model of its own.

Taken out, a body may be optimised otherwise or run elsewhere. So a fault in it counts only if its node is wrong too.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from opblame.judge.soundness import Soundness
from opblame.judge.thresholds import NEARLY, NEGLIGIBLE
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors
from opblame.search.bench import Bench
from opblame.search.outputs import output_error
from opblame.search.passes import passes_of, worst_pass
from opblame.search.symptom import Enclosure, Fault, Symptom
from opblame.text import listed

# How many of a loop's passes are run alone: with nothing against the loop, and once it is known to be wrong.
_PASSES, _PASSES_OF_A_CULPRIT = 16, 1024


class Searched(Protocol):
    faults: list[Fault]
    healed: bool

    @property
    def nodes(self) -> list[Node]: ...

    @property
    def budgets(self) -> dict[Node, float]: ...


@dataclass
class _Found:
    """What the bodies of one node showed. `cleared` says of each that was right how it was tried.

    `runs` are the passes that have the faults.
    """

    faults: list[Fault] = field(default_factory=list)
    cleared: list[str] = field(default_factory=list)
    runs: list[tuple[Truth, Outcome]] = field(default_factory=list)
    healed: bool = True


@dataclass
class Inside:
    """The bodies of one model. `nodes` has those that were searched in each node, and `budgets` their errors."""

    bench: Bench
    search: Callable[[Truth, Outcome], Searched]
    doubts: list[str]
    nodes: dict[Node, list[Node]] = field(default_factory=dict)
    budgets: dict[Node, float] = field(default_factory=dict)
    healed: bool = True

    def hidden_faults(self, truth: Truth, blamed: Collection[Node]) -> list[Fault]:
        """Faults in the nodes that passed as a whole. The budget of a deep body would excuse much."""
        faults, clock = [], self.bench.replay.clock
        unopened = {node for node in self._to_open(truth.piece.graph.nodes) if node not in self.nodes}
        for node, piece in _each_alone(truth, unopened.difference(blamed)):
            if clock.spent > clock.left:
                self.bench.note("Half of the time was spent, so some branches, loops or functions were judged whole.")
                break
            if (found := self._search_bodies(piece, node, None)).faults and self._is_wrong(piece, node, found):
                faults += found.faults
                self.healed &= found.healed
        return faults

    def narrowed(self, fault: Fault) -> list[Fault]:
        """The faults inside the blamed nodes, or else the fault itself."""
        if fault.within or fault.cause == "overflow":
            return [fault]
        for node in self._to_open(fault.nodes):
            found = self._search_bodies(fault.piece, node, fault.symptom)
            if found.faults:
                self.healed &= found.healed
                return found.faults
            fault = replace(fault, evidence=(*fault.evidence, *found.cleared))
        return [fault]

    def _to_open(self, nodes: Sequence[Node]) -> list[Node]:
        """Where the reference overrules the replay, the truth inside is not known."""
        return [node for node in nodes if node.bodies and node not in self.bench.replay.deferred]

    def _search_bodies(self, piece: Piece, node: Node, symptom: Symptom | None) -> _Found:
        bench, found = self.bench, _Found()
        fails = symptom is not None and symptom.comparison is None

        def is_faithful(outcome: Outcome) -> bool:
            return Symptom(outcome).is_like(symptom) if symptom and fails else outcome.status == "ran"

        bench.progress(f"Looking inside {node.name}")
        self.nodes.setdefault(node, [])
        for label, passes in passes_of(bench, piece, node, _PASSES_OF_A_CULPRIT if symptom else _PASSES).items():
            kept = passes.kept
            is_reached = bool(kept[0].number)
            if not is_reached and not (symptom and fails and symptom.outcome.stage != "run"):
                continue
            if (worst := worst_pass(bench, piece.graph, node, kept, is_faithful)) is None:
                continue
            chosen, body, outcome = worst
            bench.replay.owners.update(dict.fromkeys(body.graph.nodes, node))
            search = self.search(truth := Truth(body, bench.replay), bench.adopt_precision(outcome))
            self.nodes[node] = list(dict.fromkeys([*self.nodes[node], *search.nodes]))
            self.budgets |= search.budgets
            what = f"the {label or 'body'} of {node.name} ({node.op})"
            said = f"It lies in {what}" + _which_pass(chosen.number, passes.count)
            # An overflow is mended by the types around it, and values that a body was never meant for prove nothing.
            faults = [each for each in search.faults if each.nodes and each.cause != "overflow"]
            faults = [each for each in faults if is_reached or _fails_to_load(each)]
            found.faults += (
                replace(each, within=(Enclosure(node, label, truth), *each.within), evidence=(*each.evidence, said))
                for each in faults
            )
            found.runs += [(truth, outcome)] if faults else []
            found.healed &= not is_reached or (search.healed and len(faults) == len(search.faults))
            if search.healed and not search.faults:
                tried = f", in {len(kept):,} of its {passes.count:,} passes" if passes.count > 1 else ""
                found.cleared.append(f"Taken out and run as a model, {what} is right{tried}.")
        return found

    def _is_wrong(self, piece: Piece, node: Node, found: _Found) -> bool:
        """Whether the node's own results are beyond sound executions, or as far off as a pass that is.

        The second is the finer test, since a node's sound executions are drawn from its whole body's budget.
        """
        truth, outcome = Truth(piece, self.bench.replay), self.bench.run(piece)
        names = listed(inner.name for fault in found.faults for inner in fault.nodes)
        if outcome.status != "ran" or not truth.survey.outputs or not self.bench.replay.judges(node):
            self.doubts.append(
                f"Taken out of {node.name}, {names} is wrong, and {node.name} itself could not be judged. "
                "Name a runtime that is known to run the model right with --reference."
            )
            return False
        error = output_error(truth, outcome)
        as_far = [run for run in found.runs if error >= output_error(*run) / 2]
        if any(_is_unsound(*run, NEARLY) for run in as_far) or _is_unsound(truth, outcome, NEGLIGIBLE):
            return True
        self.bench.note(
            f"Taken out of {node.name}, {names} is wrong. The results of {node.name} are right, so it runs otherwise "
            "there, or does no harm on these inputs."
        )
        return False


def _is_unsound(truth: Truth, outcome: Outcome, floor: float) -> bool:
    sound = Soundness(truth)
    return any(sound.excess(result, floor) for result in (outcome.tensors, *outcome.variants))


def _each_alone(truth: Truth, nodes: Collection[Node]) -> Iterator[tuple[Node, Piece]]:
    """By windows, so that values which were not kept are replayed once, and not for each node."""
    topology = truth.topology
    for window in [*truth.survey.windows, truth.survey.out_of_reach] if nodes else ():
        chosen = [node for node in window if node in nodes]
        given = truth.values(name for node in chosen for name in topology.needs([node])) or {}
        for node in chosen:
            if (piece := _alone(truth, node, given)) is not None:
                yield node, piece


def _alone(truth: Truth, node: Node, given: Tensors) -> Piece | None:
    """The node, with the readers of those results that cannot be exposed."""
    topology, nodes = truth.topology, [node]
    for each in nodes:
        sealed = (name for name in each.outputs if not truth.piece.graph.can_expose(name))
        nodes += {reader: None for name in sealed for reader in topology.consumers.get(name, ()) if reader not in nodes}
    return truth.part(nodes, topology.frontier(nodes), given)


def _fails_to_load(fault: Fault) -> bool:
    return fault.symptom.comparison is None and fault.symptom.outcome.stage != "run"


def _which_pass(number: int, count: int) -> str:
    if not number:
        return ", which these inputs do not reach."
    return f", and shows in pass {number:,} of {count:,}." if count > 1 else "."
