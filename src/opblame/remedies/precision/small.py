"""The remedies that leave every convolution and matrix product in integers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opblame.model.mixing import Apart, Centred, Grid, Plan, Rounding
from opblame.search.precision.inquiry import ENOUGH_TO_CALIBRATE, Inquiry
from opblame.search.precision.reasons import MISCALIBRATED, by_channel, is_reduced
from opblame.text import counted, listed

_MOST_NAMES = 6


class SmallRemedies:
    """Each takes the plan so far, and gives its changes with a clause that tells of them."""

    def __init__(self, inquiry: Inquiry) -> None:
        self._inquiry, self._mixer = inquiry, inquiry.mixer
        self._has_samples = len(inquiry.scorer.searched) >= ENOUGH_TO_CALIBRATE

    def in_order(self) -> list[tuple[str, Callable[[Plan], tuple[Plan, str]]]]:
        """Those for the most harmful roundings first: behind a gross error, no other remedy shows its worth."""
        inquiry = self._inquiry
        remedies = {
            "unlike slices": ("separate scales", self._separate),
            "tail": ("a float32 tail", self._tail),
            "per-tensor": ("per-channel weights", self._per_channel),
            "unfelt": ("trimmed ranges", self._trim),
            "few levels": ("8-bit weights", self._all_bits),
            "biased": ("corrected biases", self._centre),
            "clips": ("recalibrated", self._recalibrate),
            "outliers": ("better ranges", self._better_ranges),
        }
        kinds = [
            inquiry.reasons[effect.rounding].kind.replace("too wide", "clips").removesuffix(" peaks")
            for effect in inquiry.effects[:3]
            if effect.measured
        ]
        if any(each.is_input and reason.kind in MISCALIBRATED for each, reason in inquiry.reasons.items()):
            kinds.insert(0, "clips")
        order = dict.fromkeys(kind for kind in (*(kind for kind in kinds if kind != "outliers"), *remedies))
        return [remedies[kind] for kind in order if kind in remedies]

    def _grids(self, plan: Plan, kind: str) -> dict[Rounding, Grid]:
        """The roundings of one kind that still have a grid, with it."""
        now = {each: plan.get(each, each.grid) for each in self._mixer.roundings if each.kind == kind}
        return {each: grid for each, grid in now.items() if isinstance(grid, Grid)}

    def _recalibrate(self, plan: Plan) -> tuple[Plan, str]:
        changes = {each: grid for each, grid in self._inquiry.recalibration.items() if each not in plan}
        return changes, f"recalibrate {counted(len(changes), 'activation')} from the samples"

    def _separate(self, plan: Plan) -> tuple[Plan, str]:
        inquiry = self._inquiry
        joined = [each for each in self._grids(plan, "activation") if inquiry.reasons[each].kind == "unlike slices"]
        changes = {
            each: Apart({probe: inquiry.fitted(each, probe) for probe in each.parts})
            for each in joined
            if each.parts is not None
        }
        return (
            changes,
            f"keep separate scales for what {listed((each.node.name for each in changes), _MOST_NAMES)} joins",
        )

    def _better_ranges(self, plan: Plan) -> tuple[Plan, str]:
        inquiry, changes = self._inquiry, {}
        for each, now in self._grids(plan, "activation").items() if self._has_samples else ():
            spread = inquiry.spreads[each.probe].within(*each.felt)
            # An output's largest values are the ones that decide.
            if not each.is_output and spread.noise(best := spread.best(now)) < 0.9 * spread.noise(now):
                changes[each] = best
        return changes, f"give {counted(len(changes), 'activation')} the range with the least error"

    def _trim(self, plan: Plan) -> tuple[Plan, str]:
        changes = {}
        for each, now in self._grids(plan, "activation").items():
            if (trimmed := now.over(*np.clip(now.span, *each.felt))).step < 0.9 * now.step:
                changes[each] = trimmed
        return changes, f"trim {counted(len(changes), 'range')} to what the next function responds to"

    def _centre(self, plan: Plan) -> tuple[Plan, str]:
        changes = {}
        for each, now in self._grids(plan, "weight").items() if self._has_samples else ():
            if each.meets and (means := self._inquiry.spreads[each.meets].means) is not None:
                changes[each] = Centred(now.scale, now.zero, now.lowest, now.highest, means)
        return changes, f"correct the bias of {counted(len(changes), 'node')} for their weights' rounding"

    def _per_channel(self, plan: Plan) -> tuple[Plan, str]:
        single = [
            each for each, grid in self._grids(plan, "weight").items() if each.axis is not None and grid.scale.size == 1
        ]
        changes = {each: by_channel(each, reduced=is_reduced(each)) for each in single}
        return changes, f"give {counted(len(changes), 'weight')} a scale for each channel"

    def _all_bits(self, plan: Plan) -> tuple[Plan, str]:
        reduced = [each for each in self._grids(plan, "weight") if each.axis is not None and is_reduced(each)]
        changes = {each: by_channel(each, reduced=False) for each in reduced}
        return changes, f"give {counted(len(changes), 'weight')} 8 bits in place of 7"

    def _tail(self, plan: Plan) -> tuple[Plan, str]:
        """What follows the last products, such as the decoding of boxes, is cheap and needs fine steps."""
        products = self._inquiry.products
        before = set(self._inquiry.truth.topology.ancestors(node.outputs[0] for node in products))
        after = (each for each in self._grids(plan, "activation") if products and each.node not in before)
        changes = dict.fromkeys(each for each in after if products.isdisjoint(self._mixer.in_float32({each: None})))
        return (
            changes,
            f"leave the {counted(len(self._mixer.in_float32(changes)), 'node')} after the last products in float32",
        )
