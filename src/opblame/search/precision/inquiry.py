"""The roundings of one model: what each meets, what it costs the outputs, and how a plan for them scores."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from opblame.clock import Clock
from opblame.judge.metrics import Score
from opblame.judge.truth import Truth
from opblame.model.graph import Graph
from opblame.model.mixing import Apart, Grid, Mixer, Plan, Rounding
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors
from opblame.search.calls import in_one_session
from opblame.search.original import added_errors
from opblame.search.precision import reasons
from opblame.search.precision.ranking import Effect, rank
from opblame.search.precision.reasons import Reason
from opblame.search.precision.scoring import Scorer
from opblame.search.precision.spread import Spread

_RANKED_ON, _MOST_OBSERVED = 3, 64
_NEARER = 0.85
_OBSERVED_AT_ONCE = 400 * 2**20
# With fewer samples a range gets room to spare, and changes only where it is plainly wrong.
ENOUGH_TO_CALIBRATE, _HEADROOM = 4, 1.25


class Inquiry:
    """`truth` is the replay of the worst sample. `refusal` is the last outcome of a plan that did not run."""

    def __init__(self, scorer: Scorer, mixer: Mixer, truth: Truth) -> None:
        self.scorer, self.mixer, self.truth = scorer, mixer, truth
        self.refusal: Outcome | None = None
        self.effects: list[Effect] = []
        # The convolutions and matrix products, which have the weights and take the time.
        self.products = {each.node for each in mixer.roundings if each.is_product}
        self._unrounded = 0.0
        self._scores: dict[Hashable, Score | None] = {}

    def score(self, plan: Plan, label: str) -> Score | None:
        """On the samples that the search may see. None if the target does not run it."""
        scorer = self.scorer
        if not plan:
            return scorer.metric.score([scorer.given[index] for index in scorer.searched])
        if (key := frozenset(plan.items())) not in self._scores:
            scorer.bench.progress(f"Trying: {label}")
            self._scores[key] = self._scored(self.mixer.changed(plan), scorer.searched)
        return self._scores[key]

    def _scored(self, graph: Graph, samples: Sequence[int]) -> Score | None:
        if isinstance(pairs := self.scorer.run(graph, samples), Outcome):
            self.refusal = pairs
            return None
        return self.scorer.metric.score(pairs)

    def is_all_rounding(self) -> bool:
        """Whether the outputs are clearly nearer with nothing rounded. If not, something else was changed too."""
        scorer, samples = self.scorer, self.scorer.searched[:_RANKED_ON]
        scorer.bench.progress("Trying: all in float32")
        plain, given = self._scored(self.mixer.only((), {}), samples), [scorer.given[index] for index in samples]
        self._unrounded = plain.distance if plain else math.inf
        return self._unrounded < _NEARER * scorer.metric.score(given).distance

    def _beyond_unrounded(self, distance: float) -> float:
        return math.sqrt(max(distance**2 - self._unrounded**2, 0.0))

    def ranked(self, plan: Plan, *, wanted: int, trials: int) -> list[Effect]:
        """The roundings that the plan leaves, the most harmful first. It takes at most half of the time left."""
        scorer, clock = self.scorer, Clock(self.scorer.bench.replay.clock.left / 2)
        samples, priors = scorer.searched[:_RANKED_ON], self._priors(plan)

        def distance_of(roundings: Sequence[Rounding]) -> float | None:
            scorer.bench.progress(f"Measuring what {len(roundings):,} of {len(priors):,} roundings cost the outputs")
            score = self._scored(self.mixer.only(roundings, plan), samples)
            return self._beyond_unrounded(score.distance) if score else None

        whole = self._scored(self.mixer.changed(plan), samples) if plan else None
        total = self._beyond_unrounded((whole or scorer.metric.score([scorer.given[i] for i in samples])).distance)
        suspects = [each for each in priors if each not in plan and self._is_suspect(each)]
        return rank(
            priors, total, distance_of, lambda done: done < trials and clock.left > 0, wanted=wanted, first=suspects[:3]
        )

    def still_heavy(self, plan: Plan) -> list[Rounding]:
        """The few that were measured to matter most, of those that the plan does little for. It saves a ranking."""
        left = (each for each in self.effects[: 2 * _RANKED_ON] if each.measured)
        sizes = {each.rounding: each.distance * self._left_of(each.rounding, plan) for each in left}
        return sorted((each for each in sizes if self._left_of(each, plan) > 0.7), key=lambda each: -sizes[each])[:2]

    def could_help(self, plan: Plan, changes: Plan) -> bool:
        """False for new ranges whose roundings are seen to hold next to none of the error that is left."""
        if not self.effects or not all(each.kind == "activation" and type(to) is Grid for each, to in changes.items()):
            return True
        left = {each.rounding: (each.distance * self._left_of(each.rounding, plan)) ** 2 for each in self.effects}
        return sum(left.get(each, 0.0) for each in changes) > 0.05 * sum(left.values())

    def _left_of(self, rounding: Rounding, plan: Plan) -> float:
        """The share of a rounding's own error that is left under the plan."""
        if rounding not in plan:
            return 1.0
        change, before = plan[rounding], self.reasons[rounding].noise
        if isinstance(change, Apart):
            noises = (self.spreads[probe].noise(grid) for probe, grid in change.grids.items())
            return min(max(noises, default=0.0) / (before or 1.0), 0.3)
        return self.noise(rounding, change) / (before or 1.0) if isinstance(change, Grid) else 0.0

    def _is_suspect(self, rounding: Rounding) -> bool:
        kind = self.reasons[rounding].kind
        return (rounding.is_input and kind in reasons.MISCALIBRATED) or (
            kind == "unlike slices" and rounding.parts == ()
        )

    def _priors(self, plan: Plan) -> dict[Rounding, float]:
        """The square of each one's own error, or of what it was seen to cost, scaled by what the plan does to it."""
        seen, priors = {effect.rounding: effect.distance for effect in self.effects}, {}
        for each in self.mixer.roundings:
            before, left = self.reasons[each].noise, self._left_of(each, plan)
            if before * left > 1e-7:
                priors[each] = min(before * left, 0.3) ** 2 * (min(seen[each] / before, 10) if seen.get(each) else 1)
        return priors

    def noise(self, rounding: Rounding, grid: Grid) -> float:
        if rounding.weight is not None:
            return reasons.weight_noise(rounding, grid)
        return self.spreads[rounding.probe].noise(grid)

    @cached_property
    def reasons(self) -> Mapping[Rounding, Reason]:
        return {each: self._reason(each) for each in self.mixer.roundings}

    def _reason(self, rounding: Rounding) -> Reason:
        if rounding.kind == "weight":
            return reasons.of_weight(rounding)
        if rounding.grid is not None:
            spread, is_joined = self.spreads[rounding.probe], rounding.joins
            return reasons.of_activation(rounding.grid, spread, is_input=rounding.is_input, is_joined=is_joined)
        noise = min(np.nan_to_num(self._own_losses.get(rounding.node.key, 0.0), nan=1.0), 1.0) + 1e-4
        return Reason("narrow", f"comes from a narrow {rounding.node.op}", noise, {})

    @cached_property
    def _own_losses(self) -> dict[str, float]:
        truth, original = self.truth, self.scorer.original
        if original is None or (theirs := original.truth(truth.piece)) is None:
            return {}
        return {node.key: loss for node, loss in added_errors(truth, theirs).items()}

    @cached_property
    def spreads(self) -> Mapping[str, Spread]:
        """Of each activation, in the model with nothing rounded."""
        probes = list(
            dict.fromkeys(
                name for each in self.mixer.roundings for name in (each.probe, each.meets, *(each.parts or ())) if name
            )
        )
        spreads: dict[str, Spread] = defaultdict(Spread)
        self.scorer.bench.progress("Observing the values at each quantiser")
        for tensors in self._observed(probes) if probes else ():
            for name, array in tensors.items():
                spreads[name].add(array)
        return spreads

    def _observed(self, probes: Sequence[str]) -> Iterator[Tensors]:
        """On the target where it is at hand and runs it, and otherwise in the replay."""
        scorer, bench, plain = self.scorer, self.scorer.bench, self.mixer.only((), {})
        graph = plain.cut(plain.nodes, scorer.pieces[0].feeds, probes, {})
        pieces = [Piece(graph, scorer.pieces[index].feeds) for index in scorer.searched[:_MOST_OBSERVED]]
        types = self.truth.survey.types
        shapes = [types[name][1] for name in probes if name in types] or [shape for _, shape in types.values()]
        at_once = max(1, int(_OBSERVED_AT_ONCE / (4 * len(probes) * np.mean(list(map(math.prod, shapes))) + 1)))
        for start in range(0, len(pieces), at_once):
            some = pieces[start : start + at_once]
            ran = in_one_session(bench, some, runs=1, spare_seconds=0) if scorer.is_near else ((p, None) for p in some)
            for piece, outcome in ran:
                if outcome is not None and outcome.status == "ran":
                    yield outcome.tensors
                else:
                    for step in bench.replay.sweep(graph, piece.feeds, bounded=False):
                        yield {name: value.wide for name, value in step.values.items() if name in graph.outputs}

    def fitted(self, rounding: Rounding, probe: str = "") -> Grid:
        """Over the range that the samples reach."""
        assert rounding.grid is not None
        spread = self.spreads[probe or rounding.probe]
        room = 1.0 if spread.samples >= ENOUGH_TO_CALIBRATE else _HEADROOM
        return rounding.grid.over(*np.clip(np.multiply(spread.span, room), *rounding.bounds))

    @cached_property
    def recalibration(self) -> Plan:
        """The samples' own range wherever that has clearly less noise."""
        gain = 1.15 if len(self.scorer.searched) >= ENOUGH_TO_CALIBRATE else 2.0
        grids = {each: self.fitted(each) for each in self.mixer.roundings if each.kind == "activation"}
        return {each: grid for each, grid in grids.items() if self.reasons[each].noise > gain * self.noise(each, grid)}
