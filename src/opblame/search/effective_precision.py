"""Telling a coarser arithmetic, which the target did not declare, from a fault of the same size."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

from opblame.judge.arithmetic import EPSILONS
from opblame.judge.compare import Comparison, norm
from opblame.judge.thresholds import COARSEST_ARITHMETIC
from opblame.model.trial import Piece
from opblame.model.values import Array
from opblame.search.bench import Bench
from opblame.search.symptom import Fault


def infer_precision(bench: Bench, fault: Fault, *, widespread: bool) -> bool:
    """Lowers the replay's arithmetic if that explains the fault. A small error alone is never enough."""
    comparison, before = fault.symptom.comparison, bench.replay.arithmetic
    if comparison is None or comparison.wrong is None or comparison.deviation.relative_l2 > COARSEST_ARITHMETIC:
        return False
    if comparison.expected.dtype == np.float16:
        candidates = [("accumulation", "float16")]
    else:
        candidates = [("contraction", "tf32"), ("contraction", "bfloat16")]
        candidates += [("all", "float16"), ("all", "bfloat16")] if widespread else []
    for family, precision in candidates:
        if family in before.lowered:
            continue
        bench.replay.arithmetic = before.lowering({family: precision})
        if bench.judge(fault.piece, fault.symptom.outcome) is None:
            shown = (
                _is_noise(comparison) if family == "accumulation" else _ignores_low_bits(bench, fault.piece, precision)
            )
            if shown:
                return True
        bench.replay.arithmetic = before
    return False


def _ignores_low_bits(bench: Bench, piece: Piece, precision: str) -> bool:
    """Two inputs that are the same in that precision, whether it rounds or truncates, give the same output."""
    results = []
    for nudge in (0.0, EPSILONS[precision] / 8):
        feeds = {name: _nudged(array, precision, nudge) for name, array in piece.feeds.items()}
        outcome = bench.run(Piece(piece.graph, feeds), runs=1)
        if outcome.status != "ran":
            return False
        results.append(np.concatenate([np.ravel(array) for array in outcome.tensors.values()]))
    nudgeable = any(array.dtype == np.float32 and array.any() for array in piece.feeds.values())
    moved = norm(results[0].astype(np.float64) - results[1])
    return nudgeable and moved < norm(results[0].astype(np.float64)) * EPSILONS[precision] / 64


def _nudged(array: Array, precision: str, nudge: float) -> Array:
    if array.dtype != np.float32:
        return array
    mantissa, exponent = np.frexp(array)
    narrow: Any = ml_dtypes.bfloat16 if precision == "bfloat16" else np.float16
    return np.asarray(np.ldexp(mantissa.astype(narrow).astype(np.float32), exponent) * np.float32(1 + nudge))


def _is_noise(comparison: Comparison) -> bool:
    """Spread over the tensor and unbiased, as rounding is and a fault seldom is."""
    energy = np.sort(np.square(_error(comparison)))
    return bool(energy[: int(0.99 * energy.size)].sum() > 0.3 * energy.sum()) and is_unbiased(comparison)


def is_unbiased(comparison: Comparison) -> bool:
    """Centred on zero, and unrelated to the values."""
    true, error = comparison.expected.wide.ravel(), _error(comparison)
    scaled = abs(float(error @ true)) > 0.5 * norm(error) * norm(true)
    shifted = abs(float(error.mean())) > 0.5 * norm(error) / math.sqrt(error.size)
    return not scaled and not shifted


def _error(comparison: Comparison) -> Array:
    return np.ravel(comparison.actual).astype(np.float64) - comparison.expected.wide.ravel()
