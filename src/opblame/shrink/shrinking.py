"""Dimensions, then values. The search has already left the fewest nodes."""

from __future__ import annotations

from typing import Any

from opblame.model.learnt import Tried
from opblame.shrink.dimensions import shrink_dimensions
from opblame.shrink.gate import Gate
from opblame.shrink.values import MadeUp, make_up_values, private_tensors
from opblame.text import counted

# Smaller tensors make a race rarer, so one is resized only if it is too large to hand over.
_LARGEST_RACE = 16 * 2**20
_SMALL_ENOUGH = 8 * 2**10
_MOST_TOLD = 3


class Shrinking:
    """The shrinking of one fault. Its results hold whenever `run` stops."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self._tried: list[Tried] = []
        self.made_up = MadeUp(private_tensors(gate))

    def run(self) -> None:
        gate = self.gate
        if gate.symptom.outcome.status == "hung":  # every trial would wait out the target's patience
            return
        if gate.piece.earlier:  # a miniature has one call
            return
        if not gate.recheck.is_race or gate.best.size > _LARGEST_RACE:
            before = gate.best.size
            shrink_dimensions(gate, self._tried)
            if _SMALL_ENOUGH < gate.best.size < before and not gate.recheck.is_race:
                shrink_dimensions(gate, [])
        make_up_values(gate, self.made_up)

    @property
    def limits(self) -> list[Tried]:
        """The axes that have a size below which the fault went, the highest such size first."""
        bounded = (each for each in self._tried if each.right and max(each.right) < min(each.wrong))
        return [] if self.gate.recheck.is_race else sorted(bounded, key=lambda each: -min(each.wrong))

    def details(self) -> dict[str, Any]:
        limits = [
            {"tensor": t.tensor, "axis": t.axis, "right": sorted(t.right), "wrong": sorted(t.wrong), "shape": t.shape}
            for t in self.limits
        ]
        return {"threshold": limits[0], "thresholds": limits} if limits else {}

    def evidence(self) -> list[str]:
        told = [
            f"Axis {each.axis} of {each.tensor} matters: right up to {max(each.right)}, wrong from {min(each.wrong)} "
            f"(tried {', '.join(map(str, sorted(each.right | each.wrong)))})."
            for each in self.limits[:2]
        ]
        free: dict[str, list[int]] = {}
        for each in (each for each in self._tried if 1 in each.wrong):
            free.setdefault(each.tensor, []).append(each.axis)
        axes = [f"{_listed(at)} of {name}" for name, at in free.items()]
        stays = [f"with {' and '.join(axes[:2])} cut to one element"] if axes else []
        made_up = self.made_up
        if made_up.kind == "ordinary":
            stays.append("with random values")
        elif made_up.ordinary_are_right:
            needs = made_up.kind or f"the real values of {', '.join(sorted(made_up.real)[:_MOST_TOLD])}"
            draws = counted(made_up.ordinary_are_right, "draw")
            told.append(
                f"Values matter: at its smallest it is wrong with {needs}, and right on {draws} of random values."
            )
        return [*told, f"The fault stays {', and '.join(stays)}."] if stays else told


def _listed(axes: list[int]) -> str:
    *others, last = sorted(axes)
    return f"axes {', '.join(map(str, others))} and {last}" if others else f"axis {last}"
