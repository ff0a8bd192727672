"""`opblame compare`: pairs the two sides' models and calls, and reports the first pair that differs."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opblame.boundary.dumps import RawFormat, is_raw, read_dumps
from opblame.boundary.inputs import Inputs, are_equal, compare_inputs
from opblame.boundary.pairing import paired
from opblame.boundary.replaying import Replayer
from opblame.boundary.verdict import Judgement, judge, judge_models_alone
from opblame.boundary.weights import Weights, compare_weights
from opblame.errors import UsageError
from opblame.findings import Finding, Report, Verdict
from opblame.model.plugins import runtimes
from opblame.samples.recording import (
    Recorded,
    RecordedCall,
    Recording,
    called_models,
    is_recording,
    read_recording,
    telling_calls,
)
from opblame.targets import fingerprint
from opblame.text import counted

_MOST_SEARCHED = 4
_FIRST_LIBRARIES = ("torchvision", "cv2", "PIL", "skimage", "keras", *runtimes())


@dataclass
class _Tally:
    """What has been seen so far. `doubts` keep it from being called an agreement."""

    agreeing: int = 0
    saw_inputs: bool = False
    saw_outputs: bool = False
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    output_errors: list[float] = field(default_factory=list)


def compare(good_path: Path, bad_path: Path, raw: RawFormat, replayer: Replayer) -> Report:
    good, bad = _read_both(good_path, bad_path, raw)
    models = _paired_models(called_models(good, good_path), called_models(bad, bad_path))
    tally = _Tally(
        notes=[f"{side} side: {note}" for side, each in (("Good", good), ("Bad", bad)) for note in each.notes]
    )
    if lone := sum(bool(model.calls) for each in (good, bad) for model in each.models) - 2 * len(models):
        tally.notes.append(
            f"Left out: {counted(lone, 'model')} with no partner. Name folders such as {bad_path / 'model-2'}."
        )
    report = _concluded(models, bad, replayer, tally)
    return replace(report, output_error=max(tally.output_errors, default=None))


def _concluded(
    models: Sequence[tuple[Recorded, Recorded]], bad: Recording, replayer: Replayer, tally: _Tally
) -> Report:
    for ours, theirs in models:
        if found := _first_difference(ours, theirs, bad, replayer, tally):
            verdict, result = found
            summary = " ".join(finding.summary for finding in result.findings[:3])
            if len(result.findings) > 1:
                summary = (
                    f"{counted(len(result.findings), 'cause')}: {', '.join(each.cause for each in result.findings)}."
                )
            report = _report(verdict, summary, ours, theirs, [*result.notes, *tally.notes])
            step = _diagnose_command(ours, theirs, bad) if result.blames_runtime else _next_step(result)
            return replace(
                report, findings=tuple(result.findings), next_step=step, details={"confirmed": result.confirmed}
            )
    if tally.doubts or not tally.agreeing:
        report = _report("inconclusive", tally.doubts[0], *models[0], [*tally.doubts[1:], *tally.notes])
        return replace(report, next_step="Run both applications on the same file, and record them again.")
    seen = " and ".join(word for word, saw in (("inputs", tally.saw_inputs), ("outputs", tally.saw_outputs)) if saw)
    report = _report("agrees", f"The {seen} agree in {counted(tally.agreeing, 'call')}.", *models[0], tally.notes)
    after = "If the results still differ, look at what the application does with the outputs."
    return replace(report, next_step=after if tally.saw_outputs else "Compare the outputs, or run `opblame diagnose`.")


def _read_both(good: Path, bad: Path, raw: RawFormat) -> tuple[Recording, Recording]:
    for path in (good, bad):
        if not path.exists():
            raise UsageError(f"There is nothing at {path}. Give a folder from `opblame record`, or a tensor file.")

    def read(path: Path, other: Recording | None) -> Recording:
        return read_recording(path) if is_recording(path) else read_dumps(path, raw, other)

    if not is_recording(good) and is_raw(good) and (is_recording(bad) or not is_raw(bad)):
        second = read(bad, None)
        return read(good, second), second
    first = read(good, None)
    return first, read(bad, first)


def _paired_models(good: list[Recorded], bad: list[Recorded]) -> list[tuple[Recorded, Recorded]]:
    """In the bad side's order: an earlier model's fault is what a later one is fed."""

    def sizes(model: Recorded) -> list[int]:
        return sorted(each.array.size for each in model.calls[0].inputs)

    partners: dict[Recorded, Recorded] = {}
    for key in (lambda m: m.sha256 or id(m), lambda m: (m.name, m.training), lambda m: m.name, sizes, lambda m: 0):
        for model in bad:
            free = (each for each in good if each not in partners.values() and key(each) == key(model))
            if model not in partners and (partner := next(free, None)):
                partners[model] = partner
    return [(partners[model], model) for model in bad if model in partners]


def _first_difference(
    good: Recorded, bad: Recorded, recording: Recording, replayer: Replayer, tally: _Tally
) -> tuple[Verdict, Judgement] | None:
    weights = compare_weights(good, bad) if good.runtime and bad.runtime else Weights(False)
    for inputs in _paired_calls(telling_calls(good), telling_calls(bad), tally.notes):
        if inputs.unrelated and inputs.unrelated.kind == "photographs":
            tally.doubts.append(f"The inputs {inputs.unrelated.reason}, so nothing was fitted.")
            if findings := judge_models_alone(good, bad, weights):
                return "differs", Judgement(findings, tally.doubts[-1:])
            continue
        result = judge(good, bad, inputs, weights, replayer)
        if result.output_error is not None:
            tally.output_errors.append(result.output_error)
        if not result.findings and inputs.bad.outputs is None and inputs.good.outputs and recording.exit:
            return _unfinished(recording.exit)
        if result.findings:
            return "differs", result
        has_inputs = bool(paired(inputs.good.inputs, inputs.bad.inputs)[0])
        tally.notes += [note for note in result.notes if note not in tally.notes]
        if not (has_inputs or result.saw_outputs):
            tally.doubts.append("The two sides have no tensor in common, by name, size or place.")
        elif not (inputs.is_whole or result.saw_outputs):
            tally.doubts.append("What both sides have agrees, but one of them has more.")
        elif not result.saw_outputs and inputs.good.outputs and bad.runtime:
            tally.doubts.append("The inputs agree, but the bad side's outputs were not recorded.")
        else:
            tally.agreeing += 1
            tally.saw_inputs |= has_inputs
            tally.saw_outputs |= result.saw_outputs
    return None


def _paired_calls(good: Sequence[RecordedCall], bad: Sequence[RecordedCall], notes: list[str]) -> Iterator[Inputs]:
    """Either side may begin with a warm-up, or read its files in another order."""
    ours, theirs, matched = list(good), list(bad), False
    for call in bad:
        if partner := next((each for each in ours if are_equal(each, call)), None):
            ours.remove(partner)
            theirs.remove(call)
            matched = True
            yield compare_inputs(partner, call)
    strangers = []
    for call in theirs[:_MOST_SEARCHED]:
        tried = []
        for partner in ours[:_MOST_SEARCHED]:
            tried.append(inputs := compare_inputs(partner, call))
            if not inputs.unrelated and all(finding.cause != "unknown" for finding in inputs.findings):
                ours.remove(partner)
                matched = True
                yield inputs
                break
        else:
            strangers += tried
    strangers = [each for each in strangers if each.good in ours]
    rank = ["", "photographs", "unrelated"].index
    best = min(strangers, key=lambda each: rank(each.unrelated.kind if each.unrelated else ""), default=None)
    if best and not (matched and _is_warm_up(best, good, bad)):
        yield best
    elif ours or theirs:
        notes.append(f"Left out: {counted(len(ours) + len(theirs), 'call')} with no partner, such as a warm-up.")


def _is_warm_up(inputs: Inputs, good: Sequence[RecordedCall], bad: Sequence[RecordedCall]) -> bool:
    """Unrelated floats in both sides' first calls, as from randn."""
    are_floats = all(each.array.dtype.kind == "f" for each in (*inputs.good.inputs, *inputs.bad.inputs))
    are_first = inputs.good is good[0] and inputs.bad is bad[0]
    return are_first and are_floats and inputs.unrelated is not None and inputs.unrelated.kind == "unrelated"


