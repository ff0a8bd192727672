import ml_dtypes
import numpy as np
import pytest

from opblame.worker.sketch import BUCKETS, sketch

SIZE = 1 << 21
INDEX = np.arange(SIZE)
ERRORS = {
    "noise": lambda: np.random.default_rng(0).normal(size=SIZE),
    "offset": lambda: np.ones(SIZE),
    "one element": lambda: INDEX == 1_234_567,
    "alternating": lambda: INDEX % 2 * 2.0 - 1,
    "rows": lambda: INDEX // 256 % 2 * 2.0 - 1,
    "border of each plane": lambda: INDEX % 16384 < 256,
    "opposite planes": lambda: INDEX // 65536 % 2 * 2.0 - 1,
    "the same noise in each plane": lambda: np.tile(np.random.default_rng(1).normal(size=16384), 128),
}


@pytest.mark.parametrize("kind", ERRORS)
def test_buckets_estimate_the_norm_of_structured_errors(kind):
    error = ERRORS[kind]().astype(np.float32)
    assert 0.8 < np.linalg.norm(sketch(error)[:BUCKETS]) / np.linalg.norm(error) < 1.25


def test_the_tail_counts_what_is_not_finite():
    array = np.array([3, np.nan, -4, np.inf, -np.inf, -np.inf])
    assert sketch(array)[BUCKETS:].tolist() == [25, 1, 1, 2, 6]
    assert np.abs(sketch(array)[:6]).tolist() == [3, 0, 4, 0, 0, 0]
    assert not sketch(np.zeros((0, 2))).any()


def test_only_the_values_in_c_order_matter():
    array = np.arange(120).reshape(10, 12)
    for other in (np.asfortranarray(array), array.astype(ml_dtypes.bfloat16), array.astype(np.uint8)):
        assert np.array_equal(sketch(other), sketch(array))
