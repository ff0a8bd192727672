"""Which Jetson a GPU's name stands for, and how many registers a launch may use on it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from opblame.knowledge.tables import table

_MOST_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class Chip:
    title: str
    boards: list[str]
    gpu: str
    model: str
    source: str
    compute_capability: str = ""


def chip_of(facts: Mapping[str, str]) -> Chip | None:
    chips = [Chip(**entry) for entry in table("boards")["chips"]]
    gpu, model, capability = (facts.get(key, "") for key in ("gpu", "board", "compute_capability"))
    for chip in chips:
        if re.search(chip.gpu, gpu, re.I) or re.search(chip.model, model, re.I):
            return chip
    return next((chip for chip in chips if capability and chip.compute_capability == capability), None)


def with_chip(facts: Mapping[str, str]) -> dict[str, str]:
    """The facts, and the board and compute capability that follow from them."""
    chip = chip_of(facts)
    follows = {"board": chip.title, "compute_capability": chip.compute_capability} if chip else {}
    return {key: value for key, value in {**follows, **facts}.items() if value}


def register_limit(facts: Mapping[str, str]) -> str:
    """A sentence on the limit of this GPU, or on both limits where the facts do not tell which it is."""
    small, usual = table("boards")["registers"]
    facts = with_chip(facts)
    capability = facts.get("compute_capability")

    def allows(per_block: int) -> str:
        return f"{per_block:,} registers a block, which is {per_block // _MOST_THREADS} a thread at 1,024 threads"

    if capability:
        limit = small if capability in small["compute_capability"] else usual
        name = facts.get("board") or facts.get("gpu") or "this GPU"
        return f"The limit on {name} (compute capability {capability}) is {allows(limit['per_block'])}."
    if "tegra" in facts:
        return (
            f"This is a Jetson, and the log does not say which. A TX1, TX2 or Nano allows {allows(small['per_block'])}:"
            f" half of the {usual['per_block']:,} that later Jetsons and desktop GPUs allow."
        )
    return (
        f"The GPU is not identified. Most allow {allows(usual['per_block'])}; "
        f"a Jetson TX1, TX2 or Nano allows {small['per_block']:,}."
    )
