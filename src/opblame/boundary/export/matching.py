"""Sets the two models side by side on an input. The first decides which of their inputs is which."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opblame.boundary.export import rulings
from opblame.boundary.export.alignment import Alignment
from opblame.boundary.export.dialect import dialect_of
from opblame.boundary.export.dropped import dropped_inputs
from opblame.boundary.export.inputs import Wiring, exchanges, wired, wirings
from opblame.boundary.export.names import is_chosen, namesakes
from opblame.boundary.export.pair import COARSE, SINGLE, Pair
from opblame.boundary.export.source import OpenedOriginal, named_results
from opblame.dossier import Dossier
from opblame.errors import UsageError
from opblame.judge.truth import Truth
from opblame.model.trace import trace_of
from opblame.model.trial import Piece
from opblame.model.values import Tensors
from opblame.samples.binding import plain_name


@dataclass
class Matcher:
    dossier: Dossier
    source: OpenedOriginal
    wiring: Wiring | None = None

    def pair(self, exported: Truth, words: str, real: Tensors) -> Pair:
        """`real` are inputs as they were given, before they were quantised."""
        self.dossier.request.progress(f"Comparing the export with the original on {words}")
        piece, dialect = exported.piece, dialect_of(exported.piece.graph)
        feeds = {each.name: dialect.real(each.name, piece.feeds[each.name]) for each in piece.graph.inputs} | dict(real)
        inner, model = bool(self.dossier.request.outputs), self.source.model

        def under(wiring: Wiring) -> Pair:
            given = wired(wiring, feeds)
            original = Truth(Piece(model.graph_for(given), given), self.source.replay)
            # An exporter names inner tensors after variables, which may be called like anything.
            named = {} if inner else namesakes(named_results(model, original.piece.graph), dialect.named_outputs)
            return Pair(original, exported, dialect, feeds, words, inner, named)

        if self.wiring is not None:
            return self._closest(under, [self.wiring])[1]
        self._require_every_input(list(feeds))
        self.wiring, pair = self._closest(under, wirings(model.inputs, feeds))
        if pair.worst is not None and pair.worst.error > pair.tolerance and not pair.misnamed:
            return self._exchanged(under, self.wiring, pair) or pair
        return pair

    def _require_every_input(self, offered: Sequence[str]) -> None:
        """Only names can show that one is missing: the export has some of the original's, and no others."""
        model = self.source.model
        required = {each.name: True for each in model.inputs} or model.parameters
        known, given = set(map(plain_name, required)), set(map(plain_name, offered))
        dropped = [name for name, is_required in required.items() if is_required and plain_name(name) not in given]
        if dropped and given and given <= known and all(map(is_chosen, offered)):
            raise rulings.Ruled(dropped_inputs(dropped, offered))

    def _closest(self, under: Callable[[Wiring], Pair], offered: Sequence[Wiring]) -> tuple[Wiring, Pair]:
        tried, errors = [], []
        for wiring in offered:
            try:
                pair = under(wiring)
            except UsageError as error:
                errors.append(error)
                continue
            tried.append((wiring, pair))
            if _error(pair) <= SINGLE or (pair.true and not self.source.model.inputs):
                break
        if not tried:
            raise UsageError(f"The original does not take the model's inputs. {errors[0]}")
        best = min(tried, key=lambda each: _error(each[1]))
        if _error(best[1]) <= SINGLE or len(tried) == 1:
            return best
        # The outputs are wrong either way, so the tensors before them decide.
        return max(tried, key=lambda each: (_agreeing(each[1]), -_error(each[1])))

    def _exchanged(self, under: Callable[[Wiring], Pair], wiring: Wiring, pair: Pair) -> Pair | None:
        """If two inputs are right the other way round, that is a fault where names say otherwise, and else an order."""
        graph = pair.original.piece.graph
        if (parameters := trace_of(graph).parameters) is None:
            parameters = [each.name for each in graph.inputs]
        own = {plain_name(name) for name in parameters if is_chosen(name)}
        for names, other in exchanges(wiring, pair.given):
            try:
                exchanged = under(other)
            except UsageError:
                continue
            if _error(exchanged) <= min(pair.tolerance, _error(pair) / 10):
                sources = [wiring[name].source for name in names]
                if any(plain_name(wiring[name].source) == plain_name(name) in own for name in names):
                    raise rulings.Ruled(rulings.misnamed_inputs(pair, sources, exchanged))
                self.dossier.notes.append(f"The original takes {' and '.join(sources)} in the other order.")
                self.wiring = other
                return exchanged
        return None


def _error(pair: Pair) -> float:
    return pair.worst.error if pair.worst else math.inf


def _agreeing(pair: Pair) -> int:
    return len({twins.original for twins in Alignment(pair).equal(COARSE)})
