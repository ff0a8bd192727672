"""The untouched model on every sample, to decide which deserve a search."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from opblame.formats.topology import Topology, narrowed
from opblame.formats.trial import Outcome
from opblame.judge.truth import Piece, Truth
from opblame.search.bench import Bench
from opblame.search.locate import Search
from opblame.search.outputs import matches, output_error

# With no --runs, a fast model is repeated for this long, which catches many races for free.
_SPARE_SECONDS = 0.1


def searches(bench: Bench, pieces: Sequence[Piece], runs: int | None) -> Iterator[tuple[int, Search]]:
    """The worst sample first, then every other whose outputs are not plainly right."""

    def look(piece: Piece) -> Outcome:
        return bench.run(piece, runs=runs or 2, spare_seconds=0 if runs else _SPARE_SECONDS / len(pieces))

    ranked = []
    for index, piece in enumerate(pieces):
        bench.progress(
            f"Running the untouched model on {bench.target.label}" + f", sample {index + 1}" * (len(pieces) > 1)
        )
        outcome = look(piece)
        error, right = math.inf, False
        if len(pieces) > 1 and outcome.status == "ran":
            truth = Truth(piece, bench.replay)
            error, right = output_error(truth, outcome), matches(outcome, truth.survey.outputs)
        ranked.append((error, right, index, outcome))
    ranked.sort(key=lambda entry: -entry[0])
    for place, (_, right, index, outcome) in enumerate(ranked):
        if not (place and right):
            piece = _without_dead_nodes(pieces[index]) if outcome.status == "ran" else pieces[index]
            yield index, Search(bench, Truth(piece, bench.replay), outcome)


def _without_dead_nodes(piece: Piece) -> Piece:
    graph = piece.graph
    if len(Topology(graph).ancestors(graph.outputs)) == len(graph.nodes):
        return piece
    live = narrowed(graph, graph.outputs)
    return Piece(live, {each.name: piece.feeds[each.name] for each in live.inputs})
