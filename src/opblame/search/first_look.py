"""The untouched model on every sample, to decide which deserve a search."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from opblame.errors import UsageError
from opblame.judge.truth import Truth
from opblame.model.topology import narrowed
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.calls import in_one_session, with_fewest_calls
from opblame.search.locate import Search
from opblame.search.outputs import matches, output_error

# With no --runs, a fast model is repeated for this long, which catches many races for free.
_SPARE_SECONDS = 0.1


Seen = Callable[[int, Truth, Outcome], object]


def searches(
    bench: Bench, pieces: Sequence[Piece], runs: int | None, *, every: bool = False, seen: Seen = lambda *_: None
) -> Iterator[tuple[int, Search]]:
    """The worst sample first, then every other whose outputs are not plainly right.

    `every` keeps those too: outputs that are true to this model may still be far from its original's.
    `seen` is told of each sample's untouched run before any search begins.
    """
    spare_seconds = 0 if runs else _SPARE_SECONDS / len(pieces)
    if len(pieces) == 1:
        bench.progress(f"Running the untouched model on {bench.target.label}")
        truth, outcome = _look(bench, pieces[0], runs, spare_seconds)
        seen(0, truth, outcome)
        yield 0, _search(bench, truth, outcome)
        return
    ranked = []
    bench.progress(f"Running the untouched model on {len(pieces):,} samples")
    for index, (piece, outcome) in enumerate(
        in_one_session(bench, pieces, runs=runs or 2, spare_seconds=spare_seconds)
    ):
        bench.progress(f"Replaying sample {index + 1} of {len(pieces)}")
        _refuse_oversized(truth := Truth(piece, bench.replay))
        seen(index, truth, bench.adopt_precision(outcome))
        error = output_error(truth, outcome) if outcome.status == "ran" else math.inf
        # Outputs prove nothing by matching values that the target itself lent.
        right = matches(outcome, truth.survey.outputs) and all(map(bench.replay.judges, piece.graph.nodes))
        ranked.append((error, right, index, piece, outcome))
    ranked.sort(key=lambda entry: -entry[0])
    for place, (_, right, index, piece, outcome) in enumerate(ranked):
        if every or not (place and right):
            piece, outcome = (pieces[index], outcome) if right else with_fewest_calls(bench, piece, outcome)
            yield index, _search(bench, Truth(piece, bench.replay), outcome)


def _look(bench: Bench, piece: Piece, runs: int | None, spare_seconds: float) -> tuple[Truth, Outcome]:
    """The target loads and runs the model while the host replays it."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(partial(bench.run, piece, runs=runs or 2, spare_seconds=spare_seconds))
    pool.shutdown(wait=False)  # on Ctrl-C it is the target's closing that ends the trial
    # An error on the target, such as an unknown setting, does not wait for the end of the replay.
    truth = Truth(piece, bench.replay, lambda: running.done() and running.result())
    _refuse_oversized(truth)
    return truth, bench.adopt_precision(running.result())


def _refuse_oversized(truth: Truth) -> None:
    for node in truth.survey.out_of_reach:
        if (loan := truth.replay.loans.get(node)) is not None and loan.too_large:
            raise UsageError(
                f"{node.name} ({node.op}) would make {loan.reason}. "
                "Give smaller --inputs, or check the sizes that the model gives this node."
            )


def _search(bench: Bench, truth: Truth, outcome: Outcome) -> Search:
    graph = truth.piece.graph
    if outcome.status == "ran" and len(truth.topology.ancestors(graph.outputs)) < len(graph.nodes):
        live = narrowed(graph, graph.outputs)  # nodes that reach no output cannot be at fault
        *earlier, feeds = ({each.name: step[each.name] for each in live.inputs} for step in truth.piece.steps)
        truth = Truth(Piece(live, feeds, earlier), bench.replay)
    return Search(bench, truth, outcome)
