"""Which of the waiting draws go into the next model. A load may take seconds, and one refusal spoils it for all."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from opblame.model.draws import Draw

_MOST_DRAWS, _MOST_BYTES = 64, 32 * 2**20
# A converter that dies leaves its whole log, with every op in it.
_LONGEST_HINT = 160
# The failures that one model may be expected to hold. Just over a half, so that the suspects of one are halved.
_MOST_RISK, _MOST_GLOOM = 0.55, 8.0


@dataclass
class Odds:
    """How often draws of each kind did not run. `gloom` scales the first guesses, on a target that refuses more."""

    gloom: float = 1.0
    _loaded: Counter[str] = field(default_factory=Counter)
    _failed: Counter[str] = field(default_factory=Counter)

    def count(self, draw: Draw, *, ran: bool) -> None:
        self._loaded.update(draw.kinds)
        self._failed.update(() if ran else draw.kinds)

    def count_load(self, *, ran: bool) -> None:
        self.gloom = min(max(self.gloom * (0.75 if ran else 1.4), 1.0), _MOST_GLOOM)

    def against(self, draw: Draw) -> float:
        return max(
            (self._failed[kind] + 2 * prior * self.gloom) / (self._loaded[kind] + 2)
            for kind, prior in draw.kinds.items()
        )


@dataclass
class Waiting:
    """Draws in the order of the plan. Each set of `_suspects` was in a model whose failure is unexplained."""

    odds: Odds
    draws: dict[Draw, None] = field(default_factory=dict)
    _suspects: list[set[Draw]] = field(default_factory=list)

    def add(self, draws: Iterable[Draw]) -> None:
        self.draws |= dict.fromkeys(draws)

    def remove(self, draws: Sequence[Draw], *, ran: bool) -> None:
        for draw in draws:
            del self.draws[draw]
        left = (group.difference(draws) for group in self._suspects if ran or group.isdisjoint(draws))
        self._suspects = list(filter(None, left))

    def suspect(self, draws: Sequence[Draw], message: str) -> None:
        """A message that names a draw, or else an op, is a hint."""
        said = message.lower().replace("_", "")[:_LONGEST_HINT]
        named = {draw for draw in draws if draw.tag in message}
        named = named or {
            draw for draw in draws if any(re.search(rf"\b{use.op.lower()}(?![a-z])", said) for use in draw.outline)
        }
        self._suspects += [set(draws), *([named] if named else [])]

    def are_fresh(self, draws: Sequence[Draw]) -> bool:
        return all(len(group.intersection(draws)) < len(draws) for group in self._suspects)

    def safest(self) -> list[Draw]:
        """The most that are likely to run together."""
        risks = self._risks()
        ordered = sorted(risks, key=risks.__getitem__)
        versions = dict.fromkeys(draw.version for draw in risks)
        return max((self._filled(ordered, risks, version) for version in versions), key=len, default=[])

    def earliest(self) -> list[Draw]:
        """The first that waits, with the next ones or else with its fellow suspects."""
        if (first := next(iter(self.draws), None)) is None:
            return []
        fellows = min((group for group in self._suspects if first in group), key=len, default=self.draws)
        return self._filled([draw for draw in self.draws if draw in fellows], self._risks(), first.version)

    def _risks(self) -> dict[Draw, float]:
        priors = {draw: self.odds.against(draw) for draw in self.draws}
        risks = dict(priors)
        for group in self._suspects:
            total = sum(priors[draw] for draw in group)
            risks |= {draw: max(risks[draw], priors[draw] / total) for draw in group}
        return risks

    def _filled(self, ordered: Sequence[Draw], risks: dict[Draw, float], version: int) -> list[Draw]:
        batch, risk, size = list[Draw](), 0.0, 0
        for draw in (draw for draw in ordered if draw.version == version):
            if not batch or (risk + risks[draw] <= _MOST_RISK and size + draw.size <= _MOST_BYTES):
                batch.append(draw)
                risk, size = risk + risks[draw], size + draw.size
            if len(batch) == _MOST_DRAWS:
                break
        return batch
