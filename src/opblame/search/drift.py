"""Outputs that drift because the target computes in less precision than the model asks for."""

from __future__ import annotations

import numpy as np

from opblame.formats.values import Value, is_float
from opblame.judge.compare import compare, relative_error
from opblame.search.locate import Search
from opblame.search.outputs import DRIFT
from opblame.search.symptom import Fault, Symptom

_MOST_NODES = 3


def find_drift(search: Search) -> Fault | None:
    truth, outcome, lowered = search.truth, search.untouched, search.bench.replay.arithmetic.lowered
    if not lowered or search.exposure is None or any(node.random for node in truth.piece.graph.nodes):
        return None
    floats = {
        name: true
        for name, true in truth.survey.outputs.items()
        if isinstance(true, np.ndarray) and is_float(true.dtype)
    }
    errors = {name: relative_error(outcome.tensors[name], true) for name, true in floats.items()}
    if max(errors.values(), default=0) <= DRIFT:
        return None
    name = max(errors, key=errors.__getitem__)
    true = floats[name]
    comparison = compare(name, outcome.tensors[name], Value(true, true.dtype, np.abs(true) * DRIFT / 3))
    losses = search.exposure.losses
    nodes = truth.topology.ordered(sorted(losses, key=losses.__getitem__)[-_MOST_NODES:])
    evidence = (
        f"Every op is within the budget of the target's {' and '.join(sorted(set(lowered.values())))} arithmetic.",
        f"The output {name} drifts by {errors[name]:.1%}. These nodes lose the most.",
    )
    return Fault(tuple(nodes), truth.piece, Symptom(outcome, comparison), "precision", evidence)
