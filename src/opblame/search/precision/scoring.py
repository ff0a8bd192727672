"""Plain runs of a model on many samples, scored by the user's metric."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from opblame.judge.metrics import Metric, Pair, Score, metric_named
from opblame.judge.thresholds import NEGLIGIBLE
from opblame.model.graph import Graph
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.calls import in_one_session
from opblame.search.measures import PastAllowance
from opblame.search.original import Original, SameFormat
from opblame.search.outputs import distance

# With fewer samples, none is held back.
_FEWEST_TO_SPLIT = 4
_QUICKLY_REPLAYED = 4 * 2**20


class Scorer:
    """Samples go by their index. `is_near` if the target's tensors cost little to fetch."""

    def __init__(
        self,
        bench: Bench,
        pieces: Sequence[Piece],
        original: Original | None,
        metric: str,
        allow: float,
        *,
        is_near: bool,
    ) -> None:
        self.bench, self.pieces, self.original, self.is_near = bench, pieces, original, is_near
        self.name, self._allow, self._measure = metric, allow, PastAllowance(allow, original)
        self.every = tuple(range(len(pieces)))

    @cached_property
    def untouched(self) -> list[tuple[Piece, Outcome]]:
        """Each sample with the calls before it, and what the model as given made of it."""
        self.bench.progress(f"Running the untouched model on {len(self.pieces):,} samples")
        ran = list(in_one_session(self.bench, self.pieces, runs=self.bench.runs, spare_seconds=0))
        return [(piece, self.bench.adopt_precision(outcome)) for piece, outcome in ran]

    @property
    def can_score(self) -> bool:
        """Whether every sample ran, and has true outputs."""
        if any(node.random for node in self.pieces[0].graph.nodes):
            return False
        if any(outcome.status != "ran" or outcome.misfit for _, outcome in self.untouched):
            return False
        if self.original is None:
            return all(set(found) <= set(true) for found, true in self.given)
        pairs = zip(self.pieces, self.given, self.untouched, strict=True)
        return all(self.original.beside(piece, outcome.tensors) for piece, _, (_, outcome) in pairs)

    @cached_property
    def given(self) -> list[Pair]:
        outcomes = [outcome for _, outcome in self.untouched]
        if isinstance(self.original, SameFormat):
            self._run_original(self.original)
        return [self._beside(index, outcome) for index, outcome in enumerate(outcomes)]

    def _run_original(self, original: SameFormat) -> None:
        """The replay of a large model is slow, so the target's run is the truth if it is the replay's on one sample."""
        first = original.truth(self.pieces[0])
        original.remember(self.pieces[0], first.outputs)
        if self.bench.replay.reference or first.survey.size < _QUICKLY_REPLAYED or len(self.pieces) < _FEWEST_TO_SPLIT:
            return
        self.bench.progress("Running the original")
        ran = in_one_session(self.bench, [original.truth(each).piece for each in self.pieces], runs=1, spare_seconds=0)
        results = [outcome.tensors for _, outcome in ran if outcome.status == "ran" and not outcome.precision]
        if len(results) == len(self.pieces) and first.outputs and distance(results[0], first.outputs) <= NEGLIGIBLE:
            for piece, result in zip(self.pieces, results, strict=True):
                original.remember(piece, result)

    @cached_property
    def metric(self) -> Metric:
        return metric_named(self.name, self._allow, [true for _, true in self.given]).fitted(self.given)

    @cached_property
    def score(self) -> Score:
        """Of the model as given, on every sample."""
        return self.metric.score(self.given)

    @cached_property
    def worst_first(self) -> list[int]:
        distances = [self.metric.score([pair]).distance for pair in self.given]
        return sorted(self.every, key=lambda index: (-self.score.by_sample[index], -distances[index]))

    @cached_property
    def held_back(self) -> tuple[int, ...]:
        """A third of the samples, for verifying. The search needs the worst one, and gets no say in the others."""
        if len(self.every) < _FEWEST_TO_SPLIT:
            return ()
        others = np.random.default_rng(0).permutation([each for each in self.every if each != self.worst_first[0]])
        return tuple(sorted(map(int, others[: len(self.every) // 3])))

    @cached_property
    def searched(self) -> tuple[int, ...]:
        """The rest, the worst first."""
        return tuple(index for index in self.worst_first if index not in self.held_back)

    def run(self, graph: Graph, samples: Sequence[int], runs: int = 1) -> list[Pair] | Outcome:
        """Where runs differ, each sample's worst. The outcome if the target does not run it."""
        pieces = [self.pieces[index].with_graph(graph) for index in samples]
        pairs = []
        for index, (_, outcome) in zip(
            samples, in_one_session(self.bench, pieces, runs=runs, spare_seconds=0), strict=True
        ):
            if outcome.status != "ran":
                return outcome
            results = (self._measure.beside(self.bench.replay, self.pieces[index], each) for each in outcome.variants)
            found = [self._beside(index, outcome), *results]
            pairs.append(max(found, key=lambda pair: self.metric.score([pair]).excess) if found[1:] else found[0])
        return pairs

    def _beside(self, index: int, outcome: Outcome) -> Pair:
        return self._measure.beside(self.bench.replay, self.pieces[index], outcome.tensors)
