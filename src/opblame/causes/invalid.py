"""Failures that are not the runtime's: the input is bad, the model is invalid, or memory is short."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from opblame.errors import UsageError
from opblame.knowledge.switches import switches
from opblame.model.editing import editor_of
from opblame.model.graph import Node
from opblame.search.bench import FAILURES
from opblame.search.locate import Search
from opblame.targets import failures
from opblame.targets.target import Target

_MOST_TRIED = 3
# A request for this many times all of the model's tensors is a miscalculated shape, and so a fault.
_ABSURD = 16
_MADE_UP = "opblame made these inputs up. Give real ones with --inputs."


def refuse_invalid(search: Search, target: Target, *, made_up: bool) -> None:
    """Raises where the untouched model's failure is no fault of the target's. The search would find a node to blame."""
    outcome = search.untouched
    if outcome.status not in FAILURES:
        return
    said = f"The target says: {outcome.message}"
    if failures.is_lack_of_memory(outcome.message) and not _asks_too_much(search):
        raise failures.short_of_memory(target.label, outcome.message)
    for place, (nodes, complaint) in enumerate(_suspects(search, made_up)):
        if place < _MOST_TRIED and _fails_on(search, nodes) and not _a_setting_cures(search, target):
            raise UsageError(f"{complaint}\n{said}")
    if made_up and outcome.stage == "run" and _has_guessed_sizes(search) and not _runs_elsewhere(search):
        raise UsageError(f"The model does not run on the sizes that were guessed for it. {_MADE_UP}\n{said}")


def _asks_too_much(search: Search) -> bool:
    asked = re.search(r"(?:size|allocate) (\d+)", search.untouched.message)
    return asked is not None and int(asked[1]) > max(2**30, _ABSURD * search.truth.survey.size)


def _suspects(search: Search, made_up: bool) -> Iterator[tuple[Sequence[Node], str]]:
    graph, loans = search.truth.piece.graph, search.bench.replay.loans
    for nodes, clause in editor_of(graph).flaws(graph):
        yield nodes, f"The model is not valid: {clause}. Export it again, or mend that."
    advice = _MADE_UP if made_up else "Give --inputs with the shapes and ranges of values that the model was made for."
    # Where another runtime takes the node and the target cannot even load it, the replay may be too strict.
    lenders = ("nobody",) if search.untouched.stage == "load" else ("nobody", "stand-in")
    for node in graph.nodes:
        if (loan := loans.get(node)) is not None and loan.invalid and loan.lender in lenders:
            yield [node], f"The model has no result for these inputs: {node.name} fails with {loan.reason}. {advice}"


def _fails_on(search: Search, nodes: Sequence[Node]) -> bool:
    piece = search.truth.part(nodes)
    if piece is None:
        return any(node.name in search.untouched.message for node in nodes)
    return search.bench.run(piece, runs=1).status in FAILURES


def _a_setting_cures(search: Search, target: Target) -> bool:
    """Only the broad settings are tried: if one pass is at fault, so is a level that holds it."""
    bench, truth = search.bench, search.truth
    if not all(name in truth.survey.outputs for name in truth.piece.graph.outputs):
        return False
    for switch in (switch for switch in switches(target) if switch.kind == "level"):
        with suppress(UsageError):
            if bench.judge(truth.piece, bench.run(truth.piece, on=target.changed(switch.settings, switch.env))) is None:
                return True
    return False


def _has_guessed_sizes(search: Search) -> bool:
    shapes = (each.shape or () for each in search.truth.piece.graph.inputs)
    return any(not isinstance(size, int) for shape in shapes for size in shape[1:])


def _runs_elsewhere(search: Search) -> bool:
    piece = search.truth.piece
    other = search.bench.replay.reference or search.bench.replay.stand_in(piece.graph)
    return other is not None and search.bench.run(piece, on=other, runs=1).status == "ran"
