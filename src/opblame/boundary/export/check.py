"""The export, checked on this machine before the target is: the original's replay against the exported model's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from opblame.boundary.export import excuses, rulings
from opblame.boundary.export.alignment import Alignment
from opblame.boundary.export.departure import first_departure
from opblame.boundary.export.losses import losing_most
from opblame.boundary.export.matching import Matcher
from opblame.boundary.export.oracle import OriginalsSteps, crossed_state
from opblame.boundary.export.pair import Pair, Twins, Yardstick, with_rounding
from opblame.boundary.export.probes import probes
from opblame.boundary.export.samples import RealSample
from opblame.boundary.export.source import named_results, open_source, results_of
from opblame.dossier import Dossier
from opblame.errors import UsageError
from opblame.judge.drift import worst_drift
from opblame.judge.metrics import L2
from opblame.judge.replay import Replay
from opblame.judge.truth import Truth
from opblame.model.load import Model
from opblame.model.trace import trace_of
from opblame.model.trial import Piece
from opblame.model.values import Tensors, is_float
from opblame.samples.load import Sample
from opblame.samples.roles import Role, carry_of, with_role
from opblame.search.outputs import how_far
from opblame.search.sealed import Ruling
from opblame.search.steps.oracles import Oracle
from opblame.targets.target import Target
from opblame.text import counted

# An output that rounding moves by this share of its error is shown to magnify rounding.
_AS_MUCH = 1 / 3


@dataclass(frozen=True, eq=False)
class ExportCheck:
    """The original, once the export is found not to be at fault. `doubts` stand in the way of calling it right."""

    doubts: list[str]
    yardsticks: Sequence[tuple[Tensors, Yardstick]]
    graph: None = None

    def truth(self, piece: Piece) -> None:
        return None

    def beside(self, piece: Piece, result: Tensors) -> tuple[Tensors, Tensors] | None:
        for feeds, yardstick in self.yardsticks:
            if all(feeds.get(name) is array for name, array in piece.feeds.items()):
                return yardstick.like_the_original(result), yardstick.true
        return None


@dataclass(frozen=True)
class Export:
    """An exported model beside its original. Each question gives a ruling instead if the export is at fault."""

    dossier: Dossier
    model: Model
    matcher: Matcher
    replay: Replay

    def check(self, samples: Sequence[Sample]) -> ExportCheck | Ruling:
        check = _Check(self.dossier, self.matcher, self.replay)
        try:
            check.run(self.model, samples)
        except rulings.Ruled as ruled:
            return ruled.ruling
        self.dossier.notes += check.doubts  # they hold whatever is then found on the target
        return ExportCheck(list(dict.fromkeys(check.doubts)), check.yardsticks)

    def oracle(self, first: Piece) -> Oracle | Ruling:
        try:
            pair = self.matcher.pair(Truth(first, self.replay), "the inputs of step 1", {})
        except rulings.Ruled as ruled:
            return ruled.ruling
        assert self.matcher.wiring is not None
        carry = carry_of(first.graph.inputs, first.graph.outputs, self.dossier.request.carry)
        return crossed_state(pair, self.matcher.wiring, carry) or OriginalsSteps(pair, self.matcher.wiring)


def open_export(
    dossier: Dossier, stack: ExitStack, model: Model, replay: Replay, home: Target | None
) -> Export | Ruling:
    """`home` is the worker that the user named for the original."""
    assert dossier.target is not None
    source = open_source(dossier.request, dossier.target, home, dossier.clock, stack)
    if findings := source.model.findings:
        summary = "The original is in training mode, so it has no one result to compare the export with."
        return Ruling("differs", summary, "Mend that, and run it again.", tuple(findings))
    return Export(dossier, model, Matcher(dossier, source), replace(replay, readings={}, loans={}))


@dataclass
class _Check:
    dossier: Dossier
    matcher: Matcher
    replay: Replay
    doubts: list[str] = field(default_factory=list)
    passed: list[Pair] = field(default_factory=list)
    yardsticks: list[tuple[Tensors, Yardstick]] = field(default_factory=list)
    worst: float = 0.0
    drift_is_open: bool = False

    def run(self, model: Model, samples: Sequence[Sample]) -> None:
        dossier, first = self.dossier, None
        for sample in samples:
            exported = Truth(Piece(model.graph_for(sample.feeds), sample.feeds), self.replay)
            words = f"the sample {sample.name}" if len(samples) > 1 else "the sample"
            words = f"the inputs of {sample.name}" if dossier.request.steps else words
            pair = self.matcher.pair(exported, words, sample.real if isinstance(sample, RealSample) else {})
            if sample.generated and pair.dialect.is_quantized:
                self.doubts.append(
                    "The export was not checked: a quantised model is only meant for inputs like those that it was "
                    "calibrated on. Give real ones with --inputs."
                )
                return
            first = first or pair
            if doubts := self._judge(pair):
                self.doubts += doubts
            elif pair.outputs:
                self.yardsticks.append((sample.feeds, pair.yardstick))
        given = len(self.passed)
        # A cache, its mask and its positions mean something only together, and steps try them as they are used.
        has_state = dossier.request.steps or with_role(model.inputs, Role.CACHE)
        if first is not None and not self.doubts and not first.dialect.is_quantized and not has_state:
            self._probe(first)
        if self.passed and not self.doubts and not self.drift_is_open:
            inputs = counted(given, "sample")
            if made_up := len(self.passed) - given:
                inputs += f" and {made_up} made up"
            dossier.notes.append(
                "The export is right as a file: replayed exactly, with no runtime involved, it is within "
                f"{self.worst:.1e} of the original on {inputs}. That is not the target's run, which may be further off."
            )

    def _probe(self, first: Pair) -> None:
        """A quantised model is not probed: it is only meant for the range that it was calibrated on."""
        clock, piece = self.dossier.clock, first.exported.piece
        thorough = trace_of(first.original.piece.graph).is_steered
        for words, feeds in probes(piece.graph.inputs, piece.feeds, thorough=thorough):
            if clock.spent > clock.left:
                self.dossier.notes.append("Some made-up inputs were not tried, to leave time. Give a larger --budget.")
                return
            try:
                pair = self.matcher.pair(Truth(Piece(piece.graph, feeds), self.replay), f"{first.words} {words}", {})
            except UsageError:  # the original does not take it
                continue
            is_defined = all(np.isfinite(array).all() for array in pair.true.values() if is_float(array.dtype))
            if is_defined and len(pair.true) == len(first.true) and not pair.original.survey.out_of_reach:
                if any(array.shape != piece.feeds[name].shape for name, array in feeds.items()):
                    self._require_a_result(pair)
                self._judge(pair, made_up=True)

    def _judge(self, pair: Pair, *, made_up: bool = False) -> list[str]:
        self._require_determinism(pair)
        doubts = [] if made_up else self._uncompared(pair)
        if (worst := pair.worst) is None:
            return doubts
        if pair.misnamed and not made_up:
            names = named_results(self.matcher.source.model, pair.original.piece.graph)
            raise rulings.Ruled(rulings.misnamed_outputs(pair, names))
        is_coarse, tolerance = pair.dialect.is_quantized or pair.is_half, pair.tolerance
        if is_coarse:
            # Labels and indices flip at near ties, and do not drift.
            floats = [twins for twins in pair.outputs if is_float(pair.true[twins.original].dtype)]
            if (worst := max(floats, key=lambda twins: twins.error, default=None)) is None:
                return ["In less precision only outputs that hold floats can be compared. Export the scores too."]
        if worst.error > tolerance and not pair.dialect.is_quantized:
            doubts += self._accuse(pair, worst, tolerance)
        if is_coarse and not made_up and not doubts:
            self._require_little_drift(pair)
        if worst.error <= tolerance or pair.dialect.is_quantized:
            self.worst = max(self.worst, worst.error)
            # Only the words and the feeds are needed again, and a replay's tensors are large.
            self.passed.append(replace(pair, original=_unused(pair.original), exported=_unused(pair.exported)))
        return doubts

    def _accuse(self, pair: Pair, output: Twins, tolerance: float) -> list[str]:
        apart = f"On {pair.words}, the output {output.exported} is {how_far(output.error)} the original's"
        self.dossier.request.progress("Lining the export's tensors up with the original's")
        nodes = pair.exported.topology.ancestors([output.exported])
        if unjudged := [node for node in nodes if not self.replay.judges(node)]:
            return [f"{apart}, but only the target can compute {unjudged[0].name}, so either may be at fault."]
        if (moved := excuses.moved_by_rounding(pair, output)) is not None:
            return self._put_down_to_rounding(pair, output, moved, apart)
        if excuses.framework_disagrees(pair, output):
            return [f"{apart}, but the original's framework departs from its own ops. Diagnose the original itself."]
        if excuses.target_gives_the_original(pair, output, tolerance):
            self.dossier.notes.append(f"{apart} by the specification, yet the target gives the original's values.")
            return []
        departure = first_departure(Alignment(pair), output, tolerance / 10)
        if departure.goes_on:
            return [
                f"The export computes the original's output rightly, and goes on from it to {output.exported}. "
                "If that is meant, give as --original the wrapper that was exported."
            ]
        if not excuses.is_a_tie(pair, departure):
            raise rulings.Ruled(rulings.departed(pair, output, departure, self.passed))
        self.dossier.notes.append(f"{apart}. Rounding decides the result of {departure.nodes[-1].name}.")
        return []

    def _put_down_to_rounding(self, pair: Pair, output: Twins, moved: float, apart: str) -> list[str]:
        seen = f"{apart}, and rounding each tensor to its type moves it by {moved:.1e}."
        if moved >= _AS_MUCH * output.error:
            seen += " The model magnifies rounding."
        elif (
            output.error > self.dossier.request.allow and not pair.is_half
        ):  # in half precision, the drift is judged next
            return [f"{seen} That neither clears the export nor convicts it. Try other --inputs."]
        self.dossier.notes.append(seen)
        return []

    def _require_determinism(self, pair: Pair) -> None:
        live = pair.exported.topology.ancestors(pair.exported.piece.graph.outputs)
        random = [node for node in live if node.random]
        if random and not any(node.random for node in pair.original.piece.graph.nodes):
            raise rulings.Ruled(rulings.left_random(pair, random))

    def _require_a_result(self, pair: Pair) -> None:
        for node in pair.exported.survey.out_of_reach[:1]:
            loan = self.replay.loans.get(node)
            if loan is not None and loan.invalid and not excuses.target_runs(pair):
                raise rulings.Ruled(rulings.cannot_compute(pair, node, loan.reason))

    def _require_little_drift(self, pair: Pair) -> None:
        if self.dossier.request.metric != L2:  # that is measured on the target, over all of the samples
            self.drift_is_open = True
            return
        rounded = replace(pair, exported=with_rounding(pair.exported))
        found = pair.yardstick.like_the_original(rounded.exported.survey.outputs)
        drift = worst_drift(found, pair.true, self.dossier.request.allow)
        if drift is not None and drift.excess > 1:
            self.dossier.request.progress("Finding the layers that lose the most")
            raise rulings.Ruled(rulings.drifted(rounded, drift, losing_most(rounded, by_slice=drift.is_slice)))
        self.worst = max(self.worst, drift.error if drift else 0.0)

    def _uncompared(self, pair: Pair) -> list[str]:
        graph, compared = pair.exported.piece.graph, {twins.exported for twins in pair.outputs}
        left = [name for name in graph.outputs if name not in compared]
        random = [name for name in left if any(node.random for node in pair.exported.topology.ancestors([name]))]
        if random:
            self.dossier.notes.append(f"Random in both models, and so not compared: {', '.join(random)}.")
        if not (left := [name for name in left if name not in random]):
            return []
        for truth, which in ((pair.original, "original"), (pair.exported, "exported model")):
            for node in truth.survey.out_of_reach[:1]:
                why = truth.replay.loans[node].reason if node in truth.replay.loans else "it has no inputs"
                return [f"The export was not checked: nothing here computes {node.name} of the {which} ({why})."]
        if len(compared) == len(results_of(pair.original.piece.graph)):
            self.dossier.notes.append(f"The original has no output like {', '.join(left)}.")
            return []
        advice = "Run it without --outputs" if pair.inner_outputs else "Give an --original with the same outputs"
        return [f"The original has no output like {', '.join(left)}, so the export was not checked there. {advice}."]


def _unused(truth: Truth) -> Truth:
    return Truth(truth.piece, truth.replay)
