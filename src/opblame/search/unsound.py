"""Holding the verdict to the outputs: no part was convicted, so they must lie where sound executions lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opblame.judge.compare import worst_element
from opblame.judge.drift import Drift
from opblame.judge.soundness import Soundness
from opblame.judge.thresholds import AMONG_KERNELS, NEARLY, NEGLIGIBLE
from opblame.judge.truth import Truth
from opblame.model.graph import Node
from opblame.model.trial import Outcome, Piece
from opblame.model.values import Tensors
from opblame.search.bench import Bench
from opblame.search.measures import BeyondSound
from opblame.search.narrow import LARGEST_PATTERN, Narrowing
from opblame.search.outputs import distance, how_far, output_error
from opblame.search.symptom import Fault, Symptom
from opblame.text import listed

# A part stands for the whole while it carries this share of the error.
_SHARE = 0.25


@dataclass(frozen=True)
class Excuse:
    """Why the outputs may be off with no fault. It holds if the rest is right without `nodes`."""

    words: str
    nodes: Sequence[Node]


def is_like_checked(truth: Truth, outcome: Outcome, checked: Tensors) -> bool:
    """Whether the outputs are as near to the truth as those of a run whose ops were cleared, and each element too."""
    true, sound = truth.survey.outputs, Soundness(truth, checked)
    for result in (outcome.tensors, *outcome.variants):
        if not all(name in true and name in checked for name in result) or not sound.admits(result, NEARLY):
            return False
        for name, array in result.items():
            reach = AMONG_KERNELS * worst_element(checked[name], true[name])
            if worst_element(array, true[name]) > (max(NEARLY, reach) if math.isfinite(reach) else NEARLY):
                return False
    return True


def account_for(bench: Bench, truth: Truth, outcome: Outcome, checked: Tensors) -> Fault | Excuse | None:
    """None if the outputs are like a sound execution's. `checked` are those of a run whose every op was cleared."""
    matters = output_error(truth, outcome) > bench.allow
    # Exposure shows a rounded copy of a tensor also where the next op reads it unrounded.
    vouches = not matters or truth.replay.roundings.isdisjoint(truth.piece.graph.nodes)
    sound = Soundness(truth, checked if vouches else None)
    bench.progress("Measuring how far sound executions land from the truth")
    for result in (outcome.tensors, *outcome.variants):
        if (excess := sound.excess(result, NEGLIGIBLE)) is not None:
            comparison = excess.comparison(result[excess.output], truth.survey.outputs[excess.output])
            seen = (
                f"{excess.where} is {how_far(excess.error)} its true value, "
                f"and sound executions land within {sound.furthest(excess):.2%}."
            )
            return _trace(bench, truth, Symptom(outcome, comparison), excess, seen)
    return None


def _trace(bench: Bench, truth: Truth, symptom: Symptom, excess: Drift, seen: str) -> Fault | Excuse:
    measure = BeyondSound(max(NEGLIGIBLE, min(excess.error * _SHARE, bench.allow)))
    fault = Narrowing(bench, truth, symptom, measure=measure).run().fault(f"Each op is right alone, yet {seen}")
    if not fault.nodes:
        return fault
    if (over_budget := bench.judge(fault.piece, fault.symptom.outcome)) is not None:
        return replace(fault, symptom=over_budget, measure=None)
    if tied := _decided_by_rounding(bench, fault):
        return Excuse(f"Rounding decides the result of {_names(tied)}, and either way is right.", fault.nodes)
    if excess.error <= bench.allow:
        if len(fault.nodes) > LARGEST_PATTERN:  # the budget of so many nodes shows nothing
            return replace(fault, nodes=(), cause="unknown")
        return Excuse(f"{_names(fault.nodes)} round otherwise than as written, within their budget.", fault.nodes)
    if skipped := [node for node in fault.nodes if node in bench.replay.roundings and _is_skipped(fault, bench, node)]:
        evidence = f"The model asks {_names(skipped)} to round, and the target's result is that of not rounding."
        return replace(fault, evidence=(*fault.evidence, evidence))
    return fault


def _names(nodes: Sequence[Node]) -> str:
    return listed(node.name for node in nodes)


def _decided_by_rounding(bench: Bench, fault: Fault) -> list[Node]:
    """The piece's last nodes, if their inputs are sound, they are right on those, and the result is still off."""
    truth = Truth(fault.piece, bench.replay)
    active = [node for node in fault.nodes if node not in truth.topology.constant_nodes]
    for tail in (active[-count:] for count in (1, 2, 4)):
        if not bench.replay.roundings.isdisjoint(tail):
            break
        borders = [name for node in tail for name in node.inputs if truth.topology.producers.get(name) in active]
        piece = truth.part(fault.nodes, list(dict.fromkeys([*borders, *fault.piece.graph.outputs])))
        if piece is not None and _parts_only_in(bench, piece, tail, fault):
            return tail
    return []


def _parts_only_in(bench: Bench, piece: Piece, tail: Sequence[Node], fault: Fault) -> bool:
    outcome = bench.run(piece)
    if outcome.status != "ran" or bench.judge(piece, outcome) is not None:
        return False
    made = {name for node in tail for name in node.outputs}
    before = {name: array for name, array in outcome.tensors.items() if name not in made}
    last = replace(outcome, tensors={name: outcome.tensors[name] for name in fault.piece.graph.outputs}, variants=())
    is_sound_before = Soundness(Truth(piece, bench.replay)).excess(before, NEGLIGIBLE / 100) is None
    return is_sound_before and bench.judge(fault.piece, last, fault.measure) is not None


def _is_skipped(fault: Fault, bench: Bench, rounding: Node) -> bool:
    truth, result = Truth(fault.piece, bench.replay), fault.symptom.outcome.tensors
    unrounded = truth.outputs_if(
        lambda node, inputs, value: replace(value, array=inputs[0].wide) if node == rounding and inputs[0] else value
    )
    return distance(result, unrounded) < distance(result, truth.survey.outputs) * _SHARE
