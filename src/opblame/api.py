"""`opblame.diagnose`: the command as a function."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opblame.errors import UsageError
from opblame.findings import Report
from opblame.outdir import paths_in
from opblame.request import ALLOW, STAGES, Request, Side, Stage

if TYPE_CHECKING:
    from opblame.report.folder import Delivered

Source = str | Path | Mapping[str, Any]


def diagnose(
    model: str | Path,
    *,
    target: str | Side,
    inputs: Source | Sequence[Source] = (),
    outputs: Sequence[str] = (),
    original: str | Path | None = None,
    reference: str | Side | None = None,
    out: str | Path | None = None,
    runs: int | None = None,
    until: Stage = "fix",
    budget: float = 600.0,
    allow: float = ALLOW,
    metric: str = "l2",
    steps: int | None = None,
    carry: Mapping[str, str] | None = None,
    prompt: str | None = None,
) -> Report:
    """Runs `model` on `target` and says where and why it goes wrong there.

    `target` and `reference` are specs such as "onnxruntime==1.20.1", or a `Side` that adds a place and settings.
    `inputs` is a path or a mapping from input names to arrays, or a list of those. `budget` is in seconds.
    `allow` is what less precision may cost the outputs by `metric`, as in 0.02 for 2%.
    With `steps`, one session runs that many, and `carry` maps an output to the input that it becomes.
    Files are written only if `out` names a folder. Raises `OpblameError` where the command would exit with 2.
    """
    if until not in STAGES:
        raise UsageError(f"until={until!r} is not a stage. Use one of {', '.join(STAGES)}.")
    if any(count is not None and count < 1 for count in (runs, steps)) or not (budget > 0 and allow > 0):
        raise UsageError("`runs`, `steps`, `budget` and `allow` must be above zero.")
    if not isinstance(model, str | os.PathLike):
        raise UsageError(f"The model must be a path, not a {type(model).__name__}. Save it to a file first.")
    request = Request(
        model=os.fspath(model),
        target=_side(target),
        inputs=_sources(inputs),
        outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs),
        original=None if original is None else os.fspath(original),
        reference=None if reference is None else _side(reference),
        out=None if out is None else Path(out),
        runs=runs,
        until=until,
        budget_seconds=budget,
        allow=allow,
        metric=metric,
        steps=steps,
        carry=dict(carry or {}),
        prompt=prompt,
    )
    delivered = carry_out(request)
    if delivered.report.details.get("interrupted"):
        raise KeyboardInterrupt
    if delivered.remark:
        warnings.warn(delivered.remark, stacklevel=2)
    return delivered.report


def carry_out(request: Request) -> Delivered:
    """Diagnoses, and writes the report where the request has a folder."""
    from opblame.report.folder import Delivered, deliver, prepare
    from opblame.samples.recorded import with_recorded_model
    from opblame.verbs.diagnose import run

    request = with_recorded_model(request)
    if request.out is None:
        return Delivered(run(request), None)
    with prepare(request.out, keep=paths_read(request)) as draft:
        report = run(replace(request, out=Path(draft.path)))
        return deliver(report, draft, finished=report.cost.seconds < request.budget_seconds)


def paths_read(request: Request) -> list[str]:
    return paths_in([request.model, request.original, *request.inputs])


def _side(side: str | Side) -> Side:
    return Side(spec=side) if isinstance(side, str) else side


def _sources(inputs: Source | Sequence[Source]) -> tuple[Source, ...]:
    sources = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    # A bare array is a sample with one unnamed tensor, spelled as numpy spells it in an npz.
    return tuple(source if isinstance(source, str | Path | Mapping) else {"arr_0": source} for source in sources)
