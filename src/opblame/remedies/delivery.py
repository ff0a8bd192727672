"""A verified fix as files and words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opblame import outdir
from opblame.findings import Fix
from opblame.model.package import Package, save_files
from opblame.model.plugins import runtime_named
from opblame.model.trial import Piece
from opblame.remedies.choice import sentence
from opblame.remedies.plan import Fixed, Plan, Task
from opblame.remedies.verify import Verification
from opblame.search.case import Case
from opblame.targets.target import Target
from opblame.text import listed

_MOST_NAMES = 3


def names(tasks: Sequence[Task]) -> str:
    nodes = [task.fault.nodes for task in tasks if task.fault.nodes]
    spelled = [f"{each[0].name} to {each[-1].name}" if len(each) > 1 else each[0].name for each in nodes]
    return listed(spelled, _MOST_NAMES) or "the model"


def deliver(case: Case, plan: Plan, fixed: Fixed, verification: Verification, dropped: Sequence[str]) -> Fix:
    out, model, patch = case.request.out, None, None
    evidence, converted = list(verification.evidence), tuple[str, ...]()
    if out is None:
        if fixed.rewritten:
            evidence.append("Nothing was written: give a folder for the results to get the file.")
    elif fixed.patch is not None:
        path = outdir.claim(out, "patch.py")
        path.write_text(fixed.patch, encoding="utf-8")
        patch = path.name
    elif fixed.rewritten or case.target.converts(fixed.graph.format):
        stem = outdir.claim(out, "fixed")
        model = fixed.graph.save(stem).name if fixed.rewritten else None
        converted = save_converted(case.target.changed(fixed.settings), case.samples[0].with_graph(fixed.graph), stem)
    if model and case.request.outputs:
        evidence.append("The file ends at the tensors that --outputs names.")
    untouched = case.search.untouched
    return Fix(
        model=model,
        patch=patch,
        set=fixed.settings,
        env=fixed.env,
        verified=not verification.only_built,
        summary=_summary(plan),
        evidence=tuple(evidence),
        code=tuple(code_for(case.target.runtime, fixed.settings, fixed.env, patch)),
        dropped=tuple(dropped),
        latency_ms_before=untouched.seconds * 1000 if untouched.status == "ran" else None,
        latency_ms_after=None if verification.seconds is None else verification.seconds * 1000,
        output_error=verification.output_error,
        converted=converted,
    )


def save_converted(target: Target, piece: Piece, stem: Path) -> tuple[str, ...]:
    """The very files that were verified, as the conversion is kept. None where the target has no converter."""
    if not target.converts(piece.graph.format):
        return ()
    package = target.converted(target.package(piece.graph, [piece.feeds]))
    if not isinstance(package, Package):
        return ()
    files = {stem.name + name.removeprefix("model"): parts for name, parts in package.files.items()}
    save_files(replace(package, files=files), stem.parent)
    return tuple(sorted({name.partition("/")[0] for name in files}))


def code_for(
    runtime: str, settings: Mapping[str, Any], env: Mapping[str, str], patch: str | None = None
) -> Iterator[str]:
    """The lines that apply a fix in an application."""
    for key, value in env.items():
        yield f"os.environ[{key!r}] = {value!r}  # before the runtime is imported"
    if settings and (writer := runtime_named(runtime).fix_code):
        yield from writer.get()(settings)
    if patch:
        yield f"model = runpy.run_path({patch!r})['apply'](model)"


def _summary(plan: Plan) -> str:
    places: dict[str, list[Task]] = defaultdict(list)
    for task, remedy in plan.items():
        places[remedy.summary] += [task] if task.fault.nodes and not remedy.is_setting else []
    return " ".join(f"At {names(tasks)}, {what}." if tasks else f"{sentence(what)}." for what, tasks in places.items())
