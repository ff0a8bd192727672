"""Budgets from both sides, on seeded uses of each op: a real runtime meets them, and a planted 0.1% error does not."""

import numpy as np
import pytest
from support.judging import judge
from support.op_cases import roughened
from support.op_families import FAMILIES, draw

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.targets.connect import connect

SEEDS = 4


@pytest.fixture(scope="module")
def target():
    with connect(Side(spec="onnxruntime", settings={"intra_op_num_threads": 1}), Clock()) as connected:
        yield connected


def is_known_fault(case):
    """Uses on which ONNX Runtime itself departs from the specification."""
    (node,) = case.model.graph.node
    same_padded_pool = node.op_type.endswith("Pool") and "SAME" in case.summary
    return same_padded_pool or "tf_crop" in case.summary or (node.op_type == "Slice" and "=[922" in case.summary)


def runs(target, op, seeds, *, plain=False):
    for seed in range(seeds):
        case = draw(op, seed, newest=23, plain=plain)
        if not is_known_fault(case):
            case = roughened(case) if seed % 2 and not plain else case
            outcome = target.run(OnnxGraph.from_proto(case.model), case.feeds)
            if outcome.status == "ran":
                yield case, outcome.tensors


@pytest.mark.parametrize("op", FAMILIES)
def test_onnxruntime_is_within_budget(target, op):
    verdicts = {case.summary: judge(case.model, case.feeds, tensors) for case, tensors in runs(target, op, SEEDS)}
    assert verdicts
    assert [summary for summary, verdict in verdicts.items() if verdict.budgets > 1 or verdict.unjudged] == []


def planted(array):
    """Floats are scaled by 0.1%. Bytes move by three steps, and wider integers by one."""
    if array.dtype.kind == "b":
        return ~array
    return array * np.float32(1.001) if array.dtype.kind == "f" else array + (3 if array.itemsize == 1 else 1)


@pytest.mark.parametrize("op", FAMILIES)
def test_a_planted_error_is_caught(target, op):
    caught = {}
    for case, tensors in runs(target, op, SEEDS, plain=True):
        if tensors["y0"].dtype == bool or (tensors["y0"].dtype != np.float16 and np.nan_to_num(tensors["y0"]).any()):
            caught[case.summary] = judge(case.model, case.feeds, {"y0": planted(tensors["y0"])}).budgets > 1
    assert caught
    assert all(caught.values()), caught
