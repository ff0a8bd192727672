"""What went wrong in a trial, and the fault that it was traced to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from opblame.findings import Cause, Verdict
from opblame.judge.compare import Comparison
from opblame.judge.replay import Replay
from opblame.judge.thresholds import SAME_WORDS
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.learnt import Learnt
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors

_QUOTED = re.compile(r"'[^'\s]*'|\"[^\"\s]*\"|\S*[/\d]\S*")

# Another test than the rounding budget: for each of a piece's results, its worst tensor if that is wrong.
Measure = Callable[[Replay, Piece, Sequence[Tensors]], Iterable[Comparison | None]]


@dataclass(frozen=True)
class Symptom:
    """How a trial failed: its worst tensor if it ran, and `unstable` if its runs were not all wrong alike."""

    outcome: Outcome
    comparison: Comparison | None = None
    unstable: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.comparison is not None:
            return "differs"
        return "refused" if self.outcome.status == "refused" else "crashed"

    def is_like(self, first: Symptom) -> bool:
        """Cutting can provoke refusals of its own, which must not be taken for the one being traced."""
        if self.outcome.status != first.outcome.status:
            return False
        if self.outcome.status != "refused":
            return True
        words, known = _words(self.outcome.message), _words(first.outcome.message)
        return len(words & known) >= SAME_WORDS * len(words)


def _words(message: str) -> set[str]:
    return set(re.findall(r"[A-Za-z]{3,}", _QUOTED.sub(" ", message)))


@dataclass(frozen=True)
class Enclosure:
    """A node's body by its label, and the truth of one pass through it."""

    node: Node
    label: str
    truth: Truth


@dataclass(frozen=True)
class Fault:
    """A piece that shows a symptom. It holds the blamed `nodes`, and more only where the harm needs them.

    Every later claim about the fault is put to the same `measure`, which is None for the rounding budget.
    """

    nodes: tuple[Node, ...]
    piece: Piece
    symptom: Symptom
    cause: Cause
    evidence: tuple[str, ...] = ()
    measure: Measure | None = None
    # The runtime is right, and the model's precision or conversion is what moves the outputs.
    is_drift: bool = False
    # The target follows the specification, and is wrong only by the reference that the user named.
    only_by_reference: bool = False
    learnt: Learnt = field(default_factory=Learnt, compare=False)
    # The bodies that the nodes lie in, the outermost first.
    within: tuple[Enclosure, ...] = ()

    @property
    def outermost(self) -> tuple[Node, ...]:
        """The nodes of the model's own graph that are blamed, or hold the blamed ones."""
        return (self.within[0].node,) if self.within else self.nodes

    @staticmethod
    def shown_by(piece: Piece, symptom: Symptom, *evidence: str) -> Fault:
        nodes = tuple(piece.graph.nodes)
        return Fault(nodes, piece, symptom, _plain_cause(symptom, len(nodes)), evidence)


def _plain_cause(symptom: Symptom, nodes: int) -> Cause:
    if symptom.verdict == "crashed":
        return "crash"
    if symptom.unstable:
        return "nondeterministic"
    if nodes > 1:
        return "optimizer"
    return "kernel" if symptom.verdict == "differs" else "unsupported"
