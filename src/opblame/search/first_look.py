"""The untouched model on every sample, to decide which deserve a search."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from opblame.errors import UsageError
from opblame.judge.compare import worst_element
from opblame.judge.resident import Resident
from opblame.judge.thresholds import AMONG_KERNELS, NEARLY
from opblame.judge.truth import Truth
from opblame.model.graph import Graph
from opblame.model.topology import narrowed
from opblame.model.trial import Outcome, Piece
from opblame.search.bench import Bench
from opblame.search.calls import in_one_session, with_fewest_calls
from opblame.search.exposure import Exposure
from opblame.search.locate import Search
from opblame.search.outputs import output_error

# With no --runs, a fast model is repeated for this long, which catches many races for free.
_SPARE_SECONDS = 0.1
# The replay of a tensor with more bytes waits for the target, with which it may share the machine's memory.
_MOST_AT_ONCE = 16 * 2**20
# After this many samples have been searched, only those are that stand out.
_MOST_ALIKE, _ABOUT_AS_USUAL = 3, 2.0

Seen = Callable[[int, Truth, Outcome], object]


@dataclass(frozen=True)
class _Look:
    """A sample's untouched run. `error` is that of its outputs in L2, and `worst` that of their worst element."""

    index: int
    piece: Piece
    outcome: Outcome
    error: float
    worst: float

    @property
    def is_right(self) -> bool:
        return self.worst <= NEARLY

    def is_like(self, cleared: Sequence[_Look], usual: float) -> bool:
        """Off by no more than most samples are, and in no element by much more than one whose ops were right."""
        reach = AMONG_KERNELS * max((each.worst for each in cleared if math.isfinite(each.worst)), default=0.0)
        return self.worst <= reach and self.error <= _ABOUT_AS_USUAL * usual


def searches(
    bench: Bench, pieces: Sequence[Piece], runs: int | None, *, every: bool = False, seen: Seen = lambda *_: None
) -> Iterator[tuple[int, Search]]:
    """The worst sample first, then the others, but for those that are plainly right or like those searched.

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
    looks = sorted(_looks(bench, pieces, runs or 2, spare_seconds, seen), key=lambda look: -look.error)
    usual, searched, spared = looks[len(looks) // 2].error, list[_Look](), 0
    exposures: dict[Graph, Exposure | None] = {}
    for look in looks:
        is_like_those = len(searched) >= _MOST_ALIKE and look.is_like(searched, usual)
        if searched and (look.is_right or is_like_those) and not every:
            spared += not look.is_right
            continue
        piece, outcome = pieces[look.index], look.outcome
        if not look.is_right:
            piece, outcome = with_fewest_calls(bench, look.piece, outcome)
        search = _search(bench, Truth(piece, bench.replay), outcome)
        search.exposure = exposures.get(piece.graph) if look.is_right else None
        yield look.index, search
        searched.append(look)
        exposures[piece.graph] = search.exposure
    if spared:
        bench.note(
            f"The outputs were measured on every sample, and the ops judged on the worst {len(searched):,}. "
            "The others are no further off."
        )


def _looks(bench: Bench, pieces: Sequence[Piece], runs: int, spare_seconds: float, seen: Seen) -> Iterator[_Look]:
    bench.progress(f"Running the untouched model on {len(pieces):,} samples")
    graph = pieces[0].graph
    resident = {graph: Resident(graph)} if sum(piece.graph is graph for piece in pieces) > _MOST_ALIKE else {}
    for index, (piece, outcome) in enumerate(in_one_session(bench, pieces, runs=runs, spare_seconds=spare_seconds)):
        bench.progress(f"Replaying sample {index + 1} of {len(pieces)}")
        _refuse_oversized(truth := Truth(piece.with_graph(resident.get(piece.graph, piece.graph)), bench.replay))
        seen(index, truth, bench.adopt_precision(outcome))
        true, error, worst = truth.survey.outputs, math.inf, math.inf
        if outcome.status == "ran":
            error = output_error(truth, outcome)
        # Outputs prove nothing by matching values that the target itself lent.
        if outcome.status == "ran" and all(map(bench.replay.judges, piece.graph.nodes)):
            results = [each for result in (outcome.tensors, *outcome.variants) for each in result.items()]
            worst = max(worst_element(array, true[name]) if name in true else math.inf for name, array in results)
        yield _Look(index, piece, outcome, error, worst)


def _look(bench: Bench, piece: Piece, runs: int | None, spare_seconds: float) -> tuple[Truth, Outcome]:
    """The target loads and runs the model while the host replays it."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(partial(bench.run, piece, runs=runs or 2, spare_seconds=spare_seconds))
    pool.shutdown(wait=False)  # on Ctrl-C it is the target's closing that ends the trial
    # An error on the target, such as an unknown setting, does not wait for the end of the replay.
    truth = Truth(piece, bench.replay, lambda size: (running.done() or size > _MOST_AT_ONCE) and running.result())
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
