"""The narrowest switch that cures a fault, found by turning passes off in groups."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from opblame.causes.experiments import Explanation
from opblame.clock import Clock
from opblame.errors import UsageError
from opblame.knowledge.switches import combined
from opblame.model.learnt import Switch
from opblame.search.recheck import Recheck

Effect = Literal["cures", "none", "breaks"]
_MOST_SPLITS = 3


def explain(recheck: Recheck, switches: Sequence[Switch], clock: Clock) -> Explanation | None:
    fault = recheck.fault
    if not switches or not (fault.nodes or fault.symptom.comparison) or fault.symptom.outcome.status == "hung":
        return None
    if not recheck.shows:  # every switch would seem to cure it
        return None
    trials = _Trials(recheck, clock)
    passes = [switch for switch in switches if switch.kind == "pass"]
    others = sorted((switch for switch in switches if switch.kind != "pass"), key=lambda switch: not switch.stage)
    cure = trials.among(passes) or next(([each] for each in others if trials.effect([each]) == "cures"), None)
    if cure is None:
        return Explanation((f"No setting cures it: {len(switches):,} switches tried.",)) if len(switches) > 1 else None
    switch = fault.learnt.cure = combined(cure)
    right = "It is right" if fault.symptom.comparison else "It runs, and is right,"
    if recheck.bench.target.fingerprint.get("executes") == "no":
        right = "It builds"
    evidence = f"{right} with {switch.name}" + (". No one of them is enough." if len(cure) > 1 else ".")
    if switch.kind == "level" and passes:
        evidence += " Turning single passes off does not cure it."
    # An op that runs once a pass is off is supported.
    by_pass = fault.cause == "unsupported" and switch.kind == "pass"
    by_pass |= fault.cause == "kernel" and all(each.rewrites for each in cure)
    details: dict[str, object] = {"switch": switch.as_json()}
    if stage := " and ".join(each.stage for each in cure if each.stage):
        evidence, details["stage"] = f"{evidence} So the fault needs {stage}.", stage
    return Explanation((evidence,), "optimizer" if by_pass else None, details)


class _Trials:
    def __init__(self, recheck: Recheck, clock: Clock) -> None:
        self._recheck, self._clock = recheck, clock
        self._seen: dict[frozenset[str], Effect] = {}

    def effect(self, group: Sequence[Switch]) -> Effect:
        key = frozenset(switch.name for switch in group)
        if key not in self._seen:
            self._clock.check()
            self._seen[key] = self._try(group)
        return self._seen[key]

    def _try(self, group: Sequence[Switch]) -> Effect:
        recheck, switch = self._recheck, combined(group)
        try:
            symptom = recheck.symptom(recheck.fault.piece, recheck.bench.target.changed(switch.settings, switch.env))
        except UsageError:
            return "breaks"
        return "cures" if symptom is None else "none" if recheck.is_same(symptom) else "breaks"

    def among(self, passes: list[Switch], splits: int = _MOST_SPLITS) -> list[Switch] | None:
        """A group that breaks the model in another way may hold a pass that it needs, so its halves are tried."""
        effect = self.effect(passes) if passes else "none"
        if effect == "cures":
            return self._fewest([], passes)
        if effect == "none" or not splits or len(passes) == 1:
            return None
        half = len(passes) // 2
        return self.among(passes[:half], splits - 1) or self.among(passes[half:], splits - 1)

    def _fewest(self, given: list[Switch], passes: list[Switch]) -> list[Switch]:
        """Those of `passes` that a cure needs beside `given`, preferring early ones. All of them together cure."""
        if len(passes) == 1:
            return passes
        early, late = passes[: len(passes) // 2], passes[len(passes) // 2 :]
        if self.effect(given + early) == "cures":
            return self._fewest(given, early)
        needed = self._fewest(given + early, late)
        return needed if self.effect(given + needed) == "cures" else self._fewest(given + needed, early) + needed
