"""What differs between the inputs of two calls."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from opblame.boundary.pairing import TensorPair, deviation_of, input_deviation, paired, rebound
from opblame.boundary.preprocessing.camera import CameraFault, camera_fault
from opblame.boundary.preprocessing.fit import Fit, NoFit, fit
from opblame.boundary.preprocessing.telling import findings_of
from opblame.findings import Exhibit, Finding
from opblame.judge.masks import masked
from opblame.model.values import Array, spell
from opblame.samples.recording import RecordedCall
from opblame.text import listed

_MODE_SWITCH = re.compile(r"train|learning_phase|keep_?prob|drop", re.IGNORECASE)
_UNDONE = 1e-4


@dataclass
class Inputs:
    """Two calls' inputs, compared.

    `corrected` has the bad side's inputs by their names, with what could be undone undone. `unrelated` says why the
    calls may simply be of different samples, and is empty where they are of one. `batches` has the good and the bad
    side's numbers of samples, where those differ.
    """

    good: RecordedCall
    bad: RecordedCall
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    corrected: dict[str, Array] = field(default_factory=dict)
    borrowed: list[str] = field(default_factory=list)
    unrelated: NoFit | None = None
    is_whole: bool = True
    batches: tuple[int, int] | None = None


def are_equal(good: RecordedCall, bad: RecordedCall) -> bool:
    pairs, _ = paired(good.inputs, bad.inputs)
    return bool(pairs) and not any(map(input_deviation, pairs))


def compare_inputs(good: RecordedCall, bad: RecordedCall) -> Inputs:
    result = Inputs(good, bad, corrected={each.name: each.array for each in bad.inputs})
    pairs, lone = paired(good.inputs, bad.inputs)
    fitted = cache(lambda ours, theirs: fit(*TensorPair(ours, theirs).arrays))

    def is_equal(pair: TensorPair) -> bool:
        return input_deviation(pair) is None

    def is_explained(pair: TensorPair) -> bool:
        return is_equal(pair) or isinstance(fitted(pair.good, pair.bad), Fit)

    moved = rebound(pairs, is_equal) or rebound(pairs, is_explained)
    if moved:
        result.findings.append(binding_finding("input", moved))
    misses = []
    for pair in pairs:
        right = moved.get(pair, pair)
        slot = next(each.name for each in pairs if each.good is right.good)
        result.corrected[slot] = right.bad.array
        if is_equal(right):
            continue
        if right.good.array.size == right.bad.array.size == 1 and _MODE_SWITCH.search(right.name):
            result.findings.append(_mode_finding(right))
            result.corrected[slot] = right.good.array
        elif not _is_plain(found := fitted(right.good, right.bad)) and (fault := camera_fault(*right.arrays)):
            result.findings.append(_camera_finding(right, fault))
            result.borrowed.append(slot)
            result.corrected[slot] = _as_fed(right, right.arrays[0])
        elif isinstance(found, Fit):
            _add_fit(result, slot, right, found)
        else:
            misses.append(found)
            result.findings.append(_unknown(right, found))
    are_other_samples = len(misses) == len(result.findings) and all(miss.kind != "unexplained" for miss in misses)
    photographs = [miss for miss in misses if miss.kind == "photographs"]
    if photographs and not any(each.cause != "unknown" for each in result.findings):
        result.unrelated = photographs[0]
    elif misses and are_other_samples:
        result.unrelated = misses[0]
    if lone and pairs:
        result.is_whole = False
        result.notes.append(f"Only one side has these inputs: {listed(repr(each.name) for each in lone)}.")
    return result


def _add_fit(result: Inputs, slot: str, pair: TensorPair, found: Fit) -> None:
    good, bad = pair.arrays
    findings = findings_of(pair.name, found, good, bad)
    if not findings and found.misfit is not None:
        findings = [_unknown(pair, NoFit("unexplained", "differ in a few places"))]
    elif not findings and good.shape == bad.shape and masked(good).any():  # The fit's rounding is the mask's.
        findings = [_unknown(pair, NoFit("unexplained", "differ where they are not masked"))]
    elif not findings and good.shape == bad.shape:
        result.notes.append(f"The values of {pair.name!r} differ by no more than rounding to 8 bits or to their type.")
    result.findings += findings
    counts = found.frame.sizes[0], len(found.reading.pictures)
    if counts[0] != counts[1]:
        result.is_whole, result.batches = False, counts
        result.notes.append(f"{pair.name!r} is a batch of {counts[1]} against {counts[0]}: the first were compared.")
    # A resize cannot be undone, and nor can rounding to 8 bits.
    if found.corrected is None or found.misfit is not None or deviation_of(good, found.corrected, _UNDONE):
        result.borrowed.append(slot)
    result.corrected[slot] = _as_fed(
        pair, good if slot in result.borrowed or found.corrected is None else found.corrected
    )


def _as_fed(pair: TensorPair, real: Array) -> Array:
    if pair.bad.quantization and pair.good.quantization != pair.bad.quantization:
        return real / pair.bad.quantization[0] + pair.bad.quantization[1]
    return real


def _is_plain(found: Fit | NoFit) -> bool:
    """An exact fit that names what happened, and does not only give a line through the values."""
    if isinstance(found, NoFit) or found.misfit is not None:
        return False
    return found.story.kind != "normalization" or found.story.good is not None


def _camera_finding(pair: TensorPair, fault: CameraFault) -> Finding:
    good, bad = pair.arrays
    return Finding(
        nodes=(pair.name,),
        cause=fault.cause,
        summary=f"The input {fault.phrase}.",
        evidence=(fault.evidence,),
        advice=(fault.advice,),
        details={"kind": fault.kind},
        exhibit=Exhibit(tensor=pair.name, expected=good, actual=bad),
    )


def binding_finding(role: str, moved: dict[TensorPair, TensorPair]) -> Finding:
    held = [f"{pair.name!r} holds what the good side has as {right.good.name!r}" for pair, right in moved.items()]
    slots = {pair.good: pair.name for pair in moved}
    table = "feeds" if role == "input" else "results"
    left = ", ".join(f"{table}[{slots[right.good]!r}]" for right in moved.values())
    code = f"{left} = {', '.join(f'{table}[{pair.name!r}]' for pair in moved)}"
    return Finding(
        nodes=tuple(pair.name for pair in moved),
        cause="binding-order",
        summary=f"The {role}s are bound in another order.",
        evidence=(f"{listed(held)}.",),
        advice=(code, "Bind tensors by name: their order can change with each export and release."),
        details={"undo": code},
    )


def _mode_finding(pair: TensorPair) -> Finding:
    good, bad = (each.item() for each in pair.arrays)
    return Finding(
        nodes=(pair.name,),
        cause="train-mode",
        summary=f"The input that switches training on and off is {bad}, where the good side feeds {good}.",
        advice=(f"feeds[{pair.name!r}] = {good}",),
    )


def _unknown(pair: TensorPair, miss: NoFit) -> Finding:
    good, bad = pair.arrays
    deviation = input_deviation(pair)
    finding = Finding(
        nodes=(pair.name,),
        cause="unknown",
        summary=f"The inputs {miss.reason}.",
        evidence=(f"It is {spell(bad)}, and the good one is {spell(good)}.",),
        advice=("Make sure that both sides read the same file, then save the tensor after each step and compare.",),
        exhibit=Exhibit(tensor=pair.name, expected=good, actual=bad),
    )
    return replace(finding, deviation=deviation) if np.shape(good) == np.shape(bad) else finding
