"""Outputs that drift from the original's though every op is right: the price of less precision."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from opblame.findings import Cause
from opblame.judge.compare import relative_error
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.metrics import L2
from opblame.judge.thresholds import FLIPPED, HALF_PRECISION_DRIFT, NOTICEABLE
from opblame.judge.truth import Truth, is_narrow
from opblame.model.graph import Node
from opblame.model.mixing import mixer_for
from opblame.model.values import Tensors, is_float
from opblame.request import ALLOW
from opblame.search.locate import Search
from opblame.search.measures import ChangesDecisions, PastAllowance, comparison_of
from opblame.search.original import Original, added_errors
from opblame.search.precision.blame import Blame, blame
from opblame.search.precision.inquiry import Inquiry
from opblame.search.precision.scoring import Scorer
from opblame.search.symptom import Fault, Measure, Symptom

_MOST_NAMED = 3


@dataclass
class Drifting:
    """The question put to outputs that are like a sound execution's. With a `scorer` it is about all of the samples.

    `inquiry` and `blame` are set once a drift has been traced to the model's roundings.
    """

    original: Original | None = None
    made_up: bool = False
    scorer: Scorer | None = None
    inquiry: Inquiry | None = None
    blame: Blame | None = None

    def find(self, search: Search) -> Fault | None:
        """Where the outputs cannot be compared, that joins the search's doubts."""
        if (allow := _allowance(search, self.original)) is None or (pair := self._compared(search)) is None:
            return None
        measure: Measure = (past := PastAllowance(allow, self.original))
        whose, scorer = "the original's" if self.original else "its true value", self.scorer
        if scorer is not None and scorer.name != L2 and scorer.can_score:
            if scorer.score.passes:
                return None
            measure, seen, more = ChangesDecisions(scorer.metric, past), scorer.score.words, []
        else:
            search.doubts += _other_labels(*pair) if self.original and self.original.graph else []
            if (drift := worst_drift(*pair, allow)) is None or drift.excess <= 1:
                return None
            far = f"{drift.error:.1%} from" if np.isfinite(drift.error) else "unlike"
            seen, more = f"{drift.where} is {far} {whose}", _of_a_slice(drift, *pair)
        quantized = self.original is not None and _is_quantized(search.truth)
        if quantized and self.made_up:
            search.doubts.append(
                f"On made-up inputs {seen}, which proves nothing: a quantised "
                "model holds only for the range that it was calibrated on. Give real --inputs."
            )
            return None
        search.proven = "differs"
        cause: Cause = "quantization" if quantized else "precision" if _is_reduced(search) else "export"
        symptom = Symptom(search.untouched, comparison_of(*pair, allow))
        told = (f"Every op is right in its own precision, yet {seen}.", *more)
        fault = Fault((), search.truth.piece, symptom, cause, told, measure, is_drift=True)
        search.faults = [fault]  # it stands if the time runs out
        return self._located(search, fault)

    def inquire(self, search: Search) -> Inquiry | None:
        """None unless the model has roundings that can be changed."""
        truth, source = search.truth, self.original.graph if self.original else None
        if self.inquiry is None and self.scorer is not None:
            mixer = mixer_for(truth.piece.graph, truth.survey.types, source)
            self.inquiry = Inquiry(self.scorer, mixer, truth) if mixer and self.scorer.can_score else None
        return self.inquiry

    def _compared(self, search: Search) -> tuple[Tensors, Tensors] | None:
        truth, outcome, original = search.truth, search.untouched, self.original
        if outcome.status != "ran":
            return None
        if any(node.random for node in truth.piece.graph.nodes):
            search.doubts += ["The model is random, so it cannot be compared with its original."] if original else []
            return None
        pair = original.beside(truth.piece, outcome.tensors) if original else (outcome.tensors, truth.outputs)
        if pair is None and original and original.graph:  # the check of an export gives its own reasons
            search.doubts.append("The original's outputs could not be computed here. Name a --reference that runs it.")
        return pair

    def _located(self, search: Search, fault: Fault) -> Fault:
        self.blame = blame(inquiry) if (inquiry := self.inquire(search)) else None
        if self.blame is None:
            nodes, evidence = _losing_most(search, self.original)
            return replace(fault, nodes=tuple(nodes), evidence=(*fault.evidence, *evidence))
        cause = "calibration" if self.blame.is_calibration else fault.cause
        first, *more = fault.evidence
        return replace(fault, nodes=tuple(self.blame.nodes), cause=cause, evidence=(first, *self.blame.evidence, *more))


def _allowance(search: Search, original: Original | None) -> float | None:
    """None where the model is taken as written: nothing computes in less precision than something else did."""
    allow, survey, lowered = search.bench.allow, search.truth.survey, search.bench.replay.arithmetic.lowered
    if original and _is_reduced(search):
        return allow
    if original:  # a float32 export in another format has been checked with its ties and its conditioning in mind
        return None if original.graph is None else allow if allow > ALLOW else min(allow, NOTICEABLE)
    if not (lowered or survey.is_half_precision):
        return None
    return allow if survey.is_single_precision else max(allow, HALF_PRECISION_DRIFT)


def _is_reduced(search: Search) -> bool:
    truth = search.truth
    has_narrow_weights = any(is_narrow(array.dtype) for array in truth.piece.graph.constants.values())
    return bool(truth.replay.arithmetic.lowered) or not truth.survey.is_single_precision or has_narrow_weights


def _other_labels(result: Tensors, true: Tensors) -> list[str]:
    """A few labels flip at ties. Many may be a fault, and give no measure to search by."""
    labels = (name for name in true if isinstance(true[name], np.ndarray) and not is_float(true[name].dtype))
    changed = {
        name: np.mean(result[name] != true[name]) if result[name].shape == true[name].shape else 1 for name in labels
    }
    return [
        f"{share:.0%} of {name} is not as in the original. Name the scores that it is chosen from with --outputs."
        for name, share in changed.items()
        if share > FLIPPED
    ]


def _is_quantized(truth: Truth) -> bool:
    weights = (array for array in truth.piece.graph.constants.values() if array.ndim > 1)
    return truth.survey.is_quantized or any(is_narrow(array.dtype) and array.dtype.itemsize == 1 for array in weights)


def _of_a_slice(drift: Drift, result: Tensors, true: Tensors) -> list[str]:
    if not drift.is_slice:
        return []
    return [
        f"The values of {drift.where} reach {drift.largest:.3g} and the rest of the output "
        f"{np.abs(true[drift.output]).max():.3g}, which is why the whole looks only "
        f"{relative_error(result[drift.output], true[drift.output]):.2%} off."
    ]


def _losing_most(search: Search, original: Original | None) -> tuple[list[Node], list[str]]:
    truth, exposure = search.truth, search.exposure
    theirs = original.truth(truth.piece) if original else None
    losses = added_errors(truth, theirs) if theirs else {}
    if (theirs is None or truth.replay.arithmetic.lowered) and exposure is not None:
        losses = {node: loss + losses.get(node, 0.0) for node, loss in exposure.losses.items()}
    worst = sorted(losses, key=losses.__getitem__, reverse=True)[:_MOST_NAMED]
    worst = truth.topology.ordered(node for node in worst if losses[node] >= losses[worst[0]] / 4)
    spelled = ", ".join(f"{node.name} {losses[node]:.2%}" for node in worst)
    return worst, [f"These lose the most by themselves: {spelled}."] if worst else []
