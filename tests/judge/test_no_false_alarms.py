"""ONNX's node tests through the whole search: a runtime that passes one is never accused on it."""

from collections import Counter

import numpy as np
import pytest
from support.node_cases import node_cases

from opblame.causes.conclusion import verdict_of
from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.judge.replay import Replay
from opblame.model.trial import Piece
from opblame.request import Side
from opblame.search.bench import Bench
from opblame.search.examine import examine
from opblame.search.first_look import searches
from opblame.targets.connect import connect


def matches(actual, expected, case):
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(matches, actual, expected, [case] * len(expected)))
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or expected.dtype.kind in "OSUbiu":
        return np.array_equal(actual, expected)
    return np.allclose(actual.astype(float), expected.astype(float), case.rtol, case.atol, equal_nan=True)


def verdict_if_passed(target, case):
    """None where the runtime refuses or fails the test."""
    if any(feed is None for feed in case.feeds.values()):
        return None
    graph = OnnxGraph.from_proto(case.model)
    outcome = target.run(graph, case.feeds)
    if outcome.status != "ran" or not all(matches(outcome.tensors[n], case.expected[n], case) for n in case.expected):
        return None
    bench = Bench(target, Replay(target), 1, lambda doing: None, [])
    ((_, search),) = searches(bench, [Piece(graph, case.feeds)], 1)
    return verdict_of(examine(search))


@pytest.mark.slow
def test_onnxruntime_is_not_accused_where_it_passes():
    # A function's expansion repeats ops that have tests of their own, hundreds at a time.
    cases = [case for case in node_cases() if "expanded" not in case.name]
    with connect(Side(spec="onnxruntime", settings={"intra_op_num_threads": 1}), Clock()) as target:
        verdicts = {case.name: verdict_if_passed(target, case) for case in cases}
    assert {name for name, verdict in verdicts.items() if verdict not in (None, "agrees", "inconclusive")} == set()
    undecided = {name for name, verdict in verdicts.items() if verdict == "inconclusive"}
    assert undecided == {"test_scan_sum", "test_training_dropout_zero_ratio", "test_training_dropout_zero_ratio_mask"}
    assert Counter(verdicts.values())["agrees"] >= 1278  # of ONNX 1.24's, on ONNX Runtime 1.32
