"""What a reproducer may be made of, the best first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opblame.model.editing import editor_of
from opblame.model.trial import Piece
from opblame.reproducer.folder import Specimen
from opblame.search.recheck import Recheck
from opblame.search.symptom import Symptom
from opblame.shrink.shrinking import Shrinking

# A stray write that only just crashes at the smallest size may not do so every time.
_CONFIRMATIONS_OF_A_SHRUNK_CRASH = 3
_LARGEST_WHOLE_MODEL = 64 * 2**20


def specimens(recheck: Recheck, shrinking: Shrinking | None, whole: Piece | None) -> Iterator[Specimen]:
    """The smallest and most private first, then the piece as located, and last the model that it was cut from."""
    fault = recheck.fault
    if shrinking is not None and shrinking.gate.piece is not fault.piece:
        gate, unseen = shrinking.gate, not shrinking.gate.best.editor.edits_weights and fault.piece.graph.constants
        times = _CONFIRMATIONS_OF_A_SHRUNK_CRASH if gate.symptom.outcome.status == "crashed" else 1
        for specimen in _unnamed_first(recheck, gate.piece, gate.symptom, bool(shrinking.made_up.real or unseen)):
            yield replace(specimen, confirmations=times)
    symptom = shrinking.gate.first if shrinking else fault.symptom
    yield from _unnamed_first(recheck, fault.piece, symptom, bool(fault.nodes))
    if whole is None or sum(array.nbytes for array in whole.graph.constants.values()) > _LARGEST_WHOLE_MODEL:
        return
    if (seen := recheck.symptom(whole)) is not None and recheck.is_same(seen):
        yield from _unnamed_first(recheck, whole, seen, True)


def is_in_a_sequence(symptom: Symptom) -> bool:
    """The script compares one array, and would find any list of them wrong."""
    return symptom.comparison is not None and isinstance(symptom.outcome.tensors.get(symptom.comparison.tensor), list)


def _unnamed_first(recheck: Recheck, piece: Piece, symptom: Symptom, real_values: bool) -> Iterator[Specimen]:
    symptom = _by_one_output(recheck, piece, symptom)
    if is_in_a_sequence(symptom):
        return
    output = list(piece.graph.outputs).index(symptom.comparison.tensor) if symptom.comparison else None
    values = ("values",) if real_values or _has_inner_weights(piece) else ()
    if (found := editor_of(piece.graph).anonymous(piece.graph)) is not None:
        graph, names = found
        *earlier, feeds = ({names.get(name, name): array for name, array in step.items()} for step in piece.steps)
        unnamed = Piece(graph, feeds, earlier)
        # A refusal's message may quote names.
        seen = Symptom(recheck.run(unnamed)) if symptom.outcome.status == "refused" else symptom
        if seen.outcome.status == symptom.outcome.status:
            yield Specimen(unnamed, seen, output, values)
    if found is None or symptom.outcome.status != "hung":
        yield Specimen(piece, symptom, output, (*values, "names"))


def _has_inner_weights(piece: Piece) -> bool:
    """Subgraphs, tensors and tables among the attributes are kept as they are."""

    def is_plain(value: object) -> bool:
        return (
            len(value) <= 16 and all(isinstance(item, int) for item in value)
            if isinstance(value, list | tuple)
            else isinstance(value, int | float | str | bytes | np.dtype | None)
        )

    return not all(is_plain(value) for node in piece.graph.nodes for value in node.attributes.values())


def _by_one_output(recheck: Recheck, piece: Piece, symptom: Symptom) -> Symptom:
    """The judge carries on from an output as the target gave it. A reproducer's truth must owe the target nothing."""
    read = {name for node in piece.graph.nodes for name in node.inputs}
    if symptom.comparison is None or read.isdisjoint(piece.graph.outputs):
        return symptom
    outcome, measure = symptom.outcome, recheck.fault.measure
    for name in piece.graph.outputs:
        first, *others = ({name: result[name]} for result in (outcome.tensors, *outcome.variants))
        if (alone := recheck.bench.judge(piece, replace(outcome, tensors=first, variants=others), measure)) is not None:
            return alone
    return symptom
