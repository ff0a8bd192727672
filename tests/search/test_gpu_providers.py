"""ONNX's node tests on a real GPU. This Python needs onnxruntime-gpu, or onnxruntime-webgpu and Vulkan."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata

import pytest
from support.node_cases import node_cases
from support.node_verdicts import rows_on

pytestmark = pytest.mark.gpu
SHARDS = 14
# These ask more than rounding gives: the first's expected values were computed in float16, and the others hold values
# near zero to a relative tolerance. The device misses them, and its outputs are within one rounding of the truth.
ROUNDED_IN_THE_TEST = {
    "test_attention_4d_fp16",
    "test_instancenorm_float16_large_values",
    "test_mish",
    *(f"test_logsoftmax_small_log_probability_float16_axis_{axis}" for axis in (-1, 0, 1)),
}


@pytest.fixture(
    scope="module", params=[("cuda", "onnxruntime-gpu"), ("webgpu", "onnxruntime-webgpu")], ids=["cuda", "webgpu"]
)
def rows(request):
    device, package = request.param
    if not any(metadata.distributions(name=package)):
        pytest.skip(f"no {package}")
    node_cases()  # once, before the fork
    with ProcessPoolExecutor(SHARDS) as pool:
        found = [
            row for shard in pool.map(rows_on, [device] * SHARDS, range(SHARDS), [SHARDS] * SHARDS) for row in shard
        ]
    print(Counter((row["standing"], row["verdict"], row.get("fixed")) for row in found))
    return found


def named(rows, standing, verdicts):
    return [row["name"] for row in rows if row["standing"] == standing and row["verdict"] in verdicts]


def test_no_test_that_passes_is_accused(rows):
    assert len(named(rows, "right", ["agrees"])) > 400
    assert named(rows, "right", ["differs", "refused", "crashed", "error"]) == []


def test_no_test_that_fails_agrees(rows):
    agreeing = {name for how in ("wrong", "refused", "crashed") for name in named(rows, how, ["agrees"])}
    assert agreeing <= ROUNDED_IN_THE_TEST
    assert all(row["error"] < 2**-11 for row in rows if row["name"] in agreeing)


def test_nine_in_ten_refusals_and_crashes_are_fixed(rows):
    failures = [row for row in rows if row["standing"] in ("refused", "crashed")]
    assert sum(row.get("fixed", False) for row in failures) >= 22 / 24 * len(failures)
