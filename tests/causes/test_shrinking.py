"""Planted faults, whose exact limits are known."""

import numpy as np
import pytest
from support.faulty import Faulty, examine
from support.networks import Network, noise


def shrunk(runtime, network, is_wrong):
    """The finding, and the shapes of the last piece that was wrong."""
    seen = []

    def alter(result, trial):
        if not is_wrong(trial):
            return result
        seen.append([trial.x.shape, *(array.shape for array in trial.graph.constants.values())])
        return result + 1

    (finding,), notes = examine(Faulty(runtime, alter), network)
    assert notes == []
    return finding, seen[-1]


def limits(finding):
    threshold = finding.details["threshold"]
    return threshold["tensor"], threshold["axis"], max(threshold["right"]), min(threshold["wrong"])


@pytest.mark.parametrize(
    ("weight", "attributes", "smallest"),
    [
        ((6, 700, 3, 3), {"kernel_shape": [3, 3]}, [(1, 543, 1, 1), (1, 543, 1, 1), (1,)]),
        ((700, 1, 3, 3), {"group": 700}, [(1, 543, 1, 1), (543, 1, 1, 1), (543,)]),
    ],
)
def test_the_exact_channel_count_is_found(runtime, weight, attributes, smallest):
    network = Network(x=noise(2, 700, 6, 6))
    network.add("Conv", "x", noise(*weight), noise(weight[0]), pads=[1] * 4, **attributes)
    before = runtime.cost.target_runs
    finding, shapes = shrunk(runtime, network, lambda trial: trial.x.shape[1] >= 543)
    assert limits(finding) == ("x", 1, 542, 543)
    assert shapes == smallest
    assert runtime.cost.target_runs - before < 60


def test_a_shape_constant_follows_its_dimension(runtime):
    network = Network(x=noise(40, 6, 6))
    network.add("Reshape", "x", np.array([40, 36]))
    finding, shapes = shrunk(runtime, network, lambda trial: len(trial.x) >= 7)
    assert limits(finding) == ("x", 0, 6, 7)
    assert shapes[0] == (7, 1, 1)


def test_indices_follow_the_axis_that_they_index(runtime):
    network = Network(x=noise(3000, 16))
    network.add("Gather", "x", np.array([2999, 1500, 7]))
    assert shrunk(runtime, network, lambda trial: True)[1] == [(1, 1), (1,)]


def test_the_place_of_a_value_is_not_taken_for_a_size(runtime):
    x = noise(200)
    x[120] = 77
    network = Network(x=x)
    network.add("Abs", "x")
    finding, shapes = shrunk(runtime, network, lambda trial: (trial.x == 77).any())
    assert "threshold" not in finding.details
    assert shapes == [(1,)]
    assert any(line.startswith("Values matter") for line in finding.evidence)


def test_a_need_for_ties_is_told(runtime):
    network = Network(x=np.repeat(noise(12), 2))
    network.add("Neg", "x")
    finding, _ = shrunk(runtime, network, lambda trial: trial.x.size >= 8 and np.unique(trial.x).size < trial.x.size)
    assert limits(finding) == ("x", 0, 7, 8)
    assert any("wrong with tied values" in line for line in finding.evidence)
