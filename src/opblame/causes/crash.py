"""What a runtime said before it died."""

from __future__ import annotations

from opblame.causes.experiments import Explanation
from opblame.search.symptom import Fault

_LINES, _LONGEST_LINE = 4, 300


def explain(fault: Fault) -> Explanation | None:
    outcome = fault.symptom.outcome
    if fault.symptom.verdict != "crashed":
        return None
    lines = [line.strip()[:_LONGEST_LINE] for line in outcome.log.splitlines() if line.strip()][-_LINES:]
    evidence = (f"Its last output: {' | '.join(lines)}",) if lines else ()
    return Explanation(evidence, details={"crash": {"signal": outcome.signal, "last_output": lines}})
