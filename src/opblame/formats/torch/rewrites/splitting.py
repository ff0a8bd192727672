"""The same call on parts of its input, to get under the size from which it goes wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opblame.formats.torch.attributes import attributes_of
from opblame.formats.torch.rewrites.patch import Culprit
from opblame.remedies.rule import Candidate, Rank, Site, rule

_BY_CHANNEL = re.compile(r"pool|interpolate|upsample|^pad$|relu|elu|tanh|sigmoid|silu|mish|hardswish")
_BY_SAMPLE = re.compile(r"^conv|^linear$|_norm$|pixel_")


def _sizes(culprit: Culprit, axis: int, size: int, tensor: int = 0) -> list[int]:
    """The largest size that was seen right, then blind guesses."""
    limits, inputs = culprit.site.limits, (culprit.call or culprit.step)["inputs"]
    known = [max(each.right) for each in limits if (each.tensor, each.axis) == (inputs[tensor], axis)]
    guesses = [(size + 1) // 2, 1] if axis == tensor == 0 else [(size + 1) // 2]
    return [each for each in dict.fromkeys([*known, *guesses]) if each < size]


@rule("split", Rank.REARRANGE)
def split(site: Site) -> Iterator[Candidate]:
    """A module that cannot be looked into may or may not treat its parts apart, which the trial then shows."""
    culprit = Culprit.at(site)
    shape, unknown = culprit.shape(), culprit.is_module and culprit.call is None
    if len(shape) < 2 or len(culprit.step["outputs"]) != 1 or attributes_of(culprit.step).get("training"):
        return
    by_channel = unknown or (_BY_CHANNEL.search(culprit.op) and "prelu" not in culprit.op)
    for axis, what, allowed in (
        (0, "samples", by_channel or _BY_SAMPLE.search(culprit.op)),
        (1, "channels", by_channel),
    ):
        for size in _sizes(culprit, axis, shape[axis]) if allowed else ():
            part = f"{size} {what}" if size > 1 else f"one {what[:-1]}"
            yield culprit.wrapped(f"run it on at most {part} at a time", "in_parts", part_axis=axis, part_size=size)


@rule("split-convolution", Rank.REARRANGE)
def split_convolution(site: Site) -> Iterator[Candidate]:
    culprit = Culprit.at(site)
    if not re.fullmatch(r"conv\dd", culprit.op) or len(culprit.shape()) != len(culprit.shape(1)):
        return
    if attributes_of(culprit.step).get("groups", 1) > 1:
        yield culprit.with_function("convolve each group by itself", "conv_by_groups")
        return
    for side, axis, tensor in (("input", 1, 0), ("output", 0, 1)):
        for size in _sizes(culprit, axis, culprit.shape(tensor)[axis], tensor):
            summary = f"convolve at most {size} {side} channels at a time"
            yield culprit.with_function(summary, f"conv_by_{side}_channels", part_size=size)
