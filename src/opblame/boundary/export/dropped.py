"""An input of the original that the exported model does not have."""

from __future__ import annotations

from collections.abc import Sequence

from opblame.findings import Finding
from opblame.search.sealed import Ruling
from opblame.text import listed


def dropped_inputs(names: Sequence[str], offered: Sequence[str]) -> Ruling:
    them = "them" if names[1:] else "it"
    finding = Finding(
        nodes=tuple(names),
        cause="export",
        summary=f"The export dropped the input {listed(names)}.",
        evidence=(
            f"The original cannot be called without {them}, and the exported model takes only {listed(offered)}.",
            "An exporter drops an input that no tensor op read: Python took its value, or nothing used it.",
        ),
        advice=(
            f"Pass {them} as a tensor and keep it one (no .item(), int() or `if`), then export again. If one value is "
            "all that is meant, make that the parameter's default in the original.",
        ),
        details={"exported_nodes": []},
    )
    summary = "The export is at fault: it lacks an input of the original, so the two cannot be compared."
    return Ruling("differs", summary, "Export it again as advised above, and run this again.", (finding,))
