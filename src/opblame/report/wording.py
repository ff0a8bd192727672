"""The phrases that every view of a report shares."""

import json
import math
import shlex

from opblame.findings import KNOWN_ISSUE, Chart, Cost, Deviation, Finding, Fix, Op, Report
from opblame.text import counted, printable

# Past this many budgets the figure says only that the error is no rounding, which the finding says already.
_FAR_PAST_ROUNDING = 100


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def share(value: float) -> str:
    """A percentage where that needs no exponent, and otherwise the plain ratio."""
    return f"{number(100 * value)}%" if not value or 1e-5 <= value < 1e5 else f"{value:.3g}"


def measured(report: Report) -> str:
    """What stands beside the verdict."""
    step = f"The first bad step is {report.first_bad_step:,}." if report.first_bad_step is not None else ""
    return " ".join(filter(None, (step, _how_far_off(report), _where_it_ran(report))))


def _where_it_ran(report: Report) -> str:
    places = report.placement or {}
    if set(places) <= {"cpu"}:
        return ""
    return "Nodes run: " + ", ".join(f"{count:,} on {place}" for place, count in places.items()) + "."


def _how_far_off(report: Report) -> str:
    samples = counted(report.samples, "sample") if report.samples else ""
    if report.output_error is None:
        return f"Tried on {samples}." if samples else ""
    far = f"{share(report.output_error)} off" if math.isfinite(report.output_error) else "unlike the true ones"
    where = f" on the worst of {samples}" if (report.samples or 0) > 1 else f" on {samples}" if samples else ""
    return f"The outputs are {far}{where}."


def untold_notes(report: Report) -> list[str]:
    """A doubt that makes the verdict inconclusive is its summary already."""
    return [note for note in report.notes if note != report.summary]


def own_advice(finding: Finding) -> list[str]:
    """For a view that shows the known issues in full."""
    return [text for text in finding.advice if not text.startswith(KNOWN_ISSUE)]


def shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]} ... {text[-longest // 2 :]}"


def culprits(finding: Finding, most: int = 3) -> str:
    types = {op.name: f" ({op.type})" for op in finding.ops}
    names = [printable(shorten(name, 200) + types.get(name, "")) for name in finding.nodes[:most]]
    if len(finding.nodes) > most:
        names.append(f"and {len(finding.nodes) - most:,} more")
    return ", ".join(names) or "the model as a whole"


def signature(op: Op) -> str:
    inputs, outputs = (", ".join(filter(None, tensors)) for tensors in (op.inputs, op.outputs))
    return f"{inputs} -> {outputs}".strip() if outputs else inputs


def how_wrong(deviation: Deviation) -> str:
    parts = []
    if deviation.wrong_elements:
        parts.append(f"{deviation.wrong_elements:,} of {counted(deviation.elements, 'value')} wrong")
    if not math.isfinite(deviation.largest):
        parts.append("NaN or infinity is involved")
    else:
        parts.append(f"off by up to {number(deviation.largest)}")
        if math.isfinite(deviation.relative_l2):
            parts.append(f"relative error {share(deviation.relative_l2)}")
    if 1 < deviation.budgets < _FAR_PAST_ROUNDING:
        parts.append(f"{number(deviation.budgets)} times what rounding explains")
    return ", ".join(parts)


def cells(chart: Chart) -> list[list[str]]:
    return [
        [each if isinstance(each, str) else "" if each is None else number(each) for each in row] for row in chart.rows
    ]


def fix_files(fix: Fix) -> list[tuple[str, str]]:
    files = [("model", fix.model), ("patch", fix.patch), *(("converted", path) for path in fix.converted)]
    return [(kind, path) for kind, path in files if path]


def fix_flags(fix: Fix) -> str:
    """The fix's settings, as they would be typed after `opblame diagnose`."""
    words = []
    for key, value in fix.set.items():
        words += ["--set", f"{key}={_typed(value)}"]
    for key, value in fix.env.items():
        words += ["--env", f"{key}={value}"]
    return shlex.join(words)


def latency(fix: Fix) -> str:
    if fix.latency_ms_before is None or fix.latency_ms_after is None:
        return ""
    return f"A run takes {number(fix.latency_ms_after)} ms with the fix and {number(fix.latency_ms_before)} ms without."


def spent(cost: Cost) -> str:
    parts = [counted(cost.target_runs, "target run")] if cost.target_runs else []
    if cost.seconds:
        parts.append(f"{cost.seconds:.1f} s")
    if (moved := cost.bytes_sent + cost.bytes_received) >= 1e6:
        parts.append(f"{number(moved / 1e6)} MB moved")
    return ", ".join(parts)


def _typed(value: object) -> str:
    if isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return value
    return json.dumps(value, default=str)
