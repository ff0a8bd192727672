"""`opblame compare`: pairs the two sides' models and calls, and reports the first pair that differs."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from opblame.boundary.difference import Sides, Tally
from opblame.boundary.dumps import RawFormat, is_raw, read_dumps
from opblame.boundary.replaying import Replayer
from opblame.boundary.verdict import Judgement
from opblame.errors import UsageError
from opblame.findings import Report, Verdict
from opblame.model.plugins import runtimes
from opblame.samples.recording import (
    Recorded,
    Recording,
    called_models,
    is_recording,
    read_recording,
)
from opblame.targets import fingerprint
from opblame.text import counted

_FIRST_LIBRARIES = ("torchvision", "cv2", "PIL", "skimage", "keras", *runtimes())


def compare(good_path: Path, bad_path: Path, raw: RawFormat, replayer: Replayer) -> Report:
    good, bad = _read_both(good_path, bad_path, raw)
    models = _paired_models(called_models(good, good_path), called_models(bad, bad_path))
    tally = Tally(
        notes=[f"{side} side: {note}" for side, each in (("Good", good), ("Bad", bad)) for note in each.notes]
    )
    if lone := sum(bool(model.calls) for each in (good, bad) for model in each.models) - 2 * len(models):
        tally.notes.append(
            f"Left out: {counted(lone, 'model')} with no partner. Name folders such as {bad_path / 'model-2'}."
        )
    report = _concluded(models, bad, replayer, tally)
    error = max(tally.output_errors, default=None)
    return replace(report, output_error=error, first_bad_step=tally.first_bad_step, charts=tuple(tally.charts))


def _concluded(models: Sequence[tuple[Recorded, Recorded]], bad: Recording, replayer: Replayer, tally: Tally) -> Report:
    for ours, theirs in models:
        if found := Sides(ours, theirs, bad.exit, replayer, tally).first_difference():
            verdict, result = found
            summary = " ".join(finding.summary for finding in result.findings[:3])
            if len(result.findings) > 1:
                summary = (
                    f"{counted(len(result.findings), 'cause')}: {', '.join(each.cause for each in result.findings)}."
                )
            report = _report(verdict, summary, ours, theirs, [*result.notes, *tally.notes])
            step = _diagnose_command(ours, theirs, bad) if result.blames_runtime else _next_step(result)
            if result.blames_runtime and tally.unkept_call:
                step = f"Record the bad side again with --calls {tally.unkept_call}, and run: {step}"
            return replace(
                report, findings=tuple(result.findings), next_step=step, details={"confirmed": result.confirmed}
            )
    if tally.doubts or not tally.agreeing:
        report = _report("inconclusive", tally.doubts[0], *models[0], [*tally.doubts[1:], *tally.notes])
        return replace(
            report, next_step=tally.advice or "Run both applications on the same file, and record them again."
        )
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