def _unfinished(status: int) -> tuple[Verdict, Judgement]:
    how = f"exited with status {status}"
    if -status in set(signal.Signals):
        how = f"was ended by {signal.Signals(-status).name}"
    summary = f"The inputs agree, but the call never returned on the bad side: the application {how}."
    finding = Finding(nodes=(), cause="crash" if status < 0 else "unknown", summary=summary)
    return "crashed" if status < 0 else "refused", Judgement([finding], blames_runtime=True)


def _facts(model: Recorded) -> dict[str, str]:
    own = {"runtime": model.runtime, "device": model.device, "model": model.sha256[:12]}
    settings = {f"setting {key}": value for key, value in model.settings.items()}
    return fingerprint.completed({**model.environment, **own, **settings, **dict(sorted(model.libraries.items()))})


def _report(verdict: Verdict, summary: str, good: Recorded, bad: Recorded, notes: Sequence[str]) -> Report:
    report = Report(verb="compare", verdict=verdict, summary=summary, notes=tuple(dict.fromkeys(notes)))
    report = replace(report, model=f"{bad.origin} against {good.origin}")
    if not (good.runtime and bad.runtime):
        return report
    sides = {"good": _facts(good), "bad": _facts(bad)}

    def rank(item: tuple[str, tuple[str, str]]) -> tuple[bool, bool, bool]:
        return fingerprint.ABSENT in item[1], item[0] not in _FIRST_LIBRARIES, item[0] not in bad.libraries

    differences = sorted(fingerprint.differences(*sides.values()).items(), key=rank)
    return replace(report, environments=sides, differences=dict(differences))


def _next_step(result: Judgement) -> str:
    if all(finding.cause == "unknown" for finding in result.findings):
        return ""
    return "Make these changes on the bad side, in this order, then record and compare again."


def _diagnose_command(good: Recorded, bad: Recorded, recording: Recording) -> str:
    source = bad if bad.runtime else good
    words = [str(source.origin)] if source.file else ["MODEL", "--inputs", str(source.origin)]
    if not bad.runtime:
        return shlex.join(["opblame", "diagnose", *words, "--target", "RUNTIME"])
    words += ["--target", bad.runtime + (f":{bad.device}" if bad.device not in ("", "cpu") else "")]
    for flag, value in (("--ssh", recording.ssh), ("--via", recording.via), ("--python", bad.python)):
        words += [flag, value] if value else []
    words += [word for key, value in bad.settings.items() for word in ("--set", f"{key}={value}")]
    if good.file and bad.file and good.runtime != bad.runtime and good.file.suffix != bad.file.suffix:
        words += ["--original", str(good.file)]
    return shlex.join(["opblame", "diagnose", *words])
