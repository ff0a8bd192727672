"""Outputs that drift from the original's though every op is right: the price of less precision."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from opblame.findings import Cause
from opblame.judge.compare import relative_error
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.thresholds import FLIPPED, HALF_PRECISION_DRIFT, NOTICEABLE
from opblame.judge.truth import Truth, is_narrow
from opblame.model.graph import Node
from opblame.model.mixing import Mixer, mixer_for
from opblame.model.values import Array, Tensors, is_float
from opblame.request import ALLOW
from opblame.search.lifting import Lifting
from opblame.search.locate import Search
from opblame.search.measures import PastAllowance
from opblame.search.original import Original, added_errors
from opblame.search.symptom import Fault, Symptom

_MOST_NAMED = 3


def find_drift(search: Search, original: Original | None = None, *, made_up: bool = False) -> Fault | None:
    """For outputs that are like a sound execution's. Where they cannot be compared, that joins the search's doubts."""
    truth, outcome = search.truth, search.untouched
    if outcome.status != "ran" or (allow := _allowance(search, original)) is None:
        return None
    if any(node.random for node in truth.piece.graph.nodes):
        if original:
            search.doubts.append("The model is random, so it cannot be compared with its original.")
        return None
    pair = original.beside(truth.piece, outcome.tensors) if original else (outcome.tensors, truth.outputs)
    if pair is None:
        if original and original.graph:  # the check of an export gives its own reasons
            search.doubts.append("The original's outputs could not be computed here. Name a --reference that runs it.")
        return None
    result, true = pair
    if original and original.graph:
        search.doubts += _other_labels(result, true)
    if (drift := worst_drift(result, true, allow)) is None or drift.excess <= 1:
        return None
    whose = "the original's" if original else "its true value"
    quantized = original is not None and truth.survey.is_quantized
    if quantized and made_up:
        search.doubts.append(
            f"On made-up inputs {drift.where} is {drift.error:.1%} from {whose}, which proves nothing: a quantised "
            "model holds only for the range that it was calibrated on. Give real --inputs."
        )
        return None
    search.proven = "differs"
    inquiry = _Losses(search, (original and original.truth(truth.piece)) or truth, drift)
    mixer = mixer_for(truth.piece.graph, truth.survey.types, original.graph if original else None)
    nodes, evidence = (mixer and inquiry.fewest_to_lift(mixer, original)) or inquiry.losing_most()
    cause: Cause = "quantization" if quantized else "precision" if _is_reduced(search) else "export"
    result_of, true_of = result[drift.output], true[drift.output]
    symptom = Symptom(outcome, drift.comparison(result_of, true_of))
    told, measure = (*_told(drift, result_of, true_of, whose), *evidence), PastAllowance(allow, original)
    return Fault(tuple(nodes), truth.piece, symptom, cause, told, measure, is_drift=True)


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


def _told(drift: Drift, result: Array, true: Array, whose: str) -> list[str]:
    far = f"{drift.error:.1%} from" if np.isfinite(drift.error) else "unlike"
    told = [f"Every op is right in its own precision, yet {drift.where} is {far} {whose}."]
    if drift.is_slice:
        told.append(
            f"Its values reach {drift.largest:.3g} and the rest of the output {np.abs(true).max():.3g}, "
            f"which is why the whole looks only {relative_error(result, true):.2%} off."
        )
    return told


@dataclass
class _Losses:
    search: Search
    original: Truth
    drift: Drift

    def losing_most(self) -> tuple[list[Node], list[str]]:
        truth, exposure = self.search.truth, self.search.exposure
        losses = added_errors(truth, self.original) if self.original is not truth else {}
        if (self.original is truth or truth.replay.arithmetic.lowered) and exposure is not None:
            losses = {node: loss + losses.get(node, 0.0) for node, loss in exposure.losses.items()}
        worst = sorted(losses, key=losses.__getitem__, reverse=True)[:_MOST_NAMED]
        worst = truth.topology.ordered(node for node in worst if losses[node] >= losses[worst[0]] / 4)
        spelled = ", ".join(f"{node.name} {losses[node]:.2%}" for node in worst)
        return worst, [f"These lose the most by themselves: {spelled}."] if worst else []

    def fewest_to_lift(self, mixer: Mixer, original: Original | None) -> tuple[list[Node], list[str]] | None:
        truth, bench = self.search.truth, self.search.bench
        lifting = Lifting(bench, mixer, [truth.piece], PastAllowance(bench.allow, original))
        if (found := lifting.fewest(self._likeliest_first(mixer))) is None:
            return None
        nodes = truth.topology.ordered(found)
        spared = (
            "Time ran out before all that could be spared were" if lifting.hurried else "None of them can be spared"
        )
        evidence = [f"With these nodes in float32 the outputs are right again. {spared}."]
        for node in nodes if self.drift.is_slice else ():
            if (step := mixer.step(node)) is not None and step > self.drift.largest / 8:
                evidence.insert(0, f"{node.name} puts both under one scale, whose step is {step:.3g}.")
        return nodes, evidence

    def _likeliest_first(self, mixer: Mixer) -> list[Node]:
        """By what storing each node's true output loses. A poor order costs trials, and never the answer."""
        truth = self.search.truth
        values = truth.values(node.outputs[0] for node in mixer.reduced) or {}
        exposure = self.search.exposure
        added = exposure.losses if self.original is truth and exposure else added_errors(truth, self.original)

        def loss(node: Node) -> float:
            true, step = values.get(node.outputs[0]), mixer.step(node)
            if step is None or true is None or not is_float(true.dtype):
                return added.get(node, 0.0) / ALLOW
            stored = worst_drift({"": np.rint(true / step) * step}, {"": true})
            return stored.excess if stored else 0.0

        return sorted(mixer.reduced, key=loss, reverse=True)
