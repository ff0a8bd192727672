"""Ties, disputes and refusals: what the replay leaves open, and what it does not."""

import numpy as np
import pytest

from opblame.judge.arithmetic import Arithmetic
from opblame.judge.calculator import Float64Calculator
from opblame.judge.compare import compare
from opblame.model.values import NotReplayable, Value


def accepts(value, actual):
    return not compare("y", np.asarray(actual, value.dtype), value, one_op=True).fails


def op(name, *inputs, **attributes):
    return Float64Calculator().op(name, *inputs, **attributes)


def test_an_exact_tie_in_nearest_resizing_is_decided_by_the_mode():
    halved = op("Resize", np.float32([1, 2, 3, 4]), None, np.float32([0.5]), nearest_mode="round_prefer_ceil")
    assert accepts(halved, [2, 4])
    assert not accepts(halved, [1, 3])


def test_a_planted_fall_to_the_other_side_of_an_exact_tie_is_a_fault():
    """ONNX's test resize_upsample_sizes_nearest. Row 3 lies at exactly 0.5, and a rounded reciprocal puts it past."""
    x = np.float32([[1, 2], [3, 4]])
    grown, columns = op("Resize", x, None, None, [7, 8]), [0] * 4 + [1] * 4
    assert 3.5 * float(1 / np.float32(3.5)) - 0.5 > 0.5
    assert accepts(grown, x[[0, 0, 0, 0, 1, 1, 1]][:, columns])
    assert not accepts(grown, x[[0, 0, 0, 1, 1, 1, 1]][:, columns])


FLOORED = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@pytest.mark.parametrize("placed_in_float32", [False, True])
def test_a_tie_that_float32_can_miss_is_open_only_in_a_format_that_computes_so(placed_in_float32):
    grown = op("Resize", np.float32([1, 2]), None, np.float32([41]), **FLOORED, placed_in_float32=placed_in_float32)
    assert np.float32(41) * (1 / np.float32(41)) < 1
    assert accepts(grown, [1] * 41 + [2] * 41)
    assert accepts(grown, [1] * 42 + [2] * 40) == placed_in_float32
    assert not accepts(grown, [1] * 43 + [2] * 39)


def test_a_near_tie_under_a_rounded_scale_falls_either_way():
    shrunk = op("Resize", np.arange(6, dtype=np.float32), None, np.float32([1 / 3]), **FLOORED)
    assert accepts(shrunk, [0, 2])
    assert accepts(shrunk, [0, 3])
    assert not accepts(shrunk, [1, 3])


def test_an_exact_tie_in_quantisation_goes_to_the_even_level():
    levels = op("QuantizeLinear", np.float32([0.125, 0.375, 0.625]), np.float32(0.25), np.uint8(3))
    assert accepts(levels, [3, 5, 5])
    assert not accepts(levels, [4, 5, 6])  # planted: rounded away from zero


@pytest.mark.parametrize(("place", "even", "odd"), [(-1 + 2 / 256, 1, 2), (-1 + 4 / 256, 3, 2)])
def test_an_exact_tie_in_nearest_sampling_goes_to_the_even_side(place, even, odd):
    x = np.arange(1, 257, dtype=np.float32).reshape(1, 1, 1, 256)
    sampled = op("GridSample", x, np.float32([[[[place, 0]]]]), mode="nearest")
    assert accepts(sampled, [[[[even]]]])
    assert not accepts(sampled, [[[[odd]]]])


def test_an_output_size_that_depends_on_precision_is_disputed():
    calculator, inputs = Float64Calculator(), (np.zeros(10, np.float32), None, np.float32([0.7]))
    assert calculator.op("Resize", *inputs).shape == (7,)
    assert Float64Calculator(second_readings=frozenset(calculator.disputes)).op("Resize", *inputs).shape == (6,)


def test_sizes_worked_out_in_floats_stay_exact():
    def doubled(calculator):
        sizes = calculator.op("Mul", calculator.op("Cast", np.int64([20, 301]), to="FLOAT"), np.float32(2))
        return calculator.op("Cast", calculator.op("Floor", sizes), to="INT64")

    assert doubled(Float64Calculator()).radius is None
    assert doubled(Float64Calculator(Arithmetic({"all": "bfloat16"}))).radius is not None


