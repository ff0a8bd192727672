"""The fewest nodes that must be in float32 for the outputs to be right on the target."""

from __future__ import annotations

from collections.abc import Sequence

from opblame.clock import Clock
from opblame.model.graph import Node
from opblame.model.mixing import Mixer
from opblame.model.trial import Piece
from opblame.search.bench import Bench
from opblame.search.symptom import Measure


class Lifting:
    """The outputs must pass `measure` on every sample. If `hurried`, the answer may not be the smallest."""

    def __init__(self, bench: Bench, mixer: Mixer, samples: Sequence[Piece], measure: Measure) -> None:
        self._bench, self._mixer, self._samples, self._measure = bench, mixer, samples, measure
        self._clock = Clock(bench.replay.clock.left / 2)
        self.hurried = False

    def suffices(self, nodes: Sequence[Node]) -> bool:
        self._bench.progress(f"Trying {len(nodes):,} of {len(self._mixer.reduced):,} nodes in float32")
        bench, graph = self._bench, self._mixer.lifted(nodes)
        outcomes = ((sample, bench.run(sample.with_graph(graph), runs=1)) for sample in self._samples)
        return all(ran.status == "ran" and not bench.judge(sample, ran, self._measure) for sample, ran in outcomes)

    def fewest(self, ranked: Sequence[Node], beside: Sequence[Node] = ()) -> list[Node] | None:
        """Prefers the front of `ranked`. None if all of it does not suffice."""
        return self._within([*beside], ranked, False) if ranked and self.suffices([*beside, *ranked]) else None

    def _within(self, kept: list[Node], candidates: Sequence[Node], kept_is_new: bool) -> list[Node]:
        """QuickXplain: about 2 k log(n / k) trials for k nodes of n."""
        self.hurried = self._clock.left <= 0
        if self.hurried:
            return list(candidates)
        if kept_is_new and self.suffices(kept):
            return []
        if len(candidates) == 1:
            return list(candidates)
        front, back = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_back = self._within([*kept, *front], back, True)
        return [*self._within([*kept, *from_back], front, bool(from_back)), *from_back]
