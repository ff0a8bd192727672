"""What `check` says of float16: the overflows that a device will have, and the nodes to keep in float32."""

from __future__ import annotations

from collections.abc import Sequence

from opblame.clock import Clock
from opblame.findings import Cause, Finding, Op
from opblame.judge.thresholds import HALF_PRECISION_DRIFT
from opblame.knowledge.platforms.float16 import Forecast, forecast, is_half
from opblame.knowledge.platforms.platform import Platform
from opblame.model.graph import Graph, Node
from opblame.model.plugins import format_named
from opblame.model.values import Tensors
from opblame.request import ALLOW
from opblame.search.outputs import how_far
from opblame.text import counted, listed

FLOAT16 = Platform(name="float16", title="a device that stores every tensor in float16", parser="", release=None)
_MOST_NAMED = 3


def in_float16(
    graph: Graph, samples: Sequence[Tensors], platform: Platform, clock: Clock
) -> tuple[list[Finding], list[str]]:
    """Findings and notes. On another platform, a float32 model may never be run in float16, and so gets only notes."""
    is_certain = platform is FLOAT16 or is_half(graph)
    if (found := forecast(graph, samples, clock, only_overflows=not is_certain)) is None:
        return [], []
    if not is_certain:
        first = listed((node.name for node in found.overflows), _MOST_NAMED)
        warning = f"Built in float16, it would overflow at {first}. --platform float16 lists the nodes to keep."
        return [], [warning] if _is_harmful(found) else []
    notes = []
    if found.stops_at is not None:
        notes.append(f"The float16 replay stops at {found.stops_at.name}, so what follows it was not checked.")
    if _is_harmful(found):
        return [_overflow(graph, found)], notes
    if harmless := [*found.overflows, *found.masks]:
        notes.append(f"These overflow float16, and it does no harm here: {listed(node.name for node in harmless)}.")
    if found.error > HALF_PRECISION_DRIFT:
        return [_drift(found)], notes
    if found.stops_at is None:
        notes.append(f"Replayed in float16 storage, the outputs are {how_far(found.error)} the exact ones.")
    return [], notes


def _is_harmful(found: Forecast) -> bool:
    """An overflow hides all that follows it from a replay that stops, and a clamp may hide it from the outputs."""
    return bool(found.overflows) and (
        found.stops_at is not None
        or found.error > max(ALLOW, 2 * found.error_if_kept)
        or found.error > HALF_PRECISION_DRIFT
    )


def _overflow(graph: Graph, found: Forecast) -> Finding:
    def spelled(peaks: dict[Node, float]) -> str:
        return listed((f"{node.name} ({peak:.3g})" for node, peak in peaks.items()), _MOST_NAMED)

    evidence = [f"In float16 storage, which ends at 65504, these become infinite: {spelled(found.overflows)}."]
    if found.hidden:
        evidence.append(f"With those mended, {counted(len(found.hidden), 'more node')} would: {spelled(found.hidden)}.")
    evidence.append(
        f"The outputs are {how_far(found.error)} the exact ones, and {how_far(found.error_if_kept)} them with "
        f"{counted(len(found.keep), 'node')} in float32 and unclamped."
    )
    mixer = format_named(graph.format).mixer
    peaks = {**found.overflows, **found.hidden}
    details = {
        "overflows": [{"node": n.name, "peak": peak, "hidden": n in found.hidden} for n, peak in peaks.items()],
        "keep": [node.name for node in found.keep],
        "code": mixer.get().keeping(found.keep) if mixer else [],
    }
    advice = f"Keep these in float32: {listed((node.name for node in found.keep), _MOST_NAMED)}."
    return _finding(
        list(peaks), "overflow", f"{counted(len(peaks), 'node')} will overflow float16.", evidence, advice, details
    )


def _drift(found: Forecast) -> Finding:
    worst = sorted(found.losses, key=found.losses.__getitem__, reverse=True)[:_MOST_NAMED]
    worst = [node for node in worst if found.losses[node] >= found.losses[worst[0]] / 4]
    lost = ", ".join(f"{node.name} {found.losses[node]:.2%}" for node in worst)
    evidence = [f"The outputs are {how_far(found.error)} the exact ones.", f"Storing loses the most at: {lost}."]
    advice = "Run `opblame diagnose` on the device with --original, which finds the fewest nodes to keep in float32."
    return _finding(worst, "precision", "The outputs drift in float16.", evidence, advice, {})


def _finding(
    nodes: Sequence[Node], cause: Cause, summary: str, evidence: Sequence[str], advice: str, details: dict[str, object]
) -> Finding:
    return Finding(
        nodes=tuple(node.name for node in nodes),
        cause=cause,
        summary=summary,
        ops=tuple(Op(name=node.name, type=node.op) for node in nodes),
        evidence=tuple(evidence),
        advice=(advice,),
        details={"rule": "float16", "source": "a replay of your samples", "inferred": False, **details},
    )
