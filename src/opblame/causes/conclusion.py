"""What a search amounts to: the verdict, and the harmless things seen on the way."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from opblame.findings import OpError, Verdict
from opblame.judge.sketches import coarsest_tolerance
from opblame.judge.soundness import Soundness
from opblame.judge.thresholds import NEGLIGIBLE, TIED_SHARE
from opblame.model.graph import Node
from opblame.search import placement
from opblame.search.locate import Search
from opblame.search.outputs import how_far, measured_error
from opblame.text import listed

_FAMILIES = {
    "all": "computes everything",
    "weights": "stores weights",
    "contraction": "computes float32 convolutions and matrix products",
    "accumulation": "computes the sums of convolutions and matrix products",
}


def verdict_of(search: Search) -> Verdict:
    return search.proven or ("agrees" if search.finished and not search.doubts else "inconclusive")


def profile_of(search: Search) -> tuple[OpError, ...]:
    budgets = search.budgets
    for fault in search.faults:
        comparison = fault.symptom.comparison
        budgets |= dict.fromkeys(fault.nodes, comparison.deviation.budgets if comparison else math.inf)
    return tuple(OpError(name=n.name, type=n.op, budgets=budgets.get(n)) for n in search.nodes)


def observations(search: Search) -> list[str]:
    replay, exposure, nodes = search.bench.replay, search.exposure, search.nodes
    lowered = dict(replay.arithmetic.lowered)
    if not any(dtype == np.float32 and len(shape) > 1 for dtype, shape in _inner_types(search)):
        lowered.pop("contraction", None)
    notes = [f"The target {_FAMILIES[family]} in {name}." for family, name in lowered.items()]
    if noisy := [node for node in nodes if node in replay.noise]:
        worst = max((replay.noise[node] for node in noisy), key=lambda noise: noise.error)
        notes.append(
            f"{worst.method} leaves these up to {worst.error:.1e} off, which is no fault, and with it switched off "
            f"they are right: {_listed(noisy)}."
        )
    notes += [*search.untouched.notes, *placement.notes(search.truth.piece.graph, search.untouched, search.displaced)]
    if random := [node for node in nodes if node.random]:
        notes.append(f"Random by definition, so not judged: {_listed(random)}. The rest was judged on one draw.")
    by_source: dict[str, list[Node]] = defaultdict(list)
    blamed = {node for fault in search.faults for node in fault.nodes}
    for loan in (replay.loans[node] for node in nodes if node in replay.loans and not node.random):
        if loan.lender == "stand-in":
            by_source[f"Judged against {loan.label}, as the float64 replay lacks them"].append(loan.node)
        elif loan.lender != "reference" and loan.node not in blamed:
            by_source[f"Not judged, as nothing here can replay them ({loan.reason})"].append(loan.node)
    notes += [f"{how}: {_listed(found)}." for how, found in by_source.items()]
    for node, readings in replay.readings.items():
        notes += [
            f"Runtimes disagree on {question}. Either way is accepted at {node.name}."
            for question in readings
            if replay.readings_are_open
        ]
    if exposure is not None and exposure.unexposed:
        notes.append(
            f"Judged only through later ops, as their outputs cannot be exposed: {_listed(exposure.unexposed)}."
        )
    if exposure is not None and exposure.folded:
        notes.append(f"Judged only by the outputs, as the converter works them out: {_listed(exposure.folded)}.")
    if exposure is not None and exposure.by_sketch:
        notes.append(f"Ops were cleared by sketches of their tensors. {_unseen(search)} could pass.")
    if verdict_of(search) == "agrees":
        notes += [*_blind_spots(search), *_why_off(search)]
    return notes


def _unseen(search: Search) -> str:
    if search.truth.survey.is_quantized:
        return f"An error of one level, in up to {TIED_SHARE:.0%} of a tensor's values,"
    return f"An error of up to {100 * coarsest_tolerance(search.truth):.2g}%"


def _inner_types(search: Search) -> list[tuple[np.dtype[Any], tuple[int, ...]]]:
    """Those of the tensors that nodes make of two others or more, and so not of a half-precision model's last Cast."""
    types, nodes = search.truth.known_types, search.truth.piece.graph.nodes
    made = (name for node in nodes if len(node.inputs) > 1 for name in node.outputs)
    return [types.get(name, (np.dtype("float32"), (1, 1))) for name in made]


def _why_off(search: Search) -> list[str]:
    """For float32 outputs that are well off though nothing is wrong. In a coarser type that needs no explanation."""
    truth = search.truth
    if undefined := list(dict.fromkeys(search.exposure.undefined if search.exposure else ())):
        return [f"These have no defined result for some of their inputs, and any value passes: {_listed(undefined)}."]
    is_coarse = not truth.survey.is_single_precision or truth.replay.arithmetic.lowered or truth.replay.noise
    if is_coarse or (error := measured_error(truth, search.untouched)) is None or error <= NEGLIGIBLE:
        return []
    off = f"The outputs are {how_far(error)} the float64 ones"
    if Soundness(truth).excess(search.untouched.tensors, NEGLIGIBLE) is None:
        return [f"{off}, and replays that round at random land as far: the model magnifies rounding."]
    return [f"{off}, though each op is right on the inputs that it was given."]


def _blind_spots(search: Search) -> list[str]:
    """Outputs on which these inputs could not have shown a fault."""
    outputs = {name: true for name, true in search.truth.survey.outputs.items() if isinstance(true, np.ndarray)}
    notes = []
    if undefined := [name for name, true in outputs.items() if true.dtype.kind == "f" and np.isnan(true).any()]:
        notes.append(f"The true {', '.join(undefined[:8])} has NaN for these inputs, and any value passes there.")
    if empty := [name for name, true in outputs.items() if not true.size]:
        notes.append(f"The true {', '.join(empty[:8])} is empty for these inputs. Inputs that fill it test more.")
    return notes


def _listed(nodes: Sequence[Node]) -> str:
    return listed(f"{node.name} ({node.op})" for node in nodes)
