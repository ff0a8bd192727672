"""The fix for reduced precision: the same model with a few nodes in float32."""

from __future__ import annotations

from opblame import outdir
from opblame.findings import Fix
from opblame.formats.graph import Node
from opblame.formats.mixing import mixer_for
from opblame.judge.drift import worst_drift
from opblame.judge.truth import Piece, Truth
from opblame.search.case import Case
from opblame.search.lifting import Lifting
from opblame.search.symptom import Fault
from opblame.text import counted


def keep_in_float32(case: Case) -> Fix | None:
    """None where the faults are not of this kind, or where lifting nodes does not cure them."""
    truth, faults = case.search.truth, case.search.faults
    if not faults or not all(fault.is_drift or fault.cause == "overflow" for fault in faults):
        return None
    original = case.original
    mixer = mixer_for(truth.piece.graph, truth.survey.types, original.graph if original else None)
    if mixer is None:
        return None
    nodes = [node for fault in faults for node in _involved(fault)]
    samples = [
        (sample, original.outputs(sample) if original else Truth(sample, truth.replay).survey.outputs)
        for sample in case.samples
    ]
    lifting = Lifting(case.bench, mixer, samples)
    if not lifting.suffices(nodes):  # other samples, or what the overflow hid, may need more
        if (more := lifting.fewest([node for node in mixer.reduced if node not in nodes], beside=nodes)) is None:
            return None
        nodes += more
    graph = mixer.lifted(nodes)
    if (list(graph.inputs), list(graph.outputs)) != (list(truth.piece.graph.inputs), list(truth.piece.graph.outputs)):
        return None
    outcomes = [case.bench.run(Piece(graph, sample.feeds), runs=3) for sample, _ in samples]
    results = [
        (result, true)
        for outcome, (_, true) in zip(outcomes, samples, strict=True)
        for result in (outcome.tensors, *outcome.variants)
    ]
    drifts = [drift for result, true in results if (drift := worst_drift(result, true))]
    worst = max(drifts, key=lambda drift: drift.excess, default=None)
    if worst is None or worst.excess > 1 or any(outcome.status != "ran" for outcome in outcomes):
        return None
    count, total = len(mixer.in_float32(nodes)), len((original or truth.piece).graph.nodes)
    evidence = [
        f"The whole model ran on the target, on {counted(len(samples), 'sample')}: "
        f"at worst {worst.where} is {worst.error:.2%} from the {'original' if original else 'float64'} outputs.",
    ]
    out, names = case.request.out, [node.name for node in truth.topology.ordered(nodes)]
    return Fix(
        model=graph.save(outdir.claim(out, "fixed")).name if out else None,
        verified=True,
        summary=f"Keep {count:,} of {total:,} nodes in float32: {', '.join(names[:6])}{', ...' * (len(names) > 6)}.",
        evidence=tuple(evidence),
        latency_ms_before=case.search.untouched.seconds * 1000,
        latency_ms_after=outcomes[0].seconds * 1000,
    )


def _involved(fault: Fault) -> tuple[Node, ...]:
    """An overflowed value must stay wide until it is back in range."""
    return fault.nodes if fault.is_drift else tuple(fault.piece.graph.nodes)
