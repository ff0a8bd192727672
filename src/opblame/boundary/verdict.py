"""One call of each side, from the inputs through the models to the outputs. A consequence is not a finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opblame.boundary.inputs import Inputs, binding_finding
from opblame.boundary.pairing import TensorPair, output_deviation, output_error, paired, rebound
from opblame.boundary.rearranged import rearranged
from opblame.boundary.replaying import Replayer
from opblame.boundary.weights import Weights, mode_finding, weights_finding
from opblame.findings import Exhibit, Finding
from opblame.model.values import Array, spell
from opblame.samples.binding import plain_name
from opblame.samples.recording import Recorded, RecordedCall, RecordedTensor
from opblame.text import listed


@dataclass
class Judgement:
    """What two calls show. With `blames_runtime`, the inputs and weights are cleared, as far as could be seen."""

    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    blames_runtime: bool = False
    saw_outputs: bool = False
    confirmed: bool | None = None
    output_error: float | None = None


def judge(good: Recorded, bad: Recorded, inputs: Inputs, weights: Weights, replayer: Replayer) -> Judgement:
    result = Judgement(list(inputs.findings), list(inputs.notes))
    pairs, lone = paired(*_comparable_outputs(inputs, result.notes))
    is_half = any("float16" in each.dtype for call in (inputs.good, inputs.bad) for each in call.inputs)

    def agrees(pair: TensorPair) -> bool:
        return output_deviation(pair, is_half) is None

    moved = rebound(pairs, agrees)
    wrong = [pair for pair in pairs if pair not in moved and not agrees(pair)]
    result.saw_outputs = bool(pairs)
    result.output_error = max(map(output_error, pairs), default=None)
    if pairs and lone:
        result.notes.append(f"Only one side has these outputs: {listed(repr(each.name) for each in lone)}.")
    if good.runtime and bad.runtime and not weights.are_comparable:
        _excuse_conventions(result, inputs, outputs_agree=bool(pairs) and not wrong)
    if wrong or not pairs:
        result.findings += judge_models_alone(good, bad, weights)
    elif weights.changed or good.training or bad.training:
        what = "Some weights differ" if weights.changed else "A model is in training mode"
        result.notes.append(f"{what}, though the outputs agree for this input.")
    if wrong and not result.findings and (elsewhere := rearranged(pairs, wrong, agrees)):
        result.findings += elsewhere
    elif wrong and not result.findings:
        _explain_outputs(result, good, bad, inputs, wrong, is_half, replayer)
    elif wrong:
        _confirm(result, good, bad, inputs, replayer)
    if moved:
        result.findings.append(binding_finding("output", moved))
    else:
        result.findings += filter(None, [_reordered_outputs(inputs.good, inputs.bad)])
    return result


def _comparable_outputs(inputs: Inputs, notes: list[str]) -> list[Sequence[RecordedTensor]]:
    """The good and the bad side's. Of batches of two sizes, only the samples that both have."""
    sides: list[Sequence[RecordedTensor]] = [inputs.good.outputs or (), inputs.bad.outputs or ()]
    if inputs.batches is None:
        return sides
    shared, others = min(inputs.batches), dict[str, None]()
    for side, batch in enumerate(inputs.batches):
        by_sample = [each for each in sides[side] if each.array.shape[:1] == (batch,)]
        others |= dict.fromkeys(repr(each.name) for each in sides[side] if each not in by_sample)
        sides[side] = [replace(each, array=each.array[:shared]) for each in by_sample]
    if others:
        notes.append(f"These outputs have no row for each sample, and were not compared: {listed(others)}.")
    return sides


def judge_models_alone(good: Recorded, bad: Recorded, weights: Weights) -> list[Finding]:
    """What holds whatever the inputs were."""
    findings = [weights_finding(weights, good, bad)] if weights.changed else []
    return [*findings, *filter(None, [mode_finding(good, bad)])]


def _excuse_conventions(result: Judgement, inputs: Inputs, outputs_agree: bool) -> None:
    """Two different models may rightly want different inputs, as when one has its preprocessing built in."""
    for finding in list(result.findings):
        is_own_order = finding.details.get("kind") == "order" and inputs.bad.outputs is not None
        if outputs_agree or is_own_order:
            result.findings.remove(finding)
            result.notes.append(f"{finding.summary} That seems to be what its own model expects.")


