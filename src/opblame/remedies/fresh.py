"""A rewrite against its original on inputs that neither has seen, away from the target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from opblame.judge.replay import Replay
from opblame.knowledge.platforms.evaluation import resized
from opblame.model.graph import Graph
from opblame.model.trace import trace_of
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors, is_float
from opblame.search.bench import Bench
from opblame.search.outputs import matches

# Smaller tensors are shapes, scales and thresholds more often than data.
_PARAMETER = 8
_LARGE_AXIS = 64


def agrees_on_these_values(bench: Bench, original: Piece, rewritten: Graph) -> bool | None:
    return _first_answer(bench, original.graph, rewritten, iter([original.feeds]))


def agrees_on_other_values(bench: Bench, original: Piece, rewritten: Graph) -> bool | None:
    """None if the original has no result for any that were drawn."""
    draws = (feeds for whole_numbers in (True, False) if (feeds := redrawn(original.feeds, whole_numbers)))
    return _first_answer(bench, original.graph, rewritten, draws)


def agrees_on_other_sizes(bench: Bench, original: Piece, rewritten: Graph) -> bool | None:
    """None if the model has no dynamic dimension, or no result at the sizes that were tried."""
    resizings: list[Callable[[int, int], int]] = [
        lambda axis, size: size + 1 if size < _LARGE_AXIS else size // 2 + 1,
        lambda axis, size: size * 2 if size < _LARGE_AXIS else size // 2,
        lambda axis, size: size + (axis == 0),
    ]
    declared = [each for each in original.graph.inputs if each.shape]
    tried = (resized(declared, original.feeds, resize) for resize in resizings)
    draws = (feeds for feeds in tried if any(x is not original.feeds[name] for name, x in feeds.items()))
    return _first_answer(bench, original.graph, rewritten, draws)


def is_patched(graph: Graph) -> bool:
    """The replay cannot see into a patch, so that is tried on the target."""
    return trace_of(graph).is_patched


def _first_answer(bench: Bench, original: Graph, rewritten: Graph, draws: Iterator[Tensors]) -> bool | None:
    if trace_of(original).read_by_python:  # other inputs may take other steps
        return None
    for feeds in draws:
        replay = replace(bench.replay, loans={}, readings_are_open=False)
        true = _replayed(replay, original, feeds)
        if true is None or not all(replay.judges(node) for node in original.nodes):
            continue
        if is_patched(rewritten):
            ran = bench.target.run(rewritten, feeds)
            return replace(bench, replay=replay).judge(Piece(original, feeds), ran) is None
        outcome = replay.reference.run(rewritten, feeds) if replay.reference else None
        if outcome is None or outcome.status != "ran":
            if (found := _replayed(replay, rewritten, feeds)) is None:
                return False
            outcome = Outcome(status="ran", tensors=found)
        return matches(outcome, true) or replace(bench, replay=replay).judge(Piece(original, feeds), outcome) is None
    return None


def _replayed(replay: Replay, graph: Graph, feeds: Tensors) -> Tensors | None:
    outputs: dict[str, Any] = {}
    for step in replay.sweep(graph, feeds, bounded=False):
        if not step.values:
            return None
        outputs |= {name: value.stored() for name, value in step.values.items() if name in graph.outputs}
    return outputs


def redrawn(feeds: Tensors, whole_numbers: bool) -> Tensors | None:
    """Shuffled, which keeps each tensor's range and its ties, with noise on half of the floats.

    None where that changes nothing.
    """
    random = np.random.default_rng(0)

    def redraw(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or x.size <= _PARAMETER:
            return x
        if not (is_float(x.dtype) or x.dtype.itemsize == 1 or whole_numbers):
            return x
        flat = random.permutation(x.ravel())
        if is_float(x.dtype) and np.isfinite(wide := flat.astype(np.float64)).all():
            shares = random.random(x.size) * (random.random(x.size) < 0.5) / 4
            flat = (wide + (np.roll(wide, 1) - wide) * shares).astype(x.dtype)
        drawn = np.empty_like(x)
        drawn[...] = flat.reshape(x.shape)
        return drawn

    fresh = {name: redraw(x) for name, x in feeds.items()}
    return (
        fresh
        if any(x is not feeds[name] and x.tobytes() != feeds[name].tobytes() for name, x in fresh.items())
        else None
    )
