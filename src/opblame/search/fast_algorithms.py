"""Telling the noise of a sound fast algorithm, such as Winograd's, from a fault of the same size."""

from __future__ import annotations

import math

import numpy as np

from opblame.errors import UsageError
from opblame.judge.compare import norm
from opblame.judge.replay import Noise
from opblame.judge.thresholds import COARSEST_ARITHMETIC, FAST_ALGORITHM_EPSILONS, FAST_ALGORITHM_PEAK
from opblame.model.plugins import runtime_named
from opblame.model.values import is_float
from opblame.search.bench import Bench
from opblame.search.effective_precision import is_unbiased
from opblame.search.symptom import Fault


def excused_as_fast(bench: Bench, fault: Fault) -> bool:
    """If so, the node's budget has that noise from now on. The node must be right with the algorithm off."""
    comparison, node, replay = fault.symptom.comparison, fault.nodes[-1], bench.replay
    if comparison is None or comparison.wrong is None or fault.symptom.unstable or node in replay.noise:
        return False
    if not is_float(comparison.expected.dtype):
        return False
    true, error, largest = comparison.expected.wide, comparison.deviation.relative_l2, comparison.deviation.largest
    most = min(FAST_ALGORITHM_EPSILONS * replay.arithmetic.storage(comparison.expected.dtype), COARSEST_ARITHMETIC)
    furthest = min(FAST_ALGORITHM_PEAK * most, 2 * COARSEST_ARITHMETIC) * np.abs(true).max()
    if not (error <= most and largest <= furthest and is_unbiased(comparison)):
        return False
    for method, settings in runtime_named(bench.target.runtime).fast_algorithms.items():
        try:
            plain = bench.run(fault.piece, on=bench.target.changed(settings), runs=1)
        except UsageError:  # this release has no such setting
            continue
        if plain.status == "ran" and bench.judge(fault.piece, plain) is None:
            replay.noise[node] = Noise(method, error, largest / (norm(true) / math.sqrt(true.size)))
            return True
    return False
