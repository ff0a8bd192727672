"""What only steps can show: since when a fault is there, a state that is not kept, and errors that build up."""

from __future__ import annotations

import bisect

import numpy as np

from opblame.findings import Cause, Finding
from opblame.judge.thresholds import AMONG_KERNELS, HALF_PRECISION_DRIFT
from opblame.judge.truth import Truth
from opblame.model.load import Model
from opblame.model.trial import Piece
from opblame.model.values import Array, Tensors, is_float
from opblame.search.case import Case
from opblame.search.outputs import how_far
from opblame.search.sealed import Ruling
from opblame.search.steps.glance import errors_of, worst
from opblame.search.steps.scan import Scan, Steps
from opblame.search.steps.script import Script, write_script
from opblame.text import listed


def first_showing(case: Case, model: Model, scan: Scan, index: int) -> int:
    """A slight fault may be there before it stands out. Only its own nodes are tried on the earlier steps."""
    faults = [each for each in case.search.faults if each.nodes and not (each.is_drift or each.piece.earlier)]

    def shows(at: int) -> bool:
        case.bench.progress(f"Trying the nodes at fault in step {at + 1:,}")
        graph = model.graph_for(feeds := scan.feeds(at))
        truth, nodes = Truth(Piece(graph, feeds), case.bench.replay), {(node, node.name) for node in graph.nodes}
        for fault in faults:
            own = [node for node in fault.piece.graph.nodes if (node, node.name) in nodes]
            whole = len(own) == len(fault.piece.graph.nodes)
            piece = truth.part(own, fault.piece.graph.outputs) if whole else None
            if piece and (seen := case.bench.examine(piece, fault.measure)) and seen.is_like(fault.symptom):
                return True
        return False

    start = 1 + max((at for at in scan.cleared if at < index), default=-1)
    if not faults or start == index or case.search.untouched.status != "ran" or not shows(index - 1):
        return index
    return start if shows(start) else start + bisect.bisect_left(range(start, index - 1), True, key=shows)


def unrepeated(scan: Scan, script: Script, index: int, *, has_variables: bool) -> tuple[Ruling, int]:
    seen = f"In step {index + 1:,} the outputs are {how_far(worst(scan.errors[index]))} the true ones"
    if not has_variables:
        summary = f"{seen}, and right when the same steps are run again. The target does not give the same on each run."
        return Ruling("inconclusive", summary, f"Run it again with --steps {index + 1} --runs 200."), index
    finding = Finding(
        nodes=tuple(script.course.carry.inputs.values()),
        cause="state",
        summary="The target does not keep the model's variables from one call to the next.",
        evidence=(f"{seen}. With the variables handed from step to step as tensors, they are right.",),
        advice=("Export the model with its state as inputs and outputs, or leave its stateful ops to the CPU.",),
    )
    return Ruling("differs", "The target computes wrong values after an earlier call.", "", (finding,)), index


def built_up(case: Case, steps: Steps, scan: Scan) -> tuple[Ruling, int] | None:
    """For a run with no faulty step. None if it ends near enough to the truth's, or rounding is shown to explain it."""
    truth, request = case.search.truth, case.request
    if not scan.built_up or any(node.random for node in truth.piece.graph.nodes):
        return None
    is_half = truth.survey.is_half_precision or bool(truth.replay.arithmetic.lowered)
    is_coarse = is_half or not truth.survey.is_single_precision
    limit = max(request.allow, HALF_PRECISION_DRIFT) if is_coarse and not case.original else request.allow
    furthest = max(worst(scan.errors[index]) for index in scan.built_up)
    seen = f"No step is more than {scan.own_error:.1e} off by itself, and the errors build up to {furthest:.1e}."
    index = next((index for index in scan.built_up if worst(scan.errors[index]) > limit), None)
    if index is None:
        case.bench.note(seen)
        return None
    state = tuple(steps.script.course.carry.inputs.values())
    if is_half or (is_coarse and case.original):
        cause: Cause = "precision" if is_half else "quantization"
        finding = Finding(
            nodes=state,
            cause=cause,
            summary="The state drifts in this precision.",
            evidence=(seen, f"In step {index + 1:,} they pass {limit:.2%}."),
            advice=(f"Keep {listed(state, 3)} in float32, with the nodes that update the state.",),
        )
        return Ruling("differs", "The target computes each step right, and the errors build up.", "", (finding,)), index
    if AMONG_KERNELS**2 * (moved := _moved_by_noise(steps, scan.own_error)) >= furthest:
        case.bench.note(f"{seen} That much noise in its state moves the truth by {moved:.1e}: it magnifies rounding.")
        return None
    return Ruling(
        "inconclusive", f"{seen} Rounding at random does not.", "Compare a --reference over these steps."
    ), index


def _moved_by_noise(steps: Steps, share: float) -> float:
    script, random = steps.script, np.random.default_rng(0)

    def noisy(array: Array) -> Array:
        return array * (1 + share * random.standard_normal(array.shape)) if is_float(array.dtype) else array

    def disturb(index: int, outputs: Tensors) -> Tensors:
        """The tokens stay the truth's."""
        return {**script.true[index], **{name: noisy(outputs[name]) for name in script.course.carry.inputs}}

    again = write_script(script.course, steps.oracle, len(script.true), steps.progress, disturb)
    return max((worst(errors_of(*pair)) for pair in zip(again.true, script.true, strict=False)), default=0.0)
