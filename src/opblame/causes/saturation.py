"""Sums of 8-bit products that saturate at 16 bits, as on x86 CPUs without VNNI."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from opblame.findings import Finding
from opblame.model.editing import editor_of
from opblame.search.case import Case
from opblame.search.symptom import Fault

# Two products of 255 and this fit in 16 bits.
_SEVEN_BITS = 64


def with_saturation_tested(case: Case, fault: Fault, finding: Finding) -> Finding:
    """The experiment is the same piece with its weights clipped to 7 bits, which changes only the largest few."""
    graph, is_x86 = fault.piece.graph, re.search("x86|AMD64", case.target.fingerprint.get("architecture", ""))
    if not is_x86 or fault.measure or fault.symptom.comparison is None or fault.symptom.unstable:
        return finding
    weights = {name: x for name, x in graph.constants.items() if x.dtype == np.int8 and x.ndim > 1 and x.size}
    clipped = {name: np.clip(x, -_SEVEN_BITS, _SEVEN_BITS) for name, x in weights.items()}
    if all(np.array_equal(clipped[name], x) for name, x in weights.items()) or not editor_of(graph).edits_weights:
        return finding
    narrower = editor_of(graph).rebuilt(graph, fault.piece.feeds, {**graph.constants, **clipped}, {})
    piece = fault.piece.with_graph(narrower)
    if (outcome := case.bench.run(piece)).status != "ran" or case.bench.judge(piece, outcome):
        return finding
    seen = "With its weights clipped to 7 bits it is right: the mark of a CPU without VNNI, whose 16-bit sums saturate."
    advice = "Quantise the weights to 7 bits (reduce_range=True) or to uint8, which keeps the model in integers."
    return replace(finding, evidence=(seen, *finding.evidence), advice=(advice, *finding.advice))
