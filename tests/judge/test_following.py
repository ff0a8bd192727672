from collections import namedtuple

import numpy as np
import pytest

from opblame.judge.following import Following
from opblame.model.values import Value
from opblame.worker.sketch import low_bits

NODE = namedtuple("Node", "outputs")(("y",))


def follow(own, theirs):
    astray = set()
    return Following({"y": low_bits(theirs)}, {}, astray)(NODE, [], Value.exact(own)).array, astray


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("share", "astray"), [(0.01, set()), (0.5, {"y"})])
def test_levels_that_are_one_off_are_recovered(dtype, share, astray):
    generator, ends = np.random.default_rng(0), np.iinfo(dtype)
    own = generator.integers(ends.min, ends.max + 1, (3, 1001))
    steps = generator.choice([-1, 1], own.shape) * (generator.random(own.shape) < share)
    theirs = np.clip(own + steps, ends.min, ends.max).astype(dtype)
    found, strayed = follow(own.astype(dtype), theirs)
    np.testing.assert_array_equal(found, theirs)
    assert strayed == astray


@pytest.mark.parametrize(("own", "theirs"), [(255, 0), (0, 255), (7, 9)])
def test_a_level_that_wraps_around_or_is_two_off_is_no_tie(own, theirs):
    assert follow(np.uint8([own, *[5] * 999]), np.uint8([theirs, *[5] * 999]))[1] == {"y"}
