"""Products whose kernel narrows its operands, as tensor cores do. The narrowing is simulated here, bit for bit."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.judging import judge

DROPPED_BITS = {"tf32": 13, "bfloat16": 16}


def narrowed(array, precision, rounds):
    step = 1 << DROPPED_BITS[precision]
    return ((array.view(np.uint32) + np.uint32(step // 2 * rounds)) & ~np.uint32(step - 1)).view(np.float32)


def product(terms):
    """Two million results, since it is the rarest error that makes a false accusation."""
    random = np.random.default_rng(terms)
    x = np.maximum(random.standard_normal((2000, terms), np.float32), 0)
    w = random.standard_normal((terms, 1000), np.float32)
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], "g", *ends)
    graph.initializer.append(numpy_helper.from_array(w, "w"))
    return helper.make_model(graph), x, w


@pytest.mark.parametrize("rounds", [True, False], ids=["rounded", "truncated"])
@pytest.mark.parametrize("terms", [3, 64, 576])
@pytest.mark.parametrize("precision", DROPPED_BITS)
def test_the_worst_element_of_a_sound_product_is_well_within_budget(precision, terms, rounds):
    model, x, w = product(terms)
    y = narrowed(x, precision, rounds) @ narrowed(w, precision, rounds)
    assert judge(model, {"x": x}, {"y": y}, {"contraction": precision}).budgets < 0.75


def test_in_tf32_a_slight_fault_and_a_single_wrong_element_are_caught():
    model, x, w = product(576)
    y = narrowed(x, "tf32", True) @ narrowed(w, "tf32", True)
    dented = y.copy()
    dented[5, 7] += 0.02 * y.std()
    for faulty in (y * np.float32(1.005), dented):
        assert judge(model, {"x": x}, {"y": faulty}, {"contraction": "tf32"}).budgets > 1
