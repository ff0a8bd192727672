"""Tensors that hold no plain real numbers."""

import numpy as np
import pytest

from opblame.judge.calculator import Float64Calculator
from opblame.judge.compare import compare, nearly_equal, relative_error
from opblame.judge.drift import worst_drift
from opblame.model.values import Value

SPECTRUM = np.complex64([3 + 4j, 0, -5j])


def test_a_borrowed_complex_tensor_has_room_for_rounding_and_no_more():
    (true,) = Float64Calculator().borrowed(lambda x: [x], [Value.exact(SPECTRUM)])
    assert not compare("", SPECTRUM * np.float32(1 + 1e-6), true).fails
    assert compare("", SPECTRUM.conj(), true).wrong.tolist() == [True, False, True]


def test_a_complex_tensors_radius_is_carried_on_and_is_not_a_tie():
    rough = Value(SPECTRUM, SPECTRUM.dtype, np.full(3, 1e-3))
    (size,) = Float64Calculator().borrowed(lambda x: [np.abs(x)], [rough])
    assert not compare("", np.abs(SPECTRUM) + 1e-3, size).fails
    assert compare("", np.abs(SPECTRUM) * 1.1, size).fails


def test_imaginary_parts_count_in_a_distance():
    assert relative_error(SPECTRUM.real + 0j, SPECTRUM) == pytest.approx((41 / 50) ** 0.5)
    assert not nearly_equal(SPECTRUM.conj(), SPECTRUM)
    assert nearly_equal(SPECTRUM * np.float32(1 + 1e-6), SPECTRUM)


def test_strings_may_be_any_bytes():
    true = np.array(["é".encode(), b"\xff\xd8"], object)
    assert compare("", np.array(["é", b"\xff"], object), Value.exact(true)).wrong.tolist() == [False, True]
    assert (relative_error(true, true), relative_error(true[::-1], true)) == (0, np.inf)


def test_a_mask_does_not_hide_the_drift_beside_it():
    true = np.where(np.arange(64) % 2, np.float32(-1e9), np.float32(2))
    drift = worst_drift({"logits": np.where(true > 0, np.float32(3), true)}, {"logits": true})
    assert drift.error == pytest.approx(0.5)
