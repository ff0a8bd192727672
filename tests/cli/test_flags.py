import argparse

import pytest

from opblame.cli.flags import share


@pytest.mark.parametrize(("text", "value"), [("2%", 0.02), (" 2.5 % ", 0.025), ("0.02", 0.02), ("1e-3", 0.001)])
def test_an_allowance_as_people_type_it(text, value):
    assert share(text) == pytest.approx(value)


@pytest.mark.parametrize("text", ["2", "0%", "-1%", "two", ""])
def test_an_allowance_that_could_be_misread_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError, match="such as 2%"):
        share(text)
