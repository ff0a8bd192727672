import numpy as np
import pytest
from support.networks import noise

from opblame.causes import error_shape
from opblame.judge.compare import compare
from opblame.model.values import Value

TRUE = noise(2, 8, 8)


def words(actual):
    explanation = error_shape.explain(compare("y", actual, Value.exact(TRUE)))
    return explanation and explanation.evidence[0]


def spoilt(part):
    mask = np.zeros(TRUE.shape, bool)
    mask[part] = True
    return mask


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (TRUE * 0, "The output is all zero."),
        (TRUE * 0.5, "The output is 0.5 times the truth."),
        (TRUE * 2**-12, "The output is 0.000244141 times the truth."),
        (TRUE - 3, "The output is the truth minus 3."),
        (TRUE * 2 + 1, "The output is 2 times the truth, offset by 1."),
        (np.minimum(TRUE, 0.5), "The output saturates at 0.5."),
        (TRUE.transpose(0, 2, 1), "The output is transposed, to the axis order [0, 2, 1]."),
        (np.roll(TRUE, 1, 2), "The output is shifted by 1 along axis 2."),
        (
            TRUE + noise(2, 8, 8, seed=1) * spoilt(np.s_[:, 5:]),
            "The wrong values are all from index 5 on along axis 1.",
        ),
        (
            TRUE + noise(2, 8, 8, seed=1) * ~spoilt(np.s_[:, 1:-1, 1:-1]),
            "The wrong values are all on the border of axes 1 and 2.",
        ),
        (TRUE + noise(2, 8, 8, seed=1), None),
        (noise(2, 8, 8, seed=1) / 1000, None),
    ],
)
def test_the_error_is_put_in_words(actual, expected):
    assert words(actual) == expected