def test_boxes_with_equal_scores_may_come_in_either_order():
    boxes = np.float32([[[0, 0, 1, 1], [5, 5, 6, 6], [9, 9, 10, 10]]])
    kept = op("NonMaxSuppression", boxes, np.float32([[[0.5, 0.5, 0.9]]]), [9], np.float32([0.5]))
    assert accepts(kept, [[0, 0, 2], [0, 0, 1], [0, 0, 0]])
    assert not accepts(kept, [[0, 0, 0], [0, 0, 1], [0, 0, 2]])


def test_an_overlap_within_rounding_of_the_threshold_leaves_the_count_open():
    boxes, scores = np.float32([[[0, 0, 1, 1], [0, 0, 1, 0.3]]]), np.float32([[[0.9, 0.5]]])
    assert op("NonMaxSuppression", boxes, scores, [9], np.float32([0.3000001])).any_shape
    assert not op("NonMaxSuppression", boxes, scores, [9], np.float32([0.31])).any_shape


def test_an_integer_sum_is_exact_until_it_overflows():
    sums = op("ReduceSum", np.int32([[2**30, 2**30], [2**30, 1]]), [1], keepdims=0)
    assert accepts(sums, [2**31 - 1, 2**30 + 1])
    assert not accepts(sums, [2**31 - 1, 2**30])


def test_a_long_recurrence_keeps_a_tight_budget():
    normal = np.random.default_rng(0).normal
    x, w, r = (normal(size=shape).astype(np.float32) for shape in ((500, 1, 64), (1, 256, 64), (1, 256, 64)))
    y = op("LSTM", x, w / 8, r / 4, hidden_size=64)
    assert accepts(y, y.array)
    assert not accepts(y, y.array * 1.001)


def test_onnx_reference_is_asked_for_the_models_own_opset():
    def first(opset):
        return Float64Calculator().apply("HammingWindow", [Value.exact(8)], {}, opset=opset)[0].array[0]

    assert first(17) == pytest.approx(4 / 46)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Resize", [np.ones(2, np.float32), None, np.float32([2])], {"mode": "lanczos"}),
        ("ScatterND", [np.ones(2), [[0]], np.ones(1)], {"reduction": "median"}),
        ("RNN", [np.ones((1, 1, 1))] * 3, {"activations": ["Swish"]}),
        ("Einsum", [np.ones(2)], {}),
        ("NoSuchOp", [np.ones(2)], {}),
    ],
)
def test_an_unknown_use_is_not_guessed_at(name, inputs, attributes):
    with pytest.raises(NotReplayable):
        op(name, *inputs, **attributes)


def test_an_unsorted_top_k_may_come_in_any_order_but_not_from_elsewhere():
    values = op("TopK", np.float32([5.0, 0.0, 5.2, 5.1]), [3], sorted=0)
    assert accepts(values, [5.0, 5.2, 5.1])
    assert not accepts(values, [5.0, 0.0, 5.2])


@pytest.mark.parametrize(
    ("name", "a", "b", "both_moved"),
    [("Mul", 0.0, 0.0, 0.25), ("MatMul", 0.0, 0.0, 0.25), ("Greater", 0.0, 3.0, True), ("And", False, False, True)],
)
def test_two_uncertain_operands_may_move_together(name, a, b, both_moved):
    dtype = np.dtype(bool if name == "And" else "float32")
    operands = [Value(np.full((1, 1), each, dtype), dtype, np.full((1, 1), 0.5)) for each in (a, b)]
    assert accepts(op(name, *operands), [[both_moved]])


def test_a_tie_keeps_its_room_through_a_function_that_saturates():
    tied = Value(np.full(500, -3.0), np.dtype("float32"), np.full(500, 6.0))
    assert not compare("y", np.full(500, np.tanh(3), np.float32), op("Tanh", tied)).fails


def test_a_log_softmax_may_round_at_the_size_of_its_inputs():
    x = np.random.default_rng(0).normal(300, 1, (200, 12)).astype(np.float32)
    peak = x.max(1, keepdims=True)
    found = x - (peak + np.log(np.exp(x - peak).sum(1, keepdims=True)))
    assert accepts(op("LogSoftmax", x), found)
    assert not accepts(op("LogSoftmax", x), found * 1.001)
