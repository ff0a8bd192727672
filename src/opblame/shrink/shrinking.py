"""Dimensions, then values. The search has already left the fewest nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opblame.shrink.dimensions import Tried, shrink_dimensions
from opblame.shrink.gate import Gate
from opblame.shrink.values import MadeUp, make_up_values, private_tensors
from opblame.text import counted

# Smaller tensors make a race rarer, so one is resized only if it is too large to hand over.
_LARGEST_RACE = 2**20
_SMALL_ENOUGH = 8 * 2**10
_MOST_TOLD = 3


class Shrinking:
    """Its results hold whenever `run` stops."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._tried: list[Tried] = []
        self.made_up = MadeUp(private_tensors(gate))

    def run(self) -> None:
        gate = self.gate
        if gate.symptom.outcome.status == "hung":  # every trial would wait out the target's patience
            return
        if not gate.recheck.is_race or gate.best.size > _LARGEST_RACE:
            before = gate.best.size
            shrink_dimensions(gate, self._tried)
            if _SMALL_ENOUGH < gate.best.size < before and not gate.recheck.is_race:
                shrink_dimensions(gate, [])
        make_up_values(gate, self.made_up)

    @property
    def _limits(self) -> list[Tried]:
        """The axes that have a size below which the fault went, the highest such size first."""
        bounded = (each for each in self._tried if each.right and max(each.right) < min(each.wrong))
        return [] if self.gate.recheck.is_race else sorted(bounded, key=lambda each: -min(each.wrong))

    def details(self) -> dict[str, Any]:
        limits = [
            {"tensor": t.tensor, "axis": t.axis, "right": sorted(t.right), "wrong": sorted(t.wrong), "shape": t.shape}
            for t in self._limits
        ]
        return {"threshold": limits[0], "thresholds": limits} if limits else {}

    def evidence(self) -> list[str]:
        told = [
            f"Axis {each.axis} of {each.tensor} matters: right at {_sizes(sorted(each.right)[-_MOST_TOLD:], each.right)}"
            f", wrong at {_sizes(sorted(each.wrong)[:_MOST_TOLD], each.wrong)}."
            for each in self._limits[:2]
        ]
        free: dict[str, list[int]] = {}
        for each in (each for each in self._tried if 1 in each.wrong):
            free.setdefault(each.tensor, []).append(each.axis)
        axes = [f"{'axes' if len(at) > 1 else 'axis'} {_sizes(sorted(at), at)} of {name}" for name, at in free.items()]
        stays = [f"with {' and '.join(axes[:2])} cut to one element"] if axes else []
        made_up = self.made_up
        if made_up.kind == "ordinary":
            stays.append("with random values")
        elif made_up.ordinary_are_right:
            needs = made_up.kind or f"the real values of {', '.join(sorted(made_up.real)[:_MOST_TOLD])}"
            draws = counted(made_up.ordinary_are_right, "draw")
            told.append(
                f"Values matter: at its smallest it is wrong with {needs}, and right on {draws} of random ones."
            )
        return [*told, f"The fault stays {', and '.join(stays)}."] if stays else told


def _sizes(shown: Sequence[int], among: Sequence[int] | set[int]) -> str:
    words = [*map(str, shown), *([counted(len(among) - len(shown), "other size")] if len(among) > len(shown) else [])]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
