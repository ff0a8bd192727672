"""Memory that is never written, proven by two markers in turn."""

from __future__ import annotations

from typing import Any

import numpy as np

from opblame.causes.error_shape import where
from opblame.causes.experiments import Explanation
from opblame.findings import Cause
from opblame.judge.compare import nearly_equal
from opblame.model.values import Array
from opblame.search.recheck import MARKERS, Recheck
from opblame.search.symptom import Fault


def explain(recheck: Recheck) -> Explanation | None:
    fault = recheck.fault
    comparison = fault.symptom.comparison
    if comparison is None or comparison.wrong is None or comparison.expected.dtype.kind in "OSU":
        return None
    first, second = (_marked_result(recheck, marker, comparison.tensor) for marker in MARKERS)
    if first is None or second is None or first.shape != second.shape:
        return None
    # Nodes that are wrong only together are the optimiser's doing, whatever the kernel that it chose then does.
    cause: Cause = "unwritten" if len(fault.nodes) == 1 else "optimizer"
    untouched = _holds(first, MARKERS[0]) & _holds(second, MARKERS[1])
    if untouched.any():
        part = "" if untouched.all() or not (place := where(untouched)) else f", {place}"
        evidence = (
            f"{untouched.sum():,} of its {untouched.size:,} output elements are never written{part}. "
            "With memory filled with two markers in turn, they came back holding each."
        )
        details = {"unwritten": {"elements": int(untouched.sum()), "of": untouched.size}}
        extent = "its output" if untouched.all() else "a part of its output"
        return _proven(fault, evidence, cause, details, f"leaves {extent} unwritten")
    if nearly_equal(first, second) or not _follows_marker(recheck, comparison.tensor, first, second):
        return None
    evidence = "It reads memory that nothing has written: its result follows the marker that memory is filled with."
    details = {"unwritten": {"elements": 0, "of": first.size}}
    return _proven(fault, evidence, cause if fault.symptom.unstable else None, details, "reads unwritten memory")


def _proven(fault: Fault, evidence: str, cause: Cause | None, details: dict[str, Any], does: str) -> Explanation:
    fault.learnt.unwritten = True
    return Explanation((evidence,), cause, details, f"{fault.nodes[0].op} {does}." if cause == "unwritten" else "")


def _marked_result(recheck: Recheck, marker: int, tensor: str) -> Array | None:
    result = recheck.run_marked(recheck.fault.piece, marker).tensors.get(tensor)
    return result if isinstance(result, np.ndarray) else None


def _holds(array: Array, marker: int) -> Array:
    spelt = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(*array.shape, array.dtype.itemsize)
    return np.asarray((spelt == marker).all(axis=-1))


def _follows_marker(recheck: Recheck, tensor: str, *results: Array) -> bool:
    """A race also gives two results, but not each one on demand."""
    for marker, result in [*zip(MARKERS, results, strict=True)] * 3:
        again = _marked_result(recheck, marker, tensor)
        if again is None or not nearly_equal(again, result):
            return False
    return True
