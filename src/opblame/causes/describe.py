"""A located fault in words, before any experiment on its cause."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opblame.findings import Exhibit, Finding, Op
from opblame.model.graph import Node
from opblame.model.trial import Piece
from opblame.search.symptom import Fault

Types = Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]

_LONGEST_MESSAGE = 2000


def describe(fault: Fault, types: Types) -> Finding:
    symptom, types = fault.symptom, fault.within[-1].truth.known_types if fault.within else types
    comparison, outcome = symptom.comparison, symptom.outcome
    evidence, exhibit = fault.evidence, None
    if outcome.message:
        evidence += (f"The target says: {outcome.message[:_LONGEST_MESSAGE]}",)
    if comparison is not None and comparison.expected.items is None:
        exhibit = Exhibit(
            tensor=comparison.tensor,
            expected=comparison.expected.wide,
            actual=np.asarray(comparison.actual),
            wrong=comparison.wrong,
        )
    return Finding(
        nodes=tuple(dict.fromkeys(node.name for node in fault.nodes)),
        cause=fault.cause,
        summary=summary_of(fault),
        ops=tuple(_op(node, fault.piece, types) for node in fault.nodes),
        deviation=comparison.deviation if comparison and comparison.wrong is not None else None,
        evidence=evidence,
        exhibit=exhibit,
    )


def summary_of(fault: Fault) -> str:
    outcome, comparison, count = fault.symptom.outcome, fault.symptom.comparison, len(fault.nodes)
    subject = " + ".join(node.op for node in fault.nodes) if count <= 4 else f"this run of {count} nodes"
    if not fault.nodes:
        subject = "the model's format or opset version" if len(fault.piece.graph.nodes) == 1 else "the model as a whole"
    if comparison is None:
        signal = f" ({outcome.signal})" if outcome.signal else ""
        does = {"refused": "refuses", "hung": "hangs on"}.get(outcome.status, f"crashes{signal} on")
        return f"The target {does} {subject}."
    subject = subject[0].upper() + subject[1:]
    if fault.cause == "overflow":
        return f"{subject} overflows."
    if fault.is_drift:
        if fault.cause == "export":
            return "The outputs drift from the original's in the conversion."
        return "The outputs drift in this precision."
    if fault.cause == "state" and comparison.wrong is not None:
        return f"{subject} gives wrong values after an earlier call."
    if fault.only_by_reference:
        return f"{subject} follows the specification on the target, and gives other values on the reference."
    if comparison.wrong is None and comparison.expected.items is None:
        return f"{subject} gives the shape {list(np.shape(comparison.actual))}, not {list(comparison.expected.shape)}."
    return f"{subject} gives wrong values" + (", and not the same on every run." if fault.symptom.unstable else ".")


def _op(node: Node, piece: Piece, types: Types) -> Op:
    def spell(name: str) -> str:
        array = piece.feeds.get(name, piece.graph.constants.get(name))
        dtype, shape = types.get(
            name, (getattr(array, "dtype", None), np.shape(array) if isinstance(array, np.ndarray) else ())
        )
        return "?" if dtype is None else f"{dtype.name}[{','.join(map(str, shape))}]"

    return Op(
        name=node.name,
        type=node.op,
        inputs=tuple(spell(name) for name in node.inputs if name),
        outputs=tuple(spell(name) for name in node.outputs if name),
    )
