"""Writes a report into the `--out` folder. Every verb calls `prepare` before its work and `publish` after it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from opblame import outdir
from opblame.errors import UsageError
from opblame.findings import Report
from opblame.report.page import to_html
from opblame.report.stored import to_json

VIEWS = {"report.json": to_json, "report.html": to_html}
_SIGNATURE = re.compile(rb"""generator["']?(: | content=|=)["']opblame""")


def prepare(out: Path, keep: Iterable[str | Path] = ()) -> None:
    """Finds out early whether the report can be written. `keep` lists the paths that this run reads."""
    for name in VIEWS:
        refuse_foreign(out / name, "--out")
    outdir.prepare(out, keep)


def publish(report: Report, out: Path) -> None:
    try:
        outdir.seal(out)
        for name, view in VIEWS.items():
            refuse_foreign(out / name, "--out")
            outdir.write_atomically(out / name, view(report))
    except OSError as error:
        raise UsageError(f"Cannot write the report into {out}: {error.strerror}. Give another --out.") from error


def refuse_foreign(path: Path, flag: str) -> None:
    """Reports have fixed names, so each says in its first lines that it is ours to replace."""
    if not os.path.lexists(path):
        return
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            head = file.read(512)
        if not head or _SIGNATURE.search(head):
            return
    raise UsageError(f"{path} exists and opblame did not write it. Move it away, or give another {flag}.")
