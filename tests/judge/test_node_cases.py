"""The replay against the outputs that ONNX's own node tests expect."""

import numpy as np
import pytest
from support.judging import judge
from support.node_cases import node_cases

# Their expected outputs are typed in to four decimals.
ROUNDED = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_gridsample_bicubic",
    "test_roialign_aligned_false",
    "test_roialign_aligned_true",
}
LEFT_TO_A_RUNTIME = ("test_image_decoder", "test_flexattention", "test_scan_sum")


@pytest.fixture(scope="module")
def verdicts():
    return {case.name: judge(case.model, case.feeds, case.expected) for case in node_cases()}


def test_every_expected_output_is_within_budget(verdicts):
    assert len(verdicts) > 1500
    assert [name for name, verdict in verdicts.items() if verdict.budgets > 1 and name not in ROUNDED] == []


def test_rounded_outputs_match_to_their_last_decimal(verdicts):
    for name in ROUNDED:
        (comparison,) = verdicts[name].comparisons
        np.testing.assert_allclose(comparison.actual, comparison.expected.array, atol=1e-4)


def test_nearly_every_op_is_replayed(verdicts):
    unjudged = {name: verdict.unjudged for name, verdict in verdicts.items() if verdict.unjudged}
    assert {name: why for name, why in unjudged.items() if not name.startswith(LEFT_TO_A_RUNTIME)} == {}