def _confirm(result: Judgement, good: Recorded, bad: Recorded, inputs: Inputs, replayer: Replayer) -> None:
    causes = {finding.cause for finding in result.findings}
    if not (good.runtime or bad.runtime) or "unknown" in causes:
        return
    if bad.training or good.training:
        return  # The saved model has its mode built in.
    model = good if "weights" in causes or bad.file is None else bad
    if "weights" in causes and not inputs.findings:
        return  # That would only repeat the good side's call.
    result.confirmed = replayer.gives(model, inputs.corrected, inputs.good)
    fed = "the corrected input" + (", with what cannot be undone taken from the good side," if inputs.borrowed else "")
    if result.confirmed:
        said = f"Confirmed: with {fed} the {'good' if model is good else 'bad'} side's model gives the good outputs."
        last = result.findings[-1]
        result.findings[-1] = replace(last, evidence=(*last.evidence, said))
    elif result.confirmed is None:
        result.notes.append(f"Not confirmed by a replay: {replayer.obstacle}.")
    else:
        result.notes.append(
            f"With {fed} the model still does not give the good outputs, so something else differs too."
        )


def _explain_outputs(
    result: Judgement,
    good: Recorded,
    bad: Recorded,
    inputs: Inputs,
    wrong: Sequence[TensorPair],
    is_half: bool,
    replayer: Replayer,
) -> None:
    strided = [each for each in inputs.bad.inputs if not each.array.flags.c_contiguous]
    if strided:
        feeds = {each.name: _in_memory_order(each.array) for each in inputs.bad.inputs}
        misread = replayer.gives(good if good.file else bad, feeds, inputs.bad)
        if misread:
            result.confirmed = True
            result.findings += [_strides_finding(each.name, each.array, feeds[each.name]) for each in strided]
            return
        if misread is None:
            result.notes.append(
                f"{listed(repr(each.name) for each in strided)} is not contiguous on the bad side. Code that passes "
                f"its address would misread it. That was not tested ({replayer.obstacle}): try x.contiguous()."
            )
    result.blames_runtime = bool(inputs.good.inputs and inputs.bad.inputs)
    ours, theirs = wrong[0].arrays
    which = "The inputs" if inputs.is_whole else "The inputs that both sides have"
    finding = Finding(
        nodes=tuple(pair.name for pair in wrong),
        cause="unknown",
        summary=f"{which} agree and the outputs do not." if result.blames_runtime else "The outputs differ.",
        deviation=output_deviation(wrong[0], is_half) if ours.shape == theirs.shape else None,
        evidence=() if ours.shape == theirs.shape else (f"It is {spell(theirs)}, and the good one is {spell(ours)}.",),
        exhibit=Exhibit(tensor=wrong[0].name, expected=ours, actual=theirs),
    )
    result.findings.append(finding)


def _in_memory_order(array: Array) -> Array:
    """What a reader sees who takes the array's address and ignores its strides."""
    if min(array.strides, default=0) < 0:
        return np.flip(array, tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)).copy()
    return np.lib.stride_tricks.as_strided(array, (array.size,), (array.itemsize,)).reshape(array.shape).copy()


def _strides_finding(name: str, array: Array, misread: Array) -> Finding:
    strides = [stride // array.itemsize for stride in array.strides]
    return Finding(
        nodes=(name,),
        cause="layout",
        summary="The input is not contiguous, and the model reads its memory as if it were.",
        evidence=(f"Its strides are {strides}.", "Confirmed: the model gives the bad outputs for the misread input."),
        advice=("x = np.ascontiguousarray(x)", "In PyTorch: x = x.contiguous()"),
        details={"kind": "strides", "undo": "x = np.ascontiguousarray(x)"},
        exhibit=Exhibit(tensor=name, expected=array, actual=misread),
    )


def _reordered_outputs(good: RecordedCall, bad: RecordedCall) -> Finding | None:
    """The same names in another order, where the application is handed a plain list."""
    ours, theirs = ([plain_name(each.name) for each in call.outputs or ()] for call in (good, bad))
    if not (bad.outputs and bad.outputs_by_place) or ours == theirs or sorted(ours) != sorted(theirs):
        return None
    code = f"outputs = [outputs[i] for i in {[theirs.index(name) for name in ours]}]"
    return Finding(
        nodes=tuple(each.name for each, one, other in zip(bad.outputs, ours, theirs, strict=True) if one != other),
        cause="binding-order",
        summary="The outputs come in another order.",
        evidence=(f"They are {listed(theirs)}, and on the good side {listed(ours)}.",),
        advice=(code, "Ask for outputs by name: their order can change with each export and release."),
        details={"undo": code},
    )
