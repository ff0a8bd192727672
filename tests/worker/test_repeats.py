import numpy as np

from opblame.worker.repeats import distance, same


def test_sameness_is_bitwise_except_among_nans():
    assert same(np.array([np.nan, 1]), np.array([-np.nan, 1])) and same(np.array(np.nan), np.array(-np.nan))
    assert not same(np.array([0.0]), np.array([-0.0]))
    assert not same(np.zeros(2), np.zeros((1, 2))) and not same([np.zeros(1)], [np.zeros(1)] * 2)


def test_distance():
    assert distance(np.array([4, 1, np.nan, np.inf]), np.array([4, 2, np.nan, np.inf])) == 0.25
    assert distance(np.array([1.0]), np.array([np.nan])) == np.inf
    assert distance(np.array([10, 5], np.uint8), np.array([10, 6], np.uint8)) == 0.1
    assert distance(np.array(True), np.array(False)) == 1
