"""What "verified" means. The fixed model is never cut or probed for it, and the truth is the original's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opblame.errors import TargetError
from opblame.judge.arithmetic import Arithmetic, limits
from opblame.judge.thresholds import AMONG_KERNELS
from opblame.judge.truth import Truth
from opblame.model.graph import Graph
from opblame.model.trial import Outcome, Piece
from opblame.model.values import is_float
from opblame.remedies.all_steps import over_all_steps
from opblame.remedies.fresh import agrees_on_other_sizes, agrees_on_other_values, agrees_on_these_values, is_patched
from opblame.remedies.plan import Fixed
from opblame.search.bench import Bench
from opblame.search.calls import in_one_session, with_fewest_calls
from opblame.search.case import Case
from opblame.search.examine import find_faults
from opblame.search.locate import Search
from opblame.search.outputs import matches, measured_error, output_error
from opblame.search.placement import cost_of_a_fix
from opblame.search.recheck import MARKERS
from opblame.search.symptom import Measure, Symptom
from opblame.text import counted

_FEWEST_RUNS = 3
_SPARE_SECONDS = 0.1
_NEAR = 1e-5


@dataclass
class Verification:
    """Verified if there is no `problem`. `near` if also about as near the truth as the target is without the faults.

    `error` is from the model's own truth, and `output_error` from the original's where there is one.
    `search` is the diagnosis of the fixed model, where one was needed. `only_built` if the target cannot execute
    models, so that the fix is known to build and to be equivalent, and is not verified.
    """

    problem: str = ""
    near: bool = True
    error: float = 0.0
    output_error: float | None = None
    runs: int = 0
    seconds: float | None = None
    evidence: list[str] = field(default_factory=list)
    fallback: Sequence[str] = ()
    search: Search | None = None
    only_built: bool = False


def has_same_ends(fixed: Graph, original: Graph) -> bool:
    return list(fixed.inputs) == list(original.inputs) and list(fixed.outputs) == list(original.outputs)


def complaint(symptom: Symptom) -> str:
    if symptom.comparison is not None:
        return "the result is still wrong on some runs" if symptom.unstable else "the result is still wrong"
    said = " ".join(symptom.outcome.message.split())
    does = {"refused": "refuses it", "hung": "hangs"}.get(symptom.outcome.status, "crashes")
    return f"the target {does} ({said if len(said) <= 120 else f'...{said[-120:]}'})" if said else f"the target {does}"


class Verifier:
    def __init__(self, case: Case) -> None:
        self._case = case
        # Drift from an --original is no error of the model's own, so matching its own truth would prove nothing.
        self._original = case.original if any(fault.is_drift for fault in case.search.faults) else None
        # A fix must not pass by taking another reading of an op than the diagnosis did.
        self.bench = replace(case.bench, replay=replace(case.bench.replay, readings_are_open=False), notes=[])

    def verify(self, fixes: Sequence[Fixed], *, blame: bool) -> Verification:
        """`fixes` go with the case's samples. With `blame`, a failure is traced to its nodes."""
        case, result = self._case, Verification()
        pairs = list(zip(case.samples, fixes, strict=True))
        if not all(has_same_ends(fixed.graph, sample.graph) for sample, fixed in pairs):
            return Verification("it changes the model's inputs or outputs")
        try:
            self._run_all(pairs, result, blame)
        except TargetError as error:
            return Verification(str(error))
        if result.problem:
            return result
        pairs.sort(key=lambda pair: not self._was_diagnosed(pair[0]))
        samples = "the sample" if len(pairs) == 1 else f"all {len(pairs)} samples"
        whose = "original's" if case.original else "true"
        result.evidence.append(
            f"The whole model builds on the target, which cannot run it here. It means the same on {samples}."
            if result.only_built
            else f"The whole model ran {counted(result.runs, 'time')} on the target, on {samples}: "
            + (
                f"at most {result.output_error:.1e} from the {whose} outputs."
                if result.output_error is not None and math.isfinite(result.output_error)
                else "no op is wrong."
            )
        )
        result.evidence += result.fallback
        if pairs[0][1].rewritten:
            self._on_fresh_inputs(*pairs[0], result)
        if not result.problem and not result.only_built:
            self._on_all_steps(pairs[0][1], result)
        return result

    def _on_all_steps(self, fixed: Fixed, result: Verification) -> None:
        target = self._case.target.changed(fixed.settings, fixed.env)

        def is_right(piece: Piece, outcome: Outcome) -> bool:
            self._diagnose(piece, outcome, replace(self.bench, target=target), result)
            return not result.problem

        ran = over_all_steps(self._case, fixed.graph, target, is_right)
        result.problem = ran.problem
        result.evidence += ran.evidence
        if result.output_error is not None:
            result.output_error = max(result.output_error, ran.output_error)

    def _was_diagnosed(self, sample: Piece) -> bool:
        return all(sample.feeds.get(name) is x for name, x in self._case.search.truth.piece.feeds.items())

    def _run_all(self, pairs: Sequence[tuple[Piece, Fixed]], result: Verification, blame: bool) -> None:
        """In the order and the sessions of the untouched run, which is thus the control."""
        bench, first = self.bench, pairs[0][1]
        target = self._case.target.changed(first.settings, first.env)
        pieces = [sample.with_graph(fixed.graph) for sample, fixed in pairs]
        runs = max(bench.runs, _FEWEST_RUNS)  # for an unstable fault, enough to have seen it ten times
        ran = in_one_session(bench, pieces, on=target, runs=runs, spare_seconds=_SPARE_SECONDS / len(pieces))
        marker = MARKERS[0] if any(task.fault.learnt.unwritten for task in first.authors.values()) else None
        trials = sorted(zip(pairs, ran, strict=True), key=lambda each: not self._was_diagnosed(each[0][0]))
        for (sample, fixed), (piece, outcome) in trials:
            if marker and outcome.status == "ran":
                marked = bench.run(replace(piece, earlier=()), on=target, runs=1, options={"marker": marker})
                has_run = marked.status == "ran"
                outcome = replace(outcome, variants=[*outcome.variants, marked.tensors]) if has_run else marked
            result.runs += outcome.runs
            if self._was_diagnosed(sample):
                result.fallback = cost_of_a_fix(fixed.graph, outcome, self._case.search.untouched)
            if outcome.status == "built":
                result.only_built = True
                if fixed.rewritten and not agrees_on_these_values(bench, sample, fixed.graph):
                    result.problem = "it builds, and the replay does not show it to be equivalent"
            elif self._needs_a_search(sample, outcome, result, blame):
                own = replace(bench, target=target)
                self._diagnose(*with_fewest_calls(own, piece, outcome), own, result)
            if result.problem:
                return

    def _needs_a_search(self, sample: Piece, outcome: Outcome, result: Verification, blame: bool) -> bool:
        """Records what the outputs show by themselves."""
        case, bench, diagnosed = self._case, self.bench, self._was_diagnosed(sample)
        truth = case.search.truth if diagnosed else Truth(sample, bench.replay)
        if outcome.status != "ran":
            result.problem = complaint(Symptom(outcome))
            return blame or not diagnosed
        if any(name not in truth.survey.outputs for name in outcome.tensors):
            result.problem = "nothing here can compute the true outputs (name a --reference that runs the model)"
            return False
        result.seconds = outcome.seconds if diagnosed else result.seconds
        if (measured := measured_error(truth, outcome, case.original)) is not None:
            result.output_error = max(measured, result.output_error or 0.0)
        if any(node.random for node in truth.piece.graph.nodes):
            result.error = math.inf
            return True
        result.error = max(result.error, error := output_error(truth, outcome))
        # Outputs that were right without the fix say nothing for it.
        telling = self._original is None and not (diagnosed and self._was_right)
        is_true = matches(outcome, truth.survey.outputs)
        for measure in dict.fromkeys([*self._measures, *([] if is_true else [None])]):
            if symptom := bench.judge(truth.piece, outcome, measure):
                result.problem = f"in the whole model {complaint(symptom)}"
                return blame or not diagnosed
        if telling and (is_true or (error <= self._allowance and not bench.replay.arithmetic.lowered)):
            return False
        result.near &= is_true or error <= self._allowance
        return True

    @cached_property
    def _measures(self) -> list[Measure]:
        """Those that the report judges the whole model's outputs by."""
        faults = self._case.search.faults
        return [each.measure for each in faults if each.measure and (each.is_drift or each.cause == "overflow")]

    @cached_property
    def _was_right(self) -> bool:
        truth, untouched = self._case.search.truth, self._case.search.untouched
        if untouched.status != "ran":
            return False
        return matches(untouched, truth.survey.outputs) or output_error(truth, untouched) <= self._allowance

    def _diagnose(self, piece: Piece, outcome: Outcome, bench: Bench, result: Verification) -> None:
        """A deep model's budget can excuse anything, so a larger error stands only if every part is right."""
        old = self._case.bench.replay
        bench.replay = replace(
            old,
            target=bench.target,
            arithmetic=Arithmetic().lowering(outcome.precision),
            readings=dict(old.readings),
            loans={},
            hearsay={},
        )
        search = result.search = Search(bench, Truth(piece, bench.replay), outcome)
        find_faults(search, self._original)
        if not result.problem and (search.faults or search.doubts):
            result.problem = f"the whole model stays {result.error:.1e} from the truth, which rounding does not explain"

    @cached_property
    def _allowance(self) -> float:
        search = self._case.search
        truth, aside = search.truth, {node for fault in search.faults for node in fault.outermost}
        types = (truth.survey.types[name][0] for name in truth.survey.outputs if name in truth.survey.types)
        floor = max([_NEAR, *(limits(dtype).epsilon for dtype in types if is_float(dtype))])
        rest = [node for node in truth.piece.graph.nodes if node not in aside]
        piece = truth.part(rest, truth.topology.frontier(rest)) if rest and aside else None
        if piece is None or (healed := self.bench.run(piece, runs=1)).status != "ran":
            return floor
        before = output_error(truth, search.untouched) if search.untouched.status == "ran" else math.inf
        return max(floor, min(AMONG_KERNELS * output_error(truth, healed), before / AMONG_KERNELS))

    def _on_fresh_inputs(self, sample: Piece, fixed: Fixed, result: Verification) -> None:
        reference = self._case.target if is_patched(fixed.graph) else self._case.reference
        where = f"On {reference.label}" if reference else "Replayed in float64"
        self.bench.progress("Comparing the rewrite with the original on fresh inputs")
        values = agrees_on_other_values(self.bench, sample, fixed.graph)
        sizes = values is not False and agrees_on_other_sizes(self.bench, sample, fixed.graph)
        if values is False:
            result.problem = "on fresh inputs it departs from the original"
        elif sizes is False:
            result.problem = "at other sizes of the dynamic dimensions it departs from the original"
        elif values:
            also = ", and at other sizes of its dynamic dimensions" if sizes else ""
            result.evidence.append(f"{where}, it also matches the original on fresh inputs{also}.")
        else:
            result.evidence.append("The whole model could not be compared with the original on fresh inputs.")
