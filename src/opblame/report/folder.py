"""Writes a report into the `--out` folder. A verb works in `with prepare(...) as draft`, and ends with `deliver`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from opblame import outdir
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.report.page import to_html
from opblame.report.stored import to_json
from opblame.worker.recorder.drafts import Draft

VIEWS = {"report.json": to_json, "report.html": to_html}
_SIGNATURES = {
    "--out": rb"""generator["']?(: | content=|=)["']opblame""",
    "--junit": rb'<!-- generator="opblame"',
    "--script": rb'# generator="opblame"',
}


@dataclass(frozen=True)
class Delivered:
    """A report, and the `folder` that its paths start from: None if nothing was written, and `remark` says why."""

    report: Report
    folder: Path | None
    remark: str = ""
    failed: bool = False


def prepare(out: Path, keep: Iterable[str | Path] = ()) -> Draft:
    """Finds out early whether the report can be written. `keep` lists the paths that this run reads."""
    for name in VIEWS:
        refuse_foreign(out / name, "--out")
    return outdir.prepare(out, keep)


@contextmanager
def delivering(out: Path | None, keep: Iterable[str | Path]) -> Iterator[Callable[..., Delivered]]:
    """For a verb that has no files and may have no `--out`: gives the function that takes its report."""
    if out is None:
        yield lambda report, **_: Delivered(report, None)
    else:
        with prepare(out, keep) as draft:
            yield partial(deliver, draft=draft)


def publish(report: Report, out: Path, keep: Iterable[str | Path] = ()) -> Delivered:
    """For a report that is made already, and has no files."""
    with prepare(out, keep) as draft:
        return deliver(report, draft)


def deliver(report: Report, draft: Draft, *, finished: bool = True) -> Delivered:
    """Replaces the earlier result, unless this run was stopped, or is not `finished` and has proven nothing."""
    out = Path(draft.out)
    stopped = bool(report.details.get("interrupted") or report.details.get("cut_short"))
    proves = bool(report.findings) or report.verdict != "inconclusive"
    try:
        for name in VIEWS:
            refuse_foreign(out / name, "--out")
        if stopped:
            outdir.keep_only(draft, _files_of(report))
        if (out / "report.json").exists() and (stopped or not (finished or proves)):
            return _set_aside(report, draft) if proves else _unwritten(report, _stays(out, "proved nothing"))
        in_draft, heads = _under(draft.name, report), []
        for name, view in VIEWS.items():
            text = view(report).encode(errors="backslashreplace")
            heads.append((name, view(in_draft).encode(errors="backslashreplace") if _files_of(report) else text, text))
        return Delivered(report if outdir.move_in(draft, heads) else in_draft, out)
    except OSError as error:
        why = outdir.cannot_write(out, error, "folder with --out")
    except UsageError as error:
        why = str(error)
    return replace(_unwritten(report, f"The report was not written. {why}"), failed=True)


def refuse_foreign(path: Path, flag: str) -> None:
    """These files have names that opblame does not choose, so each says in its first lines what it is."""
    if not os.path.lexists(path):
        return
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            head = file.read(512)
        if not head or re.search(_SIGNATURES[flag], head):
            return
    raise UsageError(f"{path} exists and opblame did not write it for {flag}. Move it away, or give another {flag}.")


def _stays(out: Path, why: str) -> str:
    return f"This run {why}, so {out} still holds the earlier result."


def _set_aside(report: Report, draft: Draft) -> Delivered:
    folder = Path(draft.path)
    for name, view in VIEWS.items():
        outdir.write_atomically(folder / name, view(report))
    draft.kept = True
    remark = f"{_stays(Path(draft.out), 'did not finish')} What it found is in {folder}, until a run finishes."
    return Delivered(report, folder, remark)


def _unwritten(report: Report, remark: str) -> Delivered:
    findings = tuple(replace(finding, reproducer=None) for finding in report.findings)
    if report.fix and (report.fix.model or report.fix.patch or report.fix.converted):
        report = replace(report, fix=None, next_step="Run it again for the fix, which was not kept.")
    return Delivered(replace(report, findings=findings), None, remark)


def _files_of(report: Report) -> set[str]:
    paths = [finding.reproducer for finding in report.findings]
    paths += [report.fix.model, report.fix.patch, *report.fix.converted] if report.fix else []
    paths += [row["folder"] for row in report.details.get("targets", ())]
    return {path.partition("/")[0] for path in paths if path}


def _under(folder: str, report: Report) -> Report:
    """The report as it reads from one folder above its files."""

    def moved(path: str | None) -> str | None:
        return path and f"{folder}/{path}"

    details = dict(report.details)
    if "targets" in details:
        details["targets"] = [{**row, "folder": moved(row["folder"])} for row in details["targets"]]
    if fix := report.fix:
        converted = tuple(f"{folder}/{path}" for path in fix.converted)
        fix = replace(fix, model=moved(fix.model), patch=moved(fix.patch), converted=converted)
    return replace(
        report,
        findings=tuple(replace(finding, reproducer=moved(finding.reproducer)) for finding in report.findings),
        fix=fix,
        details=details,
    )
