"""ONNX's node tests through the whole search: a runtime that passes one is never accused on it."""

from collections import Counter

import pytest
from support.node_cases import node_cases
from support.node_verdicts import verdict_if_passed

from opblame.clock import Clock
from opblame.request import Side
from opblame.targets.connect import connect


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
