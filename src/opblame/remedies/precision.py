"""The fix for reduced precision: the same model with a few nodes in float32."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opblame import outdir
from opblame.findings import Fix
from opblame.formats.graph import Graph, Node
from opblame.formats.mixing import mixer_for
from opblame.formats.values import Tensors
from opblame.judge.drift import Drift, worst_drift
from opblame.judge.truth import Piece, Truth
from opblame.remedies.fresh import redrawn
from opblame.remedies.verify import has_same_ends
from opblame.search.case import Case
from opblame.search.lifting import Lifting
from opblame.search.outputs import distance
from opblame.search.symptom import Fault
from opblame.text import counted

_MOST_NAMES = 6


def keep_in_float32(case: Case) -> Fix | None:
    """None where the faults are not of this kind, or where lifting nodes does not cure them."""
    truth, faults, original = case.search.truth, case.search.faults, case.original
    if not faults or not all(fault.is_drift or fault.cause == "overflow" for fault in faults):
        return None
    if (mixer := mixer_for(truth.piece.graph, truth.survey.types, original.graph if original else None)) is None:
        return None
    nodes = [node for fault in faults for node in _involved(fault)]
    samples = [(sample, _true_outputs(case, sample)) for sample in case.samples]
    lifting = Lifting(case.bench, mixer, samples)
    if not lifting.suffices(nodes):  # other samples, or what an overflow hid, may need more
        if (more := lifting.fewest([node for node in mixer.reduced if node not in nodes], beside=nodes)) is None:
            return None
        nodes += more
    graph = mixer.lifted(nodes)
    if (verified := _verify(case, graph, samples)) is None:
        return None
    evidence, seconds, error = verified
    count, total = len(mixer.in_float32(nodes)), len((original or truth.piece).graph.nodes)
    names, out = [node.name for node in truth.topology.ordered(nodes)], case.request.out
    listed = ", ".join(names[:_MOST_NAMES]) + " and more" * (count > min(len(names), _MOST_NAMES))
    return Fix(
        model=graph.save(outdir.claim(out, "fixed")).name if out else None,
        verified=True,
        summary=f"Keep {count:,} of {total:,} nodes in float32: {listed}.",
        evidence=tuple(evidence),
        latency_ms_before=case.search.untouched.seconds * 1000,
        latency_ms_after=seconds * 1000,
        output_error=error,
    )


def _involved(fault: Fault) -> tuple[Node, ...]:
    """An overflowed value must stay wide until it is back in range."""
    return fault.nodes if fault.is_drift else tuple(fault.piece.graph.nodes)


def _true_outputs(case: Case, sample: Piece) -> Tensors:
    return case.original.outputs(sample) if case.original else Truth(sample, case.bench.replay).outputs


def _worst(results: Iterable[tuple[Tensors, Tensors]], allow: float) -> Drift | None:
    drifts = (worst_drift(result, true, allow) for result, true in results)
    return max(filter(None, drifts), key=lambda drift: drift.excess, default=None)


def _verify(
    case: Case, graph: Graph, samples: Sequence[tuple[Piece, Tensors]]
) -> tuple[list[str], float, float] | None:
    """The evidence, one run's time, and the outputs' error."""
    before = case.samples[0]
    if not has_same_ends(graph, before.graph):
        return None
    runs = [(case.bench.run(Piece(graph, sample.feeds), runs=3), true) for sample, true in samples]
    results = [(result, true) for outcome, true in runs for result in (outcome.tensors, *outcome.variants)]
    worst, error = _worst(results, case.bench.allow), max(distance(*pair) for pair in results)
    if worst is None or worst.excess > 1 or any(outcome.status != "ran" for outcome, _ in runs):
        return None
    whose = "original's" if case.original else "float64"
    evidence = [
        f"The whole model ran on the target, on {counted(len(samples), 'sample')}: "
        f"at worst {worst.where} is {worst.error:.2%} from the {whose} outputs."
    ]
    # The calibration may not suit fresh inputs, so the bar there is the unfixed model.
    if (feeds := redrawn(before.feeds, whole_numbers=True)) is None:
        return evidence, runs[0][0].seconds, error
    fresh = Piece(before.graph, feeds)
    true = _true_outputs(case, fresh)
    unfixed, fixed = (
        worst_drift(Truth(Piece(each, fresh.feeds), case.bench.replay).survey.outputs, true, case.bench.allow)
        for each in (before.graph, graph)
    )
    if fixed is not None and unfixed is not None:
        if fixed.excess > max(1, 1.5 * unfixed.excess):
            return None
        evidence.append(f"Replayed in float64 on fresh inputs, {fixed.where} is {fixed.error:.2%} from them.")
    return evidence, runs[0][0].seconds, error
