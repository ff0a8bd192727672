"""The ops of language models: what a kernel may do, and faults planted by running a changed node on ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import ModelProto
from support.environments import ONNXRUNTIME_1_20, python_with
from support.judging import judge
from support.op_cases import Dice
from support.op_families import draw
from support.op_families.decoders import few_bit_product

from opblame.clock import Clock
from opblame.formats.onnx.graph import OnnxGraph
from opblame.request import Side
from opblame.targets.connect import connect


@pytest.fixture(scope="module")
def target():
    with connect(Side(spec="onnxruntime", settings={"intra_op_num_threads": 1}), Clock()) as connected:
        yield connected


def run(target, case, feeds=None, **changes):
    model = ModelProto()
    model.CopyFrom(case.model)
    for attribute in model.graph.node[0].attribute:
        if attribute.name in changes:
            setattr(attribute, "f" if attribute.type == attribute.FLOAT else "i", changes[attribute.name])
    outcome = target.run(OnnxGraph.from_proto(model), {**case.feeds, **(feeds or {})})
    assert outcome.status == "ran", outcome.message
    return outcome.tensors


def products(level):
    return [few_bit_product(Dice("MatMulNBits", seed, 22, plain=True), level, depth=576) for seed in range(8)]


def in_int8(x, block):
    blocks = x.reshape(-1, block)
    step = np.abs(blocks).max(axis=1, keepdims=True) / 127
    return (np.rint(blocks / step) * step).reshape(x.shape)


@pytest.mark.parametrize("op", ["MatMulNBits", "GatherBlockQuantized", "GroupQueryAttention"])
def test_onnxruntime_is_within_budget_over_many_options(target, op):
    for case in (draw(op, seed) for seed in range(30)):
        verdict = judge(case.model, case.feeds, run(target, case))
        assert verdict.budgets <= 1 and not verdict.unjudged, case.summary


@pytest.mark.parametrize(("level", "gain"), [(2, 1.01), (3, 1.06), (4, 1.06)])
def test_a_planted_gain_is_caught_at_each_accuracy_level(target, level, gain):
    for case in products(level):
        y = run(target, case)["y0"]
        assert judge(case.model, case.feeds, {"y0": y}).budgets <= 1
        assert judge(case.model, case.feeds, {"y0": y * np.float32(gain)}).budgets > 1


@pytest.mark.parametrize(("level", "narrow"), [(2, np.float16), (3, ml_dtypes.bfloat16)])
def test_activations_may_be_narrowed_only_at_a_level_that_says_so(target, level, narrow):
    for case, exact in zip(products(level), products(1), strict=True):
        found = run(target, exact, {"x0": case.feeds["x0"].astype(narrow).astype(np.float32)})
        assert judge(case.model, case.feeds, found).budgets <= 1 < judge(exact.model, exact.feeds, found).budgets


def test_the_radius_for_int8_activations_is_near_their_real_error(target):
    errors = 0
    for case in products(4):
        (found,) = judge(case.model, case.feeds, run(target, case)).comparisons
        errors = max(
            errors, np.linalg.norm(found.actual - found.expected.array) / np.linalg.norm(found.expected.radius)
        )
    assert 0.4 < errors < 1


def test_one_scale_for_a_whole_row_is_a_second_reading(target):
    for case, exact in zip(products(4), products(1), strict=True):
        x = case.feeds["x0"].copy()
        x[..., 0] = 60
        verdict = judge(case.model, {"x0": x}, run(target, exact, {"x0": in_int8(x, 576)}))
        assert verdict.budgets <= 1
        assert verdict.readings == {"whether MatMulNBits may round a whole row of activations with one scale"}


def test_equal_activations_may_all_be_rounded_the_same_way(target):
    for case in products(4):
        x = np.where(np.arange(576) % 16, 10.49, 127).astype(np.float32) + 0 * case.feeds["x0"]
        assert judge(case.model, {"x0": x}, run(target, case, {"x0": x})).budgets <= 1


@pytest.mark.parametrize(
    ("option", "right", "planted"),
    [("local_window_size", 3, 2), ("softcap", 2.0, 0.0), ("rotary_interleaved", 1, 0), ("smooth_softmax", 1, 0)],
)
def test_a_planted_misreading_of_an_attention_option_is_caught(target, option, right, planted):
    cases = [
        case
        for seed in range(60)
        if f"'{option}': {right}" in (case := draw("GroupQueryAttention", seed, plain=True)).summary
    ]
    cases = [case for case in cases if "x11" not in case.feeds][:4]  # sinks take the place of the smooth softmax
    assert cases
    for case in cases:
        assert judge(case.model, case.feeds, run(target, case, **{option: planted})).budgets > 1


def test_a_planted_error_in_the_cache_is_caught_but_not_past_its_end(target):
    case = next(
        case for seed in range(60) if (case := draw("GroupQueryAttention", seed, plain=True)).feeds["x3"].shape[2] > 10
    )
    for row, is_wrong in ((0, True), (-1, False)):
        values = run(target, case)["y2"].copy()
        values[0, 0, row, 0] += 0.01
        assert (judge(case.model, case.feeds, {"y2": values}).budgets > 1) == is_wrong


@pytest.mark.slow
def test_an_older_release_has_a_local_window_of_one_more_token():
    readings = set()
    with connect(Side(spec="onnxruntime", python=str(python_with(*ONNXRUNTIME_1_20))), Clock()) as old:
        for case in (draw("GroupQueryAttention", seed, 21, plain=True) for seed in range(60)):
            if (outcome := old.run(OnnxGraph.from_proto(case.model), case.feeds)).status == "ran":
                verdict = judge(case.model, case.feeds, outcome.tensors)
                assert verdict.budgets <= 1, case.summary
                readings |= verdict.readings
    assert readings == {"whether GroupQueryAttention's local window leaves the token itself uncounted"}
