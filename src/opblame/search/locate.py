"""The search: find a fault, put true values in its place, and go on until the outputs heal."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

from opblame.findings import Verdict
from opblame.judge.thresholds import AMONG_KERNELS, NOTICEABLE, SINGLE
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import FAILURES, Bench, is_unstable
from opblame.search.calls import with_calls_checked
from opblame.search.compiled import find_compiler_faults
from opblame.search.exposure import Exposure
from opblame.search.failures import find_failure
from opblame.search.hearsay import second_witness
from opblame.search.inside import Inside
from opblame.search.kernels import find_kernel_faults
from opblame.search.narrow import DOES
from opblame.search.outputs import distance, how_far, matches, output_error
from opblame.search.overflow import find_overflows
from opblame.search.placement import fallen_back
from opblame.search.reference import only_departs_from_reference, sides_with_target
from opblame.search.regions import find_region_faults
from opblame.search.sketches import is_large
from opblame.search.symptom import Fault, Symptom
from opblame.search.unsound import Excuse, account_for, is_like_checked
from opblame.text import counted


@dataclass
class Search:
    """The search of one sample.

    Its fields hold what is known so far, also when `run` is cut short. `proven` is the verdict once it is certain.
    `doubts` say why the lack of a fault would not mean "agrees". `healed` is set when the model is right with true
    values in place of the faults' outputs.
    """

    bench: Bench
    truth: Truth
    untouched: Outcome
    faults: list[Fault] = field(default_factory=list)
    exposure: Exposure | None = None
    proven: Verdict | None = None
    doubts: list[str] = field(default_factory=list)
    healed: bool = False
    finished: bool = False
    _set_aside: set[Node] = field(default_factory=set)

    def run(self) -> None:
        truth, outcome = self.truth, self.untouched
        is_compiled = trace_of(truth.piece.graph).is_compiled
        while True:
            if outcome.status == "hung" and is_compiled:
                self.doubts.append("The model took too long, and may only have been compiling. Give more --budget.")
                break
            if outcome.status == "built":
                what = "the model" if outcome is self.untouched else "the rest of the model"
                self.doubts.append(f"The target built {what}, and cannot run it here: {outcome.message}")
                break
            if outcome.status in FAILURES and self.untouched.status == "ran":
                self.doubts.append(
                    f"A part of the model went unexamined: the target runs the whole, and {DOES[outcome.status]} that "
                    f"part as opblame cut it out. It says: {outcome.message}"
                )
                break
            before = len(self._set_aside)
            faults = (
                [self._failure(truth, outcome)] if outcome.status in FAILURES else self._wrong_values(truth, outcome)
            )
            self._record(faults)
            if len(self._set_aside) == before:
                self.healed = not faults and not self.doubts and self._inside.healed
                break
            if is_compiled and faults and outcome.status == "ran":  # the rest would compile to other code than it did
                break
            if (rest := self._rest()) is None:
                self.healed = not self.doubts and self._inside.healed
                break
            self.bench.progress("Running the rest with true values in its place")
            truth, outcome = Truth(rest, self.bench.replay), self.bench.adopt_precision(self.bench.run(rest))
        order = {node: position for position, node in enumerate(self.truth.piece.graph.nodes)}
        self.faults.sort(key=lambda fault: max((order[node] for node in fault.outermost), default=-1))
        self.finished = True

    @property
    def nodes(self) -> list[Node]:
        """The model's nodes, each after those that were searched inside it."""
        return [each for node in self.truth.piece.graph.nodes for each in (*self._inside.nodes.get(node, ()), node)]

    @property
    def budgets(self) -> dict[Node, float]:
        """The error of each op that was judged, inside bodies too."""
        return {**(self.exposure.budgets if self.exposure else {}), **self._inside.budgets}

    @cached_property
    def _inside(self) -> Inside:
        return Inside(self.bench, self._search_body, self.doubts)

    def _search_body(self, truth: Truth, outcome: Outcome) -> Search:
        search = Search(self.bench, truth, outcome)
        search.run()
        return search

    @property
    def displaced(self) -> list[Node]:
        """The nodes that the device ran in the untouched model, and left to the CPU in some cut."""
        moved = self.bench.on_cpu.difference(fallen_back(graph := self.truth.piece.graph, self.untouched))
        return [node for node in graph.nodes if node in moved] if self.untouched.placement else []

    def _record(self, faults: list[Fault]) -> None:
        reference = self.bench.replay.reference
        for fault in faults:
            self._set_aside.update(fault.piece.graph.nodes if fault.nodes and not fault.within else fault.outermost)
            if fault.within:  # the body's own search has made these checks
                self._convict(fault)
            elif (doubt := second_witness(self.bench, fault)) is not None:
                self.doubts += filter(None, [doubt])
            elif reference is not None and len(fault.nodes) > 1 and sides_with_target(reference, fault):
                self.bench.note(
                    f"The nodes up to {fault.nodes[-1].name} depart from the specification on the reference too."
                )
            else:
                fault = with_calls_checked(self.bench, fault)
                self._convict(replace(fault, only_by_reference=only_departs_from_reference(self.bench, fault)))

    def _convict(self, fault: Fault) -> None:
        """The fault stands while its bodies are searched, in case the time runs out."""
        known = {each.nodes for each in self.faults if each.within}
        self.faults.append(fault)
        self.proven = self.proven or fault.symptom.verdict
        self.faults[-1:] = [each for each in self._inside.narrowed(fault) if each.nodes not in known]

    def _rest(self) -> Piece | None:
        """The model without the nodes set aside, whose consumers are fed true values."""
        topology, nodes = self.truth.topology, self.truth.piece.graph.nodes
        unreachable = [node for node in self.truth.survey.out_of_reach if node not in self._set_aside]
        behind = (
            {node for node in unreachable if not self._set_aside.isdisjoint(topology.ancestors(node.inputs))}
            if unreachable
            else set()
        )
        if behind:
            self.doubts.append(f"{counted(len(behind), 'node')} went unexamined, for lack of true inputs.")
            self._set_aside |= behind
        rest = [node for node in nodes if node not in self._set_aside]
        return self.truth.part(rest, topology.frontier(rest)) if rest else None

    def _failure(self, truth: Truth, outcome: Outcome) -> Fault:
        if outcome is self.untouched:
            self.proven = Symptom(outcome).verdict
        return find_failure(self.bench, truth, outcome)

    def _wrong_values(self, truth: Truth, outcome: Outcome) -> list[Fault]:
        bench = self.bench
        if random := [node for node in truth.piece.graph.nodes if node.random]:
            self._set_aside.update(random)
            return []
        if self.exposure is not None and matches(outcome, self.truth.values(outcome.tensors) or {}):
            return []
        if is_unstable(outcome):
            bench.expect_instability(outcome)
        readings = dict(bench.replay.readings)
        faults, exposure = find_kernel_faults(bench, truth)
        self.exposure = self.exposure or exposure
        if bench.replay.readings != readings:
            truth.forget()
            self.truth.forget()
        faults += self._inside.hidden_faults(truth, {node for fault in faults for node in fault.nodes})
        if faults and not self._only_when_exposed(truth, outcome, exposure, faults):
            return faults
        if faults := find_overflows(bench, truth, outcome):
            return faults
        clean = not exposure.suspects and not exposure.unexposed
        if matches(outcome, truth.survey.outputs):
            return []
        error = output_error(truth, outcome)
        faults = []
        if not (clean and self._is_as_exposed(truth, outcome, exposure)):
            exposed_error = distance(exposure.outputs, truth.survey.outputs)
            suspect = not clean or error > AMONG_KERNELS * exposed_error + 16 * SINGLE
            if clean and bench.is_lossy and account_for(bench, truth, outcome, exposure.outputs) is None:
                return []
            if trace_of(truth.piece.graph).is_compiled:
                faults = find_compiler_faults(bench, truth, outcome, exposure)
            else:
                faults = find_region_faults(bench, truth, outcome, suspect=suspect, blind=math.isinf(exposed_error))
        if not faults and (found := account_for(bench, truth, outcome, exposure.outputs if clean else {})):
            if isinstance(found, Excuse):
                self._set_aside.update(found.nodes)
                bench.note(found.words)
                return []
            faults = [found]
        if faults and error <= bench.allow and not any(fault.nodes for fault in faults):
            self.doubts.append(
                f"The outputs are {how_far(error)} the true ones. That is within --allow, and more than rounding "
                "explains, and no part of the model is wrong when cut out."
            )
            return []
        return faults

    def _is_as_exposed(self, truth: Truth, outcome: Outcome, exposure: Exposure) -> bool:
        """If so, no fusion did harm. A small model is searched all the same, and so are untried integer kernels."""
        if matches(outcome, exposure.outputs):
            return True
        is_telling = (
            exposure.by_sketch if truth.survey.is_quantized else output_error(truth, outcome) <= self.bench.allow
        )
        return is_large(truth) and is_telling and is_like_checked(truth, outcome, exposure.outputs)

    def _only_when_exposed(self, truth: Truth, outcome: Outcome, exposure: Exposure, faults: list[Fault]) -> bool:
        """A wrong kernel that the untouched model never uses, because it is fused away, is not this model's fault."""
        harm = distance(exposure.outputs, truth.survey.outputs)
        stable = not any(fault.symptom.unstable for fault in faults)
        if not (stable and harm > NOTICEABLE and matches(outcome, truth.survey.outputs)):
            return False
        names = ", ".join(fault.nodes[0].name for fault in faults[:3])
        self.bench.note(
            f"{names} would be wrong on its own. The untouched model is right, so it does not use that kernel."
        )
        return True
