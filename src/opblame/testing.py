"""A gate for test suites."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opblame.api import Source, diagnose
from opblame.findings import Report
from opblame.request import Side

__all__ = ["assert_agrees"]


def assert_agrees(
    model: str | Path, target: str | Side, inputs: Source | Sequence[Source] = (), **options: Any
) -> Report:
    """Fails with the report unless the verdict is `agrees`. `options` are those of `opblame.diagnose`.

    Without `out` there is nowhere to put a reproducer or a fix, so the diagnosis stops once it knows the cause.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    out = options.get("out")
    options.setdefault("until", "explain" if out is None else "fix")
    report = diagnose(model, target=target, inputs=inputs, **options)
    if report.verdict != "agrees":
        from opblame.report.terminal import as_text

        raise AssertionError(as_text(report, None if out is None else Path(out)))
    return report
