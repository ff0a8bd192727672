"""The fix for reduced precision: the same model with a few nodes in float32."""

from __future__ import annotations

from opblame import outdir
from opblame.findings import Fix
from opblame.judge.drift import worst_drift
from opblame.judge.truth import Truth
from opblame.model.graph import Graph, Node
from opblame.model.mixing import mixer_for
from opblame.model.trial import Piece
from opblame.remedies.fresh import redrawn
from opblame.remedies.verify import has_same_ends
from opblame.search.case import Case
from opblame.search.lifting import Lifting
from opblame.search.measures import PastAllowance
from opblame.search.outputs import distance
from opblame.search.symptom import Fault
from opblame.text import counted

_MOST_NAMES = 6


def keep_in_float32(case: Case) -> Fix | None:
    """None where the faults are not of this kind, or where lifting nodes does not cure them."""
    truth, faults, original = case.search.truth, case.search.faults, case.original
    if not faults or not all(fault.is_drift or fault.cause == "overflow" for fault in faults):
        return None
    source = original.graph if original else None
    if (mixer := mixer_for(truth.piece.graph, truth.survey.types, source)) is None:
        return None
    nodes = [node for fault in faults for node in _involved(fault)]
    measure = PastAllowance(case.bench.allow, original)
    lifting = Lifting(case.bench, mixer, case.samples, measure)
    if not lifting.suffices(nodes):  # other samples, or what an overflow hid, may need more
        if (more := lifting.fewest([node for node in mixer.reduced if node not in nodes], beside=nodes)) is None:
            return None
        nodes += more
    graph = mixer.lifted(nodes)
    if (verified := _verify(case, graph, measure)) is None:
        return None
    evidence, seconds, error = verified
    count, total = len(mixer.in_float32(nodes)), len((source or truth.piece.graph).nodes)
    names, out = [node.name for node in truth.topology.ordered(nodes)], case.request.out
    listed = ", ".join(names[:_MOST_NAMES]) + (" and more" if count > min(len(names), _MOST_NAMES) else "")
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


def _verify(case: Case, graph: Graph, measure: PastAllowance) -> tuple[list[str], float, float] | None:
    """The evidence, one run's time, and the outputs' error."""
    bench, before = case.bench, case.samples[0]
    outcomes = [bench.run(sample.with_graph(graph), runs=3) for sample in case.samples]
    if not has_same_ends(graph, before.graph) or any(outcome.status != "ran" for outcome in outcomes):
        return None
    pairs = [
        measure.beside(bench.replay, sample, result)
        for sample, outcome in zip(case.samples, outcomes, strict=True)
        for result in (outcome.tensors, *outcome.variants)
    ]
    worst = max(
        filter(None, (worst_drift(*pair, measure.allow) for pair in pairs)), key=lambda d: d.excess, default=None
    )
    if worst is None or worst.excess > 1:
        return None
    evidence = [
        f"The whole model ran on the target, on {counted(len(outcomes), 'sample')}: "
        f"at worst {worst.where} is {worst.error:.2%} from the {'original' if case.original else 'float64 replay'}."
    ]
    # The calibration may not suit fresh inputs, so the bar there is the unfixed model.
    if (feeds := redrawn(before.feeds, whole_numbers=True)) is not None:
        fresh = Piece(before.graph, feeds)
        replayed = (Truth(fresh.with_graph(each), bench.replay).survey.outputs for each in (before.graph, graph))
        unfixed, fixed = (worst_drift(*measure.beside(bench.replay, fresh, each), measure.allow) for each in replayed)
        if fixed is not None and unfixed is not None:
            if fixed.excess > max(1, 1.5 * unfixed.excess):
                return None
            evidence.append(f"Replayed in float64 on fresh inputs, {fixed.where} is {fixed.error:.2%} off.")
    return evidence, outcomes[0].seconds, max(distance(*pair) for pair in pairs)
