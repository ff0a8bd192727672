"""Writing a reproducer, and running it on the target before it is offered."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opblame.findings import Finding
from opblame.judge.compare import as_text
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.reproducer.bug_report import bug_report
from opblame.reproducer.loader import Loader, through_adapter
from opblame.reproducer.manifest import Manifest
from opblame.reproducer.script import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, script, telling_words
from opblame.reproducer.shell import STARTER, Expectation
from opblame.reproducer.tolerance import Tolerance, tolerance_for
from opblame.search.recheck import Recheck
from opblame.search.symptom import Symptom
from opblame.targets.target import Target
from opblame.targets.transport import portable

_SECONDS, _SECONDS_OF_A_RACE, _SECONDS_OF_A_HANG = 600, 40, 20
_RUNS_OF_A_RACE = 20_000


@dataclass(frozen=True)
class Specimen:
    """A piece as it will be handed over. `output` is the place of the wrong one, and `holds` what is the user's."""

    piece: Piece
    symptom: Symptom
    output: int | None
    holds: tuple[str, ...]
    confirmations: int = 1


def write_reproducer(
    folder: Path, specimen: Specimen, finding: Finding, recheck: Recheck, target: Target
) -> Manifest | str:
    """Where the target does not reproduce the fault from these files, a clause that says what it did."""
    piece, symptom = specimen.piece, specimen.symptom
    facts, in_converter = runtime_named(target.runtime), symptom.outcome.stage == "convert"
    tolerance = tolerance_for(symptom.comparison) if symptom.comparison else None
    env = {**facts.env, **target.env}
    manifest = Manifest(
        runtime=target.runtime,
        release=target.version,
        device=target.device,
        format=piece.graph.format,
        settings=dict(target.settings),
        env=portable(env),
        symptom="differs" if tolerance else symptom.outcome.status,
        cause=finding.cause,
        ops=[node.op for node in piece.graph.nodes],
        holds=list(specimen.holds),
    )
    if by_shell := None if in_converter else facts.shell_script:
        package = target.converted(target.package(piece.graph, piece.steps))
        by_shell.get()(folder, package, _expectation(specimen, manifest, tolerance))
        (folder / "repro.py").write_text(STARTER, "utf-8")
    else:
        loader = (facts.script.get() if facts.script else through_adapter)(piece, target, folder)
        manifest = replace(manifest, holds=[*manifest.holds, "code or weights"]) if loader.private else manifest
        _save_data(folder, piece, tolerance)
        (folder / "repro.py").write_text(_script(loader, manifest, specimen, tolerance, recheck), "utf-8")
    operation: dict[str, Any] = {"operation": "script", "entry": "repro.py", "converter": in_converter}
    if by_shell:
        operation = {"operation": "shell", "entry": "repro.sh"}
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for _ in range(specimen.confirmations):
        output = target.call(files=files, **operation)["output"]
        if output.strip().splitlines()[-1:] != [REPRODUCED]:
            return _what_it_did(output)
    manifest.write(folder)
    unset = [key for key in env if key not in manifest.env]
    told = bug_report(finding.summary, recheck.fault.learnt, piece, manifest, target.fingerprint, unset, output)
    (folder / "README.md").write_text(told, "utf-8")
    return manifest


def _expectation(specimen: Specimen, manifest: Manifest, tolerance: Tolerance | None) -> Expectation:
    comparison = specimen.symptom.comparison
    return Expectation(
        feeds={name: _plain(value) for name, value in specimen.piece.feeds.items()},
        settings=manifest.settings,
        env=manifest.env,
        symptom=manifest.symptom,
        seconds=_SECONDS_OF_A_HANG if manifest.symptom == "hung" else _SECONDS,
        tolerance=tolerance,
        output=specimen.output,
        dtype=np.asarray(comparison.actual if comparison else 0).dtype,
    )


def _what_it_did(output: str) -> str:
    lines = output.strip().splitlines()
    if lines[-1:] == [NOT_REPRODUCED] and not any(line.startswith(INCONCLUSIVE) for line in lines):
        return "it did not show the fault"
    said = [line for line in lines if not line.startswith((NOT_REPRODUCED, INCONCLUSIVE))]
    return f"it failed to run ({' | '.join(said[-3:])[-600:] or 'it printed nothing'})"


def _save_data(folder: Path, piece: Piece, tolerance: Tolerance | None) -> None:
    arrays: dict[str, Any] = {f"input_{index}": _plain(array) for index, array in enumerate(piece.feeds.values())}
    for call, step in enumerate(piece.earlier):
        arrays |= {f"earlier_{call}_{index}": _plain(step[name]) for index, name in enumerate(piece.feeds)}
    if tolerance is not None:
        arrays |= {"expected": tolerance.expected, "allowed": tolerance.allowed}
    np.savez_compressed(folder / "data.npz", **arrays)


def _plain(value: Any) -> Any:
    """What old numpy reads without pickle. Packages take the types that numpy lacks as float32."""
    array = np.asarray(value)
    if array.dtype.hasobject:
        return as_text(array).astype(str)
    return array.astype("f") if array.dtype.isbuiltin == 2 else array


def _script(
    loader: Loader, manifest: Manifest, specimen: Specimen, tolerance: Tolerance | None, recheck: Recheck
) -> str:
    hangs, placed = manifest.symptom == "hung", specimen.symptom.outcome.placement
    constants: dict[str, Any] = {
        "RUNTIME": manifest.runtime,
        "SETTINGS": manifest.settings,
        "ENV": manifest.env,
        "SYMPTOM": manifest.symptom,
        "INPUT_COUNT": len(specimen.piece.feeds),
        "RUNS": _RUNS_OF_A_RACE if recheck.is_race else 3,
        "SECONDS": _SECONDS_OF_A_HANG if hangs else _SECONDS_OF_A_RACE if recheck.is_race else _SECONDS,
        "MARKER": recheck.marker,
        "MOST_ON_CPU": len(placed.on_cpu) if placed else len(specimen.piece.graph.nodes),
    }
    if specimen.piece.earlier:
        constants["EARLIER_CALLS"] = len(specimen.piece.earlier)
    if tolerance is not None:
        constants |= {"OUTPUT": specimen.output, "FEWEST_WRONG": tolerance.fewest}
    elif manifest.symptom == "refused":
        constants["WORDS"] = telling_words(specimen.symptom.outcome.message)
    return script(loader, constants, kind=tolerance.expected.dtype.kind if tolerance else "f")
