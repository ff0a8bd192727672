"""The tokens that the target would choose, each after the truth's text, against those that the truth chose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opblame.findings import Cause, Finding
from opblame.model.trial import Outcome
from opblame.samples.beside import Beside
from opblame.search.sealed import Ruling
from opblame.search.steps.script import Script
from opblame.text import counted

_BEFORE, _AFTER, _MOST = 12, 8, 80


@dataclass(frozen=True)
class Choices:
    """By step, for the batch's sequence that parts first. `changed` is the share of all of its tokens that differ."""

    true: Sequence[int]
    own: Sequence[int]
    changed: float

    @staticmethod
    def of(script: Script, outcomes: Sequence[Outcome]) -> Choices | None:
        """None for a stream."""
        made = zip(script.tokens, (script.course.choice(each.tensors) for each in outcomes), strict=False)
        if not (pairs := [(true, own) for true, own in made if own is not None and own.shape == true.shape]):
            return None
        true, own = (np.array(side) for side in zip(*pairs, strict=True))
        row = int(np.argmax(true != own)) % true.shape[1]
        return Choices(true[:, row].tolist(), own[:, row].tolist(), float(np.mean(true != own)))

    @property
    def others(self) -> list[int]:
        return [index for index, token in enumerate(self.own) if token != self.true[index]]

    def details(self, beside: Beside) -> dict[str, object]:
        parted = {"target_text": beside.text_of(self.own[: self.others[0] + 1])} if self.others else {}
        return {"true_text": beside.text_of(self.true), "other_tokens": [at + 1 for at in self.others], **parted}

    def note(self, beside: Beside, whose: str) -> str:
        if not (others := self.others):
            return f"The target chooses {whose} token in each step: {_quoted(beside, self.true, 0, _MOST)}"
        at, start = others[0], max(others[0] - _BEFORE, 0)
        return (
            f"The texts part at step {at + 1:,}. "
            f"{whose.capitalize()} is {_quoted(beside, self.true, start, at + _AFTER)}, "
            f"and the target's {_quoted(beside, self.own[: at + 1], start, at + 1)}. "
            f"Kept to {whose} text, it chooses another token in {len(others):,} of {counted(len(self.own), 'step')}."
        )

    def measured(self, allow: float) -> str:
        return f"By --metric top1, {self.changed:.1%} of the tokens change; {100 * allow:.3g}% is allowed."

    def too_many(self, allow: float, cause: Cause) -> Ruling:
        finding = Finding(
            nodes=(), cause=cause, summary="Too many tokens change in this precision.", evidence=(self.measured(allow),)
        )
        summary = "The target computes every op right, and does not choose the true tokens."
        return Ruling(
            "differs", summary, "For the nodes that lose the most, run it again without --metric.", (finding,)
        )


def _quoted(beside: Beside, tokens: Sequence[int], start: int, end: int) -> str:
    text = beside.text_of(tokens[start:end]).replace("\n", "\\n")
    return f'"{"..." if start else ""}{text}{"..." if end < len(tokens) else ""}"'
